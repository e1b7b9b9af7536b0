import html
import re
import tomllib
from dataclasses import replace

import pytest

from support.deliveries import comment, merge_group, pull, push
from support.github import TOKEN, Refused
from support.machine import Machine
from support.reports import BROKEN_BUILD, explored, failed, measured, report
from ulpwatch_service.queue.interface import Progress
from ulpwatch_service.runs.announcements import announce

pytestmark = pytest.mark.only_on("postgresql")

BEFORE = (measured("worse"), failed("old"), measured("better", 2.0), measured("gone"))
AFTER = report(measured("worse", 1.4), failed("old"), measured("better"))


def open_pull(linked, *results, **options):
    linked.with_a_baseline(*results)
    linked.deliver(pull(sha := linked.repo.commit(), **options))
    return sha


def test_the_check_follows_the_run_and_the_one_comment_follows_the_head(linked):
    hub, sha = linked.hub, open_pull(linked, *BEFORE)
    lease = linked.site.claim()
    linked.settle()
    linked.site.answer(AFTER, lease)
    linked.settle()
    assert hub.history == ["queued", "in_progress", "failure"]
    assert (hub.check_of(sha)["name"], hub.check_of(sha)["external_id"]) == ("ulpwatch", "2")
    text = hub.comment_on(7)
    parts = [
        "`worse` in `eager`: **0.29 → 1.40 ULP**",
        "--case worse",
        "already failing",
        "1 improved",
        "1 removed</summary>",
    ]
    assert sorted(parts, key=text.index) == parts
    plot = re.search(r"\[plot\]\((\S+)\)", text)[1]
    assert "Error of output" in linked.site.http.get(plot).text
    address = re.search(r"^ulpwatch reproduce '(\S+)'$", text, re.MULTILINE)[1]
    assert f"ulpwatch reproduce '{address}'" in html.unescape(linked.site.http.get(address).text)

    linked.deliver(pull(newer := linked.repo.commit(), "synchronize"))
    assert "Queued" in hub.comment_on(7) and newer in hub.comment_on(7)
    linked.answer(report(*BEFORE))
    assert "Nothing is newly wrong" in hub.comment_on(7)
    assert hub.check_of(newer)["conclusion"] == "success"


def test_a_new_failure_reaches_the_check_while_the_run_goes_on(linked):
    hub, sha = linked.hub, open_pull(linked, *BEFORE)
    lease = linked.site.claim()
    failures = (failed("old").measurement, failed("worse").measurement)
    for _ in range(2):
        linked.site.queue.heartbeat(lease, Progress("Checking", failures=failures))
        linked.settle()
    check = hub.check_of(sha)
    assert hub.history == ["queued", "in_progress"]
    assert check["output"]["title"] == "Failing so far; the verdict is still to come"
    assert "`worse` in `eager`: `output: too far off`" in check["output"]["summary"]
    assert "`old`" not in check["output"]["summary"]


def test_the_comment_has_broken_inputs_and_only_the_new_findings(linked):
    before = (explored("right", "broken"), explored("wrong", "old"), measured("fresh"))
    open_pull(linked, *before)
    after = [explored("wrong", name) for name in ("broken", "old", "fresh")]
    linked.answer(report(*after, explored("wrong", "silenced", dismissed="it is padded")))
    wrong, findings = linked.hub.comment_on(7).split("New findings")
    assert "`broken` in `eager`: **right → wrong on a derived input**" in wrong
    assert re.findall(r"--case (\w+) .* --input 'size x\[1\]=33'", findings) == ["fresh"]


def test_a_slowdown_is_shown_by_its_paired_times(linked):
    linked.repo.commit(files={"ulpwatch.toml": ""})
    machine = Machine(linked.site)
    machine.run(a=0.002)
    linked.repo.branch("topic")
    machine.drift = 2
    linked.deliver(pull(machine.commit(a=0.003)))
    machine.drain()
    linked.settle()
    assert "**4 ms → 6 ms**" in linked.hub.comment_on(7)


def test_users_text_stays_text_and_within_the_limits(linked):
    sha = open_pull(linked)
    hostile = "``` @everyone <img src=x> [a](b)\n# 🔥" + "🔥" * 3000
    linked.answer(report(*(failed(f"c{n}", params={"p": hostile}) for n in range(40))))
    text = linked.hub.comment_on(7)
    assert text.endswith("The run's page has the rest.")
    assert linked.hub.check_of(sha)["conclusion"] == "failure"
    outside_code = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", text, flags=re.DOTALL)
    assert not re.search("@everyone|<img|🔥", outside_code)


