"""Runs cases in an engine process, so that a crash, a hang or a leak costs one result."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import Self

from ulpwatch import codec
from ulpwatch.names import INDUCTOR_MODES
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.suite_code import SuiteCode
from ulpwatch.protocol.common import AnswerT, Describe, Described, Request
from ulpwatch.protocol.suites import CaseOptions, Earlier, Load, Loaded, ReadOptions, Run
from ulpwatch.report import BROKEN_PROMISE, FAILING, METHOD, CaseInfo, Measurement
from ulpwatch.runner import retrying
from ulpwatch.runner.explore.run import explore, hold_to, try_only
from ulpwatch.runner.memory import default_memory_limit
from ulpwatch.runner.process import EngineLost, EngineProcess
from ulpwatch.runner.trail import Trail
from ulpwatch.runner.turns import Turns
from ulpwatch.verdict.rematch_records import Retry
from ulpwatch.verdict.steps import StepInputs


@dataclass(frozen=True)
class Options:
    """How cases are run, as the command line's flags set it.

    Attributes:
        timeout: Seconds for one stage, in place of the config's.
        memory_limit: Bytes that the engines may hold.
        verbose: Whether what the engine prints is shown at once, and not only with a failure.
        jobs: How many checks may run at once, in place of the config's.
        explore: How many derived inputs to try, in place of the config's.
        input: The name of the one derived input to try, on which each case must be right.
        audit: Whether to audit every line of the tests, whatever `explore` says.
    """

    device: str = "auto"
    seed: int = 0
    timeout: float | None = None
    memory_limit: int | None = None
    verbose: bool = False
    jobs: int | None = None
    explore: str | None = None
    input: str | None = None
    audit: bool = False


class Supervisor:
    """Collects a checkout's cases and runs them in an engine, which it replaces when that dies.

    Attributes:
        cases: The cases that the suites declare.
        errors: Why some cases could not be collected.
    """

    def __init__(self, checkout: Checkout, options: Options, trail: Trail | None = None) -> None:
        """With a `trail`, it records what each result reaches."""
        self.checkout, self.options, self.trail = checkout, options, trail
        self.cases: list[CaseInfo] = []
        self.errors: list[str] = []
        self.environment: dict[str, str] = {}
        self.modules: dict[str, str] = {}
        self.likely_modes: tuple[str, ...] = ()
        self._suites, self._code = list(checkout.suites), SuiteCode(checkout)
        self._case_options: dict[str, CaseOptions] = {}
        self._has_run = self._aborted = False
        self._peers: Sequence[Supervisor] = ()
        self._turns = Turns()
        self.memory_limit = options.memory_limit or default_memory_limit()
        self._engine = EngineProcess(
            checkout.python,
            checkout.root,
            checkout.config.env,
            checkout.import_path,
            options.timeout or checkout.config.timeout,
            self.memory_limit,
            options.verbose,
        )
        if trail:
            self._engine.on_seen = trail.add

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def abort(self) -> None:
        """Interrupts the work that another thread waits for. It cannot be used afterwards."""
        self._aborted = True
        self._engine.abort()

    def share_with(self, peers: Sequence[Supervisor], turns: Turns) -> None:
        """Limits its engine to an equal share of the memory, as the peers' engines run too."""
        self._peers, self._turns = peers, turns
        self._engine.memory_limit = self.memory_limit // (1 + len(peers))

    def collect(self, modes: Iterable[str] = ()) -> None:
        """Imports the suites. One that takes the engine down is reported and left out.

        `modes` are those that are likely to run.
        """
        self.likely_modes = tuple(modes)
        self._engine.will_trace |= any(mode != "eager" for mode in self.likely_modes)
        while True:
            try:
                with self._turns.shared():
                    loaded = self._load()
                    if loaded.cases:
                        described = self._engine.ask(Describe(self.options.device))
                        assert isinstance(described, Described), "the device was found on loading"
                        self.environment = described.environment
            except EngineLost as lost:
                output = self._engine.take_output()
                if lost.stage not in self._suites:
                    self.errors.append(f"the harness cannot start: {lost}\n{output}")
                    return
                self.errors.append(f"{lost.stage} does not import: it {lost}\n{output}")
                self._suites.remove(lost.stage)
            else:
                self.errors += loaded.errors
                self.cases = list(loaded.cases)
                return

    def modes(self, case: CaseInfo, wanted: tuple[str, ...] = ()) -> tuple[str, ...]:
        """The modes that a case runs in: those of `wanted` that it allows, or else its own."""
        with self._turns.shared():
            own = self._options_of(case).modes
        if not wanted:
            return own or self.checkout.config.modes
        return tuple(mode for mode in wanted if not own or mode in own)

    def run(
        self,
        case: CaseInfo,
        mode: str,
        retry: Retry | None = None,
        earlier: Earlier | None = None,
        step: StepInputs | None = None,
    ) -> Measurement:
        """`retry` says which outcome to expect. It or a `step` says which derived inputs to try."""
        run = partial(self._run, case, mode, retry or Retry(case.case, mode, 1), earlier, step)
        if not self._peers:
            return run()
        return retrying.alone_if_crowded(
            run, lambda: self._engine.shortages, self._turns.shared(), self._alone()
        )

    def restart(self, modes: Iterable[str] = ()) -> None:
        """Makes whatever runs next, in these modes, run in a fresh process."""
        self._engine.stop()
        self._expect(modes)
        self._has_run = False

    def ask(self, request: Request[AnswerT]) -> AnswerT:
        """Starts an engine if none is running."""
        if not self._engine.running:
            self._load()
        self._engine.take_output()
        return self._engine.ask(request)

    @property
    def _is_fresh(self) -> bool:
        return not (self._engine.running and self._has_run)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Ends the peers' engines, and gives a fresh one of its own all the memory."""
        with self._turns.alone():
            self._case_options.clear()  # A case that could not be built has none yet.
            for supervisor in (self, *self._peers):
                supervisor.restart()
            share, self._engine.memory_limit = self._engine.memory_limit, self.memory_limit
            yield
            self._engine.memory_limit = share
            self.restart()

    def _run(
        self,
        case: CaseInfo,
        mode: str,
        retry: Retry,
        earlier: Earlier | None,
        step: StepInputs | None,
    ) -> Measurement:
        self._expect([mode])
        started, own = time.monotonic(), self._options_of(case)
        tried = retrying.in_a_fresh_process_if_unexpected(
            lambda: self._attempt(case, mode, earlier), self.restart, retry.failed
        )
        definition = self._code.definition(case.suite, case.check)
        measured = replace(tried.measured, method=METHOD, definition=definition)
        if case.kind == "check" and (measured.outputs or measured.status == "pass"):
            measured = self._with_derived_inputs(measured, own, retry, earlier, step)
        if tried.is_harmful:  # It may have damaged the process, and the next case is innocent.
            self.restart()
        seconds = round(time.monotonic() - started, 3)
        return replace(_apply_known_failure(measured, own), seconds=seconds)

    def _with_derived_inputs(
        self,
        measured: Measurement,
        own: CaseOptions,
        retry: Retry,
        earlier: Earlier | None,
        step: StepInputs | None,
    ) -> Measurement:
        config = self.checkout.config
        depth = self.options.explore or config.explore
        # Outside eager mode, the only derived input is for a tensor that is passed twice.
        has_inputs = measured.mode == "eager" or own.repeats_a_tensor
        if name := self.options.input or own.derived_input:
            measured = hold_to(self, measured, name)
        elif depth != "off" and has_inputs and not own.random:
            # An unexpected outcome may take the place of the first try, so it must be whole.
            if retry.in_doubt is None or (measured.status in FAILING) != retry.failed:
                dismissed = config.dismissed
                measured = explore(self, measured, depth, dismissed, retry.inputs, earlier, step)
            elif retry.in_doubt:
                measured = try_only(self, measured, depth, retry.in_doubt)
        if self._aborted:  # What followed was no crash of the op's.
            raise CancelledError
        self._has_run = True
        return measured

    def _expect(self, modes: Iterable[str]) -> None:
        self._engine.will_compile |= not INDUCTOR_MODES.isdisjoint(modes)

    def _load(self) -> Loaded:
        self._engine.start()
        if self.trail:
            self.trail.begin()
        self._has_run = False
        own_files, options = tuple(map(str, self._code.files)), self.options
        suites, tells_reach = tuple(self._suites), bool(self.trail)
        return self._engine.ask(Load(suites, own_files, options.device, options.seed, tells_reach))

    def _options_of(self, case: CaseInfo) -> CaseOptions:
        if case.case not in self._case_options:
            try:
                own = retrying.again_if_lost(
                    lambda: self.ask(ReadOptions(case.case)), self._is_fresh
                )
            except EngineLost:  # Running it will say so.
                own = CaseOptions()
            self._case_options[case.case] = own
        return self._case_options[case.case]

    def _attempt(self, case: CaseInfo, mode: str, earlier: Earlier | None) -> retrying.Try:
        was_fresh, shortages = self._is_fresh, self._engine.shortages
        try:
            ran = self.ask(Run(case.case, mode, earlier))
        except EngineLost as lost:
            if self._aborted:  # It is no crash of the case's.
                raise CancelledError from None
            measured = _cut_short(case, mode, lost)
        else:
            self.modules |= ran.modules
            measured = ran.measured
            if ran.profiled:
                self._engine.stop()
        self._has_run = True
        self._engine.will_opcheck |= measured.probes.get("opcheck") in ("pass", "fail")
        is_wrong = measured.status == "fail" and not measured.traceback  # An exception has one.
        is_harmful = (
            is_wrong or measured.status == "crash"
        ) and self._engine.shortages == shortages
        if measured.status in FAILING and not measured.traceback:
            measured = replace(measured, traceback=codec.clean_text(self._engine.take_output()))
        return retrying.Try(measured, was_fresh, is_harmful)


def _cut_short(case: CaseInfo, mode: str, lost: EngineLost) -> Measurement:
    """The result of a case that its engine did not survive."""
    measured = lost.so_far
    if not isinstance(measured, Measurement):
        measured = Measurement(**vars(case), mode=mode, status=lost.status)
    sentence = f"{lost} in {lost.stage or 'the harness'}"
    return replace(
        measured,
        status=lost.status,
        reason=f"{measured.reason}; then it {sentence}" if measured.faults else sentence,
        faults=(*measured.faults, lost.status),
    )


def _apply_known_failure(measured: Measurement, own: CaseOptions) -> Measurement:
    known = own.known_failure
    if isinstance(known, dict):
        known = known.get(measured.mode, known.get(measured.device))
    if known is None or measured.status == "unsupported":
        return measured
    if measured.status == "pass":
        note = f"marked as a known failure ({known}), but it passes now"
        return replace(measured, reason=note, notes=(*measured.notes, note))
    if BROKEN_PROMISE in measured.faults:
        note = "a known-failure mark does not excuse an op that is tagged pt2_compliant"
        return replace(measured, notes=(*measured.notes, note))
    return replace(measured, status="known", reason=f"{known} ({measured.reason})")
