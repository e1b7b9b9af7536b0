"""Reads a side of a comparison as a plain tensor, whatever holds its values."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.recording.difference import Difference, of_numbers, of_tensors


def between(a: Any, b: Any) -> Difference | None:
    a, b = expected_of(a), expected_of(b)
    if isinstance(a, int | float | complex) and isinstance(b, int | float | complex):
        return of_numbers(a, b)
    masks = [side.mask for side in (a, b) if type(side).__name__ == "MaskedArray"]
    a, b = as_tensor(a), as_tensor(b)
    for mask in map(as_tensor, masks):  # NumPy compares no element that either side masks.
        a, b = a.where(~mask, torch.nan), b.where(~mask, torch.nan)
    if (a.is_cuda or b.is_cuda) and torch.cuda.is_current_stream_capturing():
        return None
    if a.device != b.device:
        a, b = a.cpu(), b.cpu()
    return of_tensors(a, b)


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        if type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return as_tensor(_unwrapped(value))
        return value.dequantize() if value.is_quantized else value
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    if isinstance(value, int | complex):
        return torch.tensor(value, device="cpu")
    numpy = sys.modules["numpy"]
    return torch.from_numpy(numpy.require(value, requirements=["C", "W", "E"]))


def is_array(value: Any) -> bool:
    """A tensor, or an array of NumPy's. The scalars of NumPy count as numbers."""
    numpy = sys.modules.get("numpy")
    return isinstance(value, Tensor) or (numpy is not None and isinstance(value, numpy.ndarray))


def is_floating(value: Any) -> bool:
    """For a list, whether its first element is."""
    value = expected_of(value)
    while type(value) in (list, tuple) and value:
        value = value[0]
    if isinstance(value, Tensor):
        return value.dtype.is_floating_point or value.dtype.is_complex
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex)


def is_approx(value: Any) -> bool:
    kind = type(value)
    return kind.__name__.startswith("Approx") and kind.__module__.startswith("_pytest.")


def expected_of(value: Any) -> Any:
    """What `pytest.approx` was given, or else the value itself."""
    return value.expected if is_approx(value) else value


def changed(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A value of the same type, with other numbers in it. `change` sees the test's memory."""
    if is_approx(value):
        value = copy.copy(value)
        value.expected = changed(value.expected, change)
        return value
    result = change(as_tensor(value).detach())
    if isinstance(value, Tensor):
        return result
    if is_array(value):
        return result.numpy()
    return tuple(result.tolist()) if isinstance(value, tuple) else result.tolist()


def _unwrapped(wrapper: Any) -> Tensor:
    """The values of a quantised tensor, or else the largest tensor that a subclass holds.

    No op is run on the subclass itself, which may log it or send it to other processes.
    """
    found: Tensor
    if type(wrapper).dequantize is not Tensor.dequantize:
        with torch._C._EnableTorchFunction():
            found = wrapper.dequantize()
    else:
        flatten = getattr(wrapper, "__tensor_flatten__", None)
        held = (getattr(wrapper, name) for name in (flatten()[0] if flatten else vars(wrapper)))
        found = max((one for one in held if isinstance(one, Tensor)), key=Tensor.numel)
    return found
