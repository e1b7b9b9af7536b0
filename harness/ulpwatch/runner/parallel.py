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

from ulpwatch.report import CaseInfo
from ulpwatch.runner.supervisor import Supervisor
from ulpwatch.runner.turns import Turns

RunCase = Callable[[Supervisor, CaseInfo], None]

#: Without `jobs`: the most engines, and the bytes that there must be for each.
_MOST, _MOST_ON_A_GPU, _MEMORY_FOR_EACH = 8, 4, 2 * 2**30
#: A few cases may be done this soon, and so before further engines would have started.
_FEW_CASES, _SECONDS_ALONE = 20, 2.0


def run_in_parallel(first: Supervisor, cases: Sequence[CaseInfo], run_case: RunCase) -> None:
    """`first` has collected the cases. The engines that join it are gone when this returns."""
    waiting, jobs = deque(cases), first.options.jobs or first.checkout.config.jobs
    if jobs is None:
        on_gpu = first.environment.get("device") == "cuda"
        jobs = min(_MOST_ON_A_GPU if on_gpu else _MOST, first.memory_limit // _MEMORY_FOR_EACH)
        deadline = time.monotonic() + (_SECONDS_ALONE if len(cases) <= _FEW_CASES else 0)
        while time.monotonic() < deadline and (case := _take(waiting)):
            run_case(first, case)
    size = min(jobs, usable_cores(), len(waiting))
    if size <= 1:
        for case in waiting:
            run_case(first, case)
        return

    def work(supervisor: Supervisor) -> None:
        if supervisor is not first:
            supervisor.collect(first.likely_modes)
            if supervisor.cases != first.cases:  # A suite may not bear being loaded twice at once.
                return
        while case := _take(waiting):
            run_case(supervisor, case)

    with ExitStack() as stack:
        # Made in this thread, as a zygote ends with the thread that started it.
        trails = [first.trail and first.trail.another() for _ in range(size - 1)]
        others = [stack.enter_context(Supervisor(first.checkout, first.options, x)) for x in trails]
        supervisors, pool = [first, *others], stack.enter_context(ThreadPoolExecutor(size))
        turns = Turns()
        for supervisor in supervisors:
            supervisor.share_with([peer for peer in supervisors if peer is not supervisor], turns)
        try:
            for done in as_completed([pool.submit(work, supervisor) for supervisor in supervisors]):
                done.result()
        except BaseException:
            waiting.clear()
            for supervisor in supervisors:
                supervisor.abort()
            raise
    first.share_with((), Turns())
    for other in others:
        first.modules |= other.modules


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
