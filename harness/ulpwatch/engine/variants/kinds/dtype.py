"""One argument, or all of them, in another dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.structure import is_index
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import dtype_name, is_inexact
from ulpwatch.engine.variants.alternatives import FLOATS
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source, is_same_answer

#: The target that stands for every tensor of the first one's floating-point dtype.
ALL = "all"
_QUICK_TENSORS = 4
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)


def derive(source: Source) -> Iterator[Derivation]:
    names, tensors = source.sample.names, source.tensors
    floats = [i for i, x in tensors.items() if x.dtype in (*FLOATS, torch.float64)]
    together = [i for i in floats if tensors[i].dtype == tensors[floats[0]].dtype]
    groups = {names[i]: [i] for i in floats if [i] != together and i not in source.unused}
    groups |= {ALL: together} if floats else {}
    groups |= {names[i]: [i] for i, x in tensors.items() if is_index(x)}
    for number, (target, group) in enumerate(groups.items()):
        old = tensors[group[0]].dtype
        others = (*FLOATS, torch.float64) if old.is_floating_point else (torch.int32, torch.int64)
        listed = ", ".join(names[i] for i in group[:3]) + (" and the rest" if group[3:] else "")
        for rank, dtype in enumerate(other for other in others if other != old):
            words = f"{listed} {'are' if group[1:] else 'is'} {dtype_name(dtype)}"
            deep = rank > 1 if target == ALL else rank > 0 or number > _QUICK_TENSORS
            apply = editing(partial(_retyped, group, dtype), retyped=True)
            yield Derivation(target, dtype_name(dtype), words, apply, deep)
        if old.is_floating_point and all(_is_whole(source.sample.leaves[i]) for i in group):
            fitting = [x for x in _INTEGERS if all(_fits(tensors[i], x) for i in group)]
            for dtype in dict.fromkeys(fitting[:1] + fitting[-1:]):
                words = f"{listed} {'are' if group[1:] else 'is'} {dtype_name(dtype)}"
                apply = editing(partial(_as_integers, source, group, dtype), retyped=True)
                yield Derivation(target, dtype_name(dtype), words, apply, target != ALL)


def _is_whole(tensor: Tensor) -> bool:
    """A weight of ones or a mask is whole by chance, and stays a floating-point tensor."""
    is_whole = not tensor.requires_grad and torch.equal(tensor, tensor.round())
    return is_whole and float(tensor.abs().max()) > 1


def _fits(tensor: Tensor, dtype: torch.dtype) -> bool:
    limits = torch.iinfo(dtype)
    return limits.min <= float(tensor.min()) and float(tensor.max()) <= limits.max


def _as_integers(
    source: Source, positions: Sequence[int], dtype: torch.dtype, sample: Sample
) -> Sample:
    """The same numbers, if the reference then gives the same answer and does not wrap itself."""
    tensors = {i: sample.leaves[i] for i in positions}
    if not all(x.numel() and _is_whole(x) and _fits(x, dtype) for x in tensors.values()):
        raise NotDerivable("the values do not fit in that dtype")
    new = sample.changing({i: x.to(dtype) for i, x in tensors.items()})
    if not is_same_answer(source.forward(sample), source.forward(new)):
        raise NotDerivable("in that dtype the reference computes something else")
    return new.declaring(exact=False)


def _retyped(positions: Sequence[int], dtype: torch.dtype, sample: Sample) -> Sample:
    changes = {i: sample.leaves[i].detach().to(dtype) for i in positions}
    for i, new in changes.items():
        old = sample.leaves[i]
        if not torch.equal(
            *((new.isinf(), old.isinf()) if new.is_floating_point() else (new.long(), old.long()))
        ):
            raise NotDerivable("the values do not fit in that dtype")
    retyped = sample.changing(changes).declaring(exact=False)
    # An op may round everything to its narrowest argument. One that was written for a narrow type
    # may also keep that precision when it is given a wider one.
    leaves = retyped.leaves
    if dtype.itemsize > 2:
        leaves += sample.leaves
    types = [dtype_name(x.dtype) for x in leaves if is_inexact(x) and x.element_size() > 1]
    coarsest = max(filter(None, [sample.computes_in, *types]), key=epsilon, default="")
    return replace(retyped, computes_in=coarsest)
