"""A pytest engine whose tests have run, and which is now asked more about them."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ulpwatch.names import file_of_test
from ulpwatch.protocol.common import AnswerT, Request
from ulpwatch.protocol.tests import PytestExited, RunTests
from ulpwatch.runner.process import EngineLost, EngineProcess


class PytestEngine:
    """After a crash or a restart it collects again, and only the file of the test at hand."""

    def __init__(
        self,
        process: EngineProcess,
        collected: Collection[str],
        collect: Callable[[tuple[str, ...]], Collection[str]],
    ) -> None:
        """`collect` starts a fresh engine on some files, and gives the names of their tests."""
        self.process, self._collect = process, collect
        self._collected, self._test = set(collected), ""

    def turn_to(self, test: str) -> PytestEngine:
        """Says which test the next requests are about."""
        self._test = test
        return self

    @property
    def has_the_test(self) -> bool:
        """Whether the last engine that was started collected it."""
        return self._test in self._collected

    def ask(self, request: Request[AnswerT]) -> AnswerT:
        if not self.process.running or self._test not in self._collected:
            self._collected = set(self._collect((file_of_test(self._test),)))
            if self._test not in self._collected:
                self.restart()
                raise EngineLost("crash", "was not collected by a second process")
            self.process.ask(RunTests((), verbose=False), lambda event: None)
        self.process.take_output()
        answer = self.process.ask(request)
        if isinstance(answer, PytestExited):  # As after `pytest.exit()`.
            self.restart()
            raise EngineLost("crash", f"made pytest exit with code {answer.code}")
        return answer

    def restart(self) -> None:
        self.process.stop()
