import pytest

from support.histories import blamed, drain, push
from support.reports import BROKEN_BUILD, failed, measured, report, retried
from ulpwatch.report import Report
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.queue.database_queue import MAX_ATTEMPTS
from ulpwatch_service.queue.interface import Abandoned

pytestmark = pytest.mark.only_on("postgresql")

GOOD = report(measured("a"), measured("b"), measured("c"))
A_WORSE = report(measured("a", 1.4), measured("b"), measured("c"))


def test_the_culprit_is_found_by_partial_runs_that_give_no_verdict(site):
    shas, history = push(site, *[GOOD] * 5, *[A_WORSE] * 4)
    [opened] = site.regressions()
    assert (opened["culprit"], opened["bisecting"]) == (None, True)
    assert "One of the 8 commits" in site.http.get("/projects/demo").text
    fresh = site.judge(A_WORSE)  # It goes first, though the bisection's job is older.
    assert fresh["verdict"] == "pass"

    leases = drain(site, history)
    assert [lease.assignment.selection for lease in leases] == [{("a", "eager")}] * 3
    assert blamed(site, shas) == [(4, 5, "accuracy", "a")]
    assert site.regressions()[0]["id"] == opened["id"]
    partial = [r for r in site.get("/projects/demo/runs")["items"] if r["purpose"] == "bisection"]
    assert [(run["status"], run["verdict"]) for run in partial] == [("finished", None)] * 3
    for run in partial:
        assert "removed" not in run["jobs"][0]["counts"]
        summary = site.http.get(run["url"]).text.split('id="wrong"')[0]
        assert "badge good" not in summary and "bisection</span>" in summary
    card = site.http.get("/projects/demo").text.split('id="commits"')[0]
    assert f"<code>{shas[5][:8]}</code> “Commit 7" in card

    assert site.judge(A_WORSE, shas[6])["jobs"][0]["baseline"] == shas[0]
    assert blamed(site, shas) == [(4, 5, "accuracy", "a")]
    site.repo.branch("topic", shas[4])
    branch = site.judge(GOOD)
    assert (branch["verdict"], site.claim().assignment.selection) == (None, set()), (
        "a whole baseline is run"
    )


def test_regressions_in_one_range_are_separated_and_share_builds(site):
    first = report(measured("a", 1.4), measured("b"), measured("c"))
    second = report(measured("a", 1.4), measured("b", 1.4), measured("c", 1.4))
    third = report(measured("a", 6), measured("b", 1.4), failed("c"))
    shas, history = push(site, GOOD, GOOD, first, first, second, second, second, third, third)
    triage = {"state": "acknowledged", "by": "dev", "why": "Looking"}
    [loss] = [r for r in site.regressions() if r["kind"] == "accuracy"]
    site.http.patch(f"/api/v1/regressions/{loss['id']}", json=triage).raise_for_status()
    built = [lease.source.sha for lease in drain(site, history)]
    assert blamed(site, shas) == [
        (1, 2, "accuracy", "a"),
        (3, 4, "accuracy", "bc"),
        (6, 7, "accuracy", "a"),
        (6, 7, "failure", "c"),
    ]
    assert len(built) == len(set(built))
    site.judge(second)
    states = {(shas.index(r["culprit"]), r["state"]) for r in site.regressions()}
    assert states == {(2, "acknowledged"), (4, "open"), (7, "fixed")}


def test_what_cannot_be_measured_is_stepped_over_and_may_leave_a_range(site):
    upgraded = report(measured("a", 1.4), torch="2.14.0")
    shas, history = push(site, GOOD, GOOD, upgraded, GOOD, BROKEN_BUILD, A_WORSE, A_WORSE, A_WORSE)
    for _ in range(MAX_ATTEMPTS):
        site.queue.finish(lease := site.claim(), Abandoned("The disk is full."))
    judge_waiting(site.database)
    assert lease.source.sha == shas[3]
    drain(site, history)
    assert blamed(site, shas) == [(1, 5, "accuracy", "a")]
    assert "Bisection stopped" in site.http.get("/projects/demo").text
    site.judge(GOOD, shas[3])
    assert blamed(site, shas) == [(3, 5, "accuracy", "a")]


def test_a_check_that_fails_from_birth_is_blamed_on_the_commit_that_added_it(site):
    before, after = report(measured("b")), report(failed("a"), measured("b"))
    shas, history = push(site, before, before, before, after, after)
    drain(site, history)
    assert blamed(site, shas) == [(2, 3, "failure", "a")]


def test_cancelling_stops_a_bisection_and_a_rerun_resumes_it(site):
    shas, history = push(site, GOOD, A_WORSE, A_WORSE, A_WORSE, A_WORSE)
    id = site.get("/projects/demo/runs")["items"][0]["id"]
    site.http.post(f"/api/v1/runs/{id}/cancel").raise_for_status()
    judge_waiting(site.database)
    assert (site.claim(), blamed(site, shas)) == (None, [(0, 4, "accuracy", "a")])
    again, twice = (site.http.post(f"/api/v1/runs/{id}/rerun").json() for _ in range(2))
    assert (again["purpose"], again["id"]) == ("bisection", twice["id"])
    drain(site, history)
    assert blamed(site, shas) == [(0, 1, "accuracy", "a")]


def test_a_force_push_ends_a_bisection(site):
    shas, history = push(site, GOOD, GOOD, GOOD, GOOD, A_WORSE)
    site.repo.git("reset", "--quiet", "--hard", shas[0])
    site.judge(GOOD)
    assert len(drain(site, history)) == 1
    assert blamed(site, shas) == [(0, 4, "accuracy", "a")]


def test_a_flaky_result_inside_the_range_is_not_blamed(site):
    broken = report(failed("a"), measured("b"), measured("c"))
    shas, history = push(site, GOOD, GOOD, broken, GOOD, GOOD, broken)
    asked = []

    def retry(lease):
        asked.append((shas.index(lease.source.sha), shas.index(lease.assignment.rival.sha)))
        return retried(ours=(failed("a"), measured("a")), theirs=(failed("a"),))

    site.rematcher = retry
    drain(site, history)
    assert asked == [(2, 0)]
    assert blamed(site, shas) == [(4, 5, "failure", "a")]


def test_the_commit_that_broke_the_build_is_found(site):
    renamed, no_config = report(measured("d")), Report(errors=("no config",))
    shas, history = push(site, GOOD, GOOD, GOOD, GOOD, renamed, no_config, *[BROKEN_BUILD] * 3)
    leases = drain(site, history)
    assert blamed(site, shas) == [(4, 5, "build", "")]
    assert [len(lease.assignment.selection) for lease in leases] == [3] * 3
    page = site.http.get(f"/regressions/{site.regressions()[0]['id']}").text
    assert "no config" in page and "Step 3 of the bisection" in page
