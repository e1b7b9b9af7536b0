"""Loads the compiled kernels, and declares the operators that they implement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_BINARY = Path(__file__).with_name("_C.so")
if not _BINARY.exists():
    raise ImportError(
        f"{_BINARY.parent} holds no compiled kernels; install the package with "
        "`pip install --no-build-isolation ./kernels` and import it from outside its source folder"
    )
torch.ops.load_library(str(_BINARY))

ops: Any = torch.ops.ulpwatch_kernels

#: The arguments that stay on the CPU, wherever the others are.
_ON_THE_HOST = ("lr", "update_count", "count_at_forward")


def define(
    name: str,
    schema: str,
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    *,
    compiles: bool = True,
) -> None:
    """Declares an operator whose CPU and CUDA kernels are registered elsewhere."""
    qualified = f"ulpwatch_kernels::{name}"
    torch.library.define(qualified, schema, tags=[torch.Tag.pt2_compliant_tag] * compiles)
    names = [argument.name for argument in getattr(ops, name).default._schema.arguments]

    def checked_fake(*args: Any) -> Any:
        # One meta tensor sends a real call here, which must not return uninitialised memory.
        devices = {
            key: value.device
            for key, value in zip(names, args, strict=True)
            if isinstance(value, Tensor) and key not in _ON_THE_HOST
        }
        if len(set(devices.values())) > 1:
            places = ", ".join(f"{key} is on {device}" for key, device in devices.items())
            raise RuntimeError(f"{name}: the tensors must be on one device, but {places}")
        return fake(*args)

    torch.library.register_fake(qualified, checked_fake)
    if backward is not None:
        torch.library.register_autograd(qualified, backward, setup_context=setup_context)


def int_list(values: Sequence[int] | Tensor) -> list[int]:
    """Sizes that decide an output's shape, and so must be known on the host."""
    return values.tolist() if isinstance(values, Tensor) else list(values)


def check_rank(op: str, name: str, tensor: Tensor, *ranks: int) -> None:
    """For fake kernels, which would otherwise fail with a bare IndexError."""
    if tensor.dim() not in ranks:
        wanted = " or ".join(f"{rank}-D" for rank in ranks)
        raise RuntimeError(f"{op}: {name} must be {wanted}, not {tensor.dim()}-D")
