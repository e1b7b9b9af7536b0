"""The messages of an engine that runs pytest.

It answers `Describe`. Or else it answers `Collect`, one `RunTests`, any requests that run those
tests again, and `EndTests`.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ulpwatch.protocol.common import Event, Request
from ulpwatch.reach import OpCalls
from ulpwatch.report import InputOutcome, Output, Status, Timing
from ulpwatch.trial import Plan
from ulpwatch.weakness import Wrong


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
