"""The loop of an engine that runs a project's pytest tests in place of its suites.

It answers `describe`, or else `load` and then one `run`. Both are parts of one pytest session.
"""

from __future__ import annotations

import importlib.util
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

from ulpwatch.engine import environment
from ulpwatch.engine.cases.collect import loaded_modules
from ulpwatch.engine.recording.seeds import Seeds

_ARGUMENTS = (
    "--color=no",
    "--tb=short",
    # Pytest warns of each plugin's package that was imported before it, as the harness is.
    "-Wignore:Module already imported so cannot be rewritten",
)


class PytestHandler:
    """The engine's side of the connection."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, **message: Any) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        request: dict[str, Any] = json.loads(self._lines.readline())
        return request

    def serve(self) -> None:
        request = self.receive()
        handler: Any = {"describe": self.describe, "load": self.load}[request.pop("do")]
        answer = handler(**request)
        sys.stdout.flush()
        sys.stderr.flush()
        self.send(answer=answer)

    def describe(self, device: str) -> dict[str, Any]:
        """It has an engine of its own, so that the tests find CUDA not yet started."""
        if importlib.util.find_spec("pytest") is None:
            return {
                "error": f"the config has `pytest`, but {sys.executable} has no pytest installed"
            }
        try:
            return {"environment": environment.describe(environment.choose_device(device))}
        except ValueError as error:
            return {"error": str(error)}

    def load(
        self,
        arguments: list[str],
        files: list[str] | None,
        left_out: list[str],
        device: str,
        seed: int,
    ) -> dict[str, Any]:
        """The plugin answers this request, unless pytest ends first. This returns when it ends."""
        import pytest

        from ulpwatch.engine.recording.plugin import Plugin

        if ":" in device:
            environment.choose_device(device)
        environment.start_vector_maths()
        environment.forget_compiled_graphs()
        # Plugins would take this for a worker of xdist, if ulpwatch was started from one.
        for name in [name for name in os.environ if name.startswith("PYTEST_XDIST_")]:
            del os.environ[name]
        # As with `python -m pytest`, but a package that was installed still comes first.
        sys.path.append(str(Path.cwd()))
        sys.argv = ["pytest", *arguments]
        plugin = Plugin(self, Seeds(seed, device.startswith("cuda")), files, left_out)
        code = pytest.main([*_ARGUMENTS, *arguments], [plugin])
        return {"exit": int(code), "modules": loaded_modules()}
