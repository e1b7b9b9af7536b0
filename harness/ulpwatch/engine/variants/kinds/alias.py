"""An export that was given one tensor as two arguments, and is then called with two tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ulpwatch.engine.variants.derivation import Derivation, DerivedInput
from ulpwatch.engine.variants.source import Source, with_leaves


def derive(source: Source) -> Iterator[Derivation]:
    if source.mode.prepare_from is None:
        return
    sample = source.sample
    for first in source.tensors:
        again = [i for i, x in enumerate(sample.leaves) if x is sample.leaves[first] and i != first]
        for second in again[:1]:
            one, other = sample.names[first], sample.names[second]
            words = f"it is exported with one tensor as {one} and {other}, and then given two"
            yield Derivation(other, one, words, partial(_parted, second))


def _parted(position: int, derived: DerivedInput) -> DerivedInput:
    sample = derived.sample
    tensor = sample.leaves[position]
    other = (
        tensor.detach().flatten().roll(1).view(tensor.shape).requires_grad_(tensor.requires_grad)
    )
    return replace(derived, sample=with_leaves(sample, {position: other}), traced_on=sample)
