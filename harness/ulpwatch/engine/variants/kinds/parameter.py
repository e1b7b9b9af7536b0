"""Other parameters for the check's own function, which gives cases that are legal as built."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ulpwatch.engine.cases.grid import text_form
from ulpwatch.engine.cases.pairing import OpPair
from ulpwatch.engine.cases.sample import make_sample
from ulpwatch.engine.errors import Fault, NotDerivable
from ulpwatch.engine.variants.alternatives import alternatives, is_absurd
from ulpwatch.engine.variants.axes import find_axes
from ulpwatch.engine.variants.derivation import Derivation, DerivedInput, Scale
from ulpwatch.engine.variants.source import Source
from ulpwatch.trial import Range


def derive(source: Source) -> Iterator[Derivation | Scale]:
    grid = source.draws.spec.declaration.grid
    # Editing the tensors reaches larger sizes, since it can shrink their other dimensions.
    edited = {axis.size for axis in find_axes(source)}
    for name, value in parameters(source).items():
        if type(value) is int and value > 3:
            if value not in edited:
                yield Scale(name, Range(name, value), partial(_counted, source, name))
            continue
        if isinstance(grid.get(name), list | range) and len(grid[name]) > 1:
            continue
        for other in alternatives(value):
            text = str(text_form(other))
            apply = partial(_built, source, name, other)
            yield Derivation(name, text, f"{name} is {text}", apply, absurd=is_absurd(value, other))


def parameters(source: Source) -> dict[str, Any]:
    """The grid's values, and the function's own defaults.

    A flag that the grid leaves out is left alone. It may as well switch a test as the op.
    """
    spec = source.draws.spec
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(spec.declaration.build).parameters.items()
        if type(parameter.default) in (int, float)
    }
    return defaults | spec.values | spec.chosen(0)


def _counted(
    source: Source, name: str, derived: DerivedInput, count: int, fixed: Collection[str]
) -> DerivedInput:
    return _built(source, name, count, derived)


def _built(source: Source, name: str, value: Any, derived: DerivedInput) -> DerivedInput:
    changed = derived.parameters | {name: value}
    try:
        with source.meter():
            case = source.draws.with_parameters(changed)
    except Fault as fault:
        raise NotDerivable(str(fault)) from None
    if case.known_failure or case.random or case.device not in (None, source.draws.case.device):
        raise NotDerivable("the check's function marks it as a case that cannot be judged here")
    sample = make_sample(OpPair(case, source.draws.device), case, source.sample.seed, "")
    return replace(derived, sample=sample, steps=case.steps, parameters=changed)
