"""Asking for a job's rematches, and reading their answers."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from ulpwatch.codec import from_data, to_data
from ulpwatch.report import Key
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch_service.db.tables.core import Commit, Job, Purpose, Rematch
from ulpwatch_service.runs.lifecycle import queue_partial_job


def add_rematch(job: Job, rival: Job | None, request: Request) -> None:
    """Further retries and crossings join an unanswered request for the same rival."""
    unanswered = (one for one in rematches_against(job, rival) if one.answer is None)
    if (rematch := next(unanswered, None)) is None:
        job.rematches.append(Rematch(rival=rival, request=to_data(request)))
        return
    first = from_data(Request, rematch.request)
    our_checks = tuple(dict.fromkeys(first.our_checks + request.our_checks))
    their_checks = tuple(dict.fromkeys(first.their_checks + request.their_checks))
    retried = {(retry.case, retry.mode) for retry in first.retries}
    retries = first.retries + tuple(x for x in request.retries if (x.case, x.mode) not in retried)
    joined = replace(first, retries=retries, our_checks=our_checks, their_checks=their_checks)
    rematch.request = to_data(joined)


def next_rematch(job: Job) -> Rematch | None:
    return next((rematch for rematch in job.rematches if rematch.answer is None), None)


def rematches_against(job: Job, rival: Job | None) -> list[Rematch]:
    """The job's rematches with that job's commit, answered or not."""
    wanted = rival and rival.run.commit_id
    return [one for one in job.rematches if (one.rival and one.rival.run.commit_id) == wanted]


def retried_against(job: Job, rival: Job | None) -> list[Retry]:
    requests = (from_data(Request, one.request) for one in rematches_against(job, rival))
    return [retry for request in requests for retry in request.retries]


def answer_against(job: Job, rival: Job | None) -> Answer:
    """All that the job's rematches with that rival have measured, which may be nothing."""
    answers = (one.answer for one in rematches_against(job, rival))
    return sum((from_data(Answer, answer) for answer in answers if answer), Answer())


def without_retries(answer: Answer) -> Answer:
    """What can be used again once a job's results are stored, as those hold the chosen tries."""
    return replace(answer, ours=(), theirs=(), problems=())


def queue_timing(
    session: Session,
    commit: Commit,
    purpose: Purpose,
    keys: Collection[Key],
    rivals: Sequence[Job],
    like: Job,
    directions: tuple[tuple[str, ...], ...] = (),
) -> Job:
    """A partial job that times these benchmarks beside each rival. The first is its baseline."""
    job = queue_partial_job(session, commit, purpose, keys, rivals[0], like)
    for rival in rivals:
        add_rematch(job, rival, Request(timed=tuple(sorted(keys)), directions=directions))
    return job
