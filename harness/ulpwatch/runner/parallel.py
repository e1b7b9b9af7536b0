"""Shares cases among several engines at once."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from ulpwatch.report import CaseInfo
from ulpwatch.runner.supervisor import Supervisor
from ulpwatch.runner.turns import Turns

T = TypeVar("T")
RunCase = Callable[[Supervisor, CaseInfo], None]

#: Without `jobs`: the most engines, and the bytes that there must be for each.
_MOST, _MOST_ON_A_GPU, _MEMORY_FOR_EACH = 8, 4, 2 * 2**30
#: A few cases that trace nothing may be done this soon, before further engines would have started.
_FEW_CASES, _SECONDS_ALONE = 20, 2.0


def run_in_parallel(first: Supervisor, cases: Sequence[CaseInfo], run_case: RunCase) -> None:
    """`first` has collected the cases. The engines that join it are gone when this returns."""
    waiting = deque(cases)
    if not _jobs(first) and len(cases) <= _FEW_CASES and {*first.likely_modes} <= {"eager"}:
        deadline = time.monotonic() + _SECONDS_ALONE
        while time.monotonic() < deadline and (case := _take(waiting)):
            run_case(first, case)

    def work(supervisor: Supervisor) -> None:
        if supervisor is not first:
            supervisor.collect(first.likely_modes)
            if supervisor.cases != first.cases:  # A suite may not bear being loaded twice at once.
                return
        while case := _take(waiting):
            run_case(supervisor, case)

    with ExitStack() as stack:
        # Made in this thread, as a zygote ends with the thread that started it.
        size = min(_most_engines(first), len(waiting))
        trails = [first.trail and first.trail.another() for _ in range(size - 1)]
        others = [stack.enter_context(Supervisor(first.checkout, first.options, x)) for x in trails]
        side_by_side([first, *others], work)
    for other in others:
        first.modules |= other.modules


def side_by_side(supervisors: Sequence[Supervisor], work: Callable[[Supervisor], T]) -> list[T]:
    """Does the work with each, at once if the machine and the config allow that many engines."""
    if not 1 < len(supervisors) <= _most_engines(supervisors[0]):
        return list(map(work, supervisors))
    turns = Turns()
    for supervisor in supervisors:
        supervisor.share_with([peer for peer in supervisors if peer is not supervisor], turns)
    with ThreadPoolExecutor(len(supervisors)) as pool:
        try:
            started = [pool.submit(work, supervisor) for supervisor in supervisors]
            for done in as_completed(started):
                done.result()
        except BaseException:
            for supervisor in supervisors:
                supervisor.abort()
            raise
    for supervisor in supervisors:
        supervisor.share_with((), Turns())
    return [done.result() for done in started]


def _jobs(supervisor: Supervisor) -> int | None:
    return supervisor.options.jobs or supervisor.checkout.config.jobs


def _most_engines(first: Supervisor) -> int:
    most = _MOST_ON_A_GPU if first.environment.get("device") == "cuda" else _MOST
    return min(_jobs(first) or min(most, first.memory_limit // _MEMORY_FOR_EACH), usable_cores())


def usable_cores() -> int:
    """Those that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _take(waiting: deque[CaseInfo]) -> CaseInfo | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
