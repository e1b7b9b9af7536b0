"""Runs cases in an engine process, so that a crash, a hang or a leak costs one result."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Self

from ulpwatch import codec
from ulpwatch.names import INDUCTOR_MODES
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.suite_code import SuiteCode
from ulpwatch.report import BROKEN_PROMISE, FAILING, METHOD, CaseInfo, Measurement
from ulpwatch.runner.explore.run import explore, hold_to
from ulpwatch.runner.memory import default_memory_limit
from ulpwatch.runner.process import EngineLost, EngineProcess
from ulpwatch.runner.turns import Turns

#: Faults that are not retried: a second try could pass by luck, and no earlier case causes them.
_NEVER_RETRIED = frozenset({"timeout", "repeat", "memcheck", "racecheck"})
#: What may be due to the checks that run beside a case.
_CROWDED = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED|SIGKILL|timed out")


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
    """

    device: str = "auto"
    seed: int = 0
    timeout: float | None = None
    memory_limit: int | None = None
    verbose: bool = False
    jobs: int | None = None
    explore: str | None = None
    input: str | None = None


class Supervisor:
    """Collects a checkout's cases and runs them in an engine, which it replaces when that dies.

    Attributes:
        cases: The cases that the suites declare.
        errors: Why some cases could not be collected.
    """

    def __init__(self, checkout: Checkout, options: Options) -> None:
        self.checkout, self.options = checkout, options
        self.cases: list[CaseInfo] = []
        self.errors: list[str] = []
        self.environment: dict[str, str] = {}
        self.modules: dict[str, str] = {}
        self.likely_modes: tuple[str, ...] = ()
        self._suites, self._code = list(checkout.suites), SuiteCode(checkout)
        self._plans: dict[str, dict[str, Any]] = {}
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
                    if loaded["cases"]:
                        self.environment = self._engine.ask("describe")
            except EngineLost as lost:
                output = self._engine.take_output()
                if lost.stage not in self._suites:
                    self.errors.append(f"the harness cannot start: {lost}\n{output}")
                    return
                self.errors.append(f"{lost.stage} does not import: it {lost}\n{output}")
                self._suites.remove(lost.stage)
            else:
                self.errors += loaded["errors"]
                self.cases = [codec.from_data(CaseInfo, case) for case in loaded["cases"]]
                return

    def modes(self, case: CaseInfo, wanted: tuple[str, ...] = ()) -> tuple[str, ...]:
        """The modes that a case runs in: those of `wanted` that it allows, or else its own."""
        with self._turns.shared():
            own = tuple(dict.fromkeys(self._plan(case).get("modes", ())))
        if not wanted:
            return own or self.checkout.config.modes
        return tuple(mode for mode in wanted if not own or mode in own)

    def run(self, case: CaseInfo, mode: str, *, should_fail: bool = False) -> Measurement:
        """A case that lacks memory or time beside others is run again alone."""
        with self._turns.shared():
            measured = self._run(case, mode, should_fail)
        said = (measured.reason, *measured.notes, *(one.reason for one in measured.findings))
        if not (self._peers and _CROWDED.search(" ".join(said))):
            return measured
        with self._turns.alone():
            del self._plans[case.case]
            for supervisor in (self, *self._peers):
                supervisor.restart()
            share, self._engine.memory_limit = self._engine.memory_limit, self.memory_limit
            measured = self._run(case, mode, should_fail)
            self._engine.memory_limit = share
            self.restart()
        return measured

    def _run(self, case: CaseInfo, mode: str, should_fail: bool) -> Measurement:
        """An unexpected outcome may be due to an earlier case, so it is sought in a new process."""
        self._expect([mode])
        started, known = time.monotonic(), self._plan(case).get("known")
        was_fresh = not (self._engine.running and self._has_run)
        measured, is_harmful = self._attempt(case, mode)
        if (
            (measured.status in FAILING) != should_fail
            and not was_fresh
            and _NEVER_RETRIED.isdisjoint(measured.faults)
        ):
            self._engine.stop()
            first, was_harmful = measured, is_harmful
            measured, is_harmful = self._attempt(case, mode)
            is_repeated = measured.status in ("crash", "timeout") or set(first.faults) <= set(
                measured.faults
            )
            if was_harmful and not is_repeated:
                measured = replace(measured, unsteady=first.reason)
            if first.status in FAILING and measured.status not in FAILING:
                note = f"passed alone, but not after the cases before it: {first.reason}"
                measured = replace(measured, flaky=True, notes=(*measured.notes, note))
        known = known.get(mode, known.get(case.device)) if isinstance(known, dict) else known
        if case.kind == "check" and (measured.outputs or measured.status == "pass"):
            measured = self._with_derived_inputs(measured, self._plan(case))
        if is_harmful:  # It may have damaged the process, and the next case is innocent.
            self.restart()
        return replace(
            _apply_known_failure(measured, known),
            method=METHOD,
            definition=self._code.definition(case.suite, case.check),
            seconds=round(time.monotonic() - started, 3),
        )

    def restart(self, modes: Iterable[str] = ()) -> None:
        """Makes whatever runs next, in these modes, run in a fresh process."""
        self._engine.stop()
        self._expect(modes)
        self._has_run = False

    def ask(self, do: str, **arguments: Any) -> Any:
        """Calls a handler of the engine's `RequestHandler`, which is started if need be."""
        if not self._engine.running:
            self._load()
        self._engine.take_output()
        return self._engine.ask(do, **arguments)

    def _with_derived_inputs(self, measured: Measurement, plan: dict[str, Any]) -> Measurement:
        config = self.checkout.config
        depth = self.options.explore or config.explore
        # Outside eager mode, the only derived input is for a tensor that is passed twice.
        has_inputs = measured.mode == "eager" or plan.get("repeats_a_tensor")
        if name := self.options.input or plan.get("input"):
            measured = hold_to(self, measured, name)
        elif depth != "off" and has_inputs and not plan.get("random"):
            measured = explore(self, measured, depth, config.dismissed)
        if self._aborted:  # What followed was no crash of the op's.
            raise CancelledError
        self._has_run = True
        return measured

    def _expect(self, modes: Iterable[str]) -> None:
        self._engine.will_compile |= not INDUCTOR_MODES.isdisjoint(modes)

    def _load(self) -> Any:
        self._engine.start()
        self._has_run = False
        options = self.options
        return self._engine.ask(
            "load",
            suites=self._suites,
            own_files=list(map(str, self._code.files)),
            device=options.device,
            seed=options.seed,
        )

    def _plan(self, case: CaseInfo) -> dict[str, Any]:
        if case.case not in self._plans:
            self._plans[case.case] = {}
            for _ in range(2 if self._has_run else 1):
                try:
                    self._plans[case.case] = self.ask("plan", case=case.case)
                except EngineLost:  # Running it will say so.
                    continue
                break
        return self._plans[case.case]

    def _attempt(self, case: CaseInfo, mode: str) -> tuple[Measurement, bool]:
        """It also says whether the op crashed or gave a wrong value."""
        try:
            answer = self.ask("run", case=case.case, mode=mode)
        except EngineLost as lost:
            if self._aborted:  # It is no crash of the case's.
                raise CancelledError from None
            measured = Measurement(**vars(case), mode=mode, status=lost.status)
            if lost.so_far:
                measured = codec.from_data(Measurement, lost.so_far)
            sentence = f"{lost} in {lost.stage or 'the harness'}"
            measured = replace(
                measured,
                status=lost.status,
                reason=f"{measured.reason}; then it {sentence}" if measured.faults else sentence,
                faults=(*measured.faults, lost.status),
            )
            is_harmful = lost.status == "crash" and not lost.lacked_memory
        else:
            self.modules |= answer["modules"]
            measured = codec.from_data(Measurement, answer["measurement"])
            is_harmful = measured.status == "fail" and not measured.traceback
            if answer["profiled"]:  # Its launches stay slower, which the next benchmark would show.
                self._engine.stop()
        self._has_run = True
        self._engine.will_opcheck |= measured.probes.get("opcheck") in ("pass", "fail")
        if measured.status in FAILING and not measured.traceback:
            measured = replace(measured, traceback=codec.clean_text(self._engine.take_output()))
        return measured, is_harmful


def _apply_known_failure(measured: Measurement, known: str | None) -> Measurement:
    """Applies a known-failure mark."""
    if known is None or measured.status == "unsupported":
        return measured
    if measured.status == "pass":
        note = f"marked as a known failure ({known}), but it passes now"
        return replace(measured, reason=note, notes=(*measured.notes, note))
    if BROKEN_PROMISE in measured.faults:
        note = "a known-failure mark does not excuse an op that is tagged pt2_compliant"
        return replace(measured, notes=(*measured.notes, note))
    return replace(measured, status="known", reason=f"{known} ({measured.reason})")
