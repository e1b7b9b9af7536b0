"""The part of a report that describes a benchmark's times. `ulpwatch.report` offers it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Pace = Literal["slower", "faster", "same", "inconclusive"]
#: A timing lists no more kernels than this.
MOST_KERNELS = 32


@dataclass(frozen=True)
class Paired:
    """The ratio of a time to another commit's, when the two were timed in alternation.

    Attributes:
        low: With `high`, the ratio's 95% confidence interval.
        rounds: How many pairs of fresh processes it rests on.
    """

    pace: Pace
    ratio: float
    low: float
    high: float
    rounds: int


@dataclass(frozen=True)
class Kernel:
    """A kernel, a copy or a memset on a GPU, with its seconds and its launches in one call."""

    name: str
    seconds: float
    launches: float


@dataclass(frozen=True)
class Timing:
    """One direction of a benchmark. Times are in seconds and memory is in bytes.

    Attributes:
        paired: How it compares with the baseline's, if the two were timed in alternation.
        kernels: What ran on the GPU, longest first, if this is the time of the kernels alone.
        identical_code: It was not paired, as the baseline ran the very same code.
    """

    samples: tuple[float, ...]
    median: float
    peak_memory: int | None = None
    reference_median: float | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None
    paired: Paired | None = None
    kernels: tuple[Kernel, ...] = ()
    identical_code: bool = False
