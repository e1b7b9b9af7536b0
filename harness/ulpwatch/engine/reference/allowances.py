"""Adds to the unit of error what an honest kernel loses on inputs unlike the case's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.expectation import Expectation
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import finite_rms, is_inexact, is_plain, widen
from ulpwatch.verdict.thresholds import LONG_SUM, ONE_ROUNDING, SCORE_SHARE, WIDE, floors_for

_DRAWS = 4
_MATRIX_PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.bmm)
#: The ops with which a softmax's backward weighs a gradient by the probabilities.
_WEIGHTINGS = (torch.ops.aten._softmax_backward_data, torch.ops.aten.mul)


def least_unit(precision: str, usual_size: float, approximate: float | None) -> float:
    """The unit in which one rounding of a value's ordinary size is just within the floor.

    A special value can make a result vanish, as behind a saturated sigmoid. What is left of it then
    is the rounding of the larger numbers that it was computed from.
    """
    share = max(min(epsilon(precision), epsilon("bfloat16")), approximate or 0.0)
    return share * usual_size / floors_for(precision).rms


def with_longer_sum(target: Target, shape: Sequence[int], sample: Sample, usual: Sample) -> Target:
    """The units for a value of this shape, if it may be a sum that has grown longer.

    A kernel that adds its terms one after another loses in proportion to the root of their number.
    That does not show in a narrow type, whose kernels accumulate in a wider one.
    """
    growth = _terms(sample, shape) / max(LONG_SUM, _terms(usual, shape))
    if growth <= 1 or floors_for(target.precision) is not WIDE:
        return target
    return target.with_least_unit(target.unit * math.sqrt(growth))


def _terms(sample: Sample, shape: Sequence[int]) -> float:
    """An argument's dimension that the value lacks, or its elements for each of the value's."""
    tensors = [x for x in sample.tensors().values() if not x.is_nested]
    lacking = [size for x in tensors for size in x.shape if size not in shape]
    return max([0, *lacking, *(x.numel() / max(1, math.prod(shape)) for x in tensors)])


def with_rounded_backward(expected: Expectation, like: Observation, growth: float) -> Expectation:
    """The units for gradients that are what is left when a backward subtracts two equal sums.

    That happens behind a saturated softmax. The true gradient is then zero whatever the inputs are,
    so it has no spread, and yet a fused backward is left with the rounding error of those sums. To
    find it, the reference runs again with each operand of its backward rounded once more.

    Its matrix products also get the error of probabilities whose scores have grown by `growth`.
    """
    targets = dict(expected.targets)
    moves: dict[ValueKey, list[Tensor]] = {key: [] for key in targets if key.role == "gradient"}
    if not moves:
        return expected
    eps = min(epsilon("float32"), *(epsilon(targets[key].precision) for key in moves))
    for draw in range(_DRAWS):
        rounding = _RoundedBackward(ONE_ROUNDING * eps, SCORE_SHARE * eps * growth, draw)
        with suppress(Fault):
            seen, _ = evaluate.in_fp64(expected.sample, like.steps, like.through, within=rounding)
            for key in moves.keys() & seen.values.keys():
                move = widen(targets[key].pick(seen.values[key])) - targets[key].value
                moves[key].append(move.abs().nan_to_num(0, 0))
    for key, found in moves.items():
        if found:
            noise, target = torch.stack(found).square().mean(0).sqrt(), targets[key]
            targets[key] = target.with_least_unit(noise)
    return replace(expected, targets=targets)


class _RoundedBackward(DispatchMode):
    """Moves each operand of a backward's arithmetic by about this share of itself."""

    def __init__(self, share: float, in_products: float, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.share, self.in_products = share, max(share, in_products)
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        is_backward = torch._C._current_graph_task_id() != -1
        # A comparison stays exact, or the backward of a maximum would not find its element.
        is_arithmetic = any(map(is_inexact, pytree.tree_leaves(made)))
        if is_backward and is_arithmetic and not (func.is_view or func._schema.is_mutable):
            return func(*(self._moved(x, func.overloadpacket) for x in args), **(kwargs or {}))
        return made

    def _moved(self, value: Any, op: Any) -> Any:
        if not (is_inexact(value) and is_plain(value)):
            return value
        size = value.abs()
        if op in _WEIGHTINGS:
            # A saturated row's other probabilities are zero, so they move by a share of the row.
            # None is above 1, and the cap keeps a pole from moving the rest of its row.
            size = size + size.nan_to_num(0, 0).square().mean(-1, True).sqrt().clamp(max=1)
        share = self.in_products if op in _MATRIX_PRODUCTS else self.share
        noise = torch.randn(
            value.shape, generator=self.generator, dtype=torch.float32, device="cpu"
        )
        return value + share * size * noise.to(value.device, torch.float64)


def with_grown_scores(expected: Expectation, growth: float) -> Expectation:
    """The units behind a softmax whose largest score is `growth` above its ordinary size.

    A fused kernel rebuilds each probability as `exp(score - logsumexp)`, so one rounding of the
    scores becomes a relative error. A gradient is a difference of terms with such an error.
    """
    targets = dict(expected.targets)
    for key, target in targets.items():
        if not is_inexact(target.value):
            continue
        rounding = min(epsilon(target.precision), epsilon("float32")) * growth
        size = target.value.abs().nan_to_num(0, 0)
        if key.role == "gradient":
            size += finite_rms(target.value)
            if rounding >= 1:  # The exponent is then off by whole numbers, and no digit is left.
                anywhere = torch.ones_like(target.active)
                target = replace(target, any_number=anywhere, no_number=anywhere)
        targets[key] = target.with_least_unit(SCORE_SHARE * min(rounding, 1) * size)
    return replace(expected, targets=targets)


def largest_score(sample: Sample) -> float:
    """The size of the largest row maximum that the reference's softmaxes subtract, or else 0."""
    maxima = _RowMaxima()
    try:
        evaluate.in_fp64(sample, through={}, within=maxima)
    except Fault:
        return 0.0
    return maxima.largest


class _RowMaxima(DispatchMode):
    """Watches the ops that a softmax is written with."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.largest = self._pending = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ("amax", "max"):  # It counts only once an exponential follows.
            self._pending = _size(made if isinstance(made, Tensor) else made[0])
        elif name in ("exp", "exp2"):
            self.largest = max(self.largest, self._pending)
        elif name.endswith("softmax") and args[0].numel():
            self.largest = max(self.largest, _size(args[0].amax(args[1])))
        elif name == "logsumexp" or name.startswith("_scaled_dot_product"):
            self.largest = max(self.largest, _size(made if isinstance(made, Tensor) else made[1]))
        return made


def _size(values: Tensor | None) -> float:
    if values is None or not values.is_floating_point() or not values.numel():
        return 0.0
    return float(torch.nan_to_num(values.detach(), 0, 0, 0).abs().max())
