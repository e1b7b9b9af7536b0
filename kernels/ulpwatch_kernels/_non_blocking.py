"""CUDA calls that do not wait for their stream, and the errors that they put off."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ulpwatch_kernels._library import ops

torch.library.define("ulpwatch_kernels::set_non_blocking", "(bool value) -> bool")
torch.library.define("ulpwatch_kernels::take_fault", "(Tensor anchor) -> bool")


@contextmanager
def non_blocking() -> Iterator[None]:
    """Inside, CUDA calls in any thread return without waiting for their arguments to be checked.

    A bad index or offset then gives undefined values, and `raise_if_faulted` reports it.
    """
    before = ops.set_non_blocking.default(True)
    try:
        yield
    finally:
        ops.set_non_blocking.default(before)


def raise_if_faulted(device: torch.device | str | int = "cuda") -> None:
    """Waits for the current stream, and raises if a call that did not wait has met a bad value."""
    if ops.take_fault.default(torch.empty(0, device=device)):
        raise RuntimeError(
            "a call that did not wait met an index out of range, malformed offsets or a sum that "
            "overflows int32; repeat it outside non_blocking() and any CUDA graph to see which"
        )
