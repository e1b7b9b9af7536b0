"""Shows that tracing a case again would give the same graph, and that graph the same bits.

A trace rests on Python, which is the earlier run's, on how its custom ops are registered, and on
any native code that runs outside their kernels for a device. The graph then gives what it gave if
those kernels do, and an eager call shows that for the kernels that both call alike.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.calls.variant import Variant, call
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.invariants.custom_ops import BUILT_IN
from ulpwatch.engine.invariants.guards import GuardedAllocations, Margins
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.same_bits import hashes
from ulpwatch.engine.same_bits.libraries import Libraries
from ulpwatch.engine.tensors import digest
from ulpwatch.protocol.suites import Earlier

_DISPATCH_KEY = re.compile(r"^(\w+)(?:\[alias\])?: (fallthrough)?", re.MULTILINE)
#: Kernels that a tracer runs, and that an eager call may not.
_ONLY_TRACED = ("Functionalize", "CompositeImplicit", "Python", "PreDispatch")
#: Inductor's own ops stand in for ATen's.
_OF_TORCH = {*BUILT_IN, "inductor", "mkl", "mkldnn", "onednn"}


def registration(op: Any) -> str:
    """Its schema, its tags and the dispatch keys that have a kernel."""
    return f"{op._schema} {sorted(map(str, op.tags))} {_dispatch_keys(op)}"


def _dispatch_keys(op: Any) -> list[tuple[str, str]]:
    return sorted(_DISPATCH_KEY.findall(torch._C._dispatch_dump(op.name())))


def hash_in_eager(draws: Draws, groups: Sequence[Sequence[Sample]], steps: int) -> str:
    """The case, what its op gives, in guarded memory too, and how its custom ops are registered.

    It is empty if the op raises or writes out of bounds.
    """
    samples = [sample for group in groups for sample in group]
    ops, margins, guards = _Ops(), Margins(samples[0]), GuardedAllocations()
    with suppress(Exception):
        calls = [call(Variant(sample, steps, invariants=[ops])) for sample in samples]
        calls.append(call(Variant(samples[0], steps, margins.given, invariants=[guards])))
        guards.check(calls[-1])
        margins.check(calls[-1])
        return digest([hashes.of_case(draws, calls), *sorted(map(registration, ops.called))])
    return ""


def would_give_the_same(
    draws: Draws, groups: Sequence[Sequence[Sample]], steps: int, earlier: Earlier
) -> bool:
    """Whether a program for each group would give the earlier bits."""
    if hash_in_eager(draws, groups, steps) != earlier.bits.ordinary:
        return False
    return ops_traced_in_python([x[0] for x in groups], steps, earlier.libraries) is not None


def ops_traced_in_python(
    samples: Iterable[Sample], steps: int, names: Sequence[str]
) -> set[Any] | None:
    """The custom ops that are called, if the named libraries run only as their device's kernels."""
    outside = _OutsideKernels(libraries := Libraries(names))
    libraries.forget()
    with suppress(Exception):  # Tracing will meet it too, and explain it.
        for sample in samples:
            call(Variant(sample, steps, invariants=[outside]))
        keys = [key for op in outside.called for key, _ in _dispatch_keys(op)]
        has_run = outside.has_run or libraries.have_run()
        if not (has_run or any(key.startswith(_ONLY_TRACED) for key in keys)):
            return outside.called
    return None


def calls_kernels_as_eager_does(program: Program, sample: Sample, steps: int) -> bool:
    """It need not, as after `torch.compiler.is_compiling()` or a custom lowering."""
    with suppress(Exception):  # Another profiler may be running.
        ours = _kernel_calls(Variant(sample, steps, program=lambda _: program))
        eager = _kernel_calls(Variant(sample, steps))
        # A runtime that is never seen to call a kernel may reach them past the dispatcher.
        return ours <= eager and bool(ours or not eager)
    return False


def _kernel_calls(variant: Variant) -> set[str]:
    """Each custom op that is called, with its arguments' forms. A dispatch mode would stop Dynamo
    from using its compiled code.
    """
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        call(variant)
    found = set()
    for event in profile.kineto_results.events():
        op = re.fullmatch(r"(\w+)::\w+", event.name())
        if op and op[1] not in _OF_TORCH:
            layouts = event.structured_input_shapes(), event.structured_input_strides()
            found.add(f"{event.name()} {event.dtypes()} {layouts} {event.concrete_inputs()}")
    return found


class _Ops(DispatchMode):
    """Notes the custom ops that a call reaches."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.called: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace in BUILT_IN:
            return func(*args, **(kwargs or {}))
        self.called.add(func)
        return self.run_kernel(func, args, kwargs or {})

    def run_kernel(self, op: Any, args: Any, kwargs: Any) -> Any:
        return op(*args, **kwargs)

    def watching(self) -> AbstractContextManager[Any]:
        return self

    def check(self, seen: Observation) -> None:
        """It only records."""


class _OutsideKernels(_Ops):
    """Notes whether the libraries run on the way to a kernel, or as its fake kernel."""

    def __init__(self, libraries: Libraries) -> None:
        super().__init__()
        self._libraries, self.has_run = libraries, False

    def run_kernel(self, op: Any, args: Any, kwargs: Any) -> Any:
        mode = FakeTensorMode(
            shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False
        )
        mode.cache_enabled = False
        fake_args, fake_kwargs = pytree.tree_map_only(Tensor, mode.from_tensor, (args, kwargs))
        with mode:
            op(*fake_args, **fake_kwargs)
        self.has_run |= self._libraries.have_run()
        made = op(*args, **kwargs)
        self._libraries.forget()
        return made
