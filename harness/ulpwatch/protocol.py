"""The messages between the runner and an engine. Each is one line of JSON.

The runner sends a `Request`. The engine sends any number of events, and then the answer, whose type
is the request's type parameter.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Generic, TypeVar

from ulpwatch import codec
from ulpwatch.reach import OpCalls, Registers
from ulpwatch.report import Bits, CaseInfo, InputOutcome, Measurement, Output, Status, Timing
from ulpwatch.trial import Plan, Trial
from ulpwatch.weakness import Wrong

AnswerT = TypeVar("AnswerT")
#: Some functions, as the first line of each, by their file. A module's own code has line 0.
Lines = dict[str, tuple[int, ...]]


class Request(Generic[AnswerT]):
    """What the runner asks of an engine."""


class Event:
    """What an engine says before it answers. Each one restarts the time limit."""


# Events.


@dataclass(frozen=True)
class Stage(Event):
    """What the engine is about to do, so that a crash or a hang can be laid to it."""

    name: str


@dataclass(frozen=True)
class SoFar(Event):
    """What there is to report should the engine die now."""

    known: Measurement | Trial


@dataclass(frozen=True)
class DeviceLost(Event):
    """The device faulted, so the engine ends without an answer."""

    fault: str


@dataclass(frozen=True)
class LackedMemory(Event):
    """An allocation failed, so the answer may depend on what else holds memory."""


@dataclass(frozen=True)
class ImportedDynamo(Event):
    """Later engines will need Dynamo too, so it is worth importing before they are forked."""


@dataclass(frozen=True)
class SetTooLate(Event):
    """Suites or tests set variables after torch had read its own. None stands for a deleted one."""

    variables: dict[str, str | None]


@dataclass(frozen=True)
class Seen(Event):
    """What the engine has seen of the project since it last said. Files have absolute paths.

    Attributes:
        code: The functions that ran or were traced.
        reads: Each file that was read, with the functions that were running then.
        kernels: With `registers` and `ops`, as `engine.kernels.called` has them.
        looked_up: Each module that was asked for by its name, with the functions that asked.
        loading: The functions that ran in an import, or had a library compiled or loaded.
        files_for_all: The libraries, and the files that were read during an import.
        executed: The project's modules that were imported, in order.
        imported: The name of every module that was imported, by its file.
        sites: The folders on the import path that distributions are installed in.
        at_start: Whether this is all that came before the first result.
    """

    code: Lines = field(default_factory=dict)
    reads: dict[str, Lines] = field(default_factory=dict)
    kernels: tuple[str, ...] = ()
    looked_up: dict[str, Lines] = field(default_factory=dict)
    loading: Lines = field(default_factory=dict)
    files_for_all: tuple[str, ...] = ()
    executed: tuple[str, ...] = ()
    imported: dict[str, str] = field(default_factory=dict)
    sites: tuple[str, ...] = ()
    at_start: bool = False
    registers: dict[str, Registers] = field(default_factory=dict)
    ops: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Defined(Event):
    """The definition of each test that is about to run. One that crashes cannot send its own."""

    definitions: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    """How pytest says that a test ended. The fields are those of a `Measurement`."""

    status: Status
    reason: str = ""
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    flaky: bool = False
    traceback: str = ""


@dataclass(frozen=True)
class Recorded:
    """A test's assertions and times. `failed_at` names the assertion that made it fail."""

    outputs: tuple[Output, ...] = ()
    timings: dict[str, Timing] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failed_at: str = ""


@dataclass(frozen=True)
class Tested(Event):
    """One test has ended. A whole `Measurement` would slow a run of many quick tests."""

    name: str
    outcome: Outcome
    recorded: Recorded = Recorded()
    inputs: str = ""
    seconds: float = 0.0
    ops: dict[str, OpCalls] = field(default_factory=dict)


# For either engine.


@dataclass(frozen=True)
class Failed:
    """The answer to a request that could not be carried out."""

    reason: str


@dataclass(frozen=True)
class Described:
    environment: dict[str, str]


@dataclass(frozen=True)
class Describe(Request[Described | Failed]):
    device: str


# For an engine that runs suites.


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


# For an engine that runs pytest. It answers `Describe`. Or else it answers `Collect`, one
# `RunTests`, any requests that run those tests again, and `EndTests`.


@dataclass(frozen=True)
class Collected:
    """The tests' names, and why any file could not be collected.

    Attributes:
        skipped: The reason of each file or folder that skipped itself as it was imported.
        definitions: The definition of each of those.
    """

    tests: tuple[str, ...]
    errors: tuple[str, ...]
    skipped: dict[str, str]
    definitions: dict[str, str]
    modules: dict[str, str]


