"""A gradient for an argument that the case keeps frozen."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source, with_leaves


def derive(source: Source) -> Iterator[Derivation]:
    if not source.through:
        return
    for i in source.data:
        if not source.sample.leaves[i].requires_grad and i not in source.changed:
            name = source.sample.names[i]
            apply = editing(partial(_thawed, i))
            yield Derivation(name, "required", f"{name} requires a gradient", apply)


def _thawed(position: int, sample: Sample) -> Sample:
    old = sample.leaves[position]
    new = old.detach().requires_grad_()
    return with_leaves(sample, {i: new for i, leaf in enumerate(sample.leaves) if leaf is old})
