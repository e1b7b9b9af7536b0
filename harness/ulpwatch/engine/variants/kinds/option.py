"""Other values for the arguments that are no tensors: flags, numbers, dtypes and names."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from ulpwatch.engine.cases.grid import text_form
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.alternatives import alternatives, is_absurd, other_names
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.keywords import options_of, with_option
from ulpwatch.engine.variants.resize import Dim, extended
from ulpwatch.engine.variants.source import Source


def derive(source: Source) -> Iterator[Derivation]:
    sample = source.sample
    for name, value in options_of(sample).items():
        if isinstance(value, str):
            checks = source.forward(with_option(sample, name, "no_such_name")) is None
            others = other_names(value, sample.pair.case.reference, checks_names=checks)
        else:
            others = alternatives(value)
        for number, other in enumerate(others):
            text = str(text_form(other))
            change = editing(partial(_set, source, name, value, other))
            pairs = number == 0 and not isinstance(value, float)
            yield Derivation(
                name, text, f"{name} is {text}", change, pairs=pairs, absurd=is_absurd(value, other)
            )


def _set(source: Source, name: str, old: Any, new: Any, sample: Sample) -> Sample:
    changed = with_option(sample, name, new)
    if type(old) is not int or old < 4:
        return source.heeded(changed)
    sizes = {n for x in source.tensors.values() for n in (*x.shape, *x.stride(), x.numel())}
    if source.ignores(changed):
        # A tile's size must not change the answer. Any other such number describes the tensors.
        if old in sizes or old.bit_count() > 1 or new not in (old // 2, old * 2):
            raise NotDerivable("the reference ignores it")
        return changed
    regrouped = _regrouped(source, changed, old, new, sizes)
    if regrouped is not None and source.forward(regrouped) is not None:
        return regrouped
    if old in sizes and new > old and regrouped is None:
        raise NotDerivable("it may state the size of a tensor, which it must not exceed")
    return changed


def _regrouped(
    source: Source, sample: Sample, old: int, new: int, sizes: set[int]
) -> Sample | None:
    """If the number is a block's size, the tensors with one value for each block follow it."""
    largest, changes = max(source.tensors.values(), key=lambda x: x.numel(), default=None), {}
    for position, tensor in source.tensors.items():
        if tensor is largest:
            continue
        for dim, count in enumerate(tensor.shape):
            if new > 0 and count * old in sizes and count * old % new == 0:
                blocks = Dim(position, dim, count, 0, False)
                changes[position] = extended(source, tensor, blocks, count * old // new)
    return source.edited(sample, changes) if changes else None
