"""The pytest plugin that seeds each test, records it, and tells the supervisor its result."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch

from ulpwatch.engine.cases.collect import loaded_modules
from ulpwatch.engine.channel import Channel
from ulpwatch.engine.kernels.called import Called
from ulpwatch.engine.kernels.calls import Kernels
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.reach.watcher import Watcher
from ulpwatch.engine.recording import reports
from ulpwatch.engine.recording.installing import start_recording
from ulpwatch.engine.recording.items import Versions, file_name, name_items
from ulpwatch.engine.recording.rerun import Reruns, Wrapper, remove_hooks
from ulpwatch.engine.recording.seeds import Seeds
from ulpwatch.engine.testing.audit.auditor import Auditor
from ulpwatch.engine.testing.captured.plugin import CallsPlugin
from ulpwatch.engine.testing.reach import TestsReach
from ulpwatch.engine.testing.variants.explorer import Explorer
from ulpwatch.engine.variables import Variables
from ulpwatch.project.sources import Sources
from ulpwatch.protocol.common import Request, SetTooLate, Stage
from ulpwatch.protocol.tests import (
    CheckCall,
    Collect,
    Collected,
    Defined,
    EndTests,
    RanTests,
    Recorded,
    RunTests,
    Tested,
)

#: Options of pytest and its plugins that would stop early, reorder, reseed, or run elsewhere.
_OVERRIDDEN = {
    "maxfail": 0,
    "continue_on_collection_errors": True,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip"), False),
    **dict.fromkeys(("usepdb", "trace", "forked", "looponfail", "distload"), False),
    "numprocesses": 0,
    "dist": "no",
    "no_cov": True,
    "reruns": 0,
    "randomly_reorganize": False,
    "randomly_reset_seed": False,
    "randomly_seed": 0,
    "random_order_enabled": False,
    "random_order_bucket": "none",
}


class Plugin:
    """Collects the tests, answers with their names, and then runs those that it is asked for."""

    def __init__(self, channel: Channel, request: Collect, variables: Variables) -> None:
        self._channel, self._request, self._root = channel, request, Path.cwd()
        self._variables = variables
        self._seeds = Seeds(request.seed, request.device.startswith("cuda"))
        self._files = None if request.files is None else set(request.files)
        self._folders = {folder for file in request.files or () for folder in Path(file).parents}
        self._sources = Sources(self._root, ())
        self._recorder = start_recording(lambda: self._sources, self._seeds)
        self._errors: list[str] = []
        self._skipped: dict[str, str] = {}
        self._names: dict[pytest.Item, str] = {}
        self._inputs: dict[pytest.Item, str] = {}
        self._rewinds: dict[Path, list[Callable[[], object]]] = {}
        self._reports: list[pytest.TestReport] = []
        self._is_rerun = False
        # Pytest points the standard streams at files of its own while a test runs.
        faulthandler.register(signal.SIGUSR1, os.dup(2), all_threads=False)
        self._watcher = Watcher(self._root, channel) if request.tells_reach else None
        self._reach = TestsReach(self._watcher, channel) if self._watcher else None
        package = Package(self._root, lambda file: self._sources.is_test_code(file))
        kernels = Kernels(package, self._watcher.called if self._watcher else Called())
        self._calls = CallsPlugin(channel, package, kernels) if request.watches_calls else None
        self._seeds.start("conftest")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        _override(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        _override(config.option)
        config.pluginmanager.set_blocked("ulpwatch")  # It would run the suites a second time.
        self._sources = Sources(self._root, config.getini("python_files"))
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Pytest does not ask whether to ignore a file that its arguments name."""
        arguments = session.config.args
        paths = (self._root / argument.partition("::")[0] for argument in arguments)
        unwanted = [path.is_file() and self._is_unwanted(path) for path in paths]
        arguments[:] = [one for one, drop in zip(arguments, unwanted, strict=True) if not drop]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return self._is_unwanted(collection_path) or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        name = file_name(collector.path, self._root)
        if isinstance(collector, pytest.File):
            self._channel.tell(Stage(name))
            self._sources.add(collector.path)
        self._seeds.start(f"{name}::{collector.name}" if collector.path != self._root else "")
        report = yield
        if report.failed:
            self._errors.append(
                "{} cannot be collected: {}\n{}".format(name, *reports.explain(report))
            )
        elif report.skipped:
            self._skipped[name] = reports.why_skipped(report)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        if late := self._variables.set_too_late():
            self._channel.tell(SetTooLate(late))
        items = name_items(session.items, self._root)
        versions = Versions(self._sources, self._root)
        of_skipped = {name: versions.definition_of_all(self._root / name) for name in self._skipped}
        self._channel.answer(
            self._request,
            Collected(
                tuple(items), tuple(self._errors), self._skipped, of_skipped, loaded_modules()
            ),
        )
        request = self._channel.receive()
        assert isinstance(request, RunTests)
        self._names = {item: name for name, item in items.items()}
        session.items[:] = (items[name] for name in request.tests)
        for item in items.values():
            if item.path not in self._rewinds and isinstance(item, pytest.Function):
                self._sources.add(item.path)
                self._rewinds[item.path] = self._seeds.rewinds(item.module)
        self._inputs = {item: versions.inputs(item) for item in session.items}
        definitions = {name: versions.definition(items[name]) for name in request.tests}
        self._channel.tell(Defined(definitions))
        if not request.verbose:  # Nobody reads its line for each test.
            remove_hooks(session.config, "terminalreporter", "pytest_runtest_log")
        reruns = Reruns(items, self._recorder, self._sources.is_test_code)
        if self._calls:
            session.config.pluginmanager.register(self._calls)
        if self._reach:
            session.config.pluginmanager.register(self._reach)
        gc.freeze()  # Or each collection of garbage would walk all the tests.
        result = yield
        self._channel.answer(request, RanTests(loaded_modules()))
        self._is_rerun = True
        reruns.start(session.config)
        self._serve(reruns, versions)
        return result

    def _serve(self, reruns: Reruns, versions: Versions) -> None:
        """Answers the requests that run tests again."""
        handlers: dict[type, Callable[[Any], object]] = Explorer(reruns).handlers
        if self._calls:
            self._calls.stop_noting()
            handlers[CheckCall] = partial(self._calls.check, reruns, versions)
        handlers |= Auditor(reruns, self._channel).handlers
        while isinstance(request := self._channel.receive(), Request):
            if isinstance(request, EndTests):
                return
            self._channel.answer(request, handlers[type(request)](request))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        started, name = time.perf_counter(), self._names[item]
        self._reports = []
        self._recorder.clear()
        result = yield
        outcome = reports.outcome(self._reports, self._recorder.has_held)
        failed, is_skipped = bool(outcome.faults), outcome.status == "unsupported"
        recorded = Recorded() if is_skipped else self._recorder.recorded(failed)
        seconds = round(time.perf_counter() - started, 4)
        ops = self._calls.take_reached() if self._calls else {}
        self._channel.tell(Tested(name, outcome, recorded, self._inputs[item], seconds, ops))
        if failed and _device_is_lost():
            item.session.shouldstop = "a device fault would fail every later test"
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        for rewind in self._rewinds.get(item.path, ()):
            rewind()
        self._seeds.start(self._names[item])
        self._recorder.clear()
        self._recorder.on = True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        """A fixture that tests share is set up for whichever of them comes first."""
        if fixturedef.scope == "function":
            return (yield)
        was_on, self._recorder.on = self._recorder.on, False
        try:
            with self._seeds.apart(f"fixture {fixturedef.argname}"):
                return (yield)
        finally:
            self._recorder.on = was_on

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self._recorder.on = False
        benchmark = (getattr(item, "funcargs", None) or {}).get("benchmark")
        if type(benchmark).__name__ == "BenchmarkFixture" and benchmark.stats:  # type: ignore[union-attr]
            self._recorder.timing(benchmark.stats.stats.data, "benchmark")  # type: ignore[union-attr]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        report = yield
        if call.excinfo is not None:
            reports.note_exception(report, call.excinfo.value)
            if not self._is_rerun:  # It parses the test's file, and many reruns fail.
                reports.note_if_unfit(report, call.excinfo.value, self._sources.is_test_code)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def _is_unwanted(self, path: Path) -> bool:
        name = file_name(path, self._root)
        if self._files is None or name in self._request.left_out:
            return name in self._request.left_out
        return name not in self._files and Path(name) not in self._folders


def _override(options: object) -> None:
    vars(options).update({k: v for k, v in _OVERRIDDEN.items() if hasattr(options, k)})


def _device_is_lost() -> bool:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