@dataclass(frozen=True)
class PytestExited:
    code: int
    modules: dict[str, str]


@dataclass(frozen=True)
class Collect(Request[Collected | PytestExited]):
    """Starts pytest with the config's `arguments`.

    Attributes:
        files: The only files to collect, if not all of them.
        left_out: Files that are not to be collected.
        watches_calls: Whether the tests' calls into the package are to be noted or checked.
    """

    arguments: tuple[str, ...]
    files: tuple[str, ...] | None
    left_out: tuple[str, ...]
    device: str
    seed: int
    watches_calls: bool = False
    tells_reach: bool = False


@dataclass(frozen=True)
class RanTests:
    modules: dict[str, str]


@dataclass(frozen=True)
class RunTests(Request[RanTests | PytestExited]):
    tests: tuple[str, ...]
    verbose: bool


@dataclass(frozen=True)
class Chosen:
    tests: tuple[str, ...]


@dataclass(frozen=True)
class ChooseTests(Request[Chosen]):
    """Which of the tests of one file that passed are to get derived inputs."""

    passed: tuple[str, ...]
    depth: str


@dataclass(frozen=True)
class DeriveFromTest(Request[Plan]):
    """As `Derive`. `work` is the count of calls that its function may spend, or 0 for any."""

    case: str
    depth: str
    work: int = 0


@dataclass(frozen=True)
class Audited:
    """Whether a test passes with one side of a comparison changed. None if that cannot be told.

    Attributes:
        file: With `line`, where the comparison is made.
        draws: Whether the test draws random numbers.
        rtol: With `atol`, a tolerance that fits, if a `TryMargin` failed.
        reruns: With `calls`, the work that the answer took.
    """

    passes: bool | None = None
    file: str = ""
    line: int = 0
    draws: bool = False
    rtol: float = 0.0
    atol: float = 0.0
    reruns: int = 0
    calls: int = 0


@dataclass(frozen=True, kw_only=True)
class Audit(Request[Audited]):
    """A test that makes more than `limit` calls is left alone, unless that is 0."""

    test: str
    assertion: str
    limit: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class TryWrong(Audit):
    wrong: Wrong
    side: int


@dataclass(frozen=True, kw_only=True)
class TryMargin(Audit):
    """Multiplies the error by `growth`, or else has one element round the other way."""

    precision: str
    growth: float | None = None
    only_the_worst: bool = False


@dataclass(frozen=True)
class EndTests(Request[PytestExited]):
    """Lets pytest tear down its fixtures and its plugins."""


@dataclass(frozen=True)
class Varied:
    """What an op did with one variant of a test's call.

    Attributes:
        family: Wrong variants of one family make one finding.
        words: What that finding says, should this variant be wrong.
    """

    name: str
    family: str
    words: str
    outcome: InputOutcome
    reason: str
    ratio: float


@dataclass(frozen=True)
class InMode:
    """A test's call in one mode.

    Attributes:
        problem: Why it does not run there.
        ran_out: Whether some variants were left out for their cost.
    """

    varied: tuple[Varied, ...]
    problem: str
    ran_out: bool


@dataclass(frozen=True)
class CheckedCall:
    """It has no modes if there was no call to check.

    Attributes:
        problem: Why there was none, although the test called the op.
        arguments: The shapes and dtypes of the call's tensors, as text.
        definition: With `inputs`, the hashes of the test.
        is_harmed: Whether the op wrote outside a tensor, so that the engine should not go on.
    """

    modes: dict[str, InMode]
    problem: str = ""
    arguments: str = ""
    definition: str = ""
    inputs: str = ""
    is_harmed: bool = False


@dataclass(frozen=True)
class CheckCall(Request[CheckedCall]):
    """Checks a test's call of an op. `lost` says how earlier engines ended, by their stages."""

    test: str
    op: str
    modes: tuple[str, ...]
    is_deep: bool
    lost: dict[str, str] = field(default_factory=dict)


_KINDS: dict[str, Any] = {name: kind for name, kind in globals().items() if is_dataclass(kind)}
_ENCODER = json.JSONEncoder(default=vars, check_circular=False)


def encode(message: object) -> bytes:
    return _ENCODER.encode([type(message).__name__, message]).encode() + b"\n"


def decode(line: bytes) -> object:
    name, data = json.loads(line)
    return codec.from_data(_KINDS[name], data)
