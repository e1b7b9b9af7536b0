"""Times an op's call on a derived input, and caps its memory before any is touched."""

from __future__ import annotations

import mmap
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.device_faults import is_a_lack_of_memory, lacked_memory
from ulpwatch.engine.errors import TooCostly
from ulpwatch.engine.tensors import is_plain

#: The bytes that any call may take, and how many times its arguments' it may if that is more.
LEAST_ROOM, _TIMES_ITS_ARGUMENTS = 2**29, 32


@dataclass
class Stopwatch:
    """The time of the calls that it has watched."""

    seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = _busy_time()
        try:
            yield
        finally:
            self.seconds += max(0.0, _busy_time() - started)


def _busy_time() -> float:
    """A clock that stands still while other processes keep this thread from a core."""
    waited = 0
    with suppress(OSError):
        waited = int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    return time.perf_counter() - waited / 1e9


def room_for(sample: Sample) -> int:
    tensors = (*sample.tensors().values(), *sample.pair.initial.values())
    size = sum(x.numel() * x.element_size() for x in tensors if is_plain(x))
    return max(LEAST_ROOM, _TIMES_ITS_ARGUMENTS * size)


@contextmanager
def taking_at_most(size: int, device: torch.device) -> Iterator[None]:
    """Raises `TooCostly` if the block asks for more bytes than that."""
    had_lacked = lacked_memory.is_set()
    try:
        with _on_a_gpu(size, device) if device.type == "cuda" else _on_the_cpu(size):
            yield
    except Exception as error:
        if not is_a_lack_of_memory(error):
            raise
        if not had_lacked:  # The cap is no shortage that a turn alone would cure.
            lacked_memory.clear()
        raise TooCostly(f"the op asks for more than {size / 2**30:.2g} GiB") from None


@contextmanager
def _on_the_cpu(size: int) -> Iterator[None]:
    """The limit on data leaves out libraries and reserved address space, which cost nothing."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE + size
    limit = limit if soft == resource.RLIM_INFINITY else min(soft, limit)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextmanager
def _on_a_gpu(size: int, device: torch.device) -> Iterator[None]:
    before = torch.cuda.get_per_process_memory_fraction(device)
    total = torch.cuda.get_device_properties(device).total_memory
    share = (torch.cuda.memory_reserved(device) + size) / total
    torch.cuda.set_per_process_memory_fraction(min(before, share), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)
