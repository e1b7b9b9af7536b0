"""Settings, logins, pull requests and plots, on a small screen and by touch."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from support import github
from support.browser import centre_of, fits_the_screen, log_in, refusal, swipe
from support.deliveries import pull, push, signed
from support.reports import measured, report, timed
from support.site import TOKEN, running_site
from ulpwatch.report import Paired
from ulpwatch.verdict.rematch_records import Answer, Speed
from ulpwatch_service.github.inbox import handle_next
from ulpwatch_service.github.outbox import Sender

pytestmark = pytest.mark.only_on("sqlite")


def tap(page, button):
    page.get_by_role("button", name=button).tap()


def tap_and_go(page, button):
    with page.expect_navigation():
        tap(page, button)


def test_refusals_are_plain_and_a_project_is_changed_renamed_and_removed(site, phone):
    site.judge(report())
    log_in(phone, site.url, TOKEN, "/settings")
    form = phone.locator("#register")
    typed = {"Project name": "my kernels", "Repository": str(site.repo.path), "Pools": "H100"}
    for label, text in (typed | {"On GitHub": "kernels", "Subfolder": "a/../.."}).items():
        form.get_by_label(label).fill(text)
    tap(phone, "Register")
    said = refusal(phone, 422)
    assert re.findall(r"The (.*?) must", said) == ["name", "name on GitHub", "pools", "subfolder"]
    assert not re.search(r"pattern|[\^$\[]|Value error|String", said)

    phone.reload()
    phone.locator("#tokens").get_by_label("Name").fill("ci")
    phone.get_by_label("Scope").select_option("submit")
    tap(phone, "Make a token")
    assert "needs a project" in refusal(phone, 422)
    phone.locator("#tokens").get_by_label("Project").select_option("demo")
    tap(phone, "Make a token")
    expect(phone.locator("#tokens .command code")).to_contain_text("ulpw_")
    assert (phone.url, site.get("/tokens")["items"][0]["name"]) == (f"{site.url}/settings", "ci")

    phone.locator("summary").tap()
    phone.locator("details").get_by_label("Subfolder").fill(" .\\packages\\kernels/ ")
    tap(phone, "Save")
    expect(phone.locator("summary")).to_contain_text(", in packages/kernels")

    phone.get_by_label("New name").fill("kernels")
    tap(phone, "Rename")  # Playwright says no to the question.
    assert site.get("/projects/demo")["subfolder"] == "packages/kernels"
    phone.once("dialog", lambda dialog: dialog.accept())
    tap_and_go(phone, "Rename")
    expect(phone.locator("h1")).to_have_text("kernels")

    phone.goto(f"{site.url}/settings")
    phone.locator("summary").tap()
    phone.get_by_label("Type its name").fill("demo")
    tap(phone, "Remove the project")
    assert "Nothing was removed" in refusal(phone, 422) and fits_the_screen(phone)
    assert site.run(1)["project"] == "kernels"
    phone.get_by_label("Type its name").fill("kernels")
    tap_and_go(phone, "Remove the project")
    assert site.get("/projects")["items"] == site.get("/tokens")["items"] == []


@pytest.fixture
def private(tmp_path, repo):
    url = f"sqlite:///{tmp_path / 'private.db'}"
    with running_site(tmp_path / "private", url, repo, private=True) as site:
        yield site


def test_two_servers_keep_their_logins_and_one_that_ends_says_so(site, private, phone):
    token = private.token("admin")
    log_in(phone, private.url, token["token"])
    log_in(phone, site.url, TOKEN)
    phone.goto(f"{private.url}/queue")
    expect(phone.locator("#jobs")).to_contain_text("Nothing is queued")
    private.post("main")
    expect(phone.locator("#jobs")).to_contain_text("queued demo", timeout=10_000)

    phone.goto(f"{private.url}/runs/1")
    private.http.delete(f"/api/v1/tokens/{token['id']}").raise_for_status()
    expect(phone.get_by_role("status")).to_contain_text("your login has ended")
    tap(phone, "Cancel the run")
    assert "Your login has ended" in refusal(phone, 401)  # Once logged in, the page may reload.
    with phone.context.expect_page() as opened:
        phone.get_by_role("alert").get_by_role("link", name="Log in again").tap()
    expect(opened.value.get_by_role("status")).to_contain_text("Your login has ended")
    log_in(opened.value, private.url, TOKEN)
    phone.faults[:] = [fault for fault in phone.faults if "401" not in fault]  # It polled on.
    tap_and_go(phone, "Cancel the run")
    assert private.run(1)["status"] == "cancelled"


def test_try_it_out_on_a_private_server_takes_a_token_or_the_login(private, phone):
    def status_of(operation):
        block = phone.locator(f"#operations-{operation}")
        block.locator(".opblock-summary-method").tap()
        block.get_by_role("button", name="Try it out").tap()
        for field in block.get_by_placeholder("name", exact=True).all():
            field.fill("demo")
        block.get_by_role("button", name="Execute").tap()
        return block.locator(".live-responses-table .response .response-col_status").inner_text()

    phone.goto(f"{private.url}/docs")
    phone.locator(".auth-wrapper .authorize").tap()
    phone.locator(".modal-ux input").fill(TOKEN)
    phone.keyboard.press("Enter")
    phone.locator(".modal-ux .btn-done").tap()
    assert status_of("projects-get_project") == "200"
    log_in(phone, private.url, TOKEN, "/docs")
    assert status_of("runs-submit_run") == "202"


def test_the_app_is_replaced_and_pull_requests_are_found_and_approved(
    tmp_path, repo, database_url, hub, phone
):
    def deliver(*events):
        for event in events:
            site.http.post(**signed(*event)).raise_for_status()
        while handle_next(site.database, site.mirrors) or sender.send_next():
            pass

    def create_the_app():
        phone.get_by_label("Organization").fill(" octo ")
        with phone.expect_request(re.compile("/settings/apps/new")) as sent:
            tap(phone, "Create the App")
        assert sent.value.url.startswith(f"{hub.url}/organizations/octo/")
        expect(phone.locator("#github")).to_contain_text(f"App {github.APP_ID}")
        phone.wait_for_load_state()

    project, data = {"github": github.REPO}, tmp_path / "data"
    with running_site(data, database_url, repo, project, github_url=hub.url) as site:
        sender = Sender(site.database, site.mirrors.github, site.url)
        log_in(phone, site.url, TOKEN, "/settings")
        phone.get_by_label("Organization").fill("octo/kernels")
        tap(phone, "Create the App")
        assert "only letters" in refusal(phone, 422)
        create_the_app()

        repo.branch("topic")
        own = repo.commit("Tune the tile, unlike #421", {"ulpwatch.toml": ""})
        repo.git("switch", "--quiet", "--detach")
        repo.git("update-ref", "refs/pull/421/head", forked := repo.commit("From a fork"))
        repo.switch("main")
        deliver(push(own, "refs/heads/topic"), pull(own, number=42))
        deliver(pull(forked, number=421, fork=True))

        phone.goto(f"{site.url}/projects/demo")
        expect(phone.locator("#forks")).to_contain_text("pull request #421")
        assert fits_the_screen(phone)
        tap_and_go(phone, f"Approve {forked[:8]}")
        link = phone.get_by_role("link", name="pull request #421")
        expect(link).to_have_attribute("href", f"{hub.url}/{github.REPO}/pull/421")
        assert (site.run(2)["commit"], site.run(2)["fork"]) == (forked, True)
        phone.goto(f"{site.url}/projects/demo/runs")
        expect(phone.locator("#forks")).to_be_empty()
        phone.get_by_role("searchbox").fill("#42")
        tap_and_go(phone, "Search")
        expect(phone.locator("#runs tbody tr")).to_have_text([re.compile(f"{own[:8]}.*#42", re.S)])

        hub.faults.append(github.Refused(403, "Resource <b>not</b> accessible"))
        deliver()
        phone.goto(f"{site.url}/settings")
        expect(phone.locator("#github")).to_contain_text("403: Resource <b>not</b> accessible")
        expect(phone.locator("#github")).to_contain_text(f"The update of {forked[:8]} in demo")
        old_check = hub.check_of(own)["id"]
        phone.once("dialog", lambda dialog: dialog.accept())
        tap_and_go(phone, "Disconnect the App")
        assert site.http.post(**signed(*pull(own, number=42))).is_error
        create_the_app()
        deliver()
        assert hub.check_of(own)["id"] != old_check, "an App may not edit another's check"


def test_a_finger_zooms_scrolls_and_opens_a_point(site, phone):
    for _ in range(6):
        site.judge(report())
    phone.goto(address := f"{site.url}/projects/demo/history?check=norm&figure=error")
    points = phone.locator(".scatterlayer .point")
    expect(points).to_have_count(6)
    spots = [centre_of(point) for point in points.all()]
    x, y = spots[2]
    swipe(phone, (x + 8, y), (x + 28, y))  # No commit lies between these.
    assert [centre_of(point) for point in points.all()] == spots
    assert (phone.url, phone.locator(".band").count()) == (address, 0)
    swipe(phone, (spots[3][0] + 15, y), (spots[1][0] - 15, y))
    expect(phone).to_have_url(f"{address}&run=4&since=2#plot-1")
    expect(points).to_have_count(3)
    phone.get_by_role("link", name="Show main up to today").tap()
    expect(points).to_have_count(6)
    x, y = centre_of(points.first)
    top = phone.evaluate("scrollY")
    swipe(phone, (x, y), (x, y - 100))
    assert phone.evaluate("scrollY") > top and phone.url == address
    phone.reload()
    phone.touchscreen.tap(*centre_of(points.first))
    phone.locator(".reading a").tap()
    expect(phone).to_have_url(f"{site.url}/runs/1?pool=default")


def test_each_regression_of_a_commit_is_reached_and_leads_to_its_step(site, phone):
    slower = Speed("speed", "eager", "forward", Paired("slower", 2.0, 1.9, 2.1, 8))
    site.judge(report(timed(mib=10), measured("a"), measured("b")))
    site.rematcher = lambda lease: Answer(speeds=(slower,))
    leaning = replace(measured("a"), outputs=(replace(measured().outputs[0], bias=-0.25),))
    site.judge(report(timed(seconds=2e-3, mib=20), leaning, measured("b")))
    ids = {regression["kind"]: regression["id"] for regression in site.regressions()}
    for kind, caption in {"memory": "Peak memory", "accuracy": "Bias of output"}.items():
        phone.goto(f"{site.url}/regressions/{ids[kind]}")
        phone.locator("figcaption > a").tap()
        expect(phone.locator("figcaption .muted").first).to_contain_text(caption)
        expect(phone).to_have_url(re.compile("/history"))

    site.rematcher = lambda lease: Answer()
    same = timed(seconds=2e-3, mib=20)
    site.judge(report(same, leaning, *(measured("b", params={"n": n}) for n in (1, 2))))
    worse = (measured("b", 0.9, params={"n": 1}), measured("b", 50, params={"n": 2}, status="fail"))
    site.judge(report(same, leaning, *worse))
    phone.goto(f"{site.url}/projects/demo/history?check=b&figure=error")
    marker = phone.locator(".plot").first.locator(".trace").last
    expect(marker).to_have_text("2")
    phone.touchscreen.tap(*centre_of(marker.locator(".point")))
    phone.locator(".reading a").tap()
    expect(phone.locator(".notice .sentence strong")).to_have_text(["b", "b"])


def test_enter_adds_a_note_and_decides_nothing_and_the_overview_shows_an_acceptance(site, phone):
    def note(text):
        phone.get_by_label("Why").fill(text)
        with phone.expect_navigation():
            phone.keyboard.press("Enter")
        return site.get("/regressions/1")["state"]

    site.judge(report())
    site.judge(report(measured(rms=0.9)))
    log_in(phone, site.url, TOKEN, "/regressions/1")
    phone.get_by_label("Why").fill("Looking")
    tap_and_go(phone, "Acknowledge")
    assert note("It is the tile size") == "acknowledged"
    expect(phone.locator("#triage")).to_contain_text(re.compile("Note by admin.*the tile size"))
    phone.get_by_label("Why").fill("Worth it")
    tap_and_go(phone, "Accept")
    assert note("See the benchmark") == "accepted"
    phone.goto(f"{site.url}/projects/demo")
    told = re.compile("Accepted by admin.*Worth it.*Note by admin.*See the benchmark", re.S)
    expect(phone.locator(".notice.accepted")).to_contain_text(told)
    expect(phone.locator(".grid")).to_contain_text("#1 (accepted)")
    assert fits_the_screen(phone)
