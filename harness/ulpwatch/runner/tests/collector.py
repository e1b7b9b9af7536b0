"""Collects a project's tests in fresh engines, and keeps what that shows."""

from __future__ import annotations

import re
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace

from ulpwatch.protocol.tests import Collect, PytestExited
from ulpwatch.runner.process import EngineLost, EngineProcess
from ulpwatch.runner.trail import Trail


@dataclass
class Collector:
    """For one run, whose threads share it.

    Attributes:
        tests: Those that each engine collected last.
        skipped: Why each file or folder skipped itself.
        left_out: The files that took an engine down.
    """

    tests: dict[EngineProcess, tuple[str, ...]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    is_aborted: bool = False

    def collect(self, engine: EngineProcess, request: Collect, trail: Trail | None) -> list[str]:
        """Restarts the engine. A file that takes it down is reported and left out."""
        self.tests[engine] = ()
        while True:
            engine.take_output()
            try:
                engine.start()
                if trail:
                    trail.begin()
                answer = engine.ask(replace(request, left_out=tuple(self.left_out)))
                break
            except EngineLost as lost:
                if self.is_aborted:
                    raise CancelledError from None
                output = engine.take_output()
                if not lost.stage or lost.stage in self.left_out:
                    self.errors.append(f"pytest cannot start: it {lost}\n{output}")
                    return []
                self.errors.append(f"{lost.stage} cannot be collected: it {lost}\n{output}")
                self.left_out.append(lost.stage)
        if isinstance(answer, PytestExited):
            engine.stop()
            output = engine.take_output()
            causes = re.findall(r"(?im)(?:^E |error:|^exit:) *(.+)", output)
            cause = causes[-1] if causes else f"it exited with code {answer.code}"
            self.errors.append(f"pytest cannot start: {cause}\n{output}")
            return []
        self.errors += answer.errors
        self.skipped |= answer.skipped
        self.modules |= answer.modules
        self.definitions |= answer.definitions
        self.tests[engine] = answer.tests
        return list(answer.tests)
