"""Judging a whole job: its rematches, its verdict and what is stored of it."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.impact.kernel_notes import with_kernel_notes
from ulpwatch.report import Report
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.confirm import conclude, further_retries, is_out_of_date, request_for
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.judging.baselines import Baseline, has_run_since
from ulpwatch_service.judging.early_failures import take_failures
from ulpwatch_service.judging.hold import JudgingHold
from ulpwatch_service.judging.misses import (
    Causes,
    casts_doubt,
    causes_of,
    note_miss,
    retries_where_measured,
    suspected_slowdowns,
    time_suspects,
)
from ulpwatch_service.regressions.acceptance import accept_by_config
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.rechecks import rechecks_for
from ulpwatch_service.regressions.records import accepted_since_baseline
from ulpwatch_service.regressions.rule.comparisons import load_levels
from ulpwatch_service.regressions.triage import with_accepted_levels
from ulpwatch_service.results.records import record_of
from ulpwatch_service.results.series import close_times, once_flaky, points_to_store
from ulpwatch_service.runs.environments import renew_environment
from ulpwatch_service.runs.lifecycle import finish_job, queue_again
from ulpwatch_service.runs.rematches import add_rematch, answer_against, retried_against

#: Rematches to ask for, each with the id of its rival's job.
_Requests = list[tuple[int | None, Request]]


def store_unjudged(hold: JudgingHold, report: Report, reason: str) -> None:
    """For a job whose baseline the service failed to run."""
    with hold.read() as (_, job):
        points = points_to_store(job, report, None)
    with hold.storing(report, points) as (_, job):
        finish_job(job, "error", reason)


def judge_whole_job(hold: JudgingHold, report: Report) -> None:
    """Finishes the job, or else has it wait for the measurements that its verdict needs."""
    with hold.read() as (session, job):
        before = _levels_before(session, job)
        rival = _rival_of(job) if before else None
        rival_id = rival.id if rival else None
        answer, retried = answer_against(job, rival), retried_against(job, rival)
        requests = [] if job.rematches else _first_requests(session, job, report, before)
        # A fork's code may have written any answer it liked.
        may_be_stale = bool(rival and not has_run_since(rival, job) and not job.run.fork)
        rival_carried = bool(rival and rival.carried)
    if requests:
        _ask(hold, report, requests)
        return
    if before and may_be_stale and is_out_of_date(_measured(before), answer):
        _wait_for_a_new_baseline(hold)
        return
    judged = conclude(report, before, answer)
    if before and rival_carried and casts_doubt(judged, before, answer):
        _wait_for_a_full_baseline(hold)
    elif request := further_retries(judged, retried):
        _ask(hold, report, [(rival_id, request)])
    else:
        _finish(hold, judged, before, answer)


def _levels_before(session: Session, job: Job) -> Report | None:
    # When nothing ran, listing all of the baseline's results as removed would only hide the cause.
    if not (job.baseline and job.environment):
        return None
    accepted = accepted_since_baseline(session, job)
    return with_accepted_levels(session, load_levels(session, job.baseline), accepted)


def _measured(report: Report) -> Report:
    return replace(report, results=tuple(r for r in report.results if not r.carried))


def _rival_of(job: Job) -> Job | None:
    """The same commit, built again here, would be no rival: it would have today's environment."""
    return None if _is_its_own_baseline(job) else job.baseline


def _is_its_own_baseline(job: Job) -> bool:
    return bool(job.baseline and job.baseline.run.commit is job.run.commit)


def _first_requests(session: Session, job: Job, report: Report, before: Report | None) -> _Requests:
    if _is_its_baseline_again(job):
        return []
    request = request_for(report, before, once_flaky(session, job))
    accepted, rival = accepted_since_baseline(session, job), _rival_of(job) if before else None
    untimed = keys_of(m for one in accepted if one.kind == "speed" for m in one.members)
    timed = tuple(key for key in request.timed if key not in untimed)
    request = replace(request, timed=timed)
    if rival is None:
        request = Request(tuple(retry for retry in request.retries if not retry.explores))
    own: _Requests = [(rival.id if rival else None, request)] if request else []
    if _is_its_own_baseline(job):
        own += retries_where_measured(session, job, request.retries)
    return [*own, *rechecks_for(session, job, report)]


def _ask(hold: JudgingHold, report: Report, requests: _Requests) -> None:
    retries = (retry for _, request in requests for retry in request.retries)
    failed = {(retry.case, retry.mode) for retry in retries if retry.failed}
    failures = [result.measurement for result in report.results if result.key in failed]
    with hold.write() as (session, job):
        for rival_id, request in requests:
            add_rematch(job, session.get_one(Job, rival_id) if rival_id else None, request)
        take_failures(session, job, failures, Baseline(job.baseline))
        queue_again(job, job.base)


def _wait_for_a_new_baseline(hold: JudgingHold) -> None:
    """The baseline's code fails here too, so the environment has changed in some unrecorded way."""
    with hold.write() as (session, job):
        job.environment = renew_environment(session, job)
        _judge_anew(job)


def _wait_for_a_full_baseline(hold: JudgingHold) -> None:
    with hold.write() as (_, job):
        assert job.baseline
        job.baseline.doubted = True
        _judge_anew(job)


def _judge_anew(job: Job) -> None:
    job.rematches, job.early_failures, job.lease, job.lease_expires_at = [], None, None, None


def _finish(hold: JudgingHold, judged: Report, before: Report | None, answer: Answer) -> None:
    with hold.read() as (_, job):
        judged = accept(judged, (job.baseline and job.baseline.acceptances) or {})
    judgement = judge(judged)
    timed = [result for result in judged.results if result.timings and not result.node_id]
    restarted = {r.key for r in timed if r.change == "new" or "speed" in r.losses}
    causes, suspects = Causes(False, []), {}
    with hold.read() as (session, job):
        points = points_to_store(job, judged, before)
        if before and _is_its_own_baseline(job):
            causes = causes_of(session, job, judged, before)
        if before and job.run.commit.mainline and _has_its_baselines_environment(job):
            suspects = suspected_slowdowns(session, job, judged, before)
        record = record_of(session, job.baseline) if job.baseline and judged.record else None
    judged = with_kernel_notes(judged, before and replace(before, record=record))
    with hold.storing(judged, points) as (session, job):
        job.kernel_notes = list(judged.kernel_notes) or None
        if causes.environment and _has_its_baselines_environment(job):
            _renew_with_those_waiting(session, job)
        if causes.missed_since:
            note_miss(session, job, causes.missed_since)
        time_suspects(session, job, suspects)
        for one in accepted_since_baseline(session, job):
            note = f"The level of regression {one.id} was accepted."
            job.baseline_note = f"{job.baseline_note} {note}".strip()
        verdict = judgement.reason + _caveat(job, answer)
        finish_job(job, "pass" if judgement.passed else "fail", verdict)
        accept_by_config(session, job.run)
        if job.run.commit.mainline:
            close_times(session, job, restarted)
            job.unsearched = any(not result.carried for result in timed)


def _has_its_baselines_environment(job: Job) -> bool:
    return bool(job.baseline and job.baseline.environment is job.environment)


def _renew_with_those_waiting(session: Session, job: Job) -> None:
    """The jobs that doubted the same baseline were the first to meet the new environment."""
    waiting = select(Job).filter_by(status="waiting", baseline_id=job.baseline_id)
    waiting = waiting.filter_by(environment_id=job.environment_id).where(~Job.rematches.any())
    others = session.scalars(waiting).all()
    environment = renew_environment(session, job)
    for one in (job, *others):
        one.environment = environment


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
