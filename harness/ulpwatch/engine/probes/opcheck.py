"""`torch.library.opcheck` on every custom op that the case calls, in forward or backward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.device_faults import watching
from ulpwatch.engine.errors import summary
from ulpwatch.engine.invariants.custom_ops import FirstCalls
from ulpwatch.engine.probes.context import ProbeContext, unjudged
from ulpwatch.engine.same_bits import traces
from ulpwatch.report import BROKEN_PROMISE

TESTS = (
    "test_schema",
    "test_autograd_registration",
    "test_faketensor",
    "test_aot_dispatch_dynamic",
)
#: Errors from opcheck's own arithmetic on the outputs: fp8 ones, or an integer one that is first.
_OWN_LIMITS = ("not implemented for 'Float8", "can't be cast to the desired output type")


def probe(context: ProbeContext) -> None:
    _check_calls(context, context.sample, TESTS)
    for sample in context.each_size():
        # Tracing is slow, and at further sizes it is the fake kernel that may go wrong.
        if sample.label != context.sample.label:
            _check_calls(context, sample, TESTS[:-1])


def _check_calls(context: ProbeContext, sample: Sample, tests: Sequence[str]) -> None:
    calls = FirstCalls()
    recorded = context.variant(sample, invariants=[calls])
    context.attempt("while its ops are recorded", recorded, unjudged)
    is_unsteady = context.case.random or context.case.nondeterministic
    registered = sorted(map(traces.registration, calls.ops))

    @cache
    def would_trace_alike() -> bool:
        assert context.earlier is not None
        steps, libraries = context.case.steps, context.earlier.libraries
        return traces.ops_traced_in_python([sample], steps, libraries) is not None

    for op in calls.ops:
        context.stage(f"the opcheck probe, on {op}")
        is_tagged = torch.Tag.pt2_compliant_tag in op.tags
        subject = f"{op} is tagged pt2_compliant and" if is_tagged else str(op)
        for test in tests:
            what, notes = f"with {test} on {op}{sample.at}", list[str]()
            fact = f"{what} passes, with {registered}"
            if test == TESTS[-1] and context.verdicts.held_before(fact, would_trace_alike):
                context.record(what)
                continue
            cause = failure(op, calls, test, sample.pair.device, is_unsteady, notes)
            if test == TESTS[-1] and not (cause or notes):
                context.verdicts.keep(fact)
            context.probed.notes += notes
            problem = f"{subject} fails {test}: {summary(cause)}" if cause else ""
            faults = [BROKEN_PROMISE] if is_tagged else []
            context.record(what, problem, faults)


def failure(
    op: Any, calls: FirstCalls, test: str, device: torch.device, is_unsteady: bool, notes: list[str]
) -> BaseException | None:
    """Why the op fails one of opcheck's tests. If that cannot run, it adds to `notes`."""
    args, kwargs = calls.arguments(op)
    try:
        with watching(device):
            torch.library.opcheck(op, args, kwargs, test_utils=test)
    except ImportError as error:
        notes.append(f"opcheck cannot run here: {summary(error)}")
    except Exception as error:
        cause = error.__cause__ or error
        # The last test compares values with assert_close, which these ops cannot promise to meet.
        if is_unsteady and test == TESTS[-1] and isinstance(cause, AssertionError):
            return None
        if not any(words in str(cause) for words in _OWN_LIMITS):
            return cause
        notes.append(f"opcheck's {test} cannot handle the dtypes of {op}")
    return None
