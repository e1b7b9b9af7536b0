"""Finds a fault of the GPU at the call that caused it.

CUDA reports a misaligned or illegal address at some later call, and at every call after that. So
only a new process can go on.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ulpwatch.engine import environment

#: CUDA's own words. A launch that failed leaves the context usable, but is as much a fault.
_FAULT = re.compile(
    r"misaligned address|an illegal (memory access|instruction)|device-side assert triggered"
    r"|unspecified launch failure|the launch timed out|invalid configuration argument"
    r"|too many (resources requested for|blocks in cooperative) launch|invalid device function"
    r"|no kernel image is available|((?<=CUDA error: )|(?<=Error \[CUDA\]: ))invalid argument"
)
#: Torch raises a plain RuntimeError when the CPU's allocator, CUDA or cuBLAS lacks memory.
_NO_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|can't allocate memory|std::bad_alloc")

#: Is set when a call lacks memory, since a probe may go on to take the exception for a refusal.
lacked_memory = threading.Event()


class DeviceFault(BaseException):
    """It is no `Exception`, so that nothing takes it for an op's refusal of its input."""


@contextmanager
def watching(device: torch.device) -> Iterator[None]:
    """Raises `DeviceFault` if the block faults the device, whatever else it raises."""
    try:
        yield
    except Exception as error:
        note_any_lack_of_memory(error)
        found = _FAULT.search(str(error))
        if found and (device.type == "cuda" or "CUDA" in str(error)):
            raise DeviceFault(found[0]) from error
        check_device(device)
        raise
    check_device(device)


def note_any_lack_of_memory(error: BaseException) -> None:
    if is_a_lack_of_memory(error):
        lacked_memory.set()


def is_a_lack_of_memory(error: BaseException) -> bool:
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or bool(_NO_MEMORY.search(str(error)))


def check_device(device: torch.device) -> None:
    """Waits for the device's work, and raises `DeviceFault` if any of it faulted."""
    try:
        environment.synchronize(device)
        if device.type == "cuda":  # Only a launch collects the error of one that went unchecked.
            torch.ones(1, device=device)
    except torch.OutOfMemoryError:
        pass
    except RuntimeError as error:
        if "captur" not in str(error):  # That is left of a graph capture that failed.
            found = _FAULT.search(str(error))
            raise DeviceFault(found[0] if found else str(error).partition("\n")[0]) from error
