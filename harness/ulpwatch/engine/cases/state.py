"""The tensors that a callable holds: a module's parameters and buffers, or what it captured."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ulpwatch.engine.tensors import assign, inner_tensors

_SEARCH_DEPTH = 3


@dataclass(frozen=True, eq=False)
class Slot:
    """One tensor of state. A module may put another in its place, so it is read through `owner`."""

    tensor: Tensor
    owner: nn.Module | None = None
    attribute: str = ""
    #: A plain attribute or non-persistent buffer, which each side derives for itself.
    private: bool = False

    def current(self) -> Any:
        return self.tensor if self.owner is None else getattr(self.owner, self.attribute)


class HeldTensors:
    """The tensors that a callable holds, by name, and numbers such as its step counters."""

    def __init__(self, slots: Mapping[str, Slot], module: nn.Module | None = None) -> None:
        self.slots = dict(slots)
        self.module = module
        self._numbers = [
            (part, name, value)
            for part in (module.modules() if module is not None else ())
            for name, value in vars(part).items()
            if type(value) in (int, float)
        ]

    def trainable(self) -> dict[str, Tensor]:
        return {name: s.tensor for name, s in self.slots.items() if s.tensor.requires_grad}

    @contextmanager
    def holding(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Starts the state afresh from `values`, in their dtypes while the block runs.

        The tensors keep their identity, so hooks, closures and compiled code still see them.
        """
        displaced: list[tuple[Tensor, Tensor]] = []
        for part, name, number in self._numbers:
            setattr(part, name, number)
        for name, slot in self.slots.items():
            tensor, value = slot.tensor, values[name]
            if slot.owner is not None and slot.current() is not tensor:
                setattr(slot.owner, slot.attribute, tensor)
            tensor.grad = None
            if inner_tensors(tensor):
                with torch.no_grad():
                    assign(tensor, value)
            elif (tensor.dtype, tensor.shape) != (value.dtype, value.shape):
                displaced.append((tensor, tensor.data))
                tensor.data = value.detach().clone()
            elif tensor.layout == torch.strided and 0 not in tensor.stride():
                tensor.data.copy_(value.detach())
        try:
            yield
        finally:
            for tensor, data in displaced:
                tensor.grad = None
                tensor.data = data


def captures(function: Any, depth: int = _SEARCH_DEPTH) -> Iterator[tuple[str, Any]]:
    """The values that a callable carries with it, by name. Modules are not looked into."""
    if isinstance(function, nn.Module):
        yield "", function
        return
    found: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        found = {"": function.func, **{f"arg{i}": x for i, x in enumerate(function.args)}}
        found |= function.keywords
    elif isinstance(function, types.MethodType):
        yield "", function.__self__
    elif isinstance(function, types.FunctionType):
        found = {f"default{i}": x for i, x in enumerate(function.__defaults__ or ())}
        found |= function.__kwdefaults__ or {}
        # A library's wrapper may close over its caches, which are no part of the case.
        if not hasattr(function, "__wrapped__"):
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                try:
                    found[name] = cell.cell_contents
                except ValueError:
                    continue
    else:  # An object that can be called.
        yield "", function
    for name, value in found.items():
        if isinstance(value, nn.Module) or not callable(value):
            yield name, value
        elif depth:
            yield from captures(value, depth - 1)


def find_state(function: Any, device: torch.device) -> HeldTensors:
    """Finds a callable's state and moves it to `device`."""
    held = list(captures(function))
    modules = list({id(x): x for _, x in held if isinstance(x, nn.Module)}.values())
    module = None if not modules else modules[0] if len(modules) == 1 else nn.ModuleList(modules)
    slots = module_slots(module.to(device)) if module is not None else {}
    known = {id(slot.tensor) for slot in slots.values()}
    for name, value in held:
        if isinstance(value, Tensor) and value.is_leaf and id(value) not in known:
            known.add(id(value))
            slots[name if name not in slots else f"{name}'"] = Slot(value)
    for slot in slots.values():
        if slot.tensor.device != device:
            slot.tensor.data = slot.tensor.data.to(device)
    return HeldTensors(slots, module)


def module_slots(module: nn.Module) -> dict[str, Slot]:
    slots: dict[str, Slot] = {}
    seen = set()
    for prefix, part in module.named_modules():
        plain = {k: x for k, x in vars(part).items() if isinstance(x, Tensor) and x._base is None}
        for attribute, tensor in (part._parameters | part._buffers | plain).items():
            if tensor is not None and tensor.is_leaf and id(tensor) not in seen:
                seen.add(id(tensor))
                private = attribute in plain or attribute in part._non_persistent_buffers_set
                name = f"{prefix}.{attribute}" if prefix else attribute
                slots[name] = Slot(tensor, part, attribute, private)
    return slots
