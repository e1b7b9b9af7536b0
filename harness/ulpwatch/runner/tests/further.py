"""What is done with a process's tests after they have run as they are written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ulpwatch.project.config import Config
from ulpwatch.project.selection import Selection
from ulpwatch.report import Measurement
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.engine import PytestEngine


def look_further(
    engine: PytestEngine,
    tests: Sequence[Measurement],
    selection: Selection,
    config: Config,
    options: Options,
) -> Iterator[Measurement]:
    """Each result takes the place of the one with its key, or is added to the run's."""
    yield from ()
