"""Other layouts, dtypes and values for the tensors of a test, and for its upstream gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.testing.variants.inputs import Changes, Input
from ulpwatch.engine.testing.variants.plan import VARIED, Derivations
from ulpwatch.engine.testing.variants.tensor_edits import (
    FLOATS,
    INTEGERS,
    LAYOUTS,
    VALUES,
    Edit,
    other_floats,
    varied,
)
from ulpwatch.trial import Variation

#: Beyond the first few, a test's tensors are changed only all together.
_SINGLED_OUT = 4


def vary_tensors(plan: Derivations) -> None:
    for add in (_add_layouts, _add_upstream, _add_dtypes, _add_mixed_dtypes, _add_values):
        add(plan)


def _data(plan: Derivations) -> list[Input]:
    """A tensor that is written out or filled in mostly has a written answer."""
    return [one for one in plan.survey.tensors if one.origin != "filled"]


def _add_layouts(plan: Derivations) -> None:
    names = _names(one for one in _data(plan) if one.tensor.dim())
    if not any(one.tensor.dim() for one in plan.survey.tensors):
        return
    for rank, (value, (words, edit)) in enumerate(LAYOUTS.items()):
        apply = partial(_edit, lambda one: True, edit)
        plan.add(Variation("stride", "all", value), f"each tensor {words}", apply, 1.5 * rank)
        if len(names) < 2 or rank >= 2:
            continue
        for name in names[:_SINGLED_OUT]:
            apply = partial(_edit, partial(_is_named, name), edit)
            plan.add(Variation("stride", name, value), f"{name} {words}", apply, 2 + 4 * rank)


def _add_upstream(plan: Derivations) -> None:
    if not plan.survey.upstream:
        return
    edits: list[tuple[str, str, str, Edit]] = [
        ("loss_scale", "0.25", "is scaled by 0.25", lambda gradient: gradient * 0.25),
        ("stride", "transposed", *LAYOUTS["transposed"]),
        (VARIED.kind, VARIED.value, "has other values", varied),
        ("stride", "sliced", *LAYOUTS["sliced"]),
        ("stride", "padded", *LAYOUTS["padded"]),
    ]
    for rank, (kind, value, words, edit) in enumerate(edits):
        key, apply = Variation(kind, "upstream", value), partial(_edit_upstream, edit)
        plan.add(key, f"the upstream gradient {words}", apply, rank / 2)
        if rank and not any(plan.survey.upstream):  # A lone number can only be scaled.
            del plan.priorities[key]


def _add_dtypes(plan: Derivations) -> None:
    floats = [one.tensor for one in plan.survey.tensors if one.tensor.is_floating_point()]
    dtypes: list[torch.dtype] = []
    data = [one.tensor for one in _data(plan) if _is_float(one) and one.tensor.numel()]
    if data and all(x.equal(x.round()) for x in data):
        dtypes.append(torch.int64)
        least, most = min(float(x.min()) for x in data), max(float(x.max()) for x in data)
        if least >= 0 and 1 < most <= 255:  # As pixels, they use the type's whole range.
            apply = partial(_edit, _is_float, lambda x: (x * (255 // most)).to(torch.uint8))
            words = "the tensors are uint8, and span its range"
            plan.add(Variation("dtype", "all", "uint8"), words, apply, 0.5)
    if floats and not any(isinstance(x, torch.dtype) for x in plan.survey.named.values()):
        dtypes += other_floats([x.dtype for x in floats[:1]])
    for rank, dtype in enumerate(dtypes):
        text = str(dtype).removeprefix("torch.")
        apply = partial(_edit, _is_float, partial(Tensor.to, dtype=dtype))
        key = Variation("dtype", "all", text)
        plan.add(key, f"the tensors are {text}", apply, 0.5 + 1.5 * rank)


def _add_mixed_dtypes(plan: Derivations) -> None:
    floats = {one.name: one.tensor for one in reversed(plan.survey.tensors) if _is_float(one)}
    names = _names(filter(_is_float, plan.survey.tensors))
    if len(names) < 2:
        return
    for place, name in enumerate(names[:_SINGLED_OUT]):
        x = floats[name]
        whole = [torch.int64] if x.equal(x.round()) else []
        for rank, dtype in enumerate([*whole, other_floats([x.dtype])[0]]):
            text, edit = str(dtype).removeprefix("torch."), partial(Tensor.to, dtype=dtype)
            apply = partial(_edit, partial(_is_named, name), edit)
            priority = 1.2 + place / 2 + 2 * rank
            plan.add(Variation("dtype", name, text), f"only {name} is {text}", apply, priority)


def _add_values(plan: Derivations) -> None:
    floats = [one for one in _data(plan) if _is_float(one)]
    # What is never negative may be a scale or a probability, and must keep its sign.
    signed = _names(one for one in floats if bool((one.tensor < 0).any()))
    for rank, (value, (words, edit, needs_a_sign)) in enumerate(VALUES.items()):
        names, edit = signed if needs_a_sign else _names(floats), partial(_on_a_copy, edit)
        for place, name in enumerate(names[:_SINGLED_OUT]):
            apply = partial(_edit, partial(_is_data, [name]), edit)
            priority = 0.7 + rank / 2 + 2 * place
            plan.add(Variation("value", name, value), f"{name} {words}", apply, priority)
        if names[1:]:
            apply = partial(_edit, partial(_is_data, names), edit)
            key = Variation("value", "all", value)
            plan.add(key, f"each input {words}", apply, 0.8 + rank * 0.75)
    whole = (one for one in _data(plan) if one.tensor.dtype in (torch.int32, torch.int64))
    for place, name in enumerate(_names(whole)[:_SINGLED_OUT]):
        for rank, (value, (words, edit)) in enumerate(INTEGERS.items()):
            apply = partial(_edit, partial(_is_named, name), edit)
            key = Variation("integer", name, value)
            plan.add(key, f"{name} {words}", apply, 1 + rank + place)


def _names(tensors: Iterable[Input]) -> list[str]:
    return list(dict.fromkeys(one.name for one in tensors))


def _is_named(name: str, one: Input) -> bool:
    return one.name == name


def _is_float(one: Input) -> bool:
    return one.tensor.dtype in FLOATS


def _is_data(names: Sequence[str], one: Input) -> bool:
    return one.name in names and one.origin != "filled" and _is_float(one)


def _on_a_copy(edit: Edit, x: Tensor) -> Tensor:
    return edit(x.clone(memory_format=torch.contiguous_format))


def _edit(picks: Callable[[Input], bool], edit: Edit, changes: Changes) -> None:
    changes.edits.append((picks, edit))


def _edit_upstream(edit: Edit, changes: Changes) -> None:
    changes.upstream.append(edit)
