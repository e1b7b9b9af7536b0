"""Telling whether a result is worse than a carried one because the selection missed a change.

A job that suspects its baseline has that commit run in full. Such a run is judged against the one
that carried results over, and retries its losses on the commits that last measured them. If those
are as bad today, the environment is the cause. Otherwise a commit since then is.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import only
from ulpwatch.verdict.confirm import is_out_of_date
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.results.store import carried_in
from ulpwatch_service.runs.lifecycle import queue_baseline
from ulpwatch_service.runs.rematches import answer_against, queue_timing, retried_against


class Causes(NamedTuple):
    """Why a run is worse than an earlier one of its own commit.

    Attributes:
        missed_since: The ids of the jobs that last measured what the selection missed.
    """

    environment: bool
    missed_since: list[int]


def casts_doubt(judged: Report, before: Report, answer: Answer) -> bool:
    """Whether the baseline's own code may be worse than the results that it carried over.

    A retry cannot clear it of a fault that shows only when other cases have run first.
    """
    carried = {old.key for old in before.results if old.carried}
    is_unrepeated = any(r.newly_wrong and r.flaky and r.key in carried for r in judged.results)
    return is_unrepeated or is_out_of_date(only(before, carried), answer)


def retries_where_measured(
    session: Session, job: Job, retries: Sequence[Retry]
) -> list[tuple[int, Request]]:
    """The rematches that `causes_of` needs, each with its rival's id."""
    by_key = {(retry.case, retry.mode): retry for retry in retries}
    return [
        (source.id, Request(tuple(by_key[key] for key in keys)))
        for source, keys in _by_source(session, job, by_key).items()
    ]


def causes_of(session: Session, job: Job, judged: Report, before: Report) -> Causes:
    wrong = {result.key for result in judged.results if result.newly_wrong}
    sources = _by_source(session, job, wrong)
    environment, missed_since = sum(map(len, sources.values())) < len(wrong), []
    for source, keys in sources.items():
        answer = answer_against(job, source)
        retried = {(retry.case, retry.mode) for retry in retried_against(job, source)}
        tried = only(before, retried.intersection(keys)).results
        worse_today = [is_out_of_date(Report(results=(old,)), answer) for old in tried]
        environment |= any(worse_today)
        if not all(worse_today):
            missed_since.append(source.id)
    return Causes(environment, missed_since)


def note_miss(session: Session, job: Job, since: Sequence[int]) -> None:
    assert job.baseline
    job.found_a_miss = job.baseline.doubted = True
    note = "The selection missed a change: results that it carried over are worse when they run."
    job.baseline_note = f"{job.baseline_note} {note}"
    # If the environment has changed too, a bisection needs a good end in the new one.
    for source in (session.get_one(Job, id) for id in since):
        commit = source.run.commit
        alike = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.kind == "whole")
        is_to_come = (Job.status != "finished") & (Job.meant_for == job.base)
        alike = alike.where(Job.pool == job.pool, (Job.environment == job.environment) | is_to_come)
        if commit.mainline and not session.scalar(alike.limit(1)):
            queue_baseline(session, commit, job.pool, job.base, source.suite_sha)


def suspected_slowdowns(
    session: Session, job: Job, judged: Report, before: Report
) -> dict[int, list[Key]]:
    """The benchmarks that may have slowed while they were carried over, by the job that timed them.

    Pairing with the baseline's code cannot show that, as both sides have the slowdown.
    """
    carried = {old.key: old for old in before.results if old.carried and old.kind == "benchmark"}
    keys = [r.key for r in judged.results if r.key in carried and _seems_slower(r, carried[r.key])]
    sources = _by_source(session, job, keys).items()
    return {source.id: keys for source, keys in sources if source.run.commit.mainline}


def time_suspects(session: Session, job: Job, suspects: dict[int, list[Key]]) -> None:
    for source_id, keys in suspects.items():
        queue_timing(
            session, job.run.commit, "timing", keys, [session.get_one(Job, source_id)], job
        )


def _seems_slower(new: Result, old: Result) -> bool:
    """By more than its pairing with the baseline explains."""
    if new.carried or new.change not in ("same", "changed", "improved"):
        return False
    return any(
        timing.median >= THRESHOLD * was.median * (timing.paired.ratio if timing.paired else 1)
        for direction, timing in new.timings.items()
        if (was := old.timings.get(direction))
    )


def _by_source(session: Session, job: Job, keys: Collection[Key]) -> dict[Job, list[Key]]:
    """Those of the keys that the job's baseline carried over, by the job that measured them."""
    carried = carried_in(session, job.baseline) if keys else {}
    found: dict[Job, list[Key]] = defaultdict(list)
    for key in sorted(carried.keys() & keys):
        found[session.get_one(Job, carried[key])].append(key)
    return found
