"""Has the calls that tests make into the package checked, and makes a result of each."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ulpwatch import codec
from ulpwatch.names import CALL_MODES, call_of_case
from ulpwatch.project.config import Config
from ulpwatch.project.selection import Selection
from ulpwatch.protocol import CheckCall, CheckedCall, InMode, Reach, Varied
from ulpwatch.report import METHOD, Finding, Measurement
from ulpwatch.runner.process import EngineLost
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.choice import Choice, choose
from ulpwatch.runner.tests.engine import PytestEngine

_NOT_CAPTURED = "the test's call of it could not be captured"


def modes_of_calls(selection: Selection, config: Config, options: Options) -> tuple[str, ...]:
    """There are none if no call is to be checked. One that is named is, whatever `explore` says."""
    is_off = (options.explore or config.explore) == "off" or options.input
    if not selection.takes_calls or (is_off and not selection.cases):
        return ()
    return tuple(mode for mode in CALL_MODES if mode in (selection.modes or config.modes))


def check_calls(
    engine: PytestEngine,
    reached: Mapping[str, Mapping[str, Reach]],
    selection: Selection,
    config: Config,
    options: Options,
    device: str,
) -> Iterator[Measurement]:
    """`reached` has the ops of each test. A call that is named needs no such entry."""
    modes = modes_of_calls(selection, config, options)
    is_deep = (options.explore or config.explore) == "deep"
    named = [Choice(*call, modes) for call in map(call_of_case, selection.cases) if call]
    for choice in named if selection.cases else choose(reached, modes, is_deep):
        case = Measurement(
            check=choice.op,
            params={"test": choice.test},
            device=device,
            seed=options.seed,
            mode="",
            status="unsupported",
            method=METHOD,
        )
        if not (choice.modes and selection.takes(case) and selection.shard.takes(choice.test)):
            continue
        started = time.perf_counter()
        checked = CheckedCall({}, choice.left_out)
        if not choice.left_out:
            checked = _ask(engine, CheckCall(choice.test, choice.op, choice.modes, is_deep))
        if named and not (checked.modes or checked.problem):
            continue  # This commit's test makes no such call.
        case = replace(
            case,
            reason=codec.clean_text(checked.problem or _NOT_CAPTURED),
            definition=checked.definition,
            inputs=checked.inputs and f"{checked.inputs}{' deep' * is_deep}",
            seconds=round((time.perf_counter() - started) / len(choice.modes), 4),
        )
        for mode in choice.modes:
            measured = replace(case, mode=mode)
            if found := checked.modes.get(mode):
                measured = _with_variants(measured, found, checked.arguments, config, is_deep)
                if options.input:
                    measured = _held_to(measured, options.input)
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
            arguments=arguments,
            reason=codec.clean_text(wrong[0].reason),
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
