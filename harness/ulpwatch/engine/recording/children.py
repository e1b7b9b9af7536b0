"""Carries what a test's child processes compare back to the process that runs the test."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from collections.abc import Callable
from multiprocessing import spawn
from typing import Any

import ulpwatch

# The child's interpreter may be another environment's, which has no ulpwatch on its path.
_BOOT = """\
import importlib.util, pickle, sys
spec = importlib.util.spec_from_file_location("ulpwatch", harness)
sys.modules["ulpwatch"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["ulpwatch"])
sys.path[:] = path
pickle.loads(start)()
"""


class Inbox:
    """A file to which children append. It needs no reader, so a child never waits for one."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._read = 0
        self.address = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def take(self) -> list[Any]:
        """The messages that have come since it was last asked."""
        descriptor, messages = self._file.fileno(), []
        if (size := os.fstat(descriptor).st_size) > self._read:
            stream = io.BytesIO(os.pread(descriptor, size - self._read, self._read))
            start = self._read
            while self._read < size:
                try:
                    messages.append(pickle.load(stream))
                except (EOFError, pickle.UnpicklingError):  # A child is still writing it.
                    break
                self._read = start + stream.tell()
        return messages


def send(address: str, message: object) -> None:
    descriptor = os.open(address, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, pickle.dumps(message))
    finally:
        os.close(descriptor)


def when_spawning(prepare: Callable[[], Callable[[], None]]) -> None:
    """What `prepare` gives is pickled, and called in the child before it imports any test."""
    original = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        names = {"harness": ulpwatch.__file__, "path": data["sys_path"]}
        return data | {"ulpwatch": _Executed(names | {"start": pickle.dumps(prepare())})}

    spawn.get_preparation_data = get_preparation_data


class _Executed:
    """Unpickling it runs `_BOOT` with these names."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_BOOT, self._names)
