"""An engine that runs a project's pytest tests in place of its suites."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

from ulpwatch.engine import environment
from ulpwatch.engine.cases.collect import loaded_modules
from ulpwatch.engine.channel import Channel
from ulpwatch.engine.variables import Variables
from ulpwatch.protocol.common import Describe, Described, Failed
from ulpwatch.protocol.tests import Collect, PytestExited

_ARGUMENTS = (
    "--color=no",
    "--tb=short",
    "--no-header",
    # Pytest warns of each plugin's package that was imported before it, as the harness is.
    "-Wignore:Module already imported so cannot be rewritten",
    # Hypothesis warns that a derandomised test, as all are when `CI` is set, ignores its seed.
    "-Wignore:The --hypothesis-seed=",
)


def serve(channel: Channel, variables: Variables) -> None:
    match request := channel.receive():
        case Describe(device):
            channel.answer(request, _describe(device))
        case Collect():
            channel.answer(request, _run_pytest(channel, request, variables))


def _describe(device: str) -> Described | Failed:
    """It has an engine of its own, so that the tests find CUDA not yet started."""
    if importlib.util.find_spec("pytest") is None:
        return Failed(f"the config has `pytest`, but {sys.executable} has no pytest installed")
    try:
        return Described(environment.describe(environment.choose_device(device)))
    except ValueError as error:
        return Failed(str(error))


def _run_pytest(channel: Channel, request: Collect, variables: Variables) -> PytestExited:
    """Unless pytest ends early, the plugin answers `request`, and this answers `EndTests`."""
    import pytest

    from ulpwatch.engine.testing.plugin import Plugin

    if ":" in request.device:
        environment.choose_device(request.device)
    environment.start_vector_maths()
    environment.forget_compiled_graphs()
    # Plugins would take this for a worker of xdist, if ulpwatch was started from one.
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST_")]:
        del os.environ[name]
    # As with `python -m pytest`, but a package that was installed still comes first.
    sys.path.append(str(Path.cwd()))
    sys.argv = ["pytest", *request.arguments]
    plugin = Plugin(channel, request, variables)
    variables.leave_to_suites()
    code = pytest.main([*_ARGUMENTS, *request.arguments], [plugin])
    return PytestExited(int(code), loaded_modules())
