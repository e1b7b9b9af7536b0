"""What the audit says of a weak line, and what it proposes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ulpwatch.figures import percent
from ulpwatch.protocol.tests import Audited
from ulpwatch.report import Weakness
from ulpwatch.runner.audit.lines import Instance, Line
from ulpwatch.weakness import Flake, Wrong

_WRONG: dict[Wrong, str] = {"zeros": "zeros", "NaN": "a NaN", "5% error": "a 5% error"}
#: A proposal for a loose line allows this many times today's largest error.
_ROOM = 3
#: No proposal is tighter, so that another machine's rounding passes too.
_LEAST_RTOL = {"float64": 1e-12, "float32": 4e-6, "float16": 2e-3, "bfloat16": 2e-2}


def cannot_fail(line: Line, passing: Sequence[Wrong], tried: int, place: Audited) -> Weakness:
    """`passing` has the gravest first. It passed in `tried` of the line's parametrisations."""
    first, count = line.strictest_first(passing[0])[0], len(line.instances)
    reason = f"{_function(first)} still passes with {' or '.join(map(_WRONG.__getitem__, passing))}"
    reason += " on one side"
    if count > 1:
        which = f"all {count}" if tried == count else f"the strictest {tried} of its {count}"
        reason += f", in {which} parametrisations"
    kind, advice = passing[0], "assert that the result is finite"
    is_loose = first.tolerance is not None and line.may_pass("zeros")
    is_dropped = {"zeros", "NaN"} <= set(passing) and not is_loose
    if is_dropped:
        advice = "make sure that the test fails when this comparison does"
    elif kind != "NaN":
        reason += f"; the values' rms is {first.size:.2g}"
        reason += f", and the tolerance there {first.tolerance:.2g}" if first.tolerance else ""
        advice = _tighter(line, first)
    return Weakness(
        file=place.file,
        line=place.line,
        kind="dropped" if is_dropped else kind,
        source=first.source,
        reason=reason,
        advice=advice,
    )


def will_flake(one: Instance, kind: Flake, growth: float, found: Audited) -> Weakness:
    if kind == "under a ULP":
        how = f"is under a ULP of {one.precision}: {_test(one)} fails if one element rounds"
        how += " the other way"
    else:
        how = f"is nearly used up: {_test(one)} fails if its largest error,"
        how += f" {one.largest_error:.2g}, grows by {growth - 1:.0%}"
    return Weakness(
        file=found.file,
        line=found.line,
        kind=kind,
        source=one.source,
        reason=f"the tolerance {how}",
        advice=_use(found.rtol, found.atol, one.precision),
    )


def _tighter(line: Line, first: Instance) -> str:
    """One tolerance for all the parametrisations in the strictest one's type, if one would do."""
    precision = first.precision
    largest = max(one.largest_error for one in line.instances if one.precision == precision)
    atol = max(_ROOM * largest, _LEAST_RTOL.get(precision, 1) * first.size)
    if _rounded_up(atol) > 0.05 * first.size:
        share = percent(first.error / first.size)
        return f"bound the error relative to the values; today its rms is {share} of theirs"
    return f"{_use(0, atol, precision)}; the largest error is {largest:.2g}"


def _use(rtol: float, atol: float, precision: str) -> str:
    rtol, atol = _rounded_up(max(rtol, _LEAST_RTOL[precision])), _rounded_up(atol)
    return f"use rtol={rtol:.0e}, atol={atol:.0e} for {precision}".replace("e-0", "e-")


def _rounded_up(value: float) -> float:
    step = 10.0 ** math.floor(math.log10(value))
    return math.ceil(round(value / step, 6)) * step


def _test(one: Instance) -> str:
    return one.test.case.partition("::")[2]


def _function(one: Instance) -> str:
    return _test(one).partition("[")[0]
