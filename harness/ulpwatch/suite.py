"""What a suite's author writes: `check`, `benchmark`, `Case` and `Dynamic`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

from ulpwatch.names import unknown_name
from ulpwatch.report import Kind
from ulpwatch.trial import parse_input

_Function = TypeVar("_Function", bound=Callable[..., "Case"])

#: The types that `computes_in` takes, each with its short names.
_INNER_TYPES = {
    "tf32": (),
    "bfloat16": ("bf16",),
    "float16": ("fp16",),
    "float8_e4m3fn": ("fp8_e4m3", "e4m3", "fp8", "fp8_e4m3fn", "float8_e4m3"),
    "float8_e5m2": ("fp8_e5m2", "e5m2"),
    "float8_e4m3fnuz": (),
    "float8_e5m2fnuz": (),
}


class Dynamic:
    """A parameter with several values in one case: traced at the first, replayed at the others."""

    def __init__(self, *values: Any) -> None:
        if not values:
            raise ValueError("Dynamic needs at least one value")
        self.values = values

    def __repr__(self) -> str:
        return f"Dynamic({', '.join(map(repr, self.values))})"


@dataclass(frozen=True, eq=False)
class Case:
    """An op, the plain PyTorch reference that says what it should compute, and their arguments.

    `op` and `reference` are callables or modules. A module's parameters and buffers are copied to
    the reference's of the same names, and compared after the call as outputs are.

    Attributes:
        exact: Every result must equal the reference's, rounded to the result's dtype.
        nondeterministic: The bits may differ between two calls, as with atomic adds.
        random: The op draws random numbers, so only its distribution is compared.
        budget: The rms error, in ULP, above which an output fails. It replaces the derived one,
            and the limits on the largest errors widen with it.
        overwrites: The arguments that forward or backward may write over, by name or position.
            "output" and "grad of output" name what backward gets besides.
        compare: Takes what the op or the reference returns, and gives what is to be compared.
        structured: The arguments whose values have a structure, so that they are never edited.
        approximate: The op only approximates its reference, to this relative rms error.
        computes_in: The op rounds to this narrower type inside, such as "tf32" or "bf16".
        modes: The modes that this case runs in, in place of the config's.
        steps: How many times to run forward, backward and the optimizer.
        optimizer: Makes an optimizer from a list of parameters, for the op and the reference
            alike. It leaves alone what has no gradient, so an op may update its own weights in
            backward. With several steps the default is SGD at a rate of 0.01.
        known_failure: Why the case fails, or a mapping from each failing mode or device to why.
        device: The type of device that the case needs, such as "cuda".
        capability: The lowest CUDA compute capability that the case needs, such as (9, 0).
        skip_probes: The names of probes to leave out.
        legal: Takes the case's arguments, and says whether the op accepts them. A derived input
            that it rejects is not tried.
        derived_input: The name of a derived input on which the op must be right too. `at` sets it.
        cuda_graph: The op claims that a CUDA graph can capture it, and be replayed on other data.
        batch_invariant: The op claims that a row has the same bits in a batch of any size.
        bytes: What a benchmark reads and writes in forward, or a mapping from direction to that.
        flops: A benchmark's floating-point operations, in the same form.
    """

    op: Callable[..., Any]
    reference: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    exact: bool = False
    nondeterministic: bool = False
    random: bool = False
    budget: float | None = None
    modes: Sequence[str] | None = None
    steps: int = 1
    optimizer: Callable[[list[Any]], Any] | None = None
    known_failure: str | Mapping[str, str] | None = None
    device: str | None = None
    capability: tuple[int, int] | None = None
    skip_probes: Sequence[str] = ()
    cuda_graph: bool = False
    bytes: int | Mapping[str, int] | None = None
    flops: int | Mapping[str, int] | None = None
    legal: Callable[..., object] | None = None
    derived_input: str | None = None
    overwrites: Sequence[str | int] = ()
    compare: Callable[[Any], Any] | None = None
    structured: Sequence[str | int] = ()
    approximate: float | None = None
    computes_in: Any = None
    batch_invariant: bool = False

    def __post_init__(self) -> None:
        for name in ("op", "reference"):
            if not callable(value := getattr(self, name)):
                raise TypeError(f"Case: {name} must be callable, not a {type(value).__name__}")
        if not isinstance(self.args, tuple | list):
            raise TypeError(
                f"Case: args must be a tuple, not a {type(self.args).__name__}; write args=(x,)"
            )
        for name in ("modes", "skip_probes"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
        if self.modes is not None and not self.modes:
            raise ValueError("Case: modes is empty, so the case would never run")
        if self.steps < 1:
            raise ValueError(f"Case: steps must be at least 1, not {self.steps}")
        if self.budget is not None and not 0 < self.budget < math.inf:
            raise ValueError(f"Case: budget must be a positive number of ULP, not {self.budget}")
        known = self.known_failure
        reasons = list(known.values()) if isinstance(known, Mapping) else [known]
        if known is not None and not all(isinstance(r, str) and r.strip() for r in reasons):
            raise ValueError("Case: known_failure needs a reason in words")
        for name in ("legal", "compare"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"Case: {name} must be callable, not a {type(value).__name__}")
        if self.derived_input is not None:
            parse_input(self.derived_input)
        for name in ("overwrites", "structured"):
            object.__setattr__(self, name, _arguments(name, getattr(self, name)))
        if self.computes_in is not None:
            object.__setattr__(self, "computes_in", _inner_type(self.computes_in))
        self._check_leeway()

    def _check_leeway(self) -> None:
        share = self.approximate
        if share is not None and not (isinstance(share, int | float) and 0 < share < 1):
            raise ValueError(
                f"Case: approximate must be a share between 0 and 1, such as 0.02, not {share!r}"
            )
        for one, other in [
            ("approximate", "budget"),
            ("approximate", "exact"),
            ("approximate", "random"),
            ("computes_in", "exact"),
            ("batch_invariant", "random"),
            ("batch_invariant", "nondeterministic"),
        ]:
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"Case: {one} and {other} exclude each other")

    def at(self, derived_input: str, mode: str = "eager") -> Case:
        """This case in one mode, failing unless the op is right on that derived input too."""
        return replace(self, derived_input=derived_input, modes=(mode,))


def _arguments(option: str, value: Any) -> tuple[str | int, ...]:
    entries = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    for entry in entries:
        if type(entry) not in (str, int):
            raise TypeError(
                f'Case: {option} takes names or positions, as in {option}=["x"], '
                f"not a {type(entry).__name__}"
            )
    return entries


def _inner_type(value: Any) -> str:
    wanted = str(value).strip().lower().removeprefix("torch.")
    for name, short in _INNER_TYPES.items():
        if wanted in (name, *short):
            return name
    usual = ("tf32", "bf16", "fp16", "fp8_e4m3", "fp8_e5m2")
    if wanted in ("fp32", "float32", "fp64", "float64"):
        raise ValueError(f"Case: computes_in takes a narrower type: {', '.join(usual)}")
    raise ValueError(f"Case: computes_in names an {unknown_name('type', wanted, usual)}")


@dataclass(frozen=True)
class Declaration:
    """A function marked as a check or a benchmark, with its parameter grid."""

    kind: Kind
    build: Callable[..., Case]
    grid: Mapping[str, Any]


_recorders: list[list[Declaration]] = []


@contextmanager
def recording() -> Iterator[list[Declaration]]:
    """Gathers the declarations made inside the block, even those that a later one shadows."""
    _recorders.append([])
    try:
        yield _recorders[-1]
    finally:
        _recorders.pop()


def _declare(kind: Kind, build: _Function | None, grid: Mapping[str, Any]) -> Any:
    def mark(function: _Function) -> _Function:
        if not callable(function):
            raise TypeError(f"{kind} takes its grid as keywords, as in @{kind}(cols=[7, 1024])")
        if _recorders:
            _recorders[-1].append(Declaration(kind, function, grid))
        return function

    return mark if build is None else mark(build)


def check(build: _Function | None = None, /, **grid: Any) -> Any:
    """Marks a function that returns a `Case`. Each value of a list in `grid` gives one case."""
    return _declare("check", build, grid)


def benchmark(build: _Function | None = None, /, **grid: Any) -> Any:
    """Like `check`, for a case that is timed beside its reference."""
    return _declare("benchmark", build, grid)
