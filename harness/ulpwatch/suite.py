"""What a suite's author writes: `check`, `benchmark`, `Case` and `Dynamic`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

from ulpwatch.derived import parse_input
from ulpwatch.report import Kind

_Function = TypeVar("_Function", bound=Callable[..., "Case"])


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
        budget: The rms error, in ULP, above which an output fails. It replaces the derived one.
        modes: The modes that this case runs in, in place of the config's.
        steps: How many times to run forward, backward and the optimizer.
        optimizer: Makes an optimizer from a list of parameters, for the op and the reference
            alike. It leaves alone what has no gradient, so an op may update its own weights in
            backward. With several steps the default is SGD at a rate of 0.01.
        known_failure: Why the case fails, or a mapping from the failing modes to their reasons.
        device: The type of device that the case needs, such as "cuda".
        capability: The lowest CUDA compute capability that the case needs, such as (9, 0).
        skip_probes: The names of probes to leave out.
        legal: Takes the case's arguments, and says whether the op accepts them. A derived input
            that it rejects is not tried.
        derived_input: The name of a derived input on which the op must be right too. `at` sets it.
        cuda_graph: The op claims that a CUDA graph can capture it.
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
        if self.legal is not None and not callable(self.legal):
            raise TypeError(f"Case: legal must be callable, not a {type(self.legal).__name__}")
        if self.derived_input is not None:
            parse_input(self.derived_input)

    def at(self, derived_input: str, mode: str = "eager") -> Case:
        """This case in one mode, failing unless the op is right on that derived input too."""
        return replace(self, derived_input=derived_input, modes=(mode,))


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
