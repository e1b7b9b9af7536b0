"""Choosing the derived inputs of a bisection's step, from the ends of the ranges that hold it."""

from itertools import accumulate

from sqlalchemy.orm import Session

from ulpwatch.report import Key
from ulpwatch.verdict.steps import StepInputs, inputs_for_a_step
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.regressions.members import place_of
from ulpwatch_service.regressions.records import unblamed_around
from ulpwatch_service.regressions.rule.allowance import Allowance
from ulpwatch_service.results.store import Place, find_at


def inputs_to_bisect(session: Session, job: Job) -> tuple[StepInputs, ...]:
    """A result that is not named here is explored as usual."""
    if job.kind != "partial" or job.baseline_id is None:
        return ()
    good: dict[Key, list[Place]] = {}
    bad: dict[Key, list[Place]] = {}
    selected = job.selected
    for regression in unblamed_around(session, job.run.commit, job.pool):
        for member in regression.members:
            at_baseline = place_of(job.baseline_id, member)
            if (key := at_baseline.key) in selected:
                good.setdefault(key, [at_baseline]).append(place_of(regression.good_job_id, member))
                bad.setdefault(key, []).append(place_of(regression.job_id, member))
    # A claim holds the lock for writing, so it unpacks no more than any other transaction may.
    totals, most = accumulate(len({*good[key], *bad[key]}) for key in good), Allowance().left
    ends = [(good[key], bad[key]) for key, total in zip(good, totals, strict=True) if total <= most]
    stored = find_at(session, {place for sides in ends for side in sides for place in side})
    steps = (
        inputs_for_a_step([stored[x] for x in before], [stored[x] for x in after])
        for before, after in ends
        if all(place in stored for place in (*before, *after))
    )
    return tuple(filter(None, steps))
