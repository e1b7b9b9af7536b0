"""Counts the work of a test that runs again, and stops it at a limit.

The count is that of Python's calls, those of builtins and of torch's ops included. Unlike a time,
it is the same in every run of one commit, so what it decides is too.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

#: What a test does through these takes time that no count of its calls shows.
_UNCOUNTABLE = frozenset({time.sleep, os.fork, os.system, vars(subprocess)["_fork_exec"]})
_IMPORT = vars(sys.modules["_frozen_importlib"])["_find_and_load"].__code__


class OutOfWork(BaseException):
    """Stops a test. It is no `Exception`, so that the test does not catch it."""


class Work:
    """The work of one run of a test. A thousand calls take about a millisecond.

    Attributes:
        calls: How many were made.
        exceeded: Whether the test was stopped, as it passed the limit, slept or started a process.
        codes: The Python functions that ran.
    """

    def __init__(self, limit: float) -> None:
        self.calls, self.exceeded, self._limit = 0, False, limit
        self.codes: dict[int, CodeType] = {}  # By id, as a code object is slow to hash.
        self._importing: FrameType | None = None

    @contextmanager
    def counting(self, on: bool = True) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._count if on else None)
        try:
            yield
        finally:
            sys.setprofile(None if self.exceeded else before)

    def _count(self, frame: FrameType, event: str, function: Any) -> None:
        if self._importing:
            if event == "return" and frame is self._importing:
                self._importing = None
        elif event == "call":
            self.calls += 1
            code = frame.f_code
            if code is _IMPORT:  # It happens once in a process, and must not be cut short.
                self._importing = frame
                return
            self.codes[id(code)] = code
            # A context manager that is cut short would leave its setting changed.
            if self.calls > self._limit and not code.co_name.startswith("__"):
                self.exceeded = True
                raise OutOfWork
        elif event == "c_call":
            self.calls += 1
            if function in _UNCOUNTABLE:
                self.exceeded = True
                raise OutOfWork
