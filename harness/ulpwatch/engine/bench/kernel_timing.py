"""Times the kernels of a call on a GPU, with the profiler and a cold L2 cache.

A process that has been profiled launches kernels more slowly from then on. So it must not time a
whole call afterwards.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ulpwatch.engine.bench.timing import Setup
from ulpwatch.report import Kernel
from ulpwatch.timings import MOST_KERNELS
from ulpwatch.verdict.paired_stats import interquartile_mean

#: The fewest calls in one recording.
MIN_CALLS = 3
_LONGEST_NAME = 200
#: Part of the name of the kernel that empties the cache.
_FLUSH = "bitwise_not"
_TRIES = 3


class NotProfiled(Exception):
    """The profiler does not see the kernels. The message says why."""


class Span(NamedTuple):
    """One launch on the device. Its times are in seconds."""

    name: str
    start: float
    end: float


def applies_to(device: torch.device) -> bool:
    return device.type == "cuda"


def record(setup: Setup, count: int, device: torch.device) -> list[list[Span]]:
    """What each of `count` calls ran. A recording from which launches were dropped is repeated."""
    count = max(count, MIN_CALLS)
    for _ in range(_TRIES):
        spans = sorted(trace([setup() for _ in range(count)], device), key=lambda span: span.start)
        calls: list[list[Span]] = []
        if not spans or _FLUSH not in spans[0].name:
            continue
        for span in spans:
            if span.name == spans[0].name:
                calls.append([])
            else:
                calls[-1].append(span)
        if len(calls) == count:
            return calls
    raise NotProfiled("the profiler misses launches, as it does when another tool holds CUPTI")


def trace(calls: Sequence[Callable[[], object]], device: torch.device) -> list[Span]:
    """Empties the cache before each call. That kernel also marks where the call begins."""
    cache = torch.cuda.get_device_properties(device).L2_cache_size
    scrub = torch.empty(cache, dtype=torch.int16, device=device)  # Twice its size.
    torch.cuda.synchronize(device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for call in calls:
            scrub.bitwise_not_()
            torch.cuda.synchronize(device)  # The op may work on other streams too.
            call()
            torch.cuda.synchronize(device)
    return [
        Span(event.name, event.time_range.start / 1e6, event.time_range.end / 1e6)
        for event in profile.events()
        if event.device_type == torch.profiler.DeviceType.CUDA and not event.is_user_annotation
    ]


def busy_seconds(call: Sequence[Span]) -> float:
    """The time in which a kernel was running. Gaps do not count, and overlaps count once."""
    total, reached = 0.0, -math.inf
    for span in call:
        total += max(0.0, span.end - max(span.start, reached))
        reached = max(reached, span.end)
    return total


def list_kernels(calls: Sequence[Sequence[Span]]) -> tuple[Kernel, ...]:
    times: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(calls))
    launches: dict[str, int] = defaultdict(int)
    for number, call in enumerate(calls):
        for span in call:
            times[span.name][number] += span.end - span.start
            launches[span.name] += 1
    kernels = [
        Kernel(
            name.removeprefix("void ").replace("(anonymous namespace)::", "")[:_LONGEST_NAME],
            float(f"{interquartile_mean(seconds):.5g}"),
            round(launches[name] / len(calls), 2),
        )
        for name, seconds in times.items()
    ]
    return tuple(sorted(kernels, key=lambda kernel: -kernel.seconds)[:MOST_KERNELS])