def test_accepting_a_regression_turns_its_commits_check_green_and_reopening_turns_it_back(linked):
    linked.with_a_baseline()
    linked.repo.switch("main")
    linked.deliver(push(sha := linked.repo.commit()))
    linked.answer(report(measured(rms=1.4)))
    for state in ("accepted", "open"):
        linked.site.http.patch(
            "/api/v1/regressions/1", json={"state": state, "by": "dev", "why": "So"}
        )
        linked.settle()
    assert linked.hub.history == ["queued", "failure", "success", "failure"]
    assert linked.hub.check_of(sha)["status"] == "completed"


def test_what_is_accepted_on_a_pull_request_stays_accepted_where_it_lands(linked):
    hub, sha, worse = linked.hub, open_pull(linked), report(measured(rms=1.4))
    linked.answer(worse)
    linked.deliver(comment(f"/ulpwatch accept {sha} Mine", user="reader"))
    linked.deliver(comment(f"/ulpwatch accept {sha}"))
    assert (hub.check_of(sha)["conclusion"], "not carried out" in hub.comment_on(7)) == (
        "failure",
        True,
    )
    linked.deliver(comment(f"/ulpwatch accept {sha} Twice as fast"))
    assert hub.check_of(sha)["conclusion"] == "success"
    assert "by maintainer: Twice as fast" in linked.site.http.get("/runs/2").text

    for found, conclusion in [
        (report(*worse.results, failed("more")), "failure"),
        (worse, "success"),
    ]:
        linked.deliver(merge_group(queued := linked.repo.commit()))
        linked.answer(found)
        assert hub.check_of(queued)["conclusion"] == conclusion
    linked.repo.switch("main")
    linked.deliver(push(squashed := linked.repo.commit()))
    linked.answer(worse)
    linked.deliver(pull(sha, "closed", merged=True, merge_commit_sha=squashed))
    [regression] = linked.site.regressions()
    assert (regression["state"], regression["changes"][0]["by"]) == ("accepted", "maintainer")
    assert hub.check_of(squashed)["conclusion"] == "success"


def test_a_line_in_the_config_accepts_the_loss_that_it_came_with_and_no_later_one(linked):
    hub, sha = linked.hub, open_pull(linked)
    linked.answer(report(measured(rms=1.4)))
    [key] = tomllib.loads(re.search(r"\[accepted\]\n.*", hub.comment_on(7))[0])["accepted"]

    def conclusion(event, rms):
        linked.deliver(event(sha := linked.repo.commit()))
        linked.answer(replace(report(measured(rms=rms)), acceptances={key: "Twice as fast"}))
        return hub.check_of(sha)["conclusion"]

    assert hub.check_of(sha)["conclusion"] == "failure"
    assert conclusion(lambda sha: pull(sha, "synchronize"), 1.4) == "success"
    assert "The reason is `Twice as fast`" in hub.comment_on(7)
    linked.repo.switch("main")
    assert [conclusion(push, 1.4), conclusion(push, 5.0)] == ["success", "failure"]
    states = {one["id"]: one["state"] for one in linked.site.regressions()}
    assert states == {1: "accepted", 2: "open"}


def test_a_broken_build_cannot_be_accepted(linked):
    sha = open_pull(linked)
    linked.answer(BROKEN_BUILD)
    response = linked.site.http.post("/api/v1/runs/2/accept", json={"by": "dev", "why": "So"})
    assert response.status_code == 409
    assert "no such rule" in linked.hub.check_of(sha)["output"]["summary"]


