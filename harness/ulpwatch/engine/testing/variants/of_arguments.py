"""Other values for the sizes and the options that a test states."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.testing.variants.inputs import Axis, Changes, Input, is_shape
from ulpwatch.engine.testing.variants.plan import Derivations
from ulpwatch.engine.testing.variants.tensor_edits import (
    FLOATS,
    other_floats,
)
from ulpwatch.engine.variants.alternatives import alternatives, other_names
from ulpwatch.trial import Range, Variation

#: A smaller number is as often the number of a dimension, so it is varied only within shapes.
_SURELY_A_SIZE = 5


def vary_arguments(plan: Derivations) -> None:
    _add_axes(plan)
    _add_parameters(plan)


def _add_axes(plan: Derivations) -> None:
    """The dimensions that are a bare number in the test, or that a given tensor has."""
    found: dict[Axis, dict[str, Input]] = {}
    for one in (one for one in plan.survey.tensors if one.tensor.numel() > 1):
        for dim, size in reversed(list(enumerate(one.tensor.shape))):
            place = dim, dim - one.tensor.dim()
            is_written = (size, place) in plan.survey.numbers
            if size and (is_written or one.origin == "given"):
                axis = Axis(size, place[1] if dim else 0)
                found.setdefault(axis, {}).setdefault(f"{one.name}[{dim}]", one)
    for size in dict.fromkeys(axis.size for axis in found if axis.size >= _SURELY_A_SIZE):
        alike = [axis for axis in found if axis.size == size]
        whole = {name: one for axis in alike for name, one in found[axis].items()}
        found = {Axis(size, None): whole} | found
        if len(alike) == 1:
            del found[alike[0]]
    for number, (axis, dims) in enumerate(found.items()):
        names = list(dims)
        target = ",".join(names[:3]) + (f",+{len(names) - 3}" if names[3:] else "")
        is_drawn = any(one.origin != "filled" for one in dims.values())
        words = _dimension(names[0], dims[names[0]].tensor)
        if axis.dim is None and len({name.rpartition("[")[2] for name in names}) > 1:
            words = f"each size that is {axis.size:,} in the test"
        if (key := Variation("size", target, "")).family not in plan.ranges:
            is_a_part = axis.dim is not None and Axis(axis.size, None) in found
            spacing = 4 if not is_drawn or number >= 6 else 1.5 if is_a_part else 1
            plan.add_scale(key, Range(words, axis.size), partial(_resize, axis), spacing)


def _add_parameters(plan: Derivations) -> None:
    survey = plan.survey
    dims = {n for one in plan.survey.tensors if one.origin != "given" for n in one.tensor.shape}
    sizes = {
        name: value
        for name, value in survey.of_helpers.items()
        if dims.issuperset(value if is_shape(value) else [type(value) is int and value])
    }
    for name, value in (sizes | survey.named).items():
        if type(value) is int and value > 0:
            key, spacing = Variation("parameter", name, ""), 1 if value in dims else 1.5
            plan.add_scale(key, Range(name, value), partial(_set, name), spacing)
        elif is_shape(value):
            _add_shape(plan, name, value)
        else:
            _add_options(plan, "parameter", name, value)
    for name, value in survey.options.items():
        is_a_size = type(value) is int and (value in dims or value >= _SURELY_A_SIZE)
        if name not in survey.named and not is_a_size:
            _add_options(plan, "option", name, value)


def _add_shape(plan: Derivations, name: str, shape: Any) -> None:
    for index, size in reversed(list(enumerate(shape))):
        key = Variation("parameter", f"{name}[{index}]", "")
        plan.add_scale(key, Range(key.target, size), partial(_set, (name, index)), 1)
    for value, other in [("more", [2, *shape]), ("fewer", shape[1:])]:
        if other:
            apply = partial(_set, name, value=type(shape)(other))
            plan.add(Variation("rank", name, value), f"{name} is {tuple(other)}", apply, 3)


def _add_options(plan: Derivations, kind: str, name: str, value: Any) -> None:
    if isinstance(value, torch.dtype):
        others: list[Any] = other_floats([value]) if value in FLOATS else []
    elif isinstance(value, str):
        others = list(other_names(value, None, checks_names=True))
    else:
        others = alternatives(value) if type(value) in (bool, int, float) else []
    fresh = (one for one in others if str(one) not in plan.taken.get(name, ()))
    for rank, other in enumerate(fresh):
        text, apply = str(other).removeprefix("torch."), partial(_set, name, value=other)
        plan.add(Variation(kind, name, text), f"{name} is {text}", apply, 0.5 + 2 * rank)


def _dimension(name: str, tensor: Tensor) -> str:
    owner, _, dim = name.removesuffix("]").rpartition("[")
    if int(dim) == tensor.dim() - 1:
        return f"the {'last dimension' if int(dim) else 'length'} of {owner}"
    return f"dimension {dim} of {owner}" if int(dim) else f"the first dimension of {owner}"


def _set(name: str | tuple[str, int], changes: Changes, value: Any) -> None:
    changes.values[name] = value


def _resize(axis: Axis, changes: Changes, size: int) -> None:
    changes.sizes[axis] = size
