"""Copying, comparing and naming tensors without disturbing their layout."""

from __future__ import annotations

import ctypes
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

Convert = Callable[[Tensor], Tensor]

#: A large tensor is reduced in pieces of this many elements, to spare memory.
PIECE = 2**18

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def is_inexact(value: Any) -> bool:
    """Whether `value` is a floating-point or complex tensor."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def is_plain(value: Any) -> bool:
    """Whether `value` is a tensor that its storage, sizes and strides describe in full."""
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


def inner_tensors(value: Any) -> dict[str, Tensor]:
    """What a subclass such as torchao's holds in place of a storage. Nothing for other values."""
    if not is_traceable_wrapper_subclass(value) or value.is_nested:  # type: ignore[attr-defined]
        return {}
    found = {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}
    return {name: x for name, x in found.items() if isinstance(x, Tensor)}


def addresses(value: Any) -> set[int]:
    """Where the storages behind a value begin."""
    if inner := inner_tensors(value):
        return {address for x in inner.values() for address in addresses(x)}
    if isinstance(value, Tensor) and value.layout == torch.strided and not _dispatches(value):
        return {value.untyped_storage().data_ptr()}
    return set()


def _dispatches(tensor: Tensor) -> bool:
    return torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def widen(tensor: Tensor) -> Tensor:
    """A floating or complex tensor in double precision. Any other is returned as it is."""
    if not is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def finite_rms(value: Tensor) -> float:
    """The root mean square of the finite elements, computed so that it cannot overflow."""
    value = dense(value) if inner_tensors(value) else value.detach()
    if value.numel() <= PIECE:
        return _finite_rms(value)[0]
    parts = list(map(_finite_rms, value.reshape(-1).split(PIECE)))
    total = sum(count for _, count in parts) or 1
    return math.hypot(*(rms * math.sqrt(count / total) for rms, count in parts))


def _finite_rms(value: Tensor) -> tuple[float, int]:
    value = widen(value) if is_inexact(value) else value.double()
    if 1e-140 < (norm := float(torch.linalg.vector_norm(value))) < 1e140:
        return norm / math.sqrt(value.numel()), value.numel()
    sizes = value.abs()[value.isfinite()]
    top = float(sizes.max()) if sizes.numel() else 0.0
    return top * math.sqrt(float((sizes / top).square().mean())) if top else 0.0, sizes.numel()


def whole_storage(tensor: Tensor) -> Tensor:
    """Every element of the tensor's storage, those that its strides skip included."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((size,), (1,), 0)


def copy_leaves(leaves: Sequence[Any], convert: Convert = torch.clone) -> list[Any]:
    """Copies the tensors among `leaves`, keeping their strides, offsets and shared memory.

    `convert` makes the copy of each storage, and may change its device, dtype or values.
    """
    storages: dict[tuple[int, torch.dtype], Tensor] = {}
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if is_plain(tensor) and tensor.numel():
            key = (tensor.untyped_storage().data_ptr(), tensor.dtype)
            if key not in storages:
                storages[key] = convert(whole_storage(tensor))
            new = storages[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        elif inner := inner_tensors(tensor):
            new = _rewrapped(tensor, inner, convert)
        elif type(tensor) not in (Tensor, torch.nn.Parameter) and not _dispatches(tensor):
            # Its attributes, such as a quantised weight's scales, are part of what it is.
            [values] = copy_leaves([tensor.as_subclass(Tensor).detach()], convert)
            new = Tensor._make_subclass(type(tensor), values, tensor.requires_grad)
            vars(new).update(vars(tensor))
            return new
        else:
            new = convert(tensor.detach())
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(new.data, tensor.requires_grad)
        return new.data.requires_grad_(tensor.requires_grad)

    for leaf in leaves:
        if isinstance(leaf, Tensor) and id(leaf) not in copies:
            copies[id(leaf)] = copy(leaf)
    return [copies.get(id(leaf), leaf) for leaf in leaves]


def _rewrapped(tensor: Any, inner: dict[str, Tensor], convert: Convert) -> Tensor:
    """Only inner tensors that hold its very values may change their dtype. Scales keep theirs."""
    names, metadata = tensor.__tensor_flatten__()
    parts = {name: getattr(tensor, name) for name in names}
    for name, old in inner.items():
        [parts[name]] = copy_leaves([old], convert)
        if parts[name].dtype != old.dtype and (old.shape, old.dtype) != (
            tensor.shape,
            tensor.dtype,
        ):
            [parts[name]] = copy_leaves([old])
    new: Tensor = type(tensor).__tensor_unflatten__(parts, metadata, tensor.shape, tensor.stride())
    return new


def assign(tensor: Tensor, values: Tensor) -> None:
    """Like `copy_`, which a subclass need not have."""
    if not (inner := inner_tensors(tensor)):
        tensor.copy_(values)
    for name, part in inner.items():
        assign(part, getattr(values, name))


def dense(tensor: Tensor) -> Tensor:
    """The tensor's values, contiguous and outside autograd. It may share the tensor's memory."""
    if is_plain(tensor):
        return tensor.detach().contiguous()
    if inner := inner_tensors(tensor):
        return _unwrapped(tensor, list(inner.values()))
    if type(tensor) is not Tensor and not _dispatches(tensor):
        tensor = tensor.as_subclass(Tensor)
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.cat([part.reshape(-1) for part in tensor.unbind()])
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return tensor.resolve_conj().resolve_neg().contiguous()


def _unwrapped(tensor: Tensor, inner: list[Tensor]) -> Tensor:
    if type(tensor).dequantize is not Tensor.dequantize:
        with torch.no_grad():
            return dense(tensor.dequantize())
    parts = list(map(dense, inner))
    return parts[0] if len(parts) == 1 else torch.cat([part.reshape(-1) for part in parts])


def _bytes(tensor: Tensor) -> Tensor:
    return _flat(dense(tensor)).view(torch.uint8)


def _flat(values: Tensor) -> Tensor:
    return values.as_strided((values.numel(),), (1,))


def as_bytes(tensor: Tensor) -> bytes:
    raw = _bytes(tensor).cpu()
    return ctypes.string_at(raw.data_ptr(), raw.numel())


def same_bits(a: Tensor, b: Tensor) -> bool:
    a, b = dense(a), dense(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    word = _WORDS.get(a.element_size(), torch.int64)  # Several times as fast as byte by byte.
    return torch.equal(_flat(a).view(word), _flat(b).view(word))


def digest(values: Iterable[Any]) -> str:
    """A hash of tensors' shapes, dtypes and bits, and of other values' text where it is stable."""
    state = hashlib.sha256()
    for value in values:
        if inner := inner_tensors(value):
            state.update(digest(inner.values()).encode())
        elif isinstance(value, Tensor):
            value = dense(value)
            state.update(f"{value.dtype}{tuple(value.shape)}".encode())
            if value.numel():
                raw = _bytes(value).cpu()
                state.update((ctypes.c_char * raw.numel()).from_address(raw.data_ptr()))
        else:
            stable = isinstance(value, int | float | complex | str | torch.dtype)
            state.update((repr(value) if stable else type(value).__name__).encode())
    return state.hexdigest()[:16]


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """A pytree's leaves in their usual order. Tuples, lists and named tuples are named alike."""
    children, structure = pytree.tree_flatten(tree, is_leaf=lambda node: node is not tree)
    if structure.is_leaf():
        yield name, tree
        return
    keys = list(tree) if isinstance(tree, dict) else range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from named_leaves(child, f"{name}[{key!r}]")
