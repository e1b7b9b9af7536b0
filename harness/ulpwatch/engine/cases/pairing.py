"""An op and its reference, with their state paired."""

from __future__ import annotations

import random
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ulpwatch.engine.cases.state import HeldTensors, Slot, captures, find_state
from ulpwatch.engine.tensors import copy_leaves, digest, inner_tensors
from ulpwatch.suite import Case

#: Starts the name of a reference's tensor that the op has no match for.
UNPAIRED = "reference."
_OBJECT_DEPTH = 3


class OpPair:
    """A case's op and reference on one device, with their parameters and buffers matched up.

    Attributes:
        state: The op's state.
        reference_state: The reference's, under the op's names wherever the two pair up.
        initial: What each tensor of either holds before a call.
    """

    def __init__(self, case: Case, device: torch.device) -> None:
        self.case = case
        self.device = device
        self.state = find_state(case.op, device)
        own = find_state(case.reference, device)
        self.reference_state = HeldTensors(_pair(self.state.slots, own.slots), own.module)
        self.initial = {
            name: _copy(slot.tensor)
            for name, slot in (self.reference_state.slots | self.state.slots).items()
        }

    @property
    def shared(self) -> list[str]:
        """The names of the state that both sides have, which is what can be compared."""
        return [name for name in self.state.slots if name in self.reference_state.slots]

    def captures_gradients(self) -> bool:
        """Whether the op captured a tensor that needs a gradient, which export makes a constant."""
        return any(s.owner is None and s.tensor.requires_grad for s in self.state.slots.values())


def _copy(tensor: Tensor) -> Tensor:
    if inner_tensors(tensor):
        return copy_leaves([tensor])[0].requires_grad_(False)  # type: ignore[no-any-return]
    return tensor.detach().clone()


def signature(case: Case) -> str:
    """Equal for two draws when the first's op and reference can stand in for the second's.

    They cannot when the case's function built a size, a scalar or a random tensor into them.
    """
    return digest(
        part
        for function in (case.op, case.reference, *filter(None, [case.compare]))
        for name, value in [("", _code(function)), *captures(function)]
        for part in (name, *built_in(value))
    )


def _code(function: Any) -> str:
    code = getattr(function, "__code__", None)
    line = code.co_firstlineno if code else 0
    return f"{getattr(function, '__name__', type(function).__name__)}:{line}"


def built_in(value: Any, depth: int = _OBJECT_DEPTH) -> Iterator[Any]:
    """The numbers, texts and tensors inside a value. Of a module's tensors, only their forms."""
    if isinstance(value, nn.Module):
        for name, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield f"{name}{tuple(tensor.shape)}{tensor.dtype}"
        for part in value.modules():
            for name, attribute in vars(part).items():
                if not name.startswith("_") and not isinstance(attribute, nn.Module | Tensor):
                    yield from built_in(attribute, depth)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from built_in(item, depth)
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        yield repr(value.getstate())
    elif isinstance(value, torch.Generator):
        yield value.get_state()
    else:
        yield value
        if not depth:
            return
        for attribute in _attributes(value):
            yield from built_in(attribute, depth - 1)


def _attributes(value: Any) -> list[Any]:
    """What an ordinary object, such as a config, holds."""
    if isinstance(value, Tensor | type | types.ModuleType | types.FunctionType):
        return []
    if type(value).__module__.partition(".")[0] in ("torch", "triton", "logging"):
        return []  # Their objects hold caches, which are no part of the case.
    slots = getattr(type(value), "__slots__", ())
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, x, None) for x in slots)]


def _pair(op: dict[str, Slot], reference: dict[str, Slot]) -> dict[str, Slot]:
    """Pairs by identity, then by name, then the remaining parameters by order."""
    paired: dict[str, Slot] = {}
    left = dict(reference)
    for name, slot in op.items():
        twin = next((key for key, other in left.items() if other.tensor is slot.tensor), None)
        if twin is None and name in left and _alike(slot, left[name]):
            twin = name
        if twin is not None:
            paired[name] = left.pop(twin)
    ours = [k for k, s in op.items() if k not in paired and isinstance(s.tensor, nn.Parameter)]
    theirs = [k for k, s in left.items() if isinstance(s.tensor, nn.Parameter)]
    if len(ours) == len(theirs):
        pairs = list(zip(ours, theirs, strict=True))
        if all(_alike(op[name], left[twin]) for name, twin in pairs):
            paired |= {name: left.pop(twin) for name, twin in pairs}
    return paired | {UNPAIRED + name: slot for name, slot in left.items()}


def _alike(a: Slot, b: Slot) -> bool:
    """A quantised weight is no match for a float one, which is what it approximates."""
    return (
        inner_tensors(a.tensor).keys() == inner_tensors(b.tensor).keys()
        and a.owner is not None
        and b.owner is not None
        and not (a.private or b.private)
        and (a.tensor.shape, a.tensor.is_floating_point())
        == (b.tensor.shape, b.tensor.is_floating_point())
    )
