"""Runs a test again, once all the tests of a process have run as they are written."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from _pytest.runner import runtestprotocol

from ulpwatch.engine.errors import summary
from ulpwatch.engine.recording import reports
from ulpwatch.engine.recording.recorder import Recorder
from ulpwatch.engine.recording.work import OutOfWork, Work
from ulpwatch.engine.settings import read_settings, restore_eager_settings
from ulpwatch.protocol.tests import Outcome, Recorded

Wrapper = Generator[None, Any, Any]


@dataclass(frozen=True)
class Rerun:
    """What one more run of a test gave.

    Attributes:
        error: The exception that ended it, if one did.
        was_stopped: Whether it ran out of work or time. Its outcome then says nothing.
    """

    outcome: Outcome
    recorded: Recorded
    error: BaseException | None
    was_stopped: bool


class Reruns:
    """A plugin, registered once the tests have run. A test gets the seeds that it had then.

    Attributes:
        items: Every test that was collected, by name.
    """

    def __init__(
        self,
        items: Mapping[str, pytest.Item],
        recorder: Recorder,
        is_test_code: Callable[[str], bool],
    ) -> None:
        """Make it before any test has run, so that it has torch's settings as a first test does."""
        self.items, self.recorder, self.is_test_code = items, recorder, is_test_code
        self._settings, self._last = read_settings(), ""
        self._work: Work | None = None
        self._error: BaseException | None = None
        self._subtests: list[pytest.TestReport] = []

    def start(self, config: pytest.Config) -> None:
        """Capturing the log takes a tenth of a quick test's time, and only `caplog` reads it."""
        config.pluginmanager.register(self)
        if not any("caplog" in getattr(item, "fixturenames", ()) for item in self.items.values()):
            remove_hooks(config, "logging-plugin", "pytest_runtest_")

    def run(self, name: str, work: Work | None = None, seconds: float = 0) -> Rerun:
        """`work` counts and limits the test and its own fixtures. `seconds` ends one that hangs.

        Whatever the test compiles runs eagerly, as each compile would take seconds.
        """
        item = self.items[name]
        if name != self._last:
            # Pytest would parse each file on a failure's stack, which takes longer than the test.
            vars(item)["_repr_failure_py"] = lambda excinfo, style=None: summary(excinfo.value)
            with suppress(Exception):  # The test that ran last was told of it the first time.
                item.session._setupstate.teardown_exact(item)
            restore_eager_settings(self._settings)
        self._work, self._error, self._subtests, self._last = work, None, [], name
        self.recorder.clear()
        item._report_sections.clear()
        with _alarm(seconds) as rang, _without_compiling():
            # With its parent as the next test, the fixtures that tests share stay set up.
            made = runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        outcome = reports.outcome([*self._subtests, *made], self.recorder.has_held)
        recorded = self.recorder.recorded(bool(outcome.faults))
        error, self._error = self._error, None
        if error:  # It may have ended between changing a setting and putting it back.
            self._last = ""
        return Rerun(outcome, recorded, error, bool(rang or (work and work.exceeded)))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        with self._counting(True):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        with self._counting(True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        """Whether a shared fixture is set up now depends on the test that ran before."""
        with nullcontext() if fixturedef.scope == "function" else self._counting(False):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        report = yield
        if call.excinfo is not None and self._error is None:
            self._error = call.excinfo.value
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._subtests.append(report)

    def _counting(self, on: bool) -> Any:
        return self._work.counting(on) if self._work else nullcontext()


def remove_hooks(config: pytest.Config, name: str, prefix: str) -> None:
    """The plugin stays registered, as others look it up."""
    if plugin := config.pluginmanager.get_plugin(name):
        for hook in config.pluginmanager.get_hookcallers(plugin) or ():
            if hook.name.startswith(prefix):
                hook._remove_plugin(plugin)


@contextmanager
def _alarm(seconds: float) -> Iterator[list[int]]:
    """The list is empty unless the time ran out."""
    rang: list[int] = []

    def stop(number: int, _frame: object) -> None:
        rang.append(number)
        raise OutOfWork

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield rang
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _without_compiling() -> Any:
    has_dynamo = "torch._dynamo.eval_frame" in sys.modules
    return torch.compiler.set_stance("force_eager") if has_dynamo else nullcontext()
