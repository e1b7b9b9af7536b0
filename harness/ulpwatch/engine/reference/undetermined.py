"""Marks the elements that the reference leaves undetermined on an input that nobody wrote.

An element is undetermined if the reference has no number for it, or if its number jumps when the
inputs move by a rounding error. Each element is marked for what the reference does there alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.reference import evaluate, ties
from ulpwatch.engine.reference.expectation import Expectation
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import finite_rms, is_inexact, is_plain, widen
from ulpwatch.verdict.thresholds import HEADROOM, JUMP

#: It stands in for an infinite input, which cannot move. Its square is still finite in fp64.
_INFINITY = 1e100


def without_a_number(key: ValueKey, target: Target) -> Target:
    """Marks where the reference is NaN, a gradient is on a pole, or an honest kernel overflows.

    An output that is exactly infinite, such as the logarithm of an empty sum, has to match.
    """
    value = target.value
    undefined = ~value.isfinite() if key.role == "gradient" else value.isnan()
    if target.plain is not None:
        plain = widen(target.plain)
        undefined |= ~plain.isfinite() & (plain != value)
    accumulator = torch.float32 if target.dtype.itemsize < 4 else target.dtype
    top = min(torch.finfo(target.dtype).max, torch.finfo(accumulator).max / HEADROOM)
    overflows = (value.abs() > top) & value.isfinite()
    return replace(
        target,
        any_number=undefined,
        no_number=undefined | overflows,
        active=target.active & ~undefined,
    )


def on_jumps(
    expected: Expectation, like: Observation, usual: Sample, sizes: Mapping[ValueKey, float]
) -> Expectation:
    """Marks the ties, kinks and poles that the spread does not show.

    The spread comes from multiplying the inputs, which leaves zeros, Inf and NaN where they are,
    and from a few random moves, which do not break a tie among many in every way.

    Args:
        like: What the op gave.
        usual: The case's own sample, whose sizes stand in for those of tensors that have none.
        sizes: The same for the reference's values.
    """
    targets = dict(expected.targets)
    for is_whole in {not is_inexact(target.value) for target in targets.values()}:
        for answer in _answers_beside(expected, like, usual, is_whole):
            for key, target in targets.items():
                other, got = answer.values.get(key), like.values.get(key)
                if not isinstance(other, Tensor) or is_inexact(target.value) == is_whole:
                    continue
                if (other := target.pick(other)).shape != target.value.shape:
                    continue
                if not is_whole:
                    targets[key] = _number_beside(target, other, sizes.get(replace(key, step=1), 0))
                elif isinstance(got, Tensor) and got.shape == other.shape:
                    targets[key] = _whole_number_beside(target, other, got)
    return replace(expected, targets=targets)


def _number_beside(target: Target, other: Tensor, usual_size: float) -> Target:
    assert target.any_number is not None
    value, other = target.value, widen(other)
    size = value.abs().nan_to_num(0, 0) + (finite_rms(value) or usual_size)
    jumps = (other - value).abs() > JUMP * size
    jumps &= ~(value.isinf() & (other.abs() > math.sqrt(_INFINITY)))
    return replace(target, any_number=target.any_number | jumps, active=target.active & ~jumps)


def _whole_number_beside(target: Target, other: Tensor, got: Tensor) -> Target:
    """A tied index may be any, but a quantised value only moves to its neighbour."""
    tied = other != target.value
    if target.dtype in (torch.int32, torch.int64):
        tied &= ~ties.repeating_rows(got, target.value)
    else:
        ours, theirs = ((x.long() - target.value.long()).abs() for x in (got, other))
        tied &= ours <= theirs
    return replace(target, unit=target.unit + tied)


def _answers_beside(
    expected: Expectation, like: Observation, usual: Sample, is_whole: bool
) -> Iterator[Observation]:
    """The reference's answers when each input moves by a rounding error of its whole tensor.

    An op may choose whole numbers after it has rounded to its own type, so those get larger moves.
    """
    sample = expected.sample
    usual_leaves = dict(zip(usual.names, usual.leaves, strict=True))
    movable = {
        i: x.detach()
        for i, x in sample.tensors().items()
        if is_plain(x) and x.is_floating_point() and x.element_size() > 1
        if evaluate.holds_data(usual_leaves.get(sample.names[i], x))
    }
    for steered in (False, True):
        directions = {i: _direction(expected, like, i, steered) for i in movable}
        for sign in (1, -1):
            changes = {}
            for i, tensor in movable.items():
                wide, own = widen(tensor), usual_leaves.get(sample.names[i])
                size = finite_rms(wide) or (finite_rms(own) if isinstance(own, Tensor) else 0.0)
                eps = torch.finfo(tensor.dtype if is_whole else torch.float32).eps
                step = sign * directions[i]
                finite = wide.nan_to_num(0, _INFINITY, -_INFINITY)
                moved = finite + step * eps * (finite.abs() + size)
                changes[i] = moved.where(~wide.isnan(), step * size)
            try:
                yield evaluate.in_fp64(sample.changing(changes), like.steps, like.through)[0]
            except Fault:  # The input left the reference's domain.
                continue


def _direction(expected: Expectation, like: Observation, position: int, steered: bool) -> Tensor:
    """A random direction for one input, or one that is `steered` by its gradient.

    Where the op sends a gradient to another of the tied elements than the reference does, moving
    those elements furthest makes the reference choose them too, on one side or the other.
    """
    sample = expected.sample
    tensor, key = sample.leaves[position], ValueKey("gradient", sample.names[position], like.steps)
    generator = torch.Generator().manual_seed(derive_seed(sample.seed, "beside", position, steered))
    noise = torch.empty(tensor.shape, dtype=torch.float32, device="cpu")
    noise = noise.uniform_(-1, 1, generator=generator).to(tensor.device)
    direction = widen(noise + noise.sign()) / 2
    ours, theirs = like.values.get(key), expected.seen.values.get(key)
    if steered and isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        gap = (widen(ours) - widen(theirs)).nan_to_num(0, 0, 0)
        return direction + 2 * gap.sign() * (gap.abs() > JUMP * finite_rms(gap))
    return direction
