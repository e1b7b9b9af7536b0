"""Whether two calls of one op agree, up to rounding.

Such an op has no reference that could run in fp64. So how far rounding may move a value is found
by calling the op itself on inputs that were moved a little.
"""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample, derive_seed, is_generator, seed_everything
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.detail import element_index, element_text
from ulpwatch.engine.judge.form import wrong_form
from ulpwatch.engine.reference.evaluate import FIRST_PERTURBATIONS, plain_perturbed
from ulpwatch.engine.tensors import finite_rms, is_inexact, same_bits, widen
from ulpwatch.engine.variants.triton_launches import Launches
from ulpwatch.report import INFINITE_ERROR
from ulpwatch.verdict.thresholds import AGREEMENT_FACTOR, LEAST_NUDGE, RATIO_GROWTH

Wanted = Callable[[ValueKey], bool]


class Agreement:
    """Judges other calls by the ordinary one. Make it straight after that call.

    Attributes:
        is_random: Whether the op draws random numbers. Another layout or a compiler draws others.
        unsteady: The values that differ between two like calls, and so say nothing of a variant.
    """

    def __init__(self, sample: Sample, usual: Observation) -> None:
        self.sample, self.usual = sample, usual
        self.is_random = _has_drawn(sample) or any(map(is_generator, sample.leaves))
        self.unsteady: set[str] = set()
        dtypes = [x.dtype for x in (*sample.leaves, *sample.pair.initial.values()) if is_inexact(x)]
        if torch.is_autocast_enabled(device := sample.pair.device.type):
            dtypes.append(torch.get_autocast_dtype(device))
        # An fp8 input is exact as it is, and the op computes in a wider type.
        self._nudge = max([LEAST_NUDGE, *(_epsilon(one) for one in dtypes if one.itemsize > 1)])
        self._has_outputs = any(isinstance(x, Tensor) for x in usual.kept.values())

    def judge(
        self,
        seen: Observation,
        *,
        beside: Observation | None = None,
        wanted: Wanted = lambda key: True,
        is_repeat: bool = False,
    ) -> Assessment:
        """`beside` replaces the ordinary call. A repeat has its layout and its random numbers."""
        found, usual = Assessment(), beside or self.usual
        for key in usual.values | seen.values:
            if not wanted(key) or str(key) in self.unsteady or self._is_scratch(key, seen, usual):
                continue
            got, right = (one.values.get(key, self._start(key)) for one in (seen, usual))
            if key.role == "gradient":  # No gradient is one of zeros.
                zeros = torch.zeros_like((usual.values | seen.values)[key])
                got, right = (zeros if one is None else one for one in (got, right))
            if not isinstance(right, Tensor):
                continue
            if not isinstance(got, Tensor):
                found.fail(str(key), f"{key} is missing", "form")
            elif problem := wrong_form(got, right, right.dtype, "the ordinary call"):
                found.fail(str(key), f"{key}: {problem}", "form")
            elif not same_bits(got, right):
                self._compare(found, key, got, right, is_repeat)
        return found

    def _start(self, key: ValueKey) -> Tensor | None:
        return starting_value(self.sample, key)

    def _is_scratch(self, key: ValueKey, seen: Observation, usual: Observation) -> bool:
        """An op that returns its answer may work in an argument's memory, or else in a copy."""
        if key.role != "argument" or not self._has_outputs:
            return False
        is_differentiable = self.sample.leaves[self.sample.names.index(key.source)].requires_grad
        return is_differentiable or key not in seen.values or key not in usual.values

    def _compare(
        self, found: Assessment, key: ValueKey, got: Tensor, right: Tensor, is_repeat: bool
    ) -> None:
        gap, name = _gap(got, right), str(key)
        if (
            self.is_random and not is_repeat
        ):  # Only a NaN, as from poisoned memory, is sure to be wrong.
            gap = gap.where(_numbers(got).isnan(), 0)
        ratio = self._ratio(key, gap, right, is_repeat)
        if ratio <= 1:
            found.ratios[name] = ratio
            return
        index = element_index(gap)
        element = f"element {list(index)}" if index else "it"
        sentence = (
            f"{key} differs: {element} is {element_text(got, index)}, "
            f"and the ordinary call gives {element_text(right, index)}"
        )
        found.fail(name, sentence, "values", min(ratio, INFINITE_ERROR))

    def _ratio(self, key: ValueKey, gap: Tensor, right: Tensor, is_repeat: bool) -> float:
        """The difference over its limit. Calling the op again is left until that could matter."""
        largest = float(gap.max())
        if largest in (0, math.inf):
            return largest
        ratio = math.inf
        if is_inexact(right):
            size = widen(right).abs().nan_to_num(0, 0) + finite_rms(right)
            unit = max(self._nudge, _epsilon(right.dtype)) * size + torch.finfo(right.dtype).tiny
            ratio = float((gap / unit).max()) / AGREEMENT_FACTOR
        if RATIO_GROWTH * ratio <= 1:
            return ratio
        # Stale state moves the nudged calls too, so they excuse only what is small beside the data.
        if is_repeat and finite_rms(gap) > AGREEMENT_FACTOR * self._nudge * self._scale(right):
            return ratio
        for nudged in self._nudged:
            moved = nudged.values.get(key)
            if isinstance(moved, Tensor) and moved.shape == right.shape:
                move = _gap(moved, self.usual.values.get(key, right)).nan_to_num(0, 0)
                if float(move.max()):
                    shares = largest / float(move.max()), finite_rms(gap) / finite_rms(move)
                    ratio = min(ratio, max(shares) / AGREEMENT_FACTOR)
        return ratio

    def _scale(self, right: Tensor) -> float:
        data = filter(is_inexact, (*self.sample.leaves, *self.usual.values.values()))
        return max(map(finite_rms, (right, *data)))

    @cached_property
    def _nudged(self) -> list[Observation]:
        """These move far where the op cancels, quantises or breaks a tie."""
        with Launches().pinned({}):
            found = [
                plain_perturbed(self.sample, self.usual, draw, self._nudge)
                for draw in range(FIRST_PERTURBATIONS)
            ]
        return [one for one in found if one is not None]


def _epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _numbers(tensor: Tensor) -> Tensor:
    return widen(tensor) if is_inexact(tensor) else tensor.double()


def _gap(got: Tensor, right: Tensor) -> Tensor:
    """It is infinite where only one side is a number."""
    a, b = _numbers(got), _numbers(right).to(got.device)
    gap = (a - b).abs().nan_to_num(math.inf, math.inf)
    return gap.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)


def _has_drawn(sample: Sample) -> bool:
    """Whether the last call moved a generator from where `observe` had put it."""
    after = _generators()
    seed_everything(derive_seed(sample.seed, "call"))
    return after != _generators()


def _generators() -> list[Any]:
    states = [random.getstate(), torch.get_rng_state().tolist()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state().tolist())
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, *position = numpy_random.get_state()
        states += [keys.tolist(), position]
    return states
