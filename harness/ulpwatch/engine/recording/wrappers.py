"""Wraps the functions that tests compare and time with. Each returns just what it did before."""

from __future__ import annotations

import inspect
import statistics
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.jit._builtins import _register_builtin
from torch.overrides import handle_torch_function, has_torch_function
from torch.testing._comparison import NumberPair

from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.on_import import wrap_on_import
from ulpwatch.engine.recording.difference import Difference, of_numbers
from ulpwatch.engine.recording.recorder import Recorder
from ulpwatch.engine.recording.sides import between

Function = Callable[..., Any]

_DEFAULT_RTOL, _DEFAULT_ATOL = 1e-5, 1e-8


def wrap_libraries(recorder: Recorder) -> None:
    """Call it before any test is imported, so that `from … import` gets the wrapped functions.

    `assert_close` itself stays as it is. It hands each pair of tensors to `torch.isclose`, with
    the tolerances that it chose, and each pair of numbers to `NumberPair`.
    """
    for name in ("isclose", "allclose"):
        function = _closeness(getattr(torch, name), recorder)
        function.__qualname__ = name  # So that a graph that calls it can be pickled.
        _register_builtin(function, f"aten::{name}")  # For TorchScript.
        setattr(torch, name, function)
        setattr(Tensor, name, _closeness(getattr(Tensor, name), recorder))
    NumberPair.compare = _numbers(NumberPair.compare, recorder)  # type: ignore[method-assign]
    wrap_on_import("numpy.testing", "assert_allclose", lambda f: _assertion(f, recorder))
    wrap_on_import("triton.testing", "do_bench", lambda f: _do_bench(f, recorder))


def _closeness(original: Function, recorder: Recorder) -> Function:
    @wraps(original)
    @hidden_from_dynamo
    def closeness(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        # A subclass or a mode knows the function by its public name, which is now this one's.
        if has_torch_function(args):
            return handle_torch_function(closeness, args, *args, **kwargs)
        if recorder.replacement:
            args, kwargs = _replaced(recorder, ("input", "other"), args, kwargs)
        result = original(*args, **kwargs)
        given = dict(zip(("input", "other", "rtol", "atol"), args, strict=False), **kwargs)

        def measure() -> tuple[Difference | None, bool]:
            held = result if isinstance(result, bool) else bool(result.all())
            return between(given["input"], given["other"]), held

        rtol, atol = given.get("rtol", _DEFAULT_RTOL), given.get("atol", _DEFAULT_ATOL)
        recorder.comparison(measure, rtol, atol)
        return result

    return closeness


def _numbers(original: Function, recorder: Recorder) -> Function:
    @wraps(original)
    @hidden_from_dynamo
    def compare(pair: Any) -> None:
        __tracebackhide__ = True
        held = False
        if recorder.replacement:
            pair.actual, pair.expected = recorder.replaced(pair.actual, pair.expected)
        try:
            original(pair)
            held = True
        finally:
            recorder.comparison(
                lambda: (of_numbers(pair.actual, pair.expected), held), pair.rtol, pair.atol
            )

    return compare


def _assertion(original: Function, recorder: Recorder) -> Function:
    """For a function that takes the two sides first, and raises unless they are close."""
    parameters = inspect.signature(original).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    first, second, *_ = parameters

    @wraps(original)
    @hidden_from_dynamo
    def assertion(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        if recorder.replacement:
            args, kwargs = _replaced(recorder, (first, second), args, kwargs)
        held, calls = False, recorder.calls
        try:
            result = original(*args, **kwargs)
            held = True
            return result
        finally:
            if recorder.calls == calls:  # Otherwise it is built on a comparison that was recorded.
                given = defaults | dict(zip(parameters, args, strict=False)) | kwargs
                recorder.comparison(
                    lambda: (between(given[first], given[second]), held),
                    given["rtol"],
                    given["atol"],
                )

    return assertion


def _replaced(
    recorder: Recorder, names: tuple[str, str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    given = dict(zip(names, args, strict=False), **kwargs)
    others = {name: value for name, value in kwargs.items() if name not in names}
    return (*recorder.replaced(given[names[0]], given[names[1]]), *args[2:]), others


def _do_bench(original: Function, recorder: Recorder) -> Function:
    signature = inspect.signature(original)

    @wraps(original)
    @hidden_from_dynamo
    def do_bench(*args: Any, **kwargs: Any) -> Any:
        was_on, recorder.on = recorder.on, False
        try:
            result = original(*args, **kwargs)
        finally:
            recorder.on = was_on
        times = result if isinstance(result, list | tuple) else [result]
        if quantiles := signature.bind(*args, **kwargs).arguments.get("quantiles"):
            times = [min(zip(quantiles, times, strict=False), key=lambda q: abs(q[0] - 0.5))[1]]
        recorder.timing([statistics.median(times) / 1e3] if times else [])
        return result

    return do_bench
