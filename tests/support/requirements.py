"""Programs that a test needs. Without one it is skipped, but in CI it fails."""

import os
import shutil
from contextlib import contextmanager

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def require(program):
    return shutil.which(program) or missing(program)


def require_sandbox():
    from ulpwatch_service.settings import Settings
    from ulpwatch_worker.machine.devices import set_up_worker

    if not (setup := set_up_worker(Settings())).sandbox:
        missing(f"A bubblewrap that works ({setup.no_sandbox})")


@contextmanager
def needing(service):
    """Runs one of `support.services`."""
    if not service.program():
        missing(service.__name__)
    with service() as running:
        yield running
