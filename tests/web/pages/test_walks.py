"""What a maintainer does with the dashboard, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from support.reports import detailed, report, timed
from support.repos import Repo
from support.site import TOKEN

pytestmark = pytest.mark.only_on("sqlite")  # The pages' own tests cover both databases.


@pytest.fixture
def culprit(site):
    site.judge(report(detailed("norm"), detailed("softmax"), timed()))
    sha = site.repo.commit("Accumulate in bf16", {"kernel.cpp": "bf16 sum;\n"})
    return site.judge(report(detailed("norm", 0.9), detailed("softmax"), timed()), sha)


def log_in(site, page):
    page.get_by_role("link", name="Log in").click()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def test_one_click_leads_from_the_front_page_to_the_culprit_and_its_command(site, culprit, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site.url)
    page.get_by_role("link", name="lost accuracy in norm").click()
    expect(page.locator("#culprit")).to_contain_text(f"{culprit['commit'][:8]} Accumulate in bf16")
    page.wait_for_load_state()  # The button does nothing until the page's script has run.
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"ulpwatch reproduce {page.url}"
    expect(page.locator("#summary .command code").last).to_have_text(detailed("norm").command)
    page.get_by_role("link", name="See its diff").click()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".diff .added")).to_have_text("+bf16 sum;")


def test_a_regression_is_triaged(site, culprit, page):
    page.goto(f"{site.url}/regressions/1#triage")
    log_in(site, page)
    for button, state in [
        ("Acknowledge", "acknowledged"),
        ("Accept", "accepted"),
        ("Reopen", "open"),
    ]:
        page.get_by_label("Why").fill(f"<b>{state}</b>")
        page.get_by_role("button", name=button).click()
        expect(page.locator(".verdict .badge")).to_contain_text(state)
    changes = site.get("/regressions/1")["changes"]
    assert (changes[1]["by"], changes[1]["why"]) == ("admin", "<b>accepted</b>")
    expect(page.locator("#triage")).to_contain_text("<b>accepted</b>")


def test_filters_live_in_the_address_and_a_row_opens_from_the_keyboard(site, culprit, page):
    page.goto(f"{site.url}/projects/demo")
    page.get_by_role("link", name="norm: 1 newly wrong").click()
    expect(page.locator(".result")).to_have_count(1)
    page.get_by_title("Drop this filter").click()
    page.get_by_label("Filter the results").get_by_role("link", name="1 unchanged").click()
    page.get_by_role("searchbox").fill("soft")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("outcome=same&q=soft"))
    page.goto(page.url)
    row = page.locator(".result")
    expect(row).to_have_count(1)
    row.locator("summary").press("Enter")
    expect(row.locator(".command code")).to_have_text(detailed("softmax").command)
    expect(row.locator(".scatterlayer .point")).to_have_count(2)


def test_a_commit_is_posted_and_a_refusal_keeps_what_was_typed(site, page):
    page.goto(f"{site.url}/projects/demo")
    page.get_by_label("Run a commit").fill("mian")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("unknown commit 'mian'")
    expect(page.get_by_label("Run a commit")).to_have_value("mian")
    assert "422" in page.faults.pop()
    page.get_by_label("Run a commit").fill("main")
    page.get_by_role("button", name="Run").click()
    expect(page).to_have_url(f"{site.url}/runs/1")
    site.answer(report())
    expect(page.locator(".verdict .badge")).to_contain_text("pass")


def test_a_project_is_registered_and_changed_in_the_settings(site, page, tmp_path):
    (other := Repo(tmp_path / "other")).commit()
    page.goto(site.url)
    log_in(site, page)
    page.get_by_role("link", name="Register a repository").click()
    page.get_by_label("Project name").fill("other")
    page.locator("#register").get_by_label("Repository").fill(str(other.path))
    page.get_by_role("button", name="Register").click()
    expect(page.locator("main")).to_contain_text("No commit has been run yet")
    page.get_by_role("link", name="Settings", exact=True).click()
    (summary := page.locator("details", has_text=str(other.path))).locator("summary").click()
    summary.get_by_label("Pools").fill("cpu, h100")
    summary.get_by_role("button", name="Save").click()
    expect(summary.get_by_role("status")).to_contain_text("Saved")
    assert site.get("/projects/other")["pools"] == ["cpu", "h100"]


def test_dragging_across_a_history_zooms_in_through_the_address(site, page):
    for _ in range(6):
        site.judge(report())
    page.goto(f"{site.url}/projects/demo/history?check=norm&figure=error")
    points = page.locator(".scatterlayer .point")
    expect(points).to_have_count(6)
    first, last = (points.nth(n).bounding_box() for n in (1, 3))
    page.mouse.move(first["x"] - 20, first["y"] + 30)
    page.mouse.down()
    page.mouse.move(last["x"] + 20, last["y"] + 30, steps=4)
    page.mouse.up()
    expect(page).to_have_url(re.compile("run=4&since=2"))
    expect(points).to_have_count(3)


def test_no_page_is_wider_than_a_phone(site, culprit, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.url)
    log_in(site, page)
    ends = (
        "",
        "/runs",
        "/regressions",
        "/coverage",
        "/history?check=norm",
        "/compare?base=main&head=main",
    )
    paths = ("/", "/queue", "/settings", "/runs/2", "/regressions/1", "/regressions/1/diff")
    for path in (*paths, *(f"/projects/demo{end}" for end in ends)):
        page.goto(site.url + path, wait_until="networkidle")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
