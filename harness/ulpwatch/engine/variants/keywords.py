"""Sets an argument of a sample, even one that its case left at the default."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from torch.utils import _pytree as pytree

from ulpwatch.engine.cases.arguments import parameter_names
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.variants.source import with_leaves


def options_of(sample: Sample) -> dict[str, Any]:
    """Each argument by name, and the defaults of those that both the op and the reference have."""
    case = sample.pair.case
    ours = {*_parameters(case.op), *parameter_names(case.op)}
    theirs = list(_parameters(case.reference).values())[len(case.args) :]
    defaults = {
        parameter.name: parameter.default
        for parameter in theirs
        if parameter.name in ours and parameter.name not in case.kwargs
        if parameter.default is not parameter.empty and pytree.tree_is_leaf(parameter.default)
    }
    return dict(zip(sample.names, sample.leaves, strict=True)) | defaults


def with_option(sample: Sample, name: str, value: Any) -> Sample:
    if name in sample.names:
        return with_leaves(sample, {sample.names.index(name): value})
    args, kwargs = pytree.tree_unflatten(sample.leaves, sample.structure)
    leaves, structure = pytree.tree_flatten((args, kwargs | {name: value}))
    return replace(sample, leaves=tuple(leaves), structure=structure, names=(*sample.names, name))


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(getattr(function, "forward", function)).parameters)
    except (TypeError, ValueError):
        return {}
