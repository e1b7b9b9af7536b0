"""Asking for a job's rematches, and reading their answers."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from ulpwatch.codec import from_data, to_data
from ulpwatch.report import Key
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch_service.db.tables.core import Commit, Job, Purpose, Rematch
from ulpwatch_service.runs.lifecycle import queue_partial_job


def add_rematch(job: Job, rival: Job | None, request: Request) -> None:
    """A job has one rematch for each rival, so further checks to cross join the first request."""
    if (rematch := rematch_against(job, rival)) is None:
        job.rematches.append(Rematch(rival=rival, request=to_data(request)))
        return
    first = from_data(Request, rematch.request)
    our_checks = tuple(dict.fromkeys(first.our_checks + request.our_checks))
    their_checks = tuple(dict.fromkeys(first.their_checks + request.their_checks))
    rematch.request = to_data(replace(first, our_checks=our_checks, their_checks=their_checks))


def next_rematch(job: Job) -> Rematch | None:
    return next((rematch for rematch in job.rematches if rematch.answer is None), None)


def rematch_against(job: Job, rival: Job | None) -> Rematch | None:
    """The job's rematch with that job's commit, answered or not."""
    wanted = rival and rival.run.commit_id
    return next((r for r in job.rematches if (r.rival and r.rival.run.commit_id) == wanted), None)


def answer_against(job: Job, rival: Job | None) -> Answer:
    """The answer to the job's rematch with that rival, or an empty answer if there was none."""
    rematch = rematch_against(job, rival)
    return from_data(Answer, rematch.answer) if rematch and rematch.answer else Answer()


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
) -> Job:
    """A partial job that times these benchmarks beside each rival. The first is its baseline."""
    job = queue_partial_job(session, commit, purpose, keys, rivals[0], like)
    for rival in rivals:
        add_rematch(job, rival, Request(timed=tuple(sorted(keys))))
    return job
