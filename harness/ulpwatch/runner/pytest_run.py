"""Runs a project's own pytest tests in engines, so that a crash or a hang costs one test."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count

from ulpwatch import codec
from ulpwatch.names import PYTEST, file_of_test, its_test, skipped_with, without_parameters
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.protocol.common import Describe, Event, Failed
from ulpwatch.protocol.tests import (
    Collect,
    Defined,
    EndTests,
    Outcome,
    PytestExited,
    RunTests,
    Tested,
)
from ulpwatch.reach import OpCalls
from ulpwatch.report import METHOD, Key, Measurement, Report, Result
from ulpwatch.runner.audit.dropped import with_dropped_answers
from ulpwatch.runner.audit.run import audit_depth, audit_tests
from ulpwatch.runner.carrying.carrying import Carrying
from ulpwatch.runner.memory import default_memory_limit
from ulpwatch.runner.parallel import usable_cores
from ulpwatch.runner.process import EngineLost, EngineProcess
from ulpwatch.runner.retrying import Try
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.calls import CallChecker, modes_of_calls
from ulpwatch.runner.tests.collector import Collector
from ulpwatch.runner.tests.engine import PytestEngine
from ulpwatch.runner.tests.further import look_further
from ulpwatch.runner.trail import Trail

INTERRUPTED = "the run was interrupted, so it has only the results until then"

#: Is given each result, and how many there will be.
OnTest = Callable[[Measurement, int], None]


def run_tests(
    checkout: Checkout,
    selection: Selection,
    options: Options,
    on_test: OnTest | None = None,
    carrying: Carrying | None = None,
) -> Report:
    """If the selection names its tests, only their files are collected."""
    run = _Run(checkout, selection, options, on_test, carrying)
    with closing(run.new_engine()) as engine:
        return _carry_out(run, engine)


def run_tests_in_turn(
    checkout: Checkout, selections: Sequence[Selection], options: Options
) -> Iterator[Report]:
    """Each selection gets a fresh engine, and torch is imported once for all of them."""
    if runs := [_Run(checkout, one, options, None, None) for one in selections]:
        with closing(runs[0].new_engine()) as engine:
            yield from (_carry_out(run, engine) for run in runs)


def _carry_out(run: _Run, engine: EngineProcess) -> Report:
    try:
        if run.describe(engine):
            run.run(engine)
    except KeyboardInterrupt:
        return run.report(INTERRUPTED)
    return run.report()


class _Run:
    """The results of one run so far. Several threads may add to them."""

    def __init__(
        self,
        checkout: Checkout,
        selection: Selection,
        options: Options,
        on_test: OnTest | None,
        carrying: Carrying | None,
    ) -> None:
        self._carrying, self._trails = carrying, dict[EngineProcess, Trail]()
        self._to_run = 0
        self._checkout, self._options, self._on_test = checkout, options, on_test
        self._selection, self._functions = selection, 0
        self._has_calls = bool(modes_of_calls(selection, checkout.config, options))
        self._reached: dict[str, dict[str, OpCalls]] = {}
        self._audit = audit_depth(checkout.config, selection, options)
        self._further: dict[Key, Measurement] = {}
        self._environment: dict[str, str] = {}
        self._results: dict[str, Measurement | None] = {}
        self._first_tries: dict[str, Try] = {}
        self._collector, self._lock = Collector(), threading.Lock()

    def new_engine(self) -> EngineProcess:
        checkout, options = self._checkout, self._options
        # Tests choose their device themselves, so the only way to the CPU is to hide the GPUs.
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if options.device == "cpu" else {}
        engine = EngineProcess(
            checkout.python,
            checkout.root,
            checkout.config.env | hidden,
            checkout.import_path,
            options.timeout or checkout.config.timeout,
            options.memory_limit or default_memory_limit(),
            options.verbose,
        )
        engine.runs_pytest = True
        if self._carrying:
            self._trails[engine] = self._carrying.trail("tests")
            engine.on_seen = self._trails[engine].add
        return engine

    def report(self, *errors: str) -> Report:
        results = {one.key: one for one in self._results.values() if one} | self._further
        if not self._selection.takes_tests:  # They ran only to show which ops they call.
            results = self._further
        found = tuple(map(Result.of, results.values()))
        if self._audit != "off":
            found = with_dropped_answers(found, self._checkout.root)
        return Report(
            environment=self._environment,
            results=found,
            errors=tuple(dict.fromkeys(map(codec.clean_text, [*self._collector.errors, *errors]))),
            modules=self._collector.modules,
        )

    def describe(self, engine: EngineProcess) -> bool:
        try:
            engine.start()
            answer = engine.ask(Describe(self._options.device))
        except EngineLost as lost:
            answer = Failed(f"the harness cannot start: {lost}\n{engine.take_output()}")
        if isinstance(answer, Failed):
            self._collector.errors.append(answer.reason)
            return False
        self._environment = answer.environment
        return True

    def run(self, engine: EngineProcess) -> None:
        selection, collector = self._selection, self._collector
        of_tests = filter(None, map(its_test, selection.cases))
        found = self._load(engine, _files(of_tests) if selection.cases else None)
        if not (found or collector.skipped or collector.errors or selection.cases):
            arguments = " ".join(self._checkout.config.pytest)
            collector.errors.append(f"pytest finds no tests in the config's `pytest`: {arguments}")
        tests = list(filter(selection.takes_name, found))
        self._functions = len(set(map(without_parameters, tests)))  # Of every shard.
        tests = list(filter(selection.shard.takes, tests))
        # A file that skips itself as it is imported has no tests to name, unless the caller did.
        named = filter(selection.takes_name, selection.cases or collector.skipped)
        named = filter(selection.shard.takes, named)
        skipped = {name: why for name in named if (why := skipped_with(name, collector.skipped))}
        self._results = dict.fromkeys([*skipped, *tests])
        tests = self._without_carried(tests)
        self._to_run = len(skipped) + len(tests)
        for name, why in skipped.items():
            self._add(Tested(name, Outcome("unsupported", why)))
        jobs = self._options.jobs or self._checkout.config.jobs or 1  # Tests may share files.
        shares = _share_out(tests, min(jobs, usable_cores()))
        if len(shares) > 1:
            self._run_in_parallel(engine, shares)
        elif tests:
            self._run_share(engine, tests, is_first=True)
        elif engine.running:
            self._run_batch(engine, [])
        if self._has_calls:
            self._check_calls(engine)
        _end(engine)

    def _without_carried(self, tests: list[str]) -> list[str]:
        if self._carrying:
            self._carrying.decide("tests", self._environment)
            for one in self._carrying.of_tests(tests):
                self._results[one.case] = one
                if one.status == "pass":
                    self._reached[one.case] = self._carrying.ops_of(one)
        return [name for name in tests if not self._results[name]]

    def _lay_to(
        self, engine: EngineProcess, key: Key, ops: dict[str, OpCalls] | None = None
    ) -> None:
        if trail := self._trails.get(engine):
            trail.lay_to(key, ops)

    def _run_in_parallel(self, first: EngineProcess, shares: Sequence[list[str]]) -> None:
        with ExitStack() as stack:
            # Made in this thread, as a zygote ends with the thread that started it.
            others = [stack.enter_context(closing(self.new_engine())) for _ in shares[1:]]
            engines, pool = [first, *others], stack.enter_context(ThreadPoolExecutor(len(shares)))
            for engine in engines:
                engine.memory_limit //= len(engines)
            try:
                for done in as_completed(
                    pool.submit(self._run_share, engine, share, engine is first)
                    for engine, share in zip(engines, shares, strict=True)
                ):
                    done.result()
            except BaseException:
                self._collector.is_aborted = True
                for engine in engines:
                    engine.abort()
                raise

    def _run_share(self, engine: EngineProcess, tests: list[str], is_first: bool) -> None:
        """The first engine has collected already, and goes on after the others have ended."""
        batches, is_loaded = [tests], is_first
        while batches:
            batch = batches.pop()
            if not is_loaded:
                batch = self._reload(engine, batch)
            is_loaded = False
            if left := batch and self._run_batch(engine, batch):
                # More crashes are likeliest in the same file, which alone is quick to collect.
                file = file_of_test(left[0])
                near = [name for name in left if file_of_test(name) == file]
                batches += filter(None, ([n for n in left if file_of_test(n) != file], near))
        if self._selection.takes_tests:
            self._look_further(engine, tests)
        if not is_first:
            _end(engine)

    def _check_calls(self, process: EngineProcess) -> None:
        """One engine checks them all, so that the choice does not depend on `jobs`."""
        callers = [test for test, ops in self._reached.items() if ops]
        # Collecting file by file after a crash would import Dynamo anew for each.
        files = _files(filter(None, map(its_test, self._selection.cases or callers)))
        engine = PytestEngine(
            process, self._collector.tests[process], lambda _: self._load(process, files)
        )
        config, device = self._checkout.config, self._environment["device"]
        carried = self._carrying.of_case if self._carrying else lambda *_: []
        calls = CallChecker(engine, config, self._options, device, carried)
        done = count(1 + (self._to_run if self._selection.takes_tests else 0))
        for one in calls.check(self._selection, self._reached):
            self._further[one.key] = one
            if not one.carried:
                self._lay_to(process, (one.case, ""))  # Its modes are checked at one go.
                if self._on_test:
                    self._on_test(one, next(done))

    def _look_further(self, process: EngineProcess, tests: list[str]) -> None:
        engine = PytestEngine(process, self._collector.tests[process], partial(self._load, process))
        measured = [one for name in tests if (one := self._results[name])]
        config, functions = self._checkout.config, self._functions
        further = look_further(engine, measured, self._selection, config, self._options, functions)
        for one in further:
            if self._collector.is_aborted:  # What it shows is no crash of the op's.
                raise CancelledError
            self._lay_to(process, one.key)
            with self._lock:
                self._further[one.key] = one
        if self._audit != "off":  # It comes last, so that it can never affect a result.
            latest = [self._further.get(one.key, one) for one in measured]
            audited = {one.key: one for one in audit_tests(engine, latest, self._audit)}
            with self._lock:
                self._further |= audited
        if trail := self._trails.get(process):
            trail.forget()

    def _load(self, engine: EngineProcess, files: tuple[str, ...] | None) -> list[str]:
        device, arguments = self._options.device, self._checkout.config.pytest
        if device == "auto":
            device = self._environment["device"]
        seed, tells_reach = self._options.seed, bool(self._carrying)
        request = Collect(arguments, files, (), device, seed, self._has_calls, tells_reach)
        return self._collector.collect(engine, request, self._trails.get(engine))

    def _reload(self, engine: EngineProcess, tests: list[str]) -> list[str]:
        """Those of the tests that a fresh engine finds again."""
        found = set(self._load(engine, _files(tests)))
        for name in (name for name in tests if name not in found):
            self._add(Tested(name, Outcome("unsupported", "a second process did not collect it")))
        if found.isdisjoint(tests):  # It would wait to be told which tests to run.
            engine.stop()
        return [name for name in tests if name in found]

    def _run_batch(self, engine: EngineProcess, tests: list[str]) -> list[str]:
        """Runs tests in a loaded engine for as long as it lasts, and gives those that are left."""
        try:
            on_event = partial(self._on_event, engine)
            exited = engine.ask(RunTests(tuple(tests), self._options.verbose), on_event)
            self._collector.modules |= exited.modules
            if not isinstance(exited, PytestExited):
                if all(map(self._results.get, tests)):
                    return []
                exited = engine.ask(EndTests())
            engine.stop()
            lost = EngineLost("crash", f"made pytest exit with code {exited.code}")
        except EngineLost as error:
            if self._collector.is_aborted:
                raise CancelledError from None
            lost, exited = error, None
        left = [name for name in tests if self._results[name] is None]
        was_fresh = len(left) == len(tests)
        if not left or (exited and not was_fresh):  # The last test that ran may have ended pytest.
            return left
        reason, output = str(lost).rstrip(","), codec.clean_text(engine.take_output())
        test = Tested(
            left[0], Outcome(lost.status, reason, faults=(lost.status,), traceback=output)
        )
        tried = Try(self._measurement(test), was_fresh, lost.ending == "crash")
        self._lay_to(engine, tried.measured.key)
        if tried.needs_a_fresh_process():
            self._first_tries[left[0]] = tried
            return left
        self._add(test)
        return left[1:]

    def _on_event(self, engine: EngineProcess, event: Event) -> None:
        match event:
            case Defined(definitions):
                self._collector.definitions |= definitions
            case Tested():
                self._lay_to(engine, (event.name, PYTEST), event.ops)
                self._add(event)

    def _measurement(self, test: Tested) -> Measurement:
        outcome, recorded, file = test.outcome, test.recorded, file_of_test(test.name)
        faults = outcome.faults
        if recorded.failed_at:  # It says more than the phase, which is the first fault.
            faults = (recorded.failed_at, *faults[1:])
        return Measurement(
            check=file,
            suite=file,
            device=self._environment["device"],
            seed=self._options.seed,
            node_id=test.name,
            mode=PYTEST,
            status=outcome.status,
            reason=outcome.reason,
            notes=outcome.notes + recorded.notes,
            faults=faults,
            flaky=outcome.flaky,
            outputs=recorded.outputs,
            timings=recorded.timings,
            definition=self._collector.definitions.get(test.name, ""),
            method=METHOD,
            inputs=test.inputs,
            traceback=outcome.traceback,
            seconds=test.seconds,
        )

    def _add(self, test: Tested) -> None:
        name, measured = test.name, self._measurement(test)
        if name in self._first_tries:
            measured = self._first_tries[name].followed_by(measured)
        with self._lock:
            self._results[name] = measured
            if measured.status in ("pass", "fail"):  # Or a failure would change the choice.
                self._reached[name] = test.ops
            if self._on_test and self._selection.takes_tests:
                self._on_test(measured, self._to_run)


def _end(engine: EngineProcess) -> None:
    if engine.running:
        with suppress(EngineLost):
            engine.ask(EndTests())


def _files(tests: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(file_of_test, tests))))


def _share_out(tests: Collection[str], engines: int) -> list[list[str]]:
    """Keeps each file's tests together and in order, since they may depend on one another."""
    sizes, places = [0] * engines, {}
    for file, size in Counter(map(file_of_test, tests)).most_common():
        places[file] = place = sizes.index(min(sizes))
        sizes[place] += size
    shares: list[list[str]] = [[] for _ in sizes]
    for name in tests:
        shares[places[file_of_test(name)]].append(name)
    return list(filter(None, shares))
