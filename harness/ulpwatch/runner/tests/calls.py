"""Has the calls that tests make into the package checked, and makes a result of each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ulpwatch import codec
from ulpwatch.names import CALL_MODES, call_of_case
from ulpwatch.project.config import Config
from ulpwatch.project.selection import Selection
from ulpwatch.protocol.tests import CheckCall, CheckedCall, InMode, Varied
from ulpwatch.reach import OpCalls
from ulpwatch.report import METHOD, Finding, Measurement, case_name
from ulpwatch.runner.process import EngineLost
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.choice import Choice, choose
from ulpwatch.runner.tests.engine import PytestEngine

_NO_CALL = "when the test ran again, no call of it was found"
_RAN_OUT = 'the call is costly, so it got only some variants; explore = "deep" tries all'


def modes_of_calls(selection: Selection, config: Config, options: Options) -> tuple[str, ...]:
    """There are none if no call is to be checked. One that is named is, whatever `explore` says."""
    is_off = (options.explore or config.explore) == "off" or options.input
    if not selection.takes_calls or (is_off and not selection.cases):
        return ()
    return tuple(mode for mode in CALL_MODES if mode in (selection.modes or config.modes))


class CallChecker:
    """Checks calls in one engine."""

    def __init__(
        self,
        engine: PytestEngine,
        config: Config,
        options: Options,
        device: str,
        carried: Callable[[str, tuple[str, ...]], list[Measurement]],
    ) -> None:
        """`carried` gives the results of a case in some modes, if it need not run."""
        self._carried = carried
        self._engine, self._config, self._options, self._device = engine, config, options, device
        self._is_deep = (options.explore or config.explore) == "deep"

    def check(
        self, selection: Selection, reached: Mapping[str, Mapping[str, OpCalls]]
    ) -> Iterator[Measurement]:
        """`reached` has the ops of each test. A call that is named needs no such entry."""
        modes = modes_of_calls(selection, self._config, self._options)
        if not selection.cases:
            for choice in choose(reached, self._is_deep):
                yield from self._of_op(choice, modes)
        for op, test in filter(
            None, map(call_of_case, filter(selection.takes_name, selection.cases))
        ):
            if selection.shard.takes(test):
                # This commit's test may make no such call. Then there is no result.
                results = (one for one in self._check(op, test, modes) if one.reason != _NO_CALL)
                variant = self._options.input
                yield from (_held_to(one, variant) if variant else one for one in results)

    def _of_op(self, choice: Choice, modes: tuple[str, ...]) -> Iterator[Measurement]:
        """Tracing takes far longer than a call does, so at `quick` only the first is traced."""
        if choice.left_out:
            yield from self._results(
                choice.op, choice.tests[0], modes, CheckedCall({}, choice.left_out)
            )
            return
        gaps: list[Measurement] = []
        left = choice.calls
        for test in choice.tests:
            if not (left and modes):
                break
            results = self._check(choice.op, test, modes)
            if results[0].status == "unsupported":  # The test may expect its call to raise.
                gaps = gaps or results
                continue
            yield from results
            left -= 1
            modes = tuple(mode for mode in modes if mode == "eager" or self._is_deep)
        if left == choice.calls:
            yield from gaps

    def _check(self, op: str, test: str, modes: tuple[str, ...]) -> list[Measurement]:
        if carried := self._carried(case_name(op, {"test": test}), modes):
            return carried
        started = time.perf_counter()
        checked = _ask(self._engine, CheckCall(test, op, modes, self._is_deep))
        seconds = round((time.perf_counter() - started) / len(modes), 4)
        return [replace(one, seconds=seconds) for one in self._results(op, test, modes, checked)]

    def _results(
        self, op: str, test: str, modes: tuple[str, ...], checked: CheckedCall
    ) -> Iterator[Measurement]:
        for mode in modes:
            measured = Measurement(
                check=op,
                params={"test": test},
                device=self._device,
                seed=self._options.seed,
                mode=mode,
                status="unsupported",
                reason=codec.clean_text(checked.problem or _NO_CALL),
                definition=checked.definition,
                method=METHOD,
                # Inductor may fail where the tracing at `quick` does not.
                inputs=checked.inputs and checked.inputs + " deep" * self._is_deep,
            )
            if found := checked.modes.get(mode):
                measured = _with_variants(
                    measured, found, checked.arguments, self._config, self._is_deep
                )
            yield measured


def _ask(engine: PytestEngine, request: CheckCall) -> CheckedCall:
    """A variant that takes an engine down is named to the next one, which goes on without it."""
    while True:
        try:
            checked = engine.turn_to(request.test).ask(request)
        except EngineLost as lost:
            how = str(lost).rstrip(",")
            if not engine.has_the_test:
                return CheckedCall({})
            if not lost.stage or lost.stage in request.lost:
                return CheckedCall({}, f"when the test ran again, it {how}")
            request = replace(request, lost=request.lost | {lost.stage: how})
        else:
            if checked.is_harmed:
                engine.restart()
            return checked


def _with_variants(
    measured: Measurement, found: InMode, arguments: str, config: Config, is_deep: bool
) -> Measurement:
    """Nobody has asked that such a call be right, so nothing that it shows fails it."""
    if found.problem:
        reason = codec.clean_text(found.problem)
        return replace(measured, status="known", reason=reason, faults=("exception",))
    measured = replace(
        measured,
        status="pass",
        reason="",
        notes=(_RAN_OUT,) if found.ran_out else (),
        derived={one.name: one.outcome for one in found.varied},
        ratios={one.name: one.ratio for one in found.varied if one.ratio},
    )
    families: dict[str, list[Varied]] = {}
    for one in found.varied:
        if one.outcome == "wrong":
            families.setdefault(f"{measured.check}: {one.family}", []).append(one)
    findings = [
        Finding(
            id=id,
            summary=wrong[0].words,
            input=wrong[0].name,
            reason=codec.clean_text(f"{wrong[0].reason} ({arguments})"),
            inputs={one.name: codec.clean_text(one.reason) for one in wrong},
            command=measured.command_with(wrong[0].name) + " --explore deep" * is_deep,
            dismissed=config.dismissed.get(id, ""),
        )
        for id, wrong in sorted(families.items())
    ]
    return replace(measured, findings=tuple(findings))


def _held_to(measured: Measurement, variant: str) -> Measurement:
    """Fails the result unless the op runs on this variant, and is not wrong there."""
    outcome = measured.derived.get(variant, "not tried")
    if outcome == "right":
        return replace(measured, notes=(f"{variant} is right",))
    wrong = (one.inputs[variant] for one in measured.findings if variant in one.inputs)
    reason = measured.reason or ": ".join([f"{variant} is {outcome}", *wrong])
    return replace(measured, status="fail", reason=reason, faults=("input",), findings=())
