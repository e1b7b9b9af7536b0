"""Which derived inputs a bisection's step has to try.

One that is right at both ends of the range cannot tell which half has the fault. The step takes it
to be right, so that its result can serve as an end of the range, and loses no level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ulpwatch.report import CaseRun, Result


@dataclass(frozen=True)
class StepInputs:
    """The derived inputs of one result in a bisection's step.

    Attributes:
        origin: The check, the inputs and the method of the results that this was made from.
        due: Those to try, whatever they cost.
        right: The others, each with its ratio on the baseline.
    """

    case: str
    mode: str
    origin: str
    due: tuple[str, ...]
    right: dict[str, float]

    def fits(self, run: CaseRun) -> bool:
        """An edited check, or one with other inputs, may mean something else by the same names."""
        return _origin(run) == self.origin


def inputs_for_a_step(good: Sequence[Result], bad: Sequence[Result]) -> StepInputs | None:
    """From the ends of each range that holds the step, or None if it must explore.

    The first of the `good` is the step's baseline.
    """
    first, ends = good[0], (*good, *bad)
    names = dict.fromkeys(name for end in good for name in end.derived)
    right = {
        name: first.ratios.get(name, 0.0)
        for name in names
        if all(end.derived.get(name) == "right" for end in ends)
    }
    due = tuple(name for name in names if name not in right)
    step = StepInputs(*first.key, _origin(first), due, right)
    is_crossed = any(end.with_baseline_check or end.on_baseline_code for end in bad)
    if is_crossed or any(map(needs_exploring, bad)) or not all(map(step.fits, ends)):
        return None
    return step


def needs_exploring(result: Result) -> bool:
    """Whether it lost an input that was not shown in a fresh process, and so may need others."""
    return any(one.folded or not one.input for one in result.broken)


def _origin(run: CaseRun) -> str:
    return f"{run.definition} {run.inputs} {run.method}"
