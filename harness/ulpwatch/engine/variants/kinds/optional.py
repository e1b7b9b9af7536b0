"""An optional argument given where the case leaves it out, or left out where the case gives it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.keywords import options_of, with_option
from ulpwatch.engine.variants.source import Source

#: The shapes to offer, as parts of another argument's.
_PARTS = {"shape": slice(None), "row": slice(-1, None), "column": slice(1), "rows": slice(-1)}
_WORDS = {
    "shape": "the shape of {}",
    "row": "one value for each column of {}",
    "column": "one value for each entry of {}",
    "rows": "one value for each row of {}",
}
_NUMBERS = (0.3, 5)


def derive(source: Source) -> Iterator[Derivation]:
    names = source.sample.names
    shapes: dict[tuple[int, ...], tuple[int, str]] = {}
    for i in source.data[:3]:
        for part, cut in _PARTS.items():
            shapes.setdefault(tuple(source.tensors[i].shape[cut]), (i, part))
    for name, value in options_of(source.sample).items():
        if value is not None:
            continue
        for i, part in shapes.values():
            words = f"{name} is a tensor with {_WORDS[part].format(names[i])}"
            change = editing(partial(_given_tensor, source, name, i, _PARTS[part]))
            yield Derivation(name, f"{part}-of-{names[i]}", words, change, pairs=True, guess=True)
        for number in _NUMBERS:
            change = editing(partial(_given, source, name, number))
            yield Derivation(name, str(number), f"{name} is {number}", change, guess=True)
    for i in list(source.tensors)[1:]:
        change = editing(partial(_given, source, names[i], None))
        yield Derivation(names[i], "None", f"{names[i]} is None", change, pairs=True)


def _given(source: Source, name: str, value: object, sample: Sample) -> Sample:
    return source.heeded(with_option(sample, name, value))


def _given_tensor(source: Source, name: str, like: int, cut: slice, sample: Sample) -> Sample:
    other: Tensor = sample.leaves[like]
    if not other.numel():
        raise NotDerivable("the tensor would be empty")
    values = source.uniform(torch.empty(other.shape[cut], device=other.device), 0.1, 1, name)
    return _given(source, name, values.to(other.dtype), sample)
