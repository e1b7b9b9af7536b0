"""`torch.library.opcheck` on every custom op that the case calls, in forward or backward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.device_faults import watching
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.tensors import copy_leaves
from ulpwatch.report import BROKEN_PROMISE, ProbeStatus

_BUILT_IN = {"aten", "prim", "prims", "profiler"}
_TESTS = (
    "test_schema",
    "test_autograd_registration",
    "test_faketensor",
    "test_aot_dispatch_dynamic",
)
#: Errors from opcheck's own arithmetic on the outputs: fp8 ones, or an integer one that is first.
_OWN_LIMITS = ("not implemented for 'Float8", "can't be cast to the desired output type")


class _Calls(DispatchMode):
    """Keeps a copy of the arguments of each custom op's first call."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.first: dict[Any, tuple[list[Any], pytree.TreeSpec]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in _BUILT_IN and func not in self.first:
            leaves, structure = pytree.tree_flatten((args, kwargs or {}))
            self.first[func] = copy_leaves(leaves), structure
        return func(*args, **(kwargs or {}))


class _Differentiated(TorchFunctionMode):
    """Notes the ops that are called with autograd on. One called from a backward needs none."""

    def __init__(self) -> None:
        self.ops: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_grad_enabled():
            self.ops.add(getattr(func, "overloadpacket", func))
        return func(*args, **(kwargs or {}))


def probe(context: ProbeContext) -> ProbeStatus:
    # Tracing is slow, and at further sizes it is the fake kernel that may go wrong.
    others = [sample for sample in context.each_size() if sample.label != context.sample.label]
    called = _check_calls(context, context.sample, _TESTS)
    for sample in others:
        called |= _check_calls(context, sample, _TESTS[:-1])
    return "pass" if called else "skipped"


def _check_calls(context: ProbeContext, sample: Sample, tests: Sequence[str]) -> bool:
    calls, differentiated = _Calls(), _Differentiated()

    @contextmanager
    def recording() -> Iterator[None]:
        with differentiated, calls:
            yield

    program = Program(sample.pair.case.op, sample.pair.state, context=recording)
    context.attempt("while its ops are recorded", sample, program=program)
    faults = []
    for op, (leaves, structure) in calls.first.items():
        context.stage(f"the opcheck probe, on {op}")
        if op.overloadpacket not in differentiated.ops:
            leaves = [x.detach() if isinstance(x, Tensor) else x for x in leaves]
        if problem := _opcheck(context, op, leaves, structure, tests):
            if torch.Tag.pt2_compliant_tag in op.tags:
                raise Fault(BROKEN_PROMISE, f"{op} is tagged pt2_compliant and fails {problem}")
            faults.append(f"{op} fails {problem}")
    if faults:
        raise context.fault(faults[0])
    return bool(calls.first)


def _opcheck(
    context: ProbeContext,
    op: Any,
    leaves: list[Any],
    structure: pytree.TreeSpec,
    tests: Sequence[str],
) -> str | None:
    # The last test compares values with assert_close, which these ops cannot promise to meet.
    unsteady = context.case.random or context.case.nondeterministic
    for test in tests:
        args, kwargs = pytree.tree_unflatten(copy_leaves(leaves), structure)
        try:
            with watching(context.draws.device):
                torch.library.opcheck(op, args, kwargs, test_utils=test)
        except ImportError as error:
            context.notes.append(f"opcheck cannot run here: {summary(error)}")
            return None
        except Exception as error:
            cause = error.__cause__ or error
            if unsteady and test == _TESTS[-1] and isinstance(cause, AssertionError):
                continue
            if not any(words in str(cause) for words in _OWN_LIMITS):
                return f"{test}: {summary(cause)}"
            context.notes.append(f"opcheck's {test} cannot handle the dtypes of {op}")
    return None
