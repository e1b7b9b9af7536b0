"""Special whole numbers: sentinels, repeated indices, empty segments and masks that hide all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, first_difference
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.structure import from_segment_ends, is_index, segment_ends
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.keywords import options_of
from ulpwatch.engine.variants.source import Source, rewriting

Rewrite = Callable[[Tensor], Tensor]
Variant = tuple[str, str, Callable[[Sample], Sample]]
_QUICK_TENSORS = 4


def derive(source: Source) -> Iterator[Derivation]:
    whole = [i for i, x in source.tensors.items() if not (x.is_floating_point() or x.is_complex())]
    for number, i in enumerate(i for i in whole if i not in source.unused):
        if source.structures[i].covers:
            variants = _segments(source, i)
        elif source.tensors[i].dtype == torch.bool:
            variants = _masks(source, i)
        else:
            variants = _numbers(source, i)
        name = source.sample.names[i]
        for value, words, change in variants:
            apply = editing(change, keeps_scale=True)
            one = Derivation(name, value, f"{name} {words}", apply, number >= _QUICK_TENSORS)
            if value == "empty-some":
                one = replace(one, holds=partial(_has_empty_segment, source, i))
            yield one


def _has_empty_segment(source: Source, i: int, sample: Sample) -> bool:
    tensor, is_offsets = sample.leaves[i], source.structures[i].is_offsets
    return is_index(tensor) and bool((segment_ends(tensor, is_offsets).diff() == 0).any())


def _some(value: int) -> Rewrite:
    def rewrite(x: Tensor) -> Tensor:
        x.view(-1)[::3] = value
        return x

    return rewrite


def _all(value: int) -> Rewrite:
    return lambda x: x.fill_(value)


def _first_row(value: int) -> Rewrite:
    def rewrite(x: Tensor) -> Tensor:
        x.view(-1, x.shape[-1] if x.dim() > 1 else 1)[0] = value
        return x

    return rewrite


def _masks(source: Source, i: int) -> Iterator[Variant]:
    for flag in (False, True):
        yield f"all-{flag}", f"is all {flag}", rewriting(source, i, _all(flag))
        yield f"row-{flag}", f"has a row that is {flag}", rewriting(source, i, _first_row(flag))


def _segments(source: Source, i: int) -> Iterator[Variant]:
    is_offsets = source.structures[i].is_offsets

    def moved(move: Callable[[Tensor], object]) -> Callable[[Sample], Sample]:
        def rewrite(x: Tensor) -> Tensor:
            if len(ends := segment_ends(x, is_offsets).clone()) < 3:
                raise NotDerivable("there is only one segment")
            move(ends)
            return from_segment_ends(ends, x, is_offsets)

        return rewriting(source, i, rewrite)

    yield "empty-first", "starts with an empty segment", moved(lambda x: x[1].fill_(0))
    yield "empty-last", "ends with an empty segment", moved(lambda x: x[-2].copy_(x[-1]))
    yield "empty-some", "has empty segments", moved(lambda x: x[1:-1:2].copy_(x[:-2:2].clone()))
    yield (
        "one-long",
        "has one segment that holds everything",
        moved(lambda x: x[1:].fill_(int(x[-1]))),
    )
    yield "short-first", "starts with a segment of one", moved(lambda x: x[1].clamp_(max=1))


def _numbers(source: Source, i: int) -> Iterator[Variant]:
    tensor, structure = source.tensors[i], source.structures[i]
    top = int(tensor.long().max())
    if not structure.distinct:
        yield "zeros", "holds zeros", rewriting(source, i, _some(0))
        yield "ones", "holds ones", rewriting(source, i, _some(min(1, top)))
        yield "all-zero", "is all zero", rewriting(source, i, _all(0))
        yield "all-equal", f"is all {top}", rewriting(source, i, _all(top))
    if not is_index(tensor) or structure.properties:
        return
    sizes = [
        n for x in (*source.tensors.values(), *source.sample.pair.initial.values()) for n in x.shape
    ]
    bound = min((n for n in sizes if n > top), default=top + 1)
    named = [
        x
        for name, x in options_of(source.sample).items()
        if type(x) is int and name.endswith(("index", "idx", "id"))
    ]
    for value in dict.fromkeys([-1, -100, *named, bound]):
        past = ", which is past the end" if value == bound else ""
        special = partial(_special, source, i, value, bound, value in named)
        yield str(value), f"holds {value}{past}", partial(special, _some(value))
        if value != bound:
            yield f"all{value:+}", f"is all {value}", partial(special, _all(value))


def _special(
    source: Source, i: int, value: int, bound: int, named: bool, rewrite: Rewrite, sample: Sample
) -> Sample:
    """A number out of range is legal only where the reference gives it a meaning of its own."""

    def answer(number: int) -> Observation | None:
        new = _some(number)(source.tensors[i].clone(memory_format=torch.contiguous_format))
        return source.forward(source.sample.changing({i: new}))

    def alike(a: Observation | None, b: Observation | None) -> bool:
        return a is not None and b is not None and first_difference(a, b) is None

    if (seen := answer(value)) is None:
        raise NotDerivable("the reference rejects it")
    # Python wraps a negative index around, and a negative length often acts as zero does.
    if not named and any(alike(seen, answer(n)) for n in {value % bound, 0, bound - 1}):
        raise NotDerivable("the reference takes it for an ordinary index")
    # To a reference that computes with it, one number is like any other. The op may use a table.
    far = answer(value * 1000)
    if not named and far is not None and not alike(seen, far):
        raise NotDerivable("the reference gives it no special meaning")
    tensor = sample.leaves[i].clone(memory_format=torch.contiguous_format)
    return sample.changing({i: rewrite(tensor)})
