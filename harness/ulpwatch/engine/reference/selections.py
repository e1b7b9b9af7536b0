"""Watches and steers the ops of a reference that choose indices: sorts, top-k and argmax."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.tensors import is_inexact, is_plain

_aten = torch.ops.aten
_SELECTING = (
    *(_aten.sort.default, _aten.sort.stable, _aten.topk.default, _aten.kthvalue.default),
    *(_aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim, _aten.median.dim),
)
#: These only move the elements of their first argument. Views need nothing, as they share memory.
_MOVING = (
    *(_aten.clone.default, _aten.cat.default, _aten.stack.default, _aten.flip.default),
    *(_aten.index_select.default, _aten.gather.default, _aten.index.Tensor),
)


@dataclass(frozen=True)
class Selection:
    """One call of such an op, as rows along the dimension that it chose from.

    Attributes:
        keys: What it chose from.
        indices: What it chose.
        places: Where each of those lies in the flattened tensor that it returned.
    """

    keys: Tensor
    indices: Tensor
    places: Tensor


def _selection(func: Any, args: Any, kwargs: Any, made: Any) -> Selection | None:
    if func not in _SELECTING or not (is_plain(args[0]) and args[0].dim() and args[0].numel()):
        return None
    keys, indices = args[0].detach(), made if isinstance(made, Tensor) else made[1]
    parameters = func._schema.arguments
    given = {x.name: x.default_value for x in parameters} | kwargs
    dim = (given | dict(zip((x.name for x in parameters), args, strict=False)))["dim"]
    places = torch.arange(indices.numel(), device=indices.device).view(indices.shape)
    if dim is None:
        keys, places, dim = keys.flatten(), places.flatten(), 0
    elif places.dim() < keys.dim():
        places = places.unsqueeze(dim)
    if not places.numel():
        return None
    keys, places = (x.movedim(dim, -1).reshape(-1, x.shape[dim]) for x in (keys, places))
    return Selection(keys, indices.flatten()[places], places)


class Watching(DispatchMode):
    """Records each selection, and follows its indices through views, casts and copies."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.selections: list[Selection] = []
        self._count = 0
        #: By a storage's address: a tensor that keeps it alive, and the origin of each element.
        self._origins: dict[int, tuple[Tensor, Tensor]] = {}

    def origins(self, tensor: Tensor) -> Tensor:
        """Each element's place among the indices of all the selections, or else -1."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._origins or not self._fits(tensor):
            size = storage.nbytes() // tensor.element_size()
            unknown = torch.full((size,), -1, device=tensor.device)
            self._origins[storage.data_ptr()] = tensor, unknown
        whole = self._origins[storage.data_ptr()][1]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        made = func(*args, **kwargs)
        if selection := _selection(func, args, kwargs, made):
            indices = made if isinstance(made, Tensor) else made[1]
            places = torch.arange(indices.numel(), device=indices.device).view(indices.shape)
            self.origins(indices).copy_(self._count + places)
            self.selections.append(
                Selection(selection.keys.clone(), selection.indices, self._count + selection.places)
            )
            self._count += indices.numel()
        elif self.selections and is_plain(made) and not is_inexact(made) and made.numel():
            if func in (_aten.copy_.default, _aten._to_copy.default):
                if self._is_known(source := args[func is _aten.copy_.default]):
                    self.origins(made).copy_(self.origins(source))
            elif func in _MOVING and any(map(self._is_known, pytree.tree_leaves(args[0]))):
                moved = func(pytree.tree_map(self.origins, args[0]), *args[1:], **kwargs)
                self.origins(made).copy_(moved)
        return made

    def _is_known(self, value: Any) -> bool:
        return is_plain(value) and value.untyped_storage().data_ptr() in self._origins

    def _fits(self, tensor: Tensor) -> bool:
        known, origins = self._origins[tensor.untyped_storage().data_ptr()]
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        return known.dtype == tensor.dtype and len(origins) == size


class _Following(DispatchMode):
    """Makes each selection give the indices of `Sample.choices`, and the values that lie there."""

    def __init__(self, choices: Mapping[int, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.choices, self.count = choices, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if (selection := _selection(func, args, kwargs or {}, made)) is None:
            return made
        wanted, self.count = self.choices.get(self.count), self.count + 1
        if wanted is None or wanted.shape != selection.indices.shape:
            return made
        chosen = wanted.where((wanted >= 0) & (wanted < selection.keys.shape[1]), selection.indices)
        back = selection.places.flatten().argsort()
        if isinstance(made, Tensor):
            return made.copy_(chosen.flatten()[back].view(made.shape))
        for tensor, rows in zip(made, (selection.keys.gather(1, chosen), chosen), strict=True):
            tensor.copy_(rows.flatten()[back].view(tensor.shape))
        return made


def following(choices: Mapping[int, Tensor]) -> AbstractContextManager[Any]:
    """A context for one evaluation of a reference."""
    return _Following(choices) if choices else nullcontext()
