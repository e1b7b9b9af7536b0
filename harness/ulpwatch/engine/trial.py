"""One trial: the op is called on a variant, held to its invariants, and judged."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Variant, call
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, Unsupported, summary
from ulpwatch.engine.judge.assessment import Assessment

Judge = Callable[[Variant, Observation], Assessment]

#: Nobody raises these on purpose to turn an input down.
_SLIPS = (ArithmeticError, AttributeError, NameError, RecursionError)


def run_trial(
    variant: Variant, judge: Judge, stage: Callable[[str], None] = lambda name: None
) -> tuple[Observation | None, Assessment]:
    """What the op gave, unless it raised, and what that was found to be.

    It raises `Unsupported` if the variant cannot be tried, or the reference has no answer for it.
    """
    try:
        seen = call(variant, stage)
    except Unsupported:
        raise
    except Exception as error:
        found, sentence = Assessment(), f"the op raised {summary(error)}"
        if isinstance(error, torch.AcceleratorError) or "CUDA error" in str(error):
            found.fail("exception", sentence, "crash")
        elif is_refusal(error, variant.sample):
            found.refusal = sentence
        else:
            found.fail("exception", sentence, "exception")
        return None, found
    broken = Assessment()
    for invariant in variant.invariants:
        try:
            invariant.check(seen)
        except Fault as fault:
            broken.fail(fault.name, str(fault), "overrun" if fault.name == "overrun" else "opcheck")
    if broken.symptom == "overrun":  # The reference is not run on a heap that may be corrupt.
        return seen, broken
    stage("the reference")
    return seen, judge(variant, seen).together_with(broken)


def is_refusal(error: Exception, sample: Sample) -> bool:
    """Whether an exception says that the op does not take this input, and is no slip."""
    if isinstance(error, AttributeError) and error.name:
        # This is how Python turns down None or a number where a tensor is wanted.
        return any(error.obj is x and not isinstance(x, torch.Tensor) for x in sample.leaves)
    return not isinstance(error, _SLIPS)
