"""Judging a partial run. It checks chosen cases, so it gives no verdict."""

from dataclasses import replace

from sqlalchemy.orm import Session

from ulpwatch.report import Report
from ulpwatch.verdict.confirm import conclude, plan
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.regressions.slowdowns import open_slowdown
from ulpwatch_service.regressions.worsenings import only, worsenings
from ulpwatch_service.results.series import once_flaky
from ulpwatch_service.results.store import load_report, store_results
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.lifecycle import finish_job
from ulpwatch_service.runs.rematches import add_rematch, answer_against, rematch_against


def judge_partial_job(session: Session, job: Job, report: Report) -> None:
    """Finishes the job, or else adds the retries that its results need."""
    assert job.baseline, "a partial job is queued with one"
    before = load_report(session, job.baseline, {result.check for result in report.results})
    before = only(before, {result.key for result in report.results})
    # One flaky result would send a bisection the wrong way. The baseline has had its retries.
    if not job.rematches and (
        request := replace(plan(report, before, once_flaky(session, job)), timed=())
    ):
        add_rematch(job, None, request)
        return
    answer = answer_against(job, None if rematch_against(job, None) else job.baseline)
    report = conclude(report, before, answer)
    store_results(session, job, report)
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
        return
    finish_job(job, None, f"Only timed beside {job.baseline.run.commit.short}: {found}")
    if job.run.commit.mainline and (slower := worsenings(report).get("speed")):
        open_slowdown(session, job.baseline, job, slower)
