"""Running background work in threads, again and again until it is told to stop."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

logger = logging.getLogger(__name__)

#: Runs until the event is set.
Loop = Callable[[threading.Event], None]


@contextmanager
def background(loops: Iterable[Loop]) -> Iterator[threading.Event]:
    """Runs each in a thread of its own for the length of the block."""
    stop = threading.Event()
    threads = [threading.Thread(target=loop, args=(stop,)) for loop in loops]
    for thread in threads:
        thread.start()
    try:
        yield stop
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def repeat(stop: threading.Event, what: str, step: Callable[[], object], rest: float) -> None:
    """Calls `step` until stopped, and rests after each call that does not return True."""
    while not stop.is_set():
        try:
            if step() is not True:
                stop.wait(rest)
        except DBAPIError as error:
            logger.warning("%s will be tried again: %s", what, str(error.orig).partition("\n")[0])
            stop.wait(1)
        except Exception:
            logger.exception("%s failed, and will be tried again", what)
            stop.wait(max(rest, 1))
