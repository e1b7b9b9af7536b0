"""Runs tests again on derived inputs, and adds what those show to the tests' results."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from ulpwatch.names import file_of_test, without_parameters
from ulpwatch.protocol.tests import ChooseTests, DeriveFromTest
from ulpwatch.report import Finding, Measurement
from ulpwatch.runner.explore.causes import Input, group_by_cause, is_sized, outcomes_alone
from ulpwatch.runner.explore.run import hold_to, narrowed, try_all, with_trials
from ulpwatch.runner.explore.shrink import make_finding
from ulpwatch.runner.explore.trials import SILENCE, Trials
from ulpwatch.runner.process import EngineLost
from ulpwatch.runner.tests.engine import PytestEngine
from ulpwatch.trial import Trial, Variation, parse_input
from ulpwatch.verdict.steps import StepInputs

#: The work that a run's functions share, and the least that each gets. A million is about a second.
_WORK = {"quick": (32_000_000, 24_000), "deep": (1_000_000_000, 4_000_000)}
#: A test's inputs get a few seconds, and twice the time that their work should take.
_LEAST_SECONDS, _TIMES_ITS_SHARE = 5, 2
#: The work that each test of a rematch gets, and the seconds that they share.
_WORK_IN_A_REMATCH, _SECONDS_IN_A_REMATCH = 3_000_000, 15
#: The findings of one test whose boundary is looked for.
_MAX_SHRUNK = 2


class _TestTrials(Trials):
    """Many inputs do not suit their test, so only a crash is worth a new process.

    Attributes:
        seconds: What they may take in all. It stops only what no count shows, such as compiling.
    """

    seconds = math.inf

    def _objection_to_its_time(self, variations: Sequence[Variation]) -> str:
        is_spent = sum(trial.seconds for trial in self.done.values()) > self.seconds
        return "the test has used up its time on the inputs before it" if is_spent else ""

    def alone(self, variations: Sequence[Variation]) -> Trial:
        return self(variations)

    def _run(self, name: str, only_timed: bool = False) -> Trial:
        trial = super()._run(name, only_timed)
        # An earlier input may have corrupted the heap, and the process is now a fresh one.
        return super()._run(name, only_timed) if trial.symptom == "crash" else trial


def explore_tests(
    engine: PytestEngine,
    tests: Sequence[Measurement],
    depth: str,
    functions: int,
    dismissed: Mapping[str, str],
) -> Iterator[Measurement]:
    """`functions` counts the test functions of the whole run."""
    shared, least = _WORK[depth]
    # By powers of two, so that a new test does not change what the others try.
    work = max(least, shared >> (functions - 1).bit_length())
    passed = {one.case: one for one in tests if one.status == "pass"}
    own: dict[str, float] = defaultdict(float)
    for test in tests:
        own[without_parameters(test.case)] += test.seconds
    spoke_at = time.monotonic()
    for number, name in enumerate(chosen := list(_chosen(engine, passed, depth))):
        if time.monotonic() - spoke_at > SILENCE:
            spoke_at = time.monotonic()
            print(f"      derived inputs: {number} of {len(chosen)} tests done", file=sys.stderr)
        trials = _TestTrials(engine.turn_to(name), DeriveFromTest(name, depth, work))
        share = work / 1e6 + own[without_parameters(name)]
        trials.seconds = _LEAST_SECONDS + _TIMES_ITS_SHARE * share
        yield _with_outcomes(trials, passed[name], try_all(trials), dismissed)


def explore_named(
    engine: PytestEngine, tests: Sequence[Measurement], dismissed: Mapping[str, str]
) -> Iterator[Measurement]:
    """Explores each of these, chosen or not. The time that one leaves goes to those after it."""
    left: float = _SECONDS_IN_A_REMATCH
    for number, test in enumerate(tests):
        request = DeriveFromTest(test.case, "quick", _WORK_IN_A_REMATCH)
        trials = _TestTrials(engine.turn_to(test.case), request)
        trials.seconds = max(left, 0) / (len(tests) - number)
        yield _with_outcomes(trials, test, try_all(trials), dismissed)
        left -= sum(trial.seconds for trial in trials.done.values())


def retry_inputs(engine: PytestEngine, test: Measurement, names: Collection[str]) -> Measurement:
    """Tries just these inputs, whatever they cost."""
    trials = _TestTrials(engine.turn_to(test.case), DeriveFromTest(test.case, "quick"), names)
    tried = {name: trials(parse_input(name)) for name in names}
    return _with_outcomes(trials, test, tried, {}, may_shrink=False)


def take_step(
    engine: PytestEngine, test: Measurement, step: StepInputs, dismissed: Mapping[str, str]
) -> Measurement:
    """Tries the inputs that are due in a bisection's step."""
    trials = _TestTrials(engine.turn_to(test.case), DeriveFromTest(test.case, "quick"))
    test = narrowed(trials, test, step)
    return _with_outcomes(trials, test, try_all(trials), dismissed)


