"""Judges a test's run on a derived input. The test's verdict counts only if its errors bear it out.

A tolerance was chosen for the test's own input, and says little of a longer sum or another dtype.
So an input is wrong only if the test fails and a recorded error is large beside the values, too.
"""

from __future__ import annotations

import dis
from collections.abc import Callable

from ulpwatch.engine.errors import summary
from ulpwatch.engine.recording.rerun import Rerun
from ulpwatch.report import INFINITE_ERROR, Output
from ulpwatch.trial import Trial
from ulpwatch.verdict.thresholds import (
    MAX_FACTOR,
    RESIDUAL_FACTOR,
    TEST_ERROR_LIMITS,
    TEST_RATIO_GROWTH,
)


def judge(
    ran: Rerun,
    has_missed: bool,
    ordinary: Rerun,
    precision: str,
    is_test_code: Callable[[str], bool],
) -> Trial:
    """`precision` is the narrowest type among its inputs."""
    if ran.was_stopped:
        return Trial("costly", "the test would take too long on it")
    if ran.outcome.status not in ("pass", "fail"):
        return Trial("untried", ran.outcome.reason)
    if ran.outcome.status == "fail":
        reason = ran.outcome.reason
        if ran.error and _is_deliberate(ran.error, is_test_code):
            return Trial("refused", f"the op raised {summary(ran.error)}")
        return Trial("wrong", reason, "exception", INFINITE_ERROR, unconfirmed=True)
    usual = {output.name: output for output in ordinary.recorded.outputs}
    # A comparison that misses on the test's own input is meant to, or is let pass.
    outputs = [one for one in ran.recorded.outputs if not _is_off(usual.get(one.name))]
    if not outputs:
        return Trial("doubtful" if has_missed else "right")
    ratios = {one.name: _ratio(one, usual.get(one.name), precision) for one in outputs}
    worst = max(outputs, key=lambda one: ratios[one.name])
    ratio, own = ratios[worst.name], usual.get(worst.name)
    # A test of a quantiser has a large error on its own input too.
    least = max(1.0, TEST_RATIO_GROWTH * _ratio(own, own, precision) if own else 0.0)
    if _has_nan(worst) or (has_missed and ratio > least):
        return Trial("wrong", f"{worst.name}: {_describe(worst)}", "values", ratio)
    return Trial("doubtful" if has_missed else "right", ratio=ratio)


def follows(ran: Rerun, ordinary: Rerun) -> bool:
    """Whether both sides of every assertion moved with the input, as no written answer does."""
    usual = {output.name: output.sides for output in ordinary.recorded.outputs}
    sides = (zip(one.sides, usual.get(one.name, ()), strict=False) for one in ran.recorded.outputs)
    return all(now.rms != then.rms for pairs in sides for now, then in pairs)


def _has_nan(output: Output) -> bool:
    """Sides that have no error between them can miss only by both having a NaN."""
    return output.max >= INFINITE_ERROR or (output.missed == output.calls and not output.max)


def _is_off(own: Output | None) -> bool:
    return own is not None and bool(own.missed or own.differs or own.max >= INFINITE_ERROR)


def _ratio(output: Output, own: Output | None, precision: str) -> float:
    """Its error over the limit. Values that cancel keep the scale that the test's own have."""
    if _has_nan(output):
        return INFINITE_ERROR
    scale = max(_size(output), _size(own or output))
    if own is None or _size(own) <= RESIDUAL_FACTOR * own.rms * own.unit:
        scale = max(scale, 1.0)
    widest = max(TEST_ERROR_LIMITS.values())
    limit = max(TEST_ERROR_LIMITS.get(kind, widest) for kind in (output.dtype, precision))
    error = max(output.rms, output.max / MAX_FACTOR) * output.unit
    return float(f"{min(error / (scale * limit), INFINITE_ERROR):.3g}")


def _size(output: Output) -> float:
    return max((side.rms for side in output.sides), default=0.0)


def _describe(output: Output) -> str:
    if _has_nan(output):
        return "it meets a NaN or an Inf"
    largest, size = output.max * output.unit, _size(output)
    return f"its two sides are up to {largest:.2g} apart, among values of about {size:.2g}"


def _is_deliberate(error: BaseException, is_test_code: Callable[[str], bool]) -> bool:
    """Whether a `raise` or an `assert` of the package turned the input down."""
    while error.__cause__:
        error = error.__cause__
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or is_test_code(last.tb_frame.f_code.co_filename):
        return False
    module, code = str(last.tb_frame.f_globals.get("__name__")), last.tb_frame.f_code
    if module.partition(".")[0] in ("torch", "numpy", "unittest", "_pytest"):
        return code.co_name == "_check_with"  # That is `torch._check`.
    return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
