"""The part of a report that describes the error of one tensor. `ulpwatch.report` offers it."""

from __future__ import annotations

from dataclasses import dataclass, field

#: Stands for an infinite error, such as a NaN where the reference has a number. Every figure in a
#: report is finite, because neither JSON nor the databases can hold anything else.
INFINITE_ERROR = 1e30


@dataclass(frozen=True)
class Approximation:
    """How far a tensor lies from a reference that it only approximates, as shares of its size.

    Attributes:
        rms: The root mean square of the error, over that of the reference.
        noise: The standard error of `rms` that comes from sampling.
        channel: The highest `rms` of any one index along any dimension.
        where: That channel, as in "[:, 127]".
        peak: The largest error of one element.
    """

    rms: float
    noise: float = 0.0
    channel: float = 0.0
    where: str = ""
    peak: float = 0.0


@dataclass(frozen=True)
class Figures:
    """How far a tensor lies from the fp64 reference, in ULP widened by each element's conditioning.

    Attributes:
        rms: The root mean square, with errors clipped at their 99th percentile.
        max: The largest error.
        bias: The mean of the clipped errors, negative when they point toward zero.
        peak: The largest error in a looser unit that cancellation cannot inflate.
        rms_noise: The standard error of `rms` that comes from sampling.
        bias_noise: The same for `bias`.
        approximation: Relative figures, if the case allows an error that rounding cannot explain.
    """

    rms: float = 0.0
    max: float = 0.0
    bias: float = 0.0
    peak: float = 0.0
    rms_noise: float = 0.0
    bias_noise: float = 0.0
    approximation: Approximation | None = None


@dataclass(frozen=True)
class Detail:
    """Where an output's error lies, at a bounded size.

    Attributes:
        shape: The tensor's shape in the draw that holds the worst element.
        index: The worst element.
        value: What the op gave there, as text, since it may be NaN, complex or a large integer.
        reference: What the reference gave there.
        histogram: How many elements have an error up to each of `HISTOGRAM_EDGES`, then above.
        map: The largest error in each of up to 8 by 8 blocks. Columns follow the last dimension.
    """

    shape: tuple[int, ...]
    index: tuple[int, ...]
    value: str
    reference: str
    histogram: tuple[int, ...]
    map: tuple[tuple[float, ...], ...]


HISTOGRAM_EDGES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 256.0, 4096.0, 65536.0, 1e9)


@dataclass(frozen=True)
class Side:
    """One of the two things that an assertion of a pytest test compares.

    Attributes:
        rms: The root mean square of its values.
        values: A few of them, which show whether the test's inputs changed.
        fits: The narrowest floating-point type that holds them.
        bits: How many significant bits they use, or 0 if that was not measured.
    """

    rms: float
    values: tuple[float, ...]
    fits: str
    bits: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Output(Figures):
    """One output, gradient or piece of changed state, over all the draws of a case.

    For a pytest test it is one assertion. Its error is then the distance between the two `sides`,
    and its `budget` is the test's own tolerance.

    Attributes:
        digest: A hash of the bits.
        count: How many elements the figures rest on.
        plain: The figures of the reference run at working precision, where it can be.
        budget: The `rms` above which this output fails.
        checksum: A projection of the reference's values, which shows whether the reference changed.
        detached: The op's output carries no gradient, though the reference's does.
        accepted: The level that earlier comparisons carried forward, so that small steps add up.
        computes_in: The narrower type whose ULP the figures are in, if the case declares one.
        unit: For an assertion, the size of one ULP in the values' own units.
        calls: How often the test made an assertion.
        missed: How many of those comparisons did not hold, which a test may expect or let pass.
        differs: The test wants the sides to differ, or they are unrelated, so no error is judged.
        truncated: One side's errors all point toward zero, each by a share of its own.
    """

    name: str
    dtype: str = ""
    digest: str = ""
    count: int = 0
    plain: Figures | None = None
    budget: float | None = None
    checksum: float = 0.0
    detached: bool = False
    accepted: Figures | None = None
    detail: Detail | None = None
    computes_in: str = ""
    unit: float = 0.0
    sides: tuple[Side, ...] = ()
    calls: int = 0
    missed: int = 0
    differs: bool = False
    truncated: bool = False

    @property
    def precision(self) -> str:
        """The type whose ULP the figures are in."""
        return self.computes_in or self.dtype


def ulps(value: float) -> str:
    """An error figure as a person would write it."""
    if value >= INFINITE_ERROR:
        return "inf"
    if value >= 1e5:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def percent(share: float) -> str:
    return "inf" if share >= INFINITE_ERROR else f"{float(f'{100 * share:.2g}'):g}%"
