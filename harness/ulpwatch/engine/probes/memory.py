"""Finds outputs that are left partly unwritten, and reads or writes past the end of a tensor."""

from __future__ import annotations

from ulpwatch.engine.invariants.guards import GuardedAllocations, Margins
from ulpwatch.engine.probes.context import ProbeContext


def probe(context: ProbeContext) -> None:
    for sample in context.each_size():
        fresh = context.variant(sample, invariants=[GuardedAllocations()])
        context.trial(f"with fresh memory full of NaN{sample.at}", fresh)
        margins = Margins(sample)
        padded = context.variant(sample, given=margins.given, invariants=[margins])
        context.trial(f"with NaN around the inputs{sample.at}", padded)