def test_a_fork_runs_only_at_a_sha_that_a_maintainer_approved(linked):
    linked.with_a_baseline()
    hub, first, second = linked.hub, linked.repo.commit(), linked.repo.commit()
    linked.repo.git("update-ref", "refs/pull/7/head", second)
    linked.repo.switch("main")
    linked.repo.git("branch", "-D", "topic")

    def post(sha):
        return linked.site.http.post("/api/v1/projects/demo/runs", json={"commit": sha})

    assert post(first).status_code == 409, "it is on no branch, and no delivery has named it"
    linked.deliver(pull(first, fork=True))
    assert f"/ulpwatch approve {first}" in hub.comment_on(7)
    for user, named in [
        ("reader", first),
        ("stranger", first),
        ("maintainer", first[:12]),
        ("maintainer", second),
    ]:
        linked.deliver(comment(f"/ulpwatch approve {named}", user))
    linked.deliver(("check_run", {"action": "rerequested", "check_run": {"head_sha": first}}))
    assert "ulpwatch approve demo" in post(first).json()["detail"]
    assert (len(linked.runs()), hub.check_of(first)["status"]) == (1, "queued")

    linked.deliver(comment(f"/ulpwatch approve {first}"))
    lease = linked.site.claim()
    assert (lease.source.sha, lease.source.fork) == (first, True)
    linked.deliver(pull(second, "synchronize", head={"sha": second, "repo": None}))
    assert linked.runs()[1:] == [(first, "cancelled")]
    assert hub.check_of(second)["output"]["title"].startswith("Waiting for a maintainer")
    run = linked.site.http.post(
        "/api/v1/projects/demo/approvals", json={"commit": second, "by": "dev"}
    )
    assert (run.json()["commit"], run.json()["fork"]) == (second, True)


@pytest.mark.parametrize(
    ("fault", "too_soon", "enough"),
    [
        (Refused(429, "Slow down", retry_after=30), 29, 2),
        (Refused(403, "You have exceeded a secondary rate limit"), 59, 2),
        (Refused(403, "Limit", x_ratelimit_remaining=0, x_ratelimit_reset=2**40), 3599, 2),
        (Refused(403, "Resource not accessible by integration"), 0.5, 0.5),
        (Refused(503, "Unavailable"), 0.5, 0.5),
    ],
    ids=["retry-after", "secondary", "primary", "forbidden", "outage"],
)
def test_a_report_waits_as_long_as_github_asks_and_then_arrives(linked, fault, too_soon, enough):
    hub, sha = linked.hub, open_pull(linked)
    hub.faults.append(fault)
    linked.answer(report(failed()))
    linked.wait(too_soon)
    assert hub.check_of(sha)["status"] == "queued"
    assert fault.answer[1]["message"] in linked.site.http.get("/settings").text
    assert f"ulpwatch_outbox_lag_seconds {too_soon:.1f}\n" in linked.site.http.get("/metrics").text
    linked.wait(enough)
    assert (hub.check_of(sha)["conclusion"], "newly wrong" in hub.comment_on(7)) == (
        "failure",
        True,
    )
    assert "ulpwatch_outbox_lag_seconds 0.0\n" in linked.site.http.get("/metrics").text


def test_a_burst_of_reports_stays_under_githubs_rate(linked):
    with linked.site.database.write() as session:
        for n in range(100):
            announce(session, 1, f"{n:040x}")
    linked.settle()
    assert len(linked.hub.checks) == 70
    linked.wait(60)
    assert len(linked.hub.checks) == 100


class TestWithAToken:
    @pytest.fixture
    def credentials(self):
        return {"github_token": TOKEN}

    def test_statuses_take_the_place_of_checks(self, linked):
        sha = open_pull(linked)
        linked.answer(report(failed("🔥" + "long" * 50)))
        states = [s["state"] for s in linked.hub.statuses if s["sha"] == sha]
        assert (states, linked.hub.checks) == (["pending", "failure"], {})

    def test_a_comment_whose_answer_was_lost_is_found_and_one_that_was_deleted_is_replaced(
        self, linked
    ):
        hub = linked.hub
        open_pull(linked)
        theirs = [hub.add_comment(7, "<!-- ulpwatch -->\nNot ours") for _ in range(3)]
        for _ in range(100):
            hub.add_comment(7, "A remark")
        hub.faults.extend([Refused(200, "The status goes through"), Refused(0, "Lost")])
        linked.answer(report(failed()))
        assert "newly wrong" in hub.comment_on(7)
        linked.wait(1)
        assert "newly wrong" in hub.comment_on(7) and theirs[0]["body"].endswith("Not ours")
        hub.comments.popitem()
        linked.deliver(pull(linked.repo.commit(), "synchronize"))
        assert "Queued" in hub.comment_on(7)