def hold_test_to(engine: PytestEngine, test: Measurement, name: str) -> Measurement:
    return hold_to(engine.turn_to(test.case), test, name, DeriveFromTest(test.case, "quick"))


def _chosen(engine: PytestEngine, passed: Collection[str], depth: str) -> Iterator[str]:
    for _, names in groupby(passed, file_of_test):
        of_file = tuple(names)
        with suppress(EngineLost):
            yield from engine.turn_to(of_file[0]).ask(ChooseTests(of_file, depth)).tests


def _with_outcomes(
    trials: Trials,
    test: Measurement,
    tried: Mapping[str, Trial],
    dismissed: Mapping[str, str],
    may_shrink: bool = True,
) -> Measurement:
    wrong = [name for name, trial in tried.items() if trial.outcome == "wrong"]
    findings: list[Finding] = []
    unconfirmed: list[Finding] = []
    shrunk = 0
    for group in group_by_cause(trials, wrong):
        has_boundary = _has_boundary(trials, group[0])
        shrinks = may_shrink and has_boundary and shrunk < _MAX_SHRUNK
        shrunk += shrinks
        # Another layout leaves what a test expects as it is, and so does a size if others pass.
        # A size of 1 alone mostly leaves nothing to compute, such as a variance.
        is_general = has_boundary and any(one[0].value != "1" for one in group)
        suits_the_test = is_general or all(one.kind == "stride" for one in group[0])
        if suits_the_test and not trials(group[0]).unconfirmed:
            finding = make_finding(trials, test, group, may_shrink=shrinks)
            findings.append(replace(finding, dismissed=dismissed.get(finding.id, "")))
        elif is_sized(trials.plan, group[0][0]):
            unconfirmed.append(make_finding(trials, test, group, may_shrink=shrinks))
        else:  # Some of them may regress while the others never suited the test.
            unconfirmed += (make_finding(trials, test, [one], may_shrink=False) for one in group)
    test = with_trials(test, tried)
    if error := trials.plan.error:
        test = replace(test, notes=(*test.notes, f"no inputs could be derived: {error}"))
    if may_shrink and (first := trials.plan.unaffordable):
        why = "it and those after it would take more than the test's share of the work"
        test = replace(test, too_costly=test.too_costly | {first: why})
    return replace(test, findings=_by_id(findings), unconfirmed=_by_id(unconfirmed))


def _has_boundary(trials: Trials, variations: Input) -> bool:
    """Whether it is a size that the test lets change, as another value of it passes."""
    sized = [one for one in variations if is_sized(trials.plan, one)]
    if len(sized) != 1:
        return False
    if "right" in outcomes_alone(trials, sized[0].family).values():
        return True
    # A test's parameter mostly may change, and twice its value keeps any alignment that it has.
    twice = sized[0].to(2 * trials.plan.ranges[sized[0].family].ordinary)
    return twice.kind == "parameter" and trials((twice,)).outcome == "right"


def _by_id(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: finding.id))
