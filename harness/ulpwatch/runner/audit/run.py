"""The audit of a process's tests: which reruns it asks for, and what it concludes from them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ulpwatch.project.config import Config
from ulpwatch.project.selection import Selection
from ulpwatch.protocol.tests import Audited, TryMargin, TryWrong
from ulpwatch.report import Key, Measurement, Weakness
from ulpwatch.runner.audit import wording
from ulpwatch.runner.audit.lines import MANY, Instance, Line, lines_of
from ulpwatch.runner.process import EngineLost
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.engine import PytestEngine
from ulpwatch.weakness import UNAUDITED, Wrong

#: A quick audit's work: so many reruns and so many Python calls, and more for each test.
_RERUNS, _RERUNS_PER_TEST = 60, 0.1
_CALLS, _CALLS_PER_TEST = 4_000_000, 500
#: Of one line's parametrisations, so many must pass a wrong result before it is reported.
_PARAMETRISATIONS = {"quick": 3, "deep": 16}
#: The figures give the tolerance at the values' rms, and another element may decide. So a line is
#: tried for flakes if its figures come within this factor of one.
_SPREAD = {"quick": 1.15, "deep": 8}
#: A tolerance is nearly used up if an error so many times larger fails.
_GROWTH = 1.15
#: If even this fails among many elements, the tolerance is a bound, such as half a step of a
#: quantiser. Chance would not bring the error so close to it.
_AT_A_BOUND = 1.01


def audit_depth(config: Config, selection: Selection, options: Options) -> str:
    """A check of chosen tests has none: it may lack the parametrisations that clear a line."""
    if options.audit:
        return "deep"
    if selection.cases or selection.keyword or not selection.takes_tests:
        return "off"
    return options.explore or config.explore


def audit_tests(
    engine: PytestEngine, tests: Sequence[Measurement], depth: str
) -> Iterator[Measurement]:
    """Gives those of the tests that it has something to add to."""
    audit = _Audit(engine, len(tests), depth)
    lines = lines_of(test for test in tests if test.status == "pass")
    found: dict[Key, list[Weakness]] = {}
    for instance, weakness in audit.run(lines):
        found.setdefault(instance.test.key, []).append(weakness)
    for test in tests:
        if test.key in found:
            yield replace(test, audit=tuple(found[test.key]))
        elif test.key in audit.unaudited and depth == "deep":
            yield replace(test, notes=(*test.notes, UNAUDITED))


class _Audit:
    """One process's audit. `unaudited` has the tests in which a side could not be changed."""

    def __init__(self, engine: PytestEngine, tests: int, depth: str) -> None:
        self._engine, self._is_quick = engine, depth == "quick"
        self._most, self._spread = _PARAMETRISATIONS[depth], _SPREAD[depth]
        self._reruns = _RERUNS + _RERUNS_PER_TEST * tests if self._is_quick else math.inf
        self._calls = _CALLS + _CALLS_PER_TEST * tests
        self._catch_nan: set[str] = set()
        self._places: dict[Line, Audited] = {}
        self.unaudited: set[Key] = set()

    def run(self, lines: list[Line]) -> Iterator[tuple[Instance, Weakness]]:
        """The lines that the figures accuse come first, as the work may not reach the others."""
        passing = {line: self._passing(line) for line in sorted(lines, key=_suspicion)}
        by_name = {
            (one.test.key, one.output.name): passing[line]
            for line in lines
            for one in line.instances
        }
        for line in lines:
            others = [
                by_name.get((one.test.key, other.name), [])
                for one in line.instances
                if passing[line]
                for other in one.others_on_its_values()
            ]
            if missed := [x for x in passing[line] if all(x in theirs for theirs in others)]:
                tried = len(line.strictest_first(missed[0])[: self._most])
                yield (
                    line.instances[0],
                    wording.cannot_fail(line, missed, tried, self._places[line]),
                )
            elif flake := self._flake(line):
                yield line.instances[0], flake

    def _passing(self, line: Line) -> list[Wrong]:
        """The wrong results that it lets pass, the gravest first."""
        helper = line.instances[0].source.partition("(")[0]
        is_cleared = self._is_quick and helper in self._catch_nan
        nan = line.may_pass("NaN") and not is_cleared and self._passes(line, "NaN")
        if nan is False and line.may_pass("NaN"):
            self._catch_nan.add(helper)
        five = self._passes(line, "5% error") if line.may_pass("5% error") else None
        # What lets a NaN pass may have no effect at all, whatever its tolerance says.
        zeros = (
            five is not False and (nan or line.may_pass("zeros")) and self._passes(line, "zeros")
        )
        passes: dict[Wrong, bool | None] = {"zeros": zeros, "NaN": nan, "5% error": five}
        return [wrong for wrong in passes if passes[wrong]]

    def _passes(self, line: Line, wrong: Wrong) -> bool | None:
        """Nothing tells which side is the package's, so it must pass on either."""
        instances = line.strictest_first(wrong)[: self._most]
        if not instances:
            return None
        for one, side in [*((one, 0) for one in instances), (instances[0], 1)]:
            answer = self._ask(TryWrong, one, wrong=wrong, side=side)
            if not answer.passes:
                return answer.passes
        self._places[line] = answer
        return True

    def _flake(self, line: Line) -> Weakness | None:
        if one := line.tightest_in_ulp(self._spread):
            answer = self._ask(TryMargin, one, precision=one.precision)
            if answer.passes is False:
                return wording.will_flake(one, "under a ULP", 1, answer)
        if not (one := line.nearest_its_tolerance(self._spread)):
            return None
        # A mean over many errors hardly varies from run to run, so it may well be near its limit.
        how = {"precision": one.precision, "only_the_worst": one.tolerance is None}
        answer, has_many = self._ask(TryMargin, one, growth=_GROWTH, **how), one.output.count > MANY
        # The error against a few written-out numbers is that of their last digit, in every run.
        if answer.passes is not False or not (has_many or answer.draws):
            return None
        if has_many and not self._ask(TryMargin, one, growth=_AT_A_BOUND, **how).passes:
            return None
        return wording.will_flake(one, "nearly used up", _GROWTH, answer)

    def _ask(self, kind: type[TryWrong | TryMargin], one: Instance, **how: Any) -> Audited:
        if self._reruns <= 0 or self._calls <= 0:
            return Audited()
        request = kind(
            test=one.test.case,
            assertion=one.output.name,
            limit=_CALLS // 8 if self._is_quick else 0,
            seconds=30 + 30 * one.test.seconds,  # A wrong value may keep a loop from ending.
            **how,
        )
        try:
            answer = self._engine.turn_to(one.test.case).ask(request)
        except EngineLost:  # Collecting again costs as much as many reruns.
            answer = Audited(reruns=_RERUNS // 2)
        self._reruns, self._calls = self._reruns - answer.reruns, self._calls - answer.calls
        if answer.passes is None:
            self.unaudited.add(one.test.key)
        return answer


def _suspicion(line: Line) -> tuple[bool, bool]:
    is_known = line.instances[0].tolerance is not None
    is_loose = line.may_pass("5% error") or line.may_pass("zeros")
    return not (is_known and is_loose), not line.may_pass("zeros")
