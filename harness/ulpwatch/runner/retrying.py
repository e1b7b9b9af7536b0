"""When a case or a test is run again, and what its two tries come to.

An outcome may be due to what ran before it in its process, to what ran beside it, or to chance.
Those are answered by a fresh process, by a turn alone, and by the tries of a rematch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from ulpwatch.protocol.common import AnswerT
from ulpwatch.report import FAILING, Measurement
from ulpwatch.runner.process import EngineLost
from ulpwatch.verdict.rematch_records import Retry

#: Faults that are not retried: a second try could pass by luck, and no earlier case causes them.
_NEVER_RETRIED = frozenset({"timeout", "repeat", "memcheck", "racecheck"})


@dataclass(frozen=True)
class Try:
    """One run of a case or a test.

    Attributes:
        was_fresh: Nothing had run in its process before it.
        is_harmful: It crashed or gave a wrong value, as an op that corrupts memory does. An
            exception, a timeout and a lack of memory do not count.
    """

    measured: Measurement
    was_fresh: bool
    is_harmful: bool

    def needs_a_fresh_process(self, should_fail: bool = False) -> bool:
        """Whether its outcome is unexpected, and may be due to what ran before it."""
        is_unexpected = (self.measured.status in FAILING) != should_fail
        may_be_inherited = not self.was_fresh and _NEVER_RETRIED.isdisjoint(self.measured.faults)
        return is_unexpected and may_be_inherited

    def followed_by(self, second: Measurement) -> Measurement:
        """The try in the fresh process counts, but a fault that it did not repeat is kept."""
        first = self.measured
        if first.status in FAILING and second.status == "pass":
            note = f"passed alone, but not after the cases before it: {first.reason}"
            second = replace(second, flaky=True, notes=(*second.notes, note))
        is_lost = second.status in ("crash", "timeout")
        if self.is_harmful and not is_lost and set(first.faults) - set(second.faults):
            second = replace(second, unsteady=first.reason)
        return second


def in_a_fresh_process_if_unexpected(
    attempt: Callable[[], Try], restart: Callable[[], None], should_fail: bool
) -> Try:
    first = attempt()
    if not first.needs_a_fresh_process(should_fail):
        return first
    restart()
    second = attempt()
    return replace(second, measured=first.followed_by(second.measured))


def again_if_lost(ask: Callable[[], AnswerT], is_fresh: bool) -> AnswerT:
    """For a request that gives no result, and that a damaged engine may not survive."""
    if not is_fresh:
        with suppress(EngineLost):
            return ask()
    return ask()


def alone_if_crowded(
    run: Callable[[], Measurement],
    shortages: Callable[[], int],
    beside_others: AbstractContextManager[None],
    alone: AbstractContextManager[None],
) -> Measurement:
    """A result must not depend on how many checks share the machine.

    `shortages` counts how often the engine has lacked memory or time.
    """
    with beside_others:
        before, crowded = shortages(), run()
    if shortages() == before:
        return crowded
    with alone:
        measured = run()
    return replace(measured, unsteady=measured.unsteady or crowded.unsteady)


def rounds(retries: Sequence[Retry]) -> Iterator[list[Retry]]:
    """The tries of a rematch, in lists that each share a fresh process.

    Each list reverses the order, so that no case always follows the same one.
    """
    for number in range(max((retry.tries for retry in retries), default=0)):
        yield [retry for retry in retries[:: (-1) ** number] if retry.tries > number]
