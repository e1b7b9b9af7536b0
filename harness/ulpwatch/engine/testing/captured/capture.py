"""Finds the calls of one op in a test that runs again, and turns a call into a sample."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ulpwatch.engine.cases.arguments import argument_names
from ulpwatch.engine.cases.pairing import OpPair
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.kernels.calls import KernelCall, Kernels
from ulpwatch.engine.kernels.package import Owner, Package
from ulpwatch.engine.tensors import copy_leaves, named_leaves
from ulpwatch.suite import Case

OnCall = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], None]


@contextmanager
def intercepting(op: str, package: Package, kernels: Kernels, on_call: OnCall) -> Iterator[None]:
    """Gives `on_call` each call that a test is about to make of the op.

    It runs in the test's place, so the test's patches, autocast and other contexts hold for it.
    """

    def on_kernel(call: KernelCall) -> None:
        if call.name == op and call.function and package.is_a_test(call.caller):
            sys.settrace(before)  # The op is no function, and tracing would slow its checks.
            on_call(call.function, call.args, call.kwargs)

    def on_frame(frame: FrameType, event: str, _: object) -> None:
        if codes and id(frame.f_code) not in codes:  # It is asked of every call that Python makes.
            return
        if package.owner(frame) is Owner.PACKAGE and package.is_a_test(frame.f_back):
            found = functions or _with_wrapped(_named(op))  # The test itself may import the op.
            if any(_is_running(function, frame) for function in found):
                on_call(found[0], *_arguments(frame))

    functions = _with_wrapped(_named(op))
    codes = {id(function.__code__) for function in functions}
    before, kernels.listener = sys.gettrace(), on_kernel
    if not op.startswith("torch.ops."):
        sys.settrace(on_frame)
    try:
        yield
    finally:
        sys.settrace(before)
        kernels.listener = None


def _named(op: str) -> object:
    module, attributes = op, list[str]()
    while module and module not in sys.modules:
        module, _, attribute = module.rpartition(".")
        attributes.insert(0, attribute)
    if module == op:  # A function may have the name of a module beside it.
        module, _, attribute = op.rpartition(".")
        attributes = [attribute]
    found: object = sys.modules.get(module)
    for attribute in attributes:
        found = inspect.getattr_static(found, attribute, None)
    return found


def _with_wrapped(function: object) -> list[FunctionType]:
    """A function and those that it decorates, from the outside in."""
    found: list[object] = []
    while function is not None and not any(function is one for one in found):
        found.append(function)
        function = getattr(function, "__wrapped__", None)
    return [one for one in found if isinstance(one, FunctionType)]


def _is_running(function: FunctionType, frame: FrameType) -> bool:
    """The wrappers that one decorator makes share their code, and differ in their closures."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    return frame.f_code is code and all(
        name not in frame.f_locals or frame.f_locals[name] is cell.cell_contents
        for name, cell in cells
    )


def _arguments(frame: FrameType) -> tuple[tuple[Any, ...], dict[str, Any]]:
    found, positional = inspect.getargvalues(frame), frame.f_code.co_argcount
    values = found.locals
    args = [values[name] for name in found.args[:positional]]
    kwargs = {name: values[name] for name in found.args[positional:]}
    if found.varargs:
        args += values[found.varargs]
    if found.keywords:
        kwargs |= values[found.keywords]
    return tuple(args), kwargs


@dataclass(frozen=True, eq=False)
class _Captured(Sample):
    """Its arguments may be objects that a call changes, such as a cache, so each gets copies."""

    def with_fresh_generators(self, leaves: Sequence[Any]) -> list[Any]:
        return [leaf if isinstance(leaf, Tensor) else _copied(leaf) for leaf in leaves]


def _copied(value: Any) -> Any:
    with suppress(Exception):  # A process group or a stream has no copy, and needs none.
        return copy.deepcopy(value)
    return value


def sample_of(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], seed: int
) -> Sample:
    """It shares no tensor with the test. The op is its own reference."""
    if args and isinstance(args[0], nn.Module) and isinstance(function, FunctionType):
        function, args = MethodType(function, copy.deepcopy(args[0])), args[1:]
    case = Case(function, function, args, kwargs)
    leaves, structure = pytree.tree_flatten((args, kwargs))
    trees = [*zip(argument_names(case), args, strict=False), *kwargs.items()]
    names = tuple(name for root, tree in trees for name, _ in named_leaves(tree, root))
    module = getattr(function, "__self__", None)
    held = module.parameters() if isinstance(module, nn.Module) else ()
    devices = (x.device for x in (*held, *leaves) if isinstance(x, Tensor) and not x.is_cpu)
    pair = OpPair(case, next(devices, torch.device("cpu")))
    return _Captured(pair, tuple(copy_leaves(leaves)), structure, names, seed)
