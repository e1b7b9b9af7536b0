"""One argument, or all of them, in another dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import dtype_name, is_inexact
from ulpwatch.engine.variants.alternatives import FLOATS
from ulpwatch.engine.variants.derivation import Derivation, NotDerivable, editing
from ulpwatch.engine.variants.source import Source
from ulpwatch.engine.variants.structure import is_index

#: The target that stands for every tensor of the first one's floating-point dtype.
ALL = "all"
_QUICK_TENSORS = 4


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
