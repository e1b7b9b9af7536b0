"""Judging a partial run. It checks chosen cases, so it gives no verdict."""

from dataclasses import replace

from ulpwatch.report import Report, Result
from ulpwatch.verdict.compare import only
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.crossing import that_ran
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.judging.hold import JudgingHold
from ulpwatch_service.regressions.rechecks import with_lost_inputs
from ulpwatch_service.results.series import once_flaky
from ulpwatch_service.results.store import find_results
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.lifecycle import finish_job, queue_again
from ulpwatch_service.runs.rematches import add_rematch, answer_against, rematches_against


def judge_partial_job(hold: JudgingHold, report: Report) -> None:
    """Finishes the job, or else adds the rematch that its results need."""
    with hold.read() as (session, job):
        assert job.baseline, "a partial job is queued with one"
        keys = job.selected | {result.key for result in report.results}
        stored = find_results(session, job.baseline, keys)
        before = Report(results=tuple(stored.values()))
        request = Request()
        if not job.rematches:
            # One flaky result or one edited check would send a bisection the wrong way.
            request = request_for(_without_missing_cases(report), before, once_flaky(session, job))
            request = with_lost_inputs(session, job, report, before, request)
        answer = answer_against(job, None if rematches_against(job, None) else job.baseline)
    if request := replace(request, timed=()):
        with hold.write() as (_, job):
            add_rematch(job, job.baseline, request)
            queue_again(job, job.base)
        return
    report = _with_baseline_checks(report, before, answer)
    judged = conclude(report, only(before, {result.key for result in report.results}), answer)
    with hold.storing(judged, []) as (_, job):
        _finish(job, judged, answer)


def _finish(job: Job, report: Report, answer: Answer) -> None:
    assert job.baseline
    if report.results and job.lacks_its_cases:
        job.environment, job.errors, job.error_code = job.baseline.environment, [], None
    if job.environment and (change := describe_change(job.baseline.environment, job.environment)):
        job.baseline_note = f"Its environment differs: {change}."
    if job.lacks_its_cases:
        found = "this commit has none of them"
    elif job.errors or answer.problems:
        found = (job.errors or answer.problems)[0].partition("\n")[0]
    else:
        wrong = sum(result.newly_wrong for result in report.results)
        found = f"{wrong} of {len(report.results)} results are newly wrong"
    if job.run.purpose == "bisection":
        finish_job(job, None, f"Only the affected cases, for a bisection: {found}")
    else:
        finish_job(job, None, f"Only timed beside {job.baseline.run.commit.short}: {found}")


def _without_missing_cases(report: Report) -> Report:
    """That a commit lacks the chosen cases is no error of its own."""
    return replace(report, errors=()) if report.error_code == "no_such_case" else report


def _with_baseline_checks(report: Report, before: Report, answer: Answer) -> Report:
    """Where the commit's own check shows no loss, the baseline's takes its place if it differs.

    So every commit of a bisection is measured by the check that its good end had.
    """
    if not (crossed := that_ran(answer.their_checks)):
        return report
    report = _without_missing_cases(report)
    judged = conclude(report, before, replace(answer, their_checks=())).results
    wrong = {result.key for result in judged if result.newly_wrong}
    results = {result.key: result for result in report.results}
    results |= {key: Result.of(one) for key, one in crossed.items() if key not in wrong}
    return replace(report, results=tuple(results.values()))
