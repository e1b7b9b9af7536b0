"""One round of paired timing: two engines take turns at one benchmark."""

from __future__ import annotations

import math
import os
import random
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ulpwatch.protocol.common import AnswerT, Failed, Request
from ulpwatch.protocol.suites import Place, Prepare, Prepared, Turn
from ulpwatch.report import Key
from ulpwatch.runner.process import EngineLost
from ulpwatch.runner.supervisor import Supervisor
from ulpwatch.verdict.paired_stats import ROUGH_PRECISION, ROUND_PRECISION, weigh_pairs

#: A direction is timed for this many seconds in a round, and at least this many pairs of turns.
ROUND_SECONDS = 0.4
MIN_PAIRS = 4
#: One that has shown no change may end after this share of that time, if it is roughly known.
SHORT_SHARE = 0.3
#: From this many pairs on, it ends as soon as they are precise enough.
TELLING_PAIRS = 8
#: With a larger standard error, it is timed once more, on any cores.
DISTURBED = 0.02


class NotTimed(Exception):
    """Two commits could not be timed against each other. The message says why."""


def time_round(
    ours: Supervisor,
    theirs: Supervisor,
    key: Key,
    folder: Path,
    wanted: Callable[[str], bool],
    changed: Collection[str] = (),
) -> dict[str, float | None]:
    """For each timing that both have, the log of our time over theirs, or None if not wanted.

    The engines keep inputs in `folder`. The timings that seem `changed` get a full round.
    """
    sides = {"this commit": ours, "the other commit": theirs}

    def ask(side: str, request: Request[AnswerT]) -> AnswerT:
        try:
            return sides[side].ask(request)
        except EngineLost as lost:
            raise NotTimed(f"on {side}, it {lost}") from None

    def require(side: str, request: Request[AnswerT | Failed]) -> AnswerT:
        answer = ask(side, request)
        if isinstance(answer, Failed):
            raise NotTimed(f"on {side}, {answer.reason}")
        return answer

    # Whichever starts first may get the better memory, so that is left to chance.
    order = random.sample(list(sides), 2)

    def take_turns(direction: str, batch: int, core: int | None) -> tuple[float, float]:
        for side in order:
            ask(side, Place(core))
        pairs: list[float] = []
        started = time.monotonic()
        while not _are_enough(pairs, time.monotonic() - started, direction in changed):
            order.reverse()  # So that drift cancels.
            took = {side: require(side, Turn(direction, batch)).seconds for side in order}
            first, second = (max(took[side], 1e-9) for side in sides)
            pairs.append(math.log(first / second))
        return weigh_pairs(pairs)

    def prepare(side: str) -> Prepared:
        (folder / side).mkdir(exist_ok=True)
        return require(side, Prepare(*key, str(folder / side)))

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(prepare, order)
    if one.inputs != other.inputs:
        raise NotTimed("the two commits' inputs differ")
    logs: dict[str, float | None] = {name: None for name in one.batches if name in other.batches}
    core = random.choice(list(os.sched_getaffinity(0)))
    for direction in filter(wanted, logs):
        batch = min(one.batches[direction], other.batches[direction])
        logs[direction], error = take_turns(direction, batch, core)
        if error > DISTURBED:  # Threads that are kept to some cores cannot avoid another process.
            log, second_error = take_turns(direction, batch, None)
            if second_error < error:
                logs[direction] = log
    return logs


def _are_enough(pairs: list[float], seconds: float, seems_changed: bool) -> bool:
    if len(pairs) < MIN_PAIRS or len(pairs) % 2:
        return False
    may_be_rough = seconds >= SHORT_SHARE * ROUND_SECONDS and not seems_changed
    precision = ROUGH_PRECISION if may_be_rough else ROUND_PRECISION
    is_precise = len(pairs) >= TELLING_PAIRS and weigh_pairs(pairs)[1] <= precision
    return is_precise or seconds >= ROUND_SECONDS
