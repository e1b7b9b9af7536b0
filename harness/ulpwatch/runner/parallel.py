"""Shares cases among several engines at once."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

from ulpwatch.report import CaseInfo
from ulpwatch.runner.supervisor import Supervisor

RunCase = Callable[[Supervisor, CaseInfo], None]


def run_in_parallel(first: Supervisor, cases: Sequence[CaseInfo], run_case: RunCase) -> None:
    """`first` has collected the cases. The engines that join it are gone when this returns."""
    cores = len(os.sched_getaffinity(0))
    size = min(first.options.jobs or first.checkout.config.jobs, cores, len(cases))
    if size <= 1:
        for case in cases:
            run_case(first, case)
        return
    waiting = deque(cases)

    def work(supervisor: Supervisor) -> None:
        if supervisor is not first:
            supervisor.collect()
            if supervisor.cases != first.cases:  # A suite may not bear being loaded twice at once.
                return
        while case := _take(waiting):
            run_case(supervisor, case)

    with ExitStack() as stack:
        # Made in this thread, as a zygote ends with the thread that started it.
        others = [
            stack.enter_context(Supervisor(first.checkout, first.options)) for _ in range(size - 1)
        ]
        supervisors, pool = [first, *others], stack.enter_context(ThreadPoolExecutor(size))
        for supervisor in supervisors:
            supervisor.share_memory(size)
        try:
            for done in as_completed([pool.submit(work, supervisor) for supervisor in supervisors]):
                done.result()
        except BaseException:
            waiting.clear()
            for supervisor in supervisors:
                supervisor.abort()
            raise
    first.share_memory(1)
    for other in others:
        first.modules |= other.modules


def _take(waiting: deque[CaseInfo]) -> CaseInfo | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
