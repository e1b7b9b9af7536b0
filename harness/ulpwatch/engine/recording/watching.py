"""The hook that rewritten test code calls. It runs an operation, and records its two operands."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Real
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.recording.recorder import Comparison, Recorder
from ulpwatch.engine.recording.sides import between, is_approx, is_array, is_floating
from ulpwatch.engine.recording.syntax.comparisons import compared_parameters
from ulpwatch.engine.recording.syntax.marks import SAYS_IT_COMPARES, Mark, parse_mark

Function = Callable[..., Any]
#: An argument's position or keyword.
Place = int | str

_OPERATORS: dict[str, Function] = {
    "-": operator.sub,
    "*": operator.mul,
    "@": operator.matmul,
    "==": operator.eq,
    "!=": operator.ne,
}
#: Only their source suggests that these compare, so their operands may be unrelated.
_GUESSES = ("distance", "score", "signed", "product")
#: Cosines and decibels of close tensors are above this. A lower score is a distance that the test
#: wants to be large.
_LEAST_SCORE = 0.5
_DEFAULTS: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()
_UNWATCHED = "type('', (), {{'call': lambda _, f, m: f, 'operator': lambda _, s, m: {}[s]}})()"


class Hook:
    """Each method gives what the test then calls in place of its function or operator."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @hidden_from_dynamo
    def call(self, function: Function, text: str) -> Function:
        if torch.compiler.is_compiling() or not self._recorder.is_listening():
            return function
        mark = parse_mark(text)
        if mark.kind in ("check", "predicate") and not _compares(function, mark):
            return function
        return partial(self._run, function, mark)

    @hidden_from_dynamo
    def operator(self, symbol: str, text: str) -> Function:
        if torch.compiler.is_compiling() or not self._recorder.is_listening():
            return _OPERATORS[symbol]
        return partial(self._run, _OPERATORS[symbol], parse_mark(text))

    def __reduce__(self) -> tuple[Any, ...]:
        """A function that cloudpickle sends to another process must run there without ulpwatch."""
        return eval, (_UNWATCHED.format("operators"), {"operators": _OPERATORS})

    @hidden_from_dynamo
    def _run(self, function: Function, mark: Mark, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        recorder = self._recorder
        call = _Call(function, mark, args, kwargs, recorder.enclosing.get())
        if recorder.replacement:
            call.replace(recorder)
        calls, token = recorder.calls, recorder.enclosing.set(call)
        try:
            result = call.function(*call.args, **call.kwargs)
        except BaseException as error:
            # A helper that fails has compared its arguments. `pytest.fail` raises no `Exception`.
            has_failed = isinstance(error, Exception) or type(error).__name__ == "Failed"
            if has_failed and mark.kind == "check" and recorder.calls == calls:
                call.record(recorder, None, has_failed=True)
            raise
        finally:
            recorder.enclosing.reset(token)
        if recorder.calls == calls:  # Otherwise it is built on a comparison that was recorded.
            call.record(recorder, result)
        return result


class _Call:
    """One run of a marked operation. Little is worked out until it is known to be needed."""

    def __init__(
        self,
        function: Function,
        mark: Mark,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        outer: Any,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self._mark, self._outer = mark, outer
        self.label: str = outer.label if outer else mark.label
        self.differs: bool = mark.claim == "differs" or bool(outer and outer.differs)
        self.allows_misses = mark.claim == "near"

    def record(self, recorder: Recorder, result: Any, has_failed: bool = False) -> None:
        with suppress(Exception), torch._C.DisableTorchFunction():
            if not (places := self._places()):
                return
            a, b = map(self._values().get, places)
            kind = self._mark.kind
            if kind in ("distance", "score") and not _is_reduced(result, a):
                return
            rtol, atol = self._tolerances(a, b)
            recorder.comparison(
                lambda: (between(a, b), not has_failed and self._has_held(result)),
                rtol,
                atol,
                Comparison(
                    self.label,
                    "operator" if self.function in _OPERATORS.values() else "call",
                    differs=self.differs or (kind == "score" and _mean(result) < _LEAST_SCORE),
                    is_guess=kind in _GUESSES,
                    comes_first=kind == "check" and self._is_like_allclose(),
                ),
            )

    def replace(self, recorder: Recorder) -> None:
        with suppress(Exception):
            with torch._C.DisableTorchFunction():
                places, values = self._places(), self._values()
            if places:
                sides = recorder.replaced(values[places[0]], values[places[1]], self.label)
                values.update(zip(places, sides, strict=True))
                self.args = tuple(values[n] for n in range(len(self.args)))
                self.kwargs = {name: values[name] for name in self.kwargs}
                if -1 in places:
                    self.function = getattr(values[-1], self.function.__name__)

    def is_recorded_whole(self) -> bool:
        """A helper like `allclose` is one assertion, however it works inside."""
        is_whole = self._mark.kind == "check" and self._is_like_allclose() and self._places()
        return bool(is_whole or (self._outer and self._outer.is_recorded_whole()))

    def _values(self) -> dict[Place, Any]:
        owner = getattr(self.function, "__self__", None)
        found: dict[Place, Any] = {-1: owner} if is_array(owner) else {}
        return {**found, **dict(enumerate(self.args)), **self.kwargs}  # type: ignore[dict-item]

    def _places(self) -> list[Place]:
        """Where its two sides are. It is empty if there is nothing to record."""
        kind, function, values = self._mark.kind, self.function, self._values()
        places = [
            place
            for place, value in values.items()
            if not isinstance(value, str) and "tol" not in str(place)
        ]
        arrays = [place for place in places if is_array(values[place])]
        if kind in _GUESSES:
            places = arrays
        elif kind in ("check", "predicate") and not self._is_like_allclose():
            if names := _compared(function, self._mark):
                order = list(_parameters(function))
                places = [name if name in self.kwargs else order.index(name) for name in names]
            elif len(arrays) > 1:
                places = arrays
        if self.differs or len(places) < 2 or not self._is_pair(*map(values.get, places[:2])):
            return []
        return [] if self._outer and self._outer.is_recorded_whole() else places[:2]

    def _is_pair(self, a: Any, b: Any) -> bool:
        kind, floating = self._mark.kind, is_floating(a) or is_floating(b)
        if kind in _GUESSES:
            is_array_pair = a is not b and _count(a) > 1 and _have_one_shape(a, b)
            return is_array_pair and is_floating(a) and is_floating(b)
        if kind == "difference" and is_array(a) and is_array(b):
            return _have_one_shape(a, b)
        if kind == "equality" and not (_holds_numbers(a) and _holds_numbers(b)):
            return False
        # Two indices that may differ now and then have no distance worth following.
        if self._mark.claim == "near" and kind != "difference":
            return floating
        if floating or is_array(a) or is_array(b):
            return True
        return kind == "check" and self._is_like_allclose()

    def _has_held(self, result: Any) -> bool:
        if self._mark.claim == "near" or self._mark.kind == "check":
            return True
        if self.function is operator.ne:
            return not (result.any() if is_array(result) else result)
        return bool(result.all() if is_array(result) else result)

    def _is_like_allclose(self) -> bool:
        """Such a function takes the two sides first."""
        has_tolerances = {"rtol", "atol"} <= _parameters(self.function).keys()
        return has_tolerances and _says_it_compares(self.function, self._mark)

    def _tolerances(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Both are None where only the test's own arithmetic knows them."""
        for approx in filter(is_approx, (a, b)):
            rtol = 1e-6 if approx.rel is None and approx.abs is None else approx.rel
            return rtol, 1e-12 if approx.abs is None else approx.abs
        parameters = _parameters(self.function)
        given = parameters | dict(zip(parameters, self.args, strict=False)) | self.kwargs
        rtol = given.get("rtol", given.get("rel_tol"))
        atol = given.get("atol", given.get("abs_tol", given.get("delta")))
        name = self._mark.label.partition("(")[0].lower()
        is_exact = self._mark.kind == "equality" or (
            name.endswith(("equal", "eq")) and "almost" not in name and "approx" not in name
        )
        if is_exact and self._mark.claim == "holds" and rtol is None and atol is None:
            return 0.0, 0.0
        return rtol, atol


def _compares(function: Function, mark: Mark) -> bool:
    return _says_it_compares(function, mark) or bool(_compared(function, mark))


def _says_it_compares(function: Function, mark: Mark) -> bool:
    if SAYS_IT_COMPARES.search(mark.label.partition("(")[0]):
        return True
    inner = function.func if isinstance(function, partial) else function
    return inspect.isroutine(inner) and bool(
        SAYS_IT_COMPARES.search(getattr(inner, "__name__", ""))
    )


def _compared(function: Any, mark: Mark) -> tuple[str, ...]:
    if type(function) is partial:
        function = function.func
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is FunctionType:
        function = inspect.unwrap(function)
    if type(function) is not FunctionType:
        return ()
    return compared_parameters(function.__code__, mark.kind == "predicate")


def _parameters(function: Function) -> dict[str, Any]:
    """Each parameter's default. Reading a signature takes longer than a small comparison."""
    key = getattr(function, "__func__", function)
    try:
        if key not in _DEFAULTS:
            _DEFAULTS[key] = {}
            for name, one in inspect.signature(function).parameters.items():
                _DEFAULTS[key][name] = None if one.default is one.empty else one.default
        return _DEFAULTS[key]
    except (TypeError, ValueError):  # Most builtins have no signature.
        return {}


def _have_one_shape(a: Any, b: Any) -> bool:
    """Apart from leading dimensions of size 1. `x - x.mean(-1, keepdim=True)` compares nothing."""
    ends = zip(reversed(a.shape), reversed(b.shape), strict=False)
    return _count(a) == _count(b) and all(one == other for one, other in ends)


def _is_reduced(result: Any, side: Any) -> bool:
    """The op under test may take two tensors too, but it does not reduce them."""
    return _count(result) < _count(side) if is_array(result) else isinstance(result, Real)


def _holds_numbers(value: Any) -> bool:
    """Converting anything else to an array might run the package's code."""
    return is_array(value) or is_floating(value) or isinstance(value, Real) or is_approx(value)


def _count(value: Any) -> int:
    return math.prod(value.shape) if is_array(value) else 1


def _mean(value: Any) -> float:
    if isinstance(value, torch.Tensor):
        value = value.detach()
    return float(value.mean() if is_array(value) else value)
