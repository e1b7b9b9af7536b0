from dataclasses import replace

import pytest

from support.histories import drain, push
from support.reports import BROKEN_BUILD, failed, measured, report
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.queue.database_queue import MAX_ATTEMPTS
from ulpwatch_service.queue.interface import Abandoned

pytestmark = pytest.mark.only_on("sqlite")

GOOD, WORSE = report(measured()), report(measured(rms=1.4))


def judged(run):
    return run["verdict"], run["jobs"][0]["baseline"]


def test_a_first_run_has_no_baseline_and_every_failure_counts(site):
    assert judged(site.judge(report(measured("a"), failed("b")))) == ("fail", None)


def test_a_fault_in_the_middle_of_a_push_fails_its_head(site):
    good = site.judge(GOOD)["commit"]
    site.repo.commit("Never posted")
    run = site.judge(WORSE)
    assert judged(run) == ("fail", good)
    assert [result["change"] for result in site.results(run["id"])] == ["regressed"]


def test_an_old_failure_is_listed_apart_and_fails_nothing(site):
    sent = report(measured("a"), failed("b"))
    first = site.judge(sent)["commit"]
    run = site.judge(sent)
    assert judged(run) == ("pass", first)
    assert run["jobs"][0]["counts"] == {"already_failing": 1, "passed": 1}


def test_a_run_in_which_nothing_passed_never_passes(site):
    site.judge(report(failed()))
    assert site.judge(report(failed()))["verdict"] == "fail"


def test_commits_without_a_whole_report_are_stepped_over(site):
    good = site.judge(GOOD)["commit"]
    half = replace(report(measured("other")), errors=("a suite does not import",))
    nothing_ran = report(measured(status="unsupported", outputs=()))
    for sent in (BROKEN_BUILD, half, nothing_ran):
        assert judged(site.judge(sent)) == ("fail", good)
    assert judged(site.judge(WORSE)) == ("fail", good)


def test_a_child_that_finishes_first_waits_for_its_parent(site):
    site.judge(GOOD)
    parent, child = site.repo.commit(), site.repo.commit()
    child_run, parent_run = site.post(child), site.post(parent)
    site.answer(WORSE)
    waiting = site.run(child_run)
    assert (waiting["status"], waiting["jobs"][0]["status"]) == ("running", "waiting")
    site.answer(WORSE)
    assert site.run(parent_run)["verdict"] == "fail"
    assert judged(site.run(child_run)) == ("pass", parent)


def test_a_child_whose_awaited_parent_does_not_build_goes_further_back(site):
    good = site.judge(GOOD)["commit"]
    parent, child = site.repo.commit(), site.repo.commit()
    child_run, _ = site.post(child), site.post(parent)
    site.answer(WORSE)
    site.answer(BROKEN_BUILD)
    assert judged(site.run(child_run)) == ("fail", good)


def test_a_branch_is_judged_against_the_merge_base_which_is_run_if_missing(site):
    base = site.repo.commit()
    site.judge(WORSE)  # The default branch moves on.
    site.repo.branch("topic", base)
    first = site.judge(WORSE)
    assert first["verdict"] is None
    assert site.answer(GOOD) == base
    assert judged(site.run(first["id"])) == ("fail", base)
    assert judged(site.judge(WORSE)) == ("fail", base), "not the branch's previous push"
    purposes = [run["purpose"] for run in site.get("/projects/demo/runs")["items"]]
    assert purposes == ["commit", "baseline", "commit", "commit"]
    [found] = site.regressions()
    assert found["last_good"] == base, "the default branch's own, which had no baseline until now"


def test_a_merge_base_that_does_not_build_counts_as_none(site):
    site.repo.branch("adopt-ulpwatch")
    first = site.judge(GOOD)
    site.answer(BROKEN_BUILD)
    assert judged(site.run(first["id"])) == ("pass", None)
    assert judged(site.judge(GOOD)) == ("pass", None)
    assert site.claim() is None


def test_a_branch_whose_merge_base_does_not_build_is_judged_against_an_earlier_commit(site):
    good = site.judge(GOOD)["commit"]
    *_, base = (site.judge(BROKEN_BUILD)["commit"] for _ in range(4))
    site.judge(WORSE)  # A later commit is no ancestor of the branch.
    site.repo.branch("topic", base)
    run = site.judge(WORSE)
    assert judged(run) == ("fail", good)
    assert "error rose from 0.29 to 1.40" in run["reason"]
    note = f"The merge base, {base[:8]}, did not build or run, so the baseline is {good[:8]}"
    assert run["jobs"][0]["baseline_note"].startswith(note)
    assert judged(site.judge(GOOD)) == ("pass", good)
    assert site.claim() is None


