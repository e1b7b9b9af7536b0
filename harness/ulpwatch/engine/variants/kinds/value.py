"""Special values in a floating-point tensor: zeros, infinities, NaN, ties and extremes."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial, reduce

import torch
from torch import Tensor, nn

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.tensors import is_inexact
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source, rewriting
from ulpwatch.engine.variants.special_values import (
    ANY,
    SIGNED,
    Rewrite,
    fill,
    first_row,
    last_element,
)

_QUICK_TENSORS = 3
_TOGETHER = ("zero-row", "low-column", "minus-inf-column", "minus-inf-row", "large")


def derive(source: Source) -> Iterator[Derivation]:
    names = source.sample.names

    @cache
    def absorbs(position: int, value: float) -> bool:
        """Whether one such element leaves the reference's outputs finite, as masked logits do."""
        seen = source.forward(rewriting(source, position, fill(value, last_element))(source.sample))
        values = [x for key, x in seen.values.items() if key.role == "output"] if seen else []
        return bool(seen) and all(bool(x.float().isfinite().all()) for x in values if is_inexact(x))

    def change(position: int, rewrite: Rewrite, absorbed: float | None, sample: Sample) -> Sample:
        if absorbed is not None and not absorbs(position, absorbed):
            raise NotDerivable("the reference has no use for an infinity there")
        new = rewriting(source, position, rewrite)(sample)
        if (
            absorbed is None
            and new.leaves[position].isinf().sum() > sample.leaves[position].isinf().sum()
        ):
            raise NotDerivable("the values do not fit in their dtype")
        return source.heeded(new)

    for number, i in enumerate(source.data):
        tensor, deep = source.tensors[i], number >= _QUICK_TENSORS
        # What is never negative may be a scale or a probability, and must keep its range.
        variants = ANY | (SIGNED if bool((tensor < 0).any()) else {})
        for name, (words, rewrite, absorbed) in variants.items():
            if name in ("outlier", "inf") and not bool((tensor > 0).any()):
                continue
            apply = editing(partial(change, i, rewrite, absorbed), keeps_scale=True)
            yield Derivation(names[i], name, f"{names[i]} {words}", apply, deep)
        if tensor.dim() > 1 and not source.structures[i].properties:
            apply = editing(rewriting(source, i, fill(math.nan, first_row)), forward_only=True)
            yield Derivation(names[i], "nan-row", f"{names[i]} has a row of NaN", apply, number > 0)
        for j in source.data[:number][-2:]:
            if _can_stand_in(source.tensors[j], tensor):
                apply = editing(partial(_equal, source, i, j), keeps_scale=True)
                yield Derivation(names[i], names[j], f"{names[i]} equals {names[j]}", apply, deep)
    if len(alike := _alike(source)) > 1:  # As when padding or a mask applies to all of them.
        listed = " and ".join(names[i] for i in alike[:3])
        for name in _TOGETHER:
            words, rewrite, absorbed = (ANY | SIGNED)[name]
            changes = [partial(change, i, rewrite, absorbed) for i in alike]
            apply = editing(partial(reduce, lambda x, f: f(x), changes), keeps_scale=True)
            yield Derivation("all", name, f"each of {listed} {words}", apply)
    yield from _constants(source)


def _alike(source: Source) -> list[int]:
    """The signed tensors that have the first one's shape."""
    signed = [i for i in source.data if bool((source.tensors[i] < 0).any())]
    return [i for i in signed if source.tensors[i].shape == source.tensors[signed[0]].shape]


def _can_stand_in(other: Tensor, tensor: Tensor) -> bool:
    signs = [(bool((x < 0).any()), bool((x > 0).any())) for x in (other, tensor)]
    return other.shape == tensor.shape and signs[0] == signs[1]


def _equal(source: Source, position: int, other: int, sample: Sample) -> Sample:
    if sample.leaves[other].shape != sample.leaves[position].shape:
        raise NotDerivable("their shapes differ")
    values = sample.leaves[other].detach().to(sample.leaves[position].dtype, copy=True)
    return sample.changing({position: values})


def _constants(source: Source) -> Iterator[Derivation]:
    """A weight of ones or a bias of zeros hides every fault in how it is used."""

    def vary(x: Tensor) -> Tensor:
        return (source.uniform(x, 0.5, 1, "varied") * (float(x.flatten()[0]) or 1)).to(x.dtype)

    def argument(position: int, sample: Sample) -> Sample:
        return source.heeded(rewriting(source, position, vary)(sample))

    def parameters(names: list[str], sample: Sample) -> Sample:
        pair = copy.copy(sample.pair)
        pair.initial = pair.initial | {name: vary(pair.initial[name]) for name in names}
        return replace(sample, pair=pair)

    for i, tensor in source.tensors.items():
        if _is_constant(tensor) and i not in source.unused:
            name = source.sample.names[i]
            apply = editing(partial(argument, i))
            yield Derivation(name, "varied", f"{name} has other values", apply)
    pair = source.sample.pair
    held = [name for name in pair.shared if isinstance(pair.state.slots[name].tensor, nn.Parameter)]
    if constant := [name for name in held if _is_constant(pair.initial[name])]:
        words = f"the parameter {constant[0]} is not constant"
        yield Derivation("parameters", "varied", words, editing(partial(parameters, constant)))


def _is_constant(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.layout != torch.strided or not tensor.numel():
        return False
    values = tensor.double().flatten()
    # A lone number is more likely a step count than a scale, unless it is 1.
    return bool((values == values[0]).all()) and float(values[0]) in (
        (0, 1) if len(values) > 1 else (1,)
    )
