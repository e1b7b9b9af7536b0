"""Records the custom ops that a call reaches, so that their registrations can be tested."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_utils import CrossRefFakeMode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.tensors import copy_leaves, is_plain

BUILT_IN = {"aten", "prim", "prims", "profiler"}


class FirstCalls(DispatchMode):
    """Keeps a copy of the arguments of each custom op's first call."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._first: dict[Any, tuple[list[Any], pytree.TreeSpec]] = {}
        self._differentiated = _Differentiated()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in BUILT_IN and func not in self._first:
            leaves, structure = pytree.tree_flatten((args, kwargs or {}))
            self._first[func] = copy_leaves(leaves), structure
        return func(*args, **(kwargs or {}))

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._differentiated, self:
            yield

    def check(self, seen: Observation) -> None:
        """It only records. The opcheck probe runs the tests, each as a variant of its own."""

    @property
    def ops(self) -> list[Any]:
        return list(self._first)

    def arguments(self, op: Any) -> Any:
        """Fresh copies, as `args` and `kwargs`."""
        leaves, structure = self._first[op]
        if op.overloadpacket not in self._differentiated.ops:
            leaves = [x.detach() if isinstance(x, Tensor) else x for x in leaves]
        return pytree.tree_unflatten(copy_leaves(leaves), structure)


class _Differentiated(TorchFunctionMode):
    """Notes the ops that are called with autograd on. One called from a backward needs none."""

    def __init__(self) -> None:
        self.ops: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_grad_enabled():
            self.ops.add(getattr(func, "overloadpacket", func))
        return func(*args, **(kwargs or {}))


class FakeKernels(DispatchMode):
    """Runs opcheck's `test_faketensor` on each custom op's first call, as part of that call.

    Attributes:
        forms: All that the test looks at in each of those calls, apart from the fake kernel.
    """

    def __init__(self, trusted: Collection[Any] = ()) -> None:
        """Of the `trusted` ops it only notes the forms."""
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.trusted, self.forms = trusted, list[str]()
        self._errors: dict[Any, Exception | None] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace in BUILT_IN or func in self._errors:
            return func(*args, **(kwargs or {}))
        self._errors[func], given = None, _forms((args, kwargs))
        made = self._run(func, types, args, kwargs)
        self.forms.append(f"{func} {given} {_forms((args, kwargs, made))}")
        return made

    def _run(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in self.trusted:
            try:
                return CrossRefFakeMode().__torch_dispatch__(func, types, args, kwargs)
            except Exception as error:
                self._errors[func] = error
        return func(*args, **(kwargs or {}))  # If the error was the real kernel's, it comes again.

    def watching(self) -> AbstractContextManager[Any]:
        return self

    def check(self, seen: Observation) -> None:
        for op, error in self._errors.items():
            if error is not None:
                raise Fault("opcheck", f"{op} fails test_faketensor: {summary(error)}")


def _forms(values: Any) -> str:
    """All but the tensors' elements. Storages are numbered, to show which tensors share one."""
    storages: dict[int, int] = {}

    def form(x: Tensor) -> object:
        if not is_plain(x):
            return type(x), x.layout, x.dtype, x.dim()
        storage = storages.setdefault(x.untyped_storage()._cdata, len(storages))
        return x.device, x.dtype, x.shape, x.stride(), x.storage_offset(), storage

    return repr(pytree.tree_map_only(Tensor, form, values))