def test_the_commit_before_a_broken_merge_base_is_run_though_it_was_never_posted(site):
    parent, base = site.repo.commit(), site.repo.commit()
    site.repo.branch("topic")
    run = site.judge(WORSE)
    assert [site.answer(BROKEN_BUILD), site.answer(GOOD)] == [base, parent]
    assert judged(site.run(run["id"])) == ("fail", parent)


def test_a_branch_is_not_blamed_for_a_loss_just_before_its_broken_merge_base(site):
    site.judge(GOOD)
    culprit, base = site.repo.commit(), site.repo.commit()
    site.repo.branch("topic")
    run = site.judge(WORSE)
    assert [site.answer(BROKEN_BUILD), site.answer(WORSE)] == [base, culprit]
    assert judged(site.run(run["id"])) == ("pass", culprit)
    assert {r["kind"]: r["culprit"] for r in site.regressions()} == {
        "accuracy": culprit,
        "build": base,
    }


def test_a_level_that_was_accepted_before_a_broken_merge_base_fails_no_branch(site):
    shas, history = push(site, GOOD, WORSE, *[BROKEN_BUILD] * 3, WORSE)
    drain(site, history)
    [loss] = (one for one in site.regressions() if one["kind"] == "accuracy")
    decision = {"state": "accepted", "by": "tester", "why": "It is faster."}
    site.http.patch(f"/api/v1/regressions/{loss['id']}", json=decision).raise_for_status()
    site.repo.branch("topic", shas[-2])
    run = site.judge(WORSE)
    drain(site, history)
    assert judged(site.run(run["id"])) == ("pass", shas[1])
    assert judged(site.judge(report(measured(rms=4.0)))) == ("fail", shas[1])


def test_only_two_commits_before_a_broken_merge_base_are_run(site):
    line = [site.repo.commit() for _ in range(5)]
    site.repo.branch("adopt-ulpwatch")
    first = site.judge(GOOD)
    assert [site.answer(BROKEN_BUILD) for _ in range(3)] == line[:1:-1]
    run = site.run(first["id"])
    assert judged(run) == judged(site.judge(GOOD)) == ("pass", None)
    assert "no earlier commit of the default branch has results" in run["jobs"][0]["baseline_note"]
    assert site.claim() is None


def test_a_baseline_that_the_service_cannot_run_is_an_error_and_is_tried_next_time(site):
    site.repo.branch("topic")
    run = site.judge(GOOD)
    for _ in range(MAX_ATTEMPTS):
        site.queue.finish(site.claim(), Abandoned("The disk is full."))
    judge_waiting(site.database)
    again = site.judge(GOOD)
    assert site.run(run["id"])["verdict"] == "error"
    assert "The disk is full" in site.run(run["id"])["reason"]
    base = site.answer(GOOD)
    assert judged(site.run(again["id"])) == ("pass", base)


def test_a_merge_and_the_branch_that_it_merged_follow_first_parents(site):
    base = site.judge(GOOD)["commit"]
    site.repo.branch("topic")
    topic = site.judge(WORSE)["commit"]
    site.repo.switch("main")
    before = site.judge(GOOD)["commit"]
    site.repo.git("merge", "--quiet", "--no-ff", "-m", "Merge", "topic")
    assert judged(site.judge(WORSE, site.repo.git("rev-parse", "HEAD"))) == ("fail", before)
    assert judged(site.judge(WORSE, topic)) == ("fail", base)


def test_a_force_push_leaves_both_lines_the_right_baseline(site):
    base = site.judge(GOOD)["commit"]
    site.judge(WORSE)
    dropped = site.post(site.repo.commit())
    site.repo.git("reset", "--quiet", "--hard", base)
    site.repo.commit(), site.repo.commit()
    rewritten = site.post(site.repo.commit())
    site.answer(WORSE)
    site.answer(WORSE)
    assert judged(site.run(dropped)) == judged(site.run(rewritten)) == ("fail", base)


def test_a_commit_that_brings_its_own_environment_is_still_compared(site):
    parent = site.judge(GOOD)["commit"]
    run = site.judge(report(measured(rms=1.4), torch="2.14.0"))
    site.answer(GOOD)
    run = site.run(run["id"])
    assert judged(run) == ("fail", parent)
    assert "torch 2.13.0 → 2.14.0" in run["jobs"][0]["baseline_note"]
    assert site.claim() is None


def test_a_removed_check_is_shown_once(site):
    site.judge(report(measured("a"), measured("b")))
    assert site.judge(report(measured("a")))["jobs"][0]["counts"] == {"removed": 1, "passed": 1}
    assert site.judge(report(measured("a")))["jobs"][0]["counts"] == {"passed": 1}


def test_small_steps_add_up(site):
    verdicts = [site.judge(report(measured(rms=0.3 * 1.2**i)))["verdict"] for i in range(4)]
    assert verdicts == ["pass", "pass", "pass", "fail"]
