"""The messages of an engine that runs suites."""

from __future__ import annotations

from dataclasses import dataclass, field

from ulpwatch.protocol.common import Failed, Request
from ulpwatch.report import Bits, CaseInfo, Measurement, Output
from ulpwatch.trial import Plan, Trial


@dataclass(frozen=True)
class Loaded:
    cases: tuple[CaseInfo, ...]
    errors: tuple[str, ...]


@dataclass(frozen=True)
class Load(Request[Loaded]):
    """Imports the suites. `own_files` are those and their helper modules."""

    suites: tuple[str, ...]
    own_files: tuple[str, ...]
    device: str
    seed: int
    tells_reach: bool = False


@dataclass(frozen=True)
class CaseOptions:
    """Those of a `Case` that the runner acts on. A case that cannot be built has none."""

    modes: tuple[str, ...] = ()
    known_failure: str | dict[str, str] | None = None
    random: bool = False
    derived_input: str | None = None
    repeats_a_tensor: bool = False


@dataclass(frozen=True)
class ReadOptions(Request[CaseOptions]):
    case: str


@dataclass(frozen=True)
class Ran:
    """`profiled` says that the GPU's profiler ran, which slows each later launch in its process."""

    measured: Measurement
    modules: dict[str, str] = field(default_factory=dict)
    profiled: bool = False


@dataclass(frozen=True)
class Earlier:
    """What a check gave in a run that had the same Python, and passed.

    Attributes:
        libraries: The file names of the project's native libraries, which may have changed since.
    """

    bits: Bits
    outputs: tuple[Output, ...]
    stress: dict[str, float]
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Run(Request[Ran]):
    case: str
    mode: str
    earlier: Earlier | None = None


@dataclass(frozen=True)
class Derive(Request[Plan]):
    """Lists a case's derived inputs, and makes it the one that `Attempt` tries them on."""

    measured: Measurement
    depth: str
    earlier: Earlier | None = None

    @property
    def case(self) -> str:
        return self.measured.case


@dataclass(frozen=True)
class Attempt(Request[Trial]):
    """An input is `required` if the baseline tried it, or a check names it.

    One that is `only_timed` is called right if the op returns.
    """

    derived_input: str
    required: bool = False
    only_timed: bool = False


@dataclass(frozen=True)
class Prepared:
    """A hash of a benchmark's inputs, and how many calls to time at once in each direction."""

    inputs: str
    batches: dict[str, int]


@dataclass(frozen=True)
class Prepare(Request[Prepared | Failed]):
    """Makes a benchmark the one that `Turn` times. Its inputs may be kept in `folder`."""

    case: str
    mode: str
    folder: str


@dataclass(frozen=True)
class Placed:
    pass


@dataclass(frozen=True)
class Place(Request[Placed]):
    """On the CPU, the next turns start on `core`. With None, the threads may run anywhere."""

    core: int | None


@dataclass(frozen=True)
class Timed:
    seconds: float


@dataclass(frozen=True)
class Turn(Request[Timed | Failed]):
    direction: str
    batch: int
