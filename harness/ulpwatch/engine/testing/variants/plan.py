"""Chooses a test's derived inputs from what it stated, and builds one from its name.

The choice depends on the test alone, so that two commits plan the same inputs in the same order.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.testing.variants.inputs import Axis, Changes, Edit, Input, Survey, is_shape
from ulpwatch.engine.testing.variants.sizes import ladder_of
from ulpwatch.engine.testing.variants.tensor_edits import INTEGERS, LAYOUTS, VALUES, varied
from ulpwatch.engine.variants.alternatives import alternatives, other_names
from ulpwatch.trial import Range, Variation, input_name

Apply = Callable[[Changes], object]

_FLOATS = (torch.float64, torch.bfloat16, torch.float16, torch.float32)
#: A smaller number is as often the number of a dimension, so it is varied only within shapes.
_SURELY_A_SIZE = 5
#: Beyond the first few, a test's tensors are changed only all together.
_SINGLED_OUT = 4
_VARIED = Variation("value", "upstream", "varied")


@dataclass
class Derivations:
    """Every change that can be made to one test.

    Attributes:
        taken: The values, as text, that the test's other parametrisations give each parameter.
    """

    survey: Survey
    taken: dict[str, set[str]]
    ranges: dict[str, Range] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fixed: dict[Variation, Apply] = {}
        self._scales: dict[str, Callable[[Changes, int], object]] = {}
        self._turns: dict[Variation, float] = {}
        self._odd: list[Variation] = []
        self._tensors = self.survey.tensors
        self._data = [one for one in self._tensors if one.origin != "filled"]
        self.elements = sum(one.tensor.numel() for one in self._tensors)
        self._add_axes()
        self._add_parameters()
        self._add_layouts()
        self._add_upstream()
        self._add_dtypes()
        self._add_mixed_dtypes()
        self._add_values()

    def names(self, depth: str) -> list[str]:
        """Each family's first comes early, so that a short budget covers them all."""
        singles = sorted(self._turns, key=self._turns.__getitem__)
        names = [str(one) for one in singles]
        if len(self._odd) > 1:  # It stands for each of them, and makes the number of elements odd.
            names.insert(0, input_name(self._odd))
        for one in singles:  # Only a loss that is not reduced has a gradient for each element.
            if one.value == "none" and _VARIED in self._fixed:
                names.insert(names.index(str(one)) + 1, input_name([one, _VARIED]))
        if depth == "deep":
            early = [one for one in singles if self._turns[one] < 3]
            pairs = (p for p in itertools.combinations(early, 2) if p[0].family != p[1].family)
            names += map(input_name, pairs)
        return list(dict.fromkeys(names))

    def build(self, variations: Sequence[Variation]) -> Changes:
        changes = Changes()
        for one in variations:
            if one in self._fixed:
                self._fixed[one](changes)
            elif one.family in self._scales and one.value.isdecimal():
                self._scales[one.family](changes, int(one.value))
            else:
                raise NotDerivable(f"this test has no derived input {str(one)!r}")
        return changes

    def _add(self, key: Variation, words: str, apply: Apply, turn: float) -> None:
        self._fixed[key], self.words[str(key)], self._turns[key] = apply, words, turn

    def _add_scale(
        self, key: Variation, sizes: Range, apply: Callable[[Changes, int], object], pace: float
    ) -> None:
        """`pace` is how many turns lie between two of its sizes."""
        self._scales[key.family], self.ranges[key.family] = apply, sizes
        taken = self.taken.get(key.target, ())
        shapes = [one.tensor.shape for one in self._tensors]
        ladder = [n for n in ladder_of(sizes.ordinary, shapes) if str(n) not in taken]
        for rank, size in enumerate(ladder):
            self._turns[key.to(size)] = (rank + 1) * pace - 1 + len(self.ranges) / 5
        if pace == 1 and sizes.ordinary % 2 == 0 and ladder and ladder[0] % 2:
            self._odd.append(key.to(ladder[0]))

    def _add_axes(self) -> None:
        """The dimensions that are a bare number in the test, or that a given tensor has."""
        found: dict[Axis, dict[str, Input]] = {}
        for one in (one for one in self._tensors if one.tensor.numel() > 1):
            for dim, size in reversed(list(enumerate(one.tensor.shape))):
                place = dim, dim - one.tensor.dim()
                is_written = (size, place) in self.survey.numbers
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
            if (key := Variation("size", target, "")).family not in self.ranges:
                is_a_part = axis.dim is not None and Axis(axis.size, None) in found
                pace = 4 if not is_drawn or number >= 6 else 1.5 if is_a_part else 1
                self._add_scale(key, Range(words, axis.size), partial(_resize, axis), pace)

    def _add_parameters(self) -> None:
        survey = self.survey
        dims = {n for one in self._tensors if one.origin != "given" for n in one.tensor.shape}
        sizes = {
            name: value
            for name, value in survey.of_helpers.items()
            if dims.issuperset(value if is_shape(value) else [type(value) is int and value])
        }
        for name, value in (sizes | survey.named).items():
            if type(value) is int and value > 0:
                key, pace = Variation("parameter", name, ""), 1 if value in dims else 1.5
                self._add_scale(key, Range(name, value), partial(_set, name), pace)
            elif is_shape(value):
                self._add_shape(name, value)
            else:
                self._add_options("parameter", name, value)
        for name, value in survey.options.items():
            is_a_size = type(value) is int and (value in dims or value >= _SURELY_A_SIZE)
            if name not in survey.named and not is_a_size:
                self._add_options("option", name, value)

    def _add_shape(self, name: str, shape: Any) -> None:
        for index, size in reversed(list(enumerate(shape))):
            key = Variation("parameter", f"{name}[{index}]", "")
            self._add_scale(key, Range(key.target, size), partial(_set, (name, index)), 1)
        for value, other in [("more", [2, *shape]), ("fewer", shape[1:])]:
            if other:
                apply = partial(_set, name, value=type(shape)(other))
                self._add(Variation("rank", name, value), f"{name} is {tuple(other)}", apply, 3)

    def _add_options(self, kind: str, name: str, value: Any) -> None:
        if isinstance(value, torch.dtype):
            others: list[Any] = _other_floats([value]) if value in _FLOATS else []
        elif isinstance(value, str):
            others = list(other_names(value, None, checks_names=True))
        else:
            others = alternatives(value) if type(value) in (bool, int, float) else []
        fresh = (one for one in others if str(one) not in self.taken.get(name, ()))
        for rank, other in enumerate(fresh):
            text, apply = str(other).removeprefix("torch."), partial(_set, name, value=other)
            self._add(Variation(kind, name, text), f"{name} is {text}", apply, 0.5 + 2 * rank)

    def _add_layouts(self) -> None:
        names = _names(one for one in self._data if one.tensor.dim())
        if not any(one.tensor.dim() for one in self._tensors):
            return
        for rank, (value, (words, edit)) in enumerate(LAYOUTS.items()):
            apply = partial(_edit, lambda one: True, edit)
            self._add(Variation("stride", "all", value), f"each tensor {words}", apply, 1.5 * rank)
            if len(names) < 2 or rank >= 2:
                continue
            for name in names[:_SINGLED_OUT]:
                apply = partial(_edit, partial(_is_named, name), edit)
                self._add(Variation("stride", name, value), f"{name} {words}", apply, 2 + 4 * rank)

    def _add_upstream(self) -> None:
        if not self.survey.upstream:
            return
        edits: list[tuple[str, str, str, Edit]] = [
            ("loss_scale", "0.25", "is scaled by 0.25", lambda gradient: gradient * 0.25),
            ("stride", "transposed", *LAYOUTS["transposed"]),
            (_VARIED.kind, _VARIED.value, "has other values", varied),
            ("stride", "sliced", *LAYOUTS["sliced"]),
            ("stride", "padded", *LAYOUTS["padded"]),
        ]
        for rank, (kind, value, words, edit) in enumerate(edits):
            key, apply = Variation(kind, "upstream", value), partial(_edit_upstream, edit)
            self._add(key, f"the upstream gradient {words}", apply, rank / 2)
            if rank and not any(self.survey.upstream):  # A lone number can only be scaled.
                del self._turns[key]

    def _add_dtypes(self) -> None:
        floats = [one.tensor for one in self._tensors if one.tensor.is_floating_point()]
        dtypes: list[torch.dtype] = []
        data = [one.tensor for one in self._data if _is_float(one) and one.tensor.numel()]
        if data and all(x.equal(x.round()) for x in data):
            dtypes.append(torch.int64)
            least, most = min(float(x.min()) for x in data), max(float(x.max()) for x in data)
            if least >= 0 and 1 < most <= 255:  # As pixels, they use the type's whole range.
                apply = partial(_edit, _is_float, lambda x: (x * (255 // most)).to(torch.uint8))
                words = "the tensors are uint8, and span its range"
                self._add(Variation("dtype", "all", "uint8"), words, apply, 0.5)
        if floats and not any(isinstance(x, torch.dtype) for x in self.survey.named.values()):
            dtypes += _other_floats([x.dtype for x in floats[:1]])
        for rank, dtype in enumerate(dtypes):
            text = str(dtype).removeprefix("torch.")
            apply = partial(_edit, _is_float, partial(Tensor.to, dtype=dtype))
            key = Variation("dtype", "all", text)
            self._add(key, f"the tensors are {text}", apply, 0.5 + 1.5 * rank)

    def _add_mixed_dtypes(self) -> None:
        floats = {one.name: one.tensor for one in reversed(self._tensors) if _is_float(one)}
        names = _names(filter(_is_float, self._tensors))
        if len(names) < 2:
            return
        for place, name in enumerate(names[:_SINGLED_OUT]):
            x = floats[name]
            whole = [torch.int64] if x.equal(x.round()) else []
            for rank, dtype in enumerate([*whole, _other_floats([x.dtype])[0]]):
                text, edit = str(dtype).removeprefix("torch."), partial(Tensor.to, dtype=dtype)
                apply = partial(_edit, partial(_is_named, name), edit)
                turn = 1.2 + place / 2 + 2 * rank
                self._add(Variation("dtype", name, text), f"only {name} is {text}", apply, turn)

    def _add_values(self) -> None:
        floats = [one for one in self._data if _is_float(one)]
        # What is never negative may be a scale or a probability, and must keep its sign.
        signed = _names(one for one in floats if bool((one.tensor < 0).any()))
        for rank, (value, (words, edit, needs_a_sign)) in enumerate(VALUES.items()):
            names, edit = signed if needs_a_sign else _names(floats), partial(_on_a_copy, edit)
            for place, name in enumerate(names[:_SINGLED_OUT]):
                apply = partial(_edit, partial(_is_data, [name]), edit)
                turn = 0.7 + rank / 2 + 2 * place
                self._add(Variation("value", name, value), f"{name} {words}", apply, turn)
            if names[1:]:
                apply = partial(_edit, partial(_is_data, names), edit)
                key = Variation("value", "all", value)
                self._add(key, f"each input {words}", apply, 0.8 + rank * 0.75)
        whole = (one for one in self._data if one.tensor.dtype in (torch.int32, torch.int64))
        for place, name in enumerate(_names(whole)[:_SINGLED_OUT]):
            for rank, (value, (words, edit)) in enumerate(INTEGERS.items()):
                apply = partial(_edit, partial(_is_named, name), edit)
                key = Variation("integer", name, value)
                self._add(key, f"{name} {words}", apply, 1 + rank + place)


def _other_floats(own: Sequence[torch.dtype]) -> list[torch.dtype]:
    # Triton's interpreter keeps bf16 as integers, and does arithmetic on their raw bits.
    unusable = [torch.bfloat16] if os.environ.get("TRITON_INTERPRET") == "1" else []
    return [dtype for dtype in _FLOATS if dtype not in (*own, *unusable)]


def _dimension(name: str, tensor: Tensor) -> str:
    owner, _, dim = name.removesuffix("]").rpartition("[")
    if int(dim) == tensor.dim() - 1:
        return f"the {'last dimension' if int(dim) else 'length'} of {owner}"
    return f"dimension {dim} of {owner}" if int(dim) else f"the first dimension of {owner}"


def _names(tensors: Iterable[Input]) -> list[str]:
    return list(dict.fromkeys(one.name for one in tensors))


def _is_named(name: str, one: Input) -> bool:
    return one.name == name


def _is_float(one: Input) -> bool:
    return one.tensor.dtype in _FLOATS


def _is_data(names: Sequence[str], one: Input) -> bool:
    return one.name in names and one.origin != "filled" and _is_float(one)


def _on_a_copy(edit: Edit, x: Tensor) -> Tensor:
    return edit(x.clone(memory_format=torch.contiguous_format))


def _set(name: str | tuple[str, int], changes: Changes, value: Any) -> None:
    changes.values[name] = value


def _resize(axis: Axis, changes: Changes, size: int) -> None:
    changes.sizes[axis] = size


def _edit(picks: Callable[[Input], bool], edit: Edit, changes: Changes) -> None:
    changes.edits.append((picks, edit))


def _edit_upstream(edit: Edit, changes: Changes) -> None:
    changes.upstream.append(edit)
