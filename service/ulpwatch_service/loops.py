"""Running background work in threads, again and again until it is told to stop."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy.exc import DBAPIError

logger = logging.getLogger(__name__)

#: Runs until the event is set.
Loop = Callable[[threading.Event], None]

#: Seconds that the loops get to end. One that waits longer, as for GitHub, ends with the process.
_GRACE = 4


@contextmanager
def background(
    loops: Iterable[Loop], stop: threading.Event | None = None
) -> Iterator[threading.Event]:
    """Runs each in a thread of its own for the length of the block."""
    stop = stop or threading.Event()
    threads = [threading.Thread(target=loop, args=(stop,), daemon=True) for loop in loops]
    for thread in threads:
        thread.start()
    try:
        yield stop
    finally:
        stop.set()
        deadline = time.monotonic() + _GRACE
        for thread in threads:
            thread.join(deadline - time.monotonic())


def repeat(stop: threading.Event, what: str, step: Callable[[], object], rest: float) -> None:
    """Calls `step` until stopped, and rests after each call that does not return True."""
    while not stop.is_set():
        if _attempt(stop, what, step, rest) is False:
            stop.wait(rest)


@dataclass(frozen=True)
class ThreadPerKey:
    """Gives each project's work a thread, so that a host that hangs holds up only its own."""

    stop: threading.Event
    what: str
    _threads: dict[Hashable, threading.Thread] = field(default_factory=dict)
    _started: dict[Hashable, float] = field(default_factory=dict)

    def start(self, key: Hashable, step: Callable[[], object], pause: float = 0) -> None:
        """Calls `step` for as long as it returns True.

        It does nothing if the key has a thread already, or got one under `pause` seconds ago.
        """
        for ended in [key for key, thread in self._threads.items() if not thread.is_alive()]:
            del self._threads[ended]
        if key in self._threads or time.monotonic() < self._started.get(key, -math.inf) + pause:
            return

        def work() -> None:
            while not self.stop.is_set() and _attempt(self.stop, self.what, step, 1):
                pass

        thread = self._threads[key] = threading.Thread(target=work, daemon=True)
        thread.start()
        if pause:
            self._started[key] = time.monotonic()


def _attempt(
    stop: threading.Event, what: str, step: Callable[[], object], rest: float
) -> bool | None:
    """Whether `step` returned True. If it raised, this logs that, waits and returns None."""
    try:
        return step() is True
    except DBAPIError as error:
        logger.warning("%s will be tried again: %s", what, str(error.orig).partition("\n")[0])
        stop.wait(1)
    except Exception:
        if not stop.is_set():
            logger.exception("%s failed, and will be tried again", what)
        stop.wait(max(rest, 1))
    return None
