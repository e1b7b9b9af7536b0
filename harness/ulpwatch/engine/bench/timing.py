"""Times calls, and measures the memory that they take at their peak."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence

import torch

from ulpwatch.engine.environment import synchronize

#: Sets up one call, outside the timing, and returns it.
Setup = Callable[[], Callable[[], object]]

WARM_UP_CALLS = 3
MIN_SAMPLES = 5
MAX_SAMPLES = 25
#: Sampling stops after this many seconds, once it has `MIN_SAMPLES`.
TIME_LIMIT = 1.0
#: Quick calls are timed in batches of about this many seconds, which the clock can resolve.
BATCH_SECONDS = 1e-3
MAX_BATCH = 32


def time_in_turn(setups: Sequence[Setup], device: torch.device) -> list[list[float]]:
    """Seconds a call for each setup. They take turns, so that drift falls on all of them alike."""
    batches = [warm_up(setup, device) for setup in setups]
    samples: list[list[float]] = [[] for _ in setups]
    deadline = time.perf_counter() + TIME_LIMIT
    for count in range(MAX_SAMPLES):
        if count >= MIN_SAMPLES and time.perf_counter() > deadline:
            break
        for setup, batch, found in zip(setups, batches, samples, strict=True):
            found.append(float(f"{time_batch(setup, batch, device):.5g}"))
    return samples


def warm_up(setup: Setup, device: torch.device) -> int:
    """Returns how many calls make a batch."""
    return batch_size(min(time_batch(setup, 1, device) for _ in range(WARM_UP_CALLS)))


def batch_size(seconds_a_call: float) -> int:
    return max(1, min(MAX_BATCH, int(BATCH_SECONDS / max(seconds_a_call, 1e-9))))


def time_batch(setup: Setup, batch: int, device: torch.device) -> float:
    """Seconds a call."""
    calls = [setup() for _ in range(batch)]
    synchronize(device)
    if device.type == "cpu":
        started = time.perf_counter()
        for call in calls:
            call()
        return (time.perf_counter() - started) / batch
    start, end = (torch.Event(device, enable_timing=True) for _ in range(2))
    start.record()
    for call in calls:
        call()
    synchronize(device)  # The whole device, so that work on another stream is counted too.
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / batch


def peak_memory(setup: Setup, device: torch.device) -> int:
    """The most bytes that one call holds from torch's allocator, beyond those held before it."""
    call = setup()
    if device.type == "cuda":
        synchronize(device)
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))
