"""A running job's link to the queue: its heartbeat, its progress and its bounded log."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ulpwatch.report import Measurement
from ulpwatch_service.queue.interface import JobQueue, Lease, LeaseLost, Progress
from ulpwatch_worker.masking import Masker

logger = logging.getLogger(__name__)

#: Of each step's output, the characters kept from its start and from its end.
HEAD_CHARACTERS = 1_000_000
TAIL_CHARACTERS = 200_000
#: Once an attempt has logged this many, each further step keeps only its heading and last lines.
MAX_CHARACTERS = 10_000_000

#: The seconds between looks at whether there is anything to send.
BEAT_INTERVAL = 0.5
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

#: Is called with each piece of a step's output. It gives how much is done and of how much, or None.
Counter = Callable[[str], tuple[int, int] | None]


class JobLog:
    """Collects a job's output and progress, masks them, and sends them with each heartbeat."""

    def __init__(
        self,
        queue: JobQueue,
        lease: Lease,
        stop: threading.Event,
        interval: float = BEAT_INTERVAL,
        masker: Masker | None = None,
    ) -> None:
        self._queue, self._lease, self._stop, self._interval = queue, lease, stop, interval
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._masker, self._unfinished = masker or Masker(), ""
        self._lost = False
        self._progress = Progress("Starting")
        self._counter: Counter | None = None
        self._unsent: list[str] = []
        self._failures: list[Measurement] = []
        self._written = 0
        self._tail = ""
        self._total = 0
        self._head_limit, self._tail_limit = HEAD_CHARACTERS, TAIL_CHARACTERS

    @property
    def interrupted(self) -> bool:
        return self._lost or self._stop.is_set()

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Holds the lease during the block, and sends the rest of the log at its end."""
        done = threading.Event()
        thread = threading.Thread(target=self._beat_until, args=(done,), name="heartbeat")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._end_step()
            self._send(beat=True)

    def step(self, stage: str, heading: str, counter: Counter | None = None) -> None:
        """Starts a section of the log."""
        self._end_step()
        self._progress, self._counter = Progress(stage), None
        self.write(f"==> {heading}\n")
        self._counter = counter

    def write(self, text: str) -> str:
        """Adds to the log, and returns what was added.

        An unfinished line waits for its end, since that may be the rest of a secret.
        """
        text = self._unfinished + text
        text = _TERMINAL_CODES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
        if self._counter and (counts := self._counter(text)):
            self._progress = Progress(self._progress.stage, *counts)
        whole = self._masker.whole_part(text)
        self._unfinished = text[whole:]
        return self._add(text[:whole])

    def end_output(self) -> str:
        """Adds a command's last line if it had no line break, and returns what was added."""
        text, self._unfinished = self._unfinished, ""
        return self._add(text)

    def _add(self, text: str) -> str:
        text = self._masker.mask_text(text)
        space = max(0, self._head_limit - self._written)
        self._written += len(text)
        self._tail = (self._tail + text[space:])[-self._tail_limit :]
        if space:
            with self._lock:
                self._unsent.append(text[:space])
        return text

    def tell_failure(self, failure: Measurement) -> None:
        """It goes with the next heartbeat."""
        failure = self._masker.mask_record(failure)
        with self._lock:
            self._failures.append(failure)

    def flush(self) -> None:
        """Sends the rest of the log, and raises what the queue does."""
        self._end_step()
        self._deliver(beat=False)

    def _end_step(self) -> None:
        self.end_output()
        dropped = self._written - self._head_limit - len(self._tail)
        gap = f"\n[{dropped:,} characters left out]\n" if dropped > 0 else ""
        with self._lock:
            self._unsent.append(gap + self._tail)
        self._total += self._written - max(dropped, 0)
        if self._total > MAX_CHARACTERS:
            self._head_limit = self._tail_limit = 1000
        self._written, self._tail = 0, ""

    def _beat_until(self, done: threading.Event) -> None:
        sent_at, sent_progress = 0.0, None
        while not done.wait(self._interval) and not self._lost:
            due = time.monotonic() - sent_at > self._lease.seconds / 6
            if beat := due or self._progress != sent_progress:
                sent_at, sent_progress = time.monotonic(), self._progress
            if not self._send(beat):
                sent_progress = None

    def _send(self, beat: bool) -> bool:
        try:
            self._deliver(beat)
        except LeaseLost:
            self._lost = True
        except Exception as error:  # The beats must go on. The text is kept for the next.
            logger.warning(
                "Job %d missed a heartbeat: %s", self._lease.job_id, type(error).__name__
            )
            return False
        return True

    def _deliver(self, beat: bool) -> None:
        """Without `beat`, there is a heartbeat only if it has failures to tell."""
        with self._sending:
            with self._lock:
                pieces, failures = list(self._unsent), tuple(self._failures)
            if beat or failures:
                self._queue.heartbeat(self._lease, replace(self._progress, failures=failures))
            if text := "".join(pieces):
                self._queue.log(self._lease, text)
            with self._lock:
                del self._unsent[: len(pieces)], self._failures[: len(failures)]
