import pytest

from support.reports import crashed, failed, measured, report, retried
from ulpwatch.verdict.confirm import MORE_TRIES, TRIES
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.queue.database_queue import MAX_ATTEMPTS
from ulpwatch_service.queue.interface import Abandoned

pytestmark = pytest.mark.only_on("postgresql")

GOOD = report(measured("a"), measured("b"), failed("c"))
BAD = report(failed("a"), failed("b"), failed("c"))


def test_new_old_and_flaky_failures_are_told_apart(site):
    site.judge(GOOD)
    assignments = []
    answer = retried(ours=(failed("a"), failed("b"), measured("b")), theirs=(failed("b"),))
    site.rematcher = lambda lease: assignments.append(lease.assignment) or answer
    run = site.judge(BAD)
    outcomes = {result["case"]: result["outcome"] for result in site.results(run["id"])}
    assert outcomes == {"a": "newly_wrong", "b": "flaky", "c": "already_failing"}
    assert [regression["checks"] for regression in site.regressions()] == [["a"]]
    assert "1 flaky" in site.http.get(run["url"]).text

    answer = retried(ours=(failed("b"),), theirs=(measured("b"),))
    later = site.judge(BAD)
    assert later["reason"].startswith("b in eager"), "the flaky try does not excuse a real failure"
    asked = [[(retry.case, retry.tries) for retry in o.request.retries] for o in assignments]
    assert asked == [[("a", TRIES), ("b", TRIES)], [("b", MORE_TRIES)]]
    assert assignments[1].rival.sha == run["commit"]


def test_a_flaky_result_alone_passes_and_says_so(site):
    site.judge(report())
    site.rematcher = lambda lease: retried(ours=(measured(),))
    run = site.judge(report(measured(status="timeout", outputs=())))
    assert run["verdict"] == "pass" and run["reason"].endswith("1 differed on a retry")


def test_a_crash_in_some_tries_is_blamed_once_and_is_open_until_none_shows_it(site):
    site.judge(report())
    steps = [
        (crashed(), (measured(), measured())),
        (measured(), (measured(), crashed())),
        (crashed(), (measured(),)),
        (measured(), (measured(),) * 5),
    ]
    seen = []
    for first, retries in steps:
        site.rematcher = lambda lease, ours=retries: retried(ours, (measured(),))
        verdict = site.judge(report(first))["verdict"]
        seen.append((verdict, [regression["state"] for regression in site.regressions()]))
    assert seen == [("fail", ["open"]), *[("pass", ["open"])] * 2, ("pass", ["fixed"])]


def test_a_run_awaits_its_rematch_and_keeps_the_baseline_that_it_was_for(site):
    first = site.judge(GOOD)["commit"]
    between, head = site.repo.commit(), site.repo.commit()
    site.rematcher = None
    run = site.judge(BAD, head)
    assert (run["status"], run["verdict"], site.results(run["id"])) == ("running", None, [])
    lease = site.claim()
    site.judge(GOOD, between)
    site.queue.finish(lease, Answer())
    assert site.run(run["id"])["jobs"][0]["baseline"] == lease.assignment.rival.sha == first


def test_a_rematch_that_is_given_up_or_cancelled_leaves_no_baseline_behind(site):
    first = site.judge(GOOD)["commit"]
    site.rematcher = None
    lost = site.judge(BAD)
    for _ in range(MAX_ATTEMPTS):
        site.queue.finish(site.claim(), Abandoned("The disk is full."))
    assert site.run(lost["id"])["verdict"] == "error"
    site.http.post(f"/api/v1/runs/{site.judge(BAD)['id']}/cancel").raise_for_status()
    assert site.judge(GOOD)["jobs"][0]["baseline"] == first
