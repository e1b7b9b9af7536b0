"""Judging a whole job: its baseline, its rematch, its verdict and what is stored of it."""

from dataclasses import replace

from sqlalchemy.orm import Session

from ulpwatch.report import Report
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.judging.baselines import Baseline, Unobtainable
from ulpwatch_service.judging.early_failures import take_failures
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.rechecks import add_rechecks
from ulpwatch_service.regressions.rule.comparisons import load_levels
from ulpwatch_service.regressions.triage import accepted_since_baseline, with_accepted_levels
from ulpwatch_service.results.series import close_times, once_flaky, store_points
from ulpwatch_service.results.store import store_results
from ulpwatch_service.runs.lifecycle import finish_job
from ulpwatch_service.runs.rematches import add_rematch, answer_against, next_rematch


def judge_whole_job(
    session: Session, job: Job, report: Report, choice: Baseline | Unobtainable
) -> None:
    """Finishes the job, or else adds the rematch that its verdict needs."""
    if isinstance(choice, Unobtainable):
        job.baseline_note = choice.reason
        _store(session, job, report, None)
        finish_job(job, "error", choice.reason)
        return
    job.baseline, job.baseline_note = choice.job, choice.note
    accepted, before = accepted_since_baseline(session, job), None
    # When nothing ran, listing all of the baseline's results as removed would only hide the cause.
    if job.baseline and job.environment:
        before = with_accepted_levels(session, load_levels(session, job.baseline), accepted)
    # The same commit, built again here, would be no rival: it would have the new environment too.
    rival = None if job.baseline and job.baseline.run.commit is job.run.commit else job.baseline
    if not job.rematches and not _is_its_baseline_again(job):
        request = request_for(report, before, once_flaky(session, job))
        untimed = keys_of(m for one in accepted if one.kind == "speed" for m in one.members)
        timed_keys = tuple(key for key in request.timed if key not in untimed)
        if request := replace(request, timed=timed_keys) if rival else Request(request.retries):
            add_rematch(job, rival if before else None, request)
            failed = {(retry.case, retry.mode) for retry in request.retries if retry.failed}
            failures = [result.measurement for result in report.results if result.key in failed]
            take_failures(session, job, failures, choice)
        add_rechecks(session, job, report)
    if next_rematch(job):
        return

    answer = answer_against(job, rival)
    report = conclude(report, before, answer)
    _store(session, job, report, before)
    notes = [f"The level of regression {regression.id} was accepted." for regression in accepted]
    job.baseline_note = " ".join([choice.note, *notes]).strip()
    judgement = judge(report)
    finish_job(job, "pass" if judgement.passed else "fail", judgement.reason + _caveat(job, answer))
    if job.run.commit.mainline:
        timed = [result for result in report.results if result.timings and not result.node_id]
        close_times(
            session, job, {r.key for r in timed if r.change == "new" or "speed" in r.losses}
        )
        job.unsearched = bool(timed)


def _is_its_baseline_again(job: Job) -> bool:
    return bool(job.reused and job.baseline and job.reused is (job.baseline.reused or job.baseline))


def _caveat(job: Job, answer: Answer) -> str:
    """What to add to the verdict's reason if results were reused or something was not measured."""
    text = ""
    if job.reused:
        reusable = job.reused.run.commit.short
        text += (
            f"; the results are those of {reusable}, as nothing in the config's paths has changed"
        )
    if answer.problems:
        more = f" (and {len(answer.problems) - 1} more)" if len(answer.problems) > 1 else ""
        text += f"; {answer.problems[0]}{more}"
    return text


def _store(session: Session, job: Job, report: Report, before: Report | None) -> None:
    store_results(session, job, report)
    store_points(session, job, report, before)
