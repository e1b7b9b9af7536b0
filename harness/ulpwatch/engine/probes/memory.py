"""Finds outputs that are left partly unwritten, and reads or writes past the end of a tensor."""

from __future__ import annotations

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.invariants.guards import (
    GuardedAllocations,
    movable,
    relaid,
    wrote_outside,
)
from ulpwatch.engine.probes.context import ProbeContext, status_of
from ulpwatch.report import ProbeStatus


def probe(context: ProbeContext) -> ProbeStatus:
    return status_of(
        [check(context, sample) for sample in context.each_size() for check in (_fresh, _margins)]
    )


def _fresh(context: ProbeContext, sample: Sample) -> bool:
    what, allocations = "with fresh memory full of NaN", GuardedAllocations()
    program = Program(sample.pair.case.op, sample.pair.state, context=lambda: allocations)
    if (seen := context.attempt(what, sample, program=program)) is None:
        return False
    if (shape := allocations.overrun()) is not None:
        raise context.fault(f"the op writes past the end of a tensor of shape {list(shape)}")
    context.verify(what, seen, sample)
    return True


def _margins(context: ProbeContext, sample: Sample) -> bool:
    what = "with NaN around the inputs"
    padded = sample.changing({i: relaid(x, x.stride()) for i, x in movable(sample).items()})
    if (seen := context.attempt(what, padded)) is None:
        return False
    for i in movable(sample):
        if wrote_outside(padded.leaves[i], seen.leaves[i]):
            raise context.fault(f"the op writes outside its argument {sample.names[i]}")
    context.verify(what, seen, sample)
    return True
