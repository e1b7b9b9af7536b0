"""A job's log for a job that no queue gave out."""

import sys
from typing import TextIO

from ulpwatch.output.text import printable
from ulpwatch.report import Measurement
from ulpwatch_worker.job_log import Counter, JobLog


class TerminalLog(JobLog):
    """Shows each step's heading, and writes all of the output to a file."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    @property
    def interrupted(self) -> bool:
        return False  # Ctrl-C arrives as an exception.

    def step(self, stage: str, heading: str, counter: Counter | None = None) -> None:
        print(printable(self.write(f"==> {heading}\n")), end="", file=sys.stderr, flush=True)

    def write(self, text: str) -> str:
        self._file.write(text)
        self._file.flush()
        return text

    def end_output(self) -> str:
        return ""

    def tell_failure(self, failure: Measurement) -> None:
        """The failures are shown at the end."""
