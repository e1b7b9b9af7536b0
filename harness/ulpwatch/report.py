"""The report: what one invocation of the harness found.

A case goes through three types. `CaseInfo` names it, a `Measurement` is what running it in one mode
gave, and a `Result` is that measurement as it compares with a baseline. A report holds results.
"""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, Literal

from ulpwatch.bits import Bits
from ulpwatch.figures import (
    HISTOGRAM_EDGES,
    INFINITE_ERROR,
    Approximation,
    Detail,
    Figures,
    Output,
    Side,
)
from ulpwatch.names import AS_CALLED, is_op
from ulpwatch.reach import Record
from ulpwatch.timings import Kernel, Pace, Paired, Timing
from ulpwatch.weakness import Weakness

__all__ = [
    "BROKEN_PROMISE",
    "FAILING",
    "HISTOGRAM_EDGES",
    "INFINITE_ERROR",
    "MAX_CASES",
    "METHOD",
    "SCHEMA",
    "UNFIT",
    "Approximation",
    "Bits",
    "CaseInfo",
    "CaseRun",
    "Cause",
    "CauseKind",
    "Change",
    "Detail",
    "ErrorCode",
    "Figures",
    "Finding",
    "Gap",
    "InputOutcome",
    "Kernel",
    "KernelNote",
    "KernelNoteKind",
    "Key",
    "Kind",
    "Level",
    "Measurement",
    "Output",
    "Pace",
    "Paired",
    "Param",
    "PartOutcome",
    "ProbeStatus",
    "Remarks",
    "Report",
    "Result",
    "Side",
    "Status",
    "Timing",
    "Weakness",
    "case_name",
]

SCHEMA = 1
#: It rises when a release judges the same call in another way. Outcomes are then not comparable.
METHOD = 1
#: In one invocation, and so in one job.
MAX_CASES = 20_000

Kind = Literal["check", "benchmark"]
Status = Literal["pass", "fail", "crash", "timeout", "known", "unsupported"]
Change = Literal["same", "changed", "improved", "regressed", "fixed", "new", "removed"]
ProbeStatus = Literal["pass", "fail", "partly refused", "refused", "skipped"]
CauseKind = Literal[
    "failure", "probe", "input", "accuracy", "gradient", "stress", "speed", "memory"
]
#: How one part of a result came out.
PartOutcome = Literal["right", "untried", "refused", "wrong", "raises", "hangs", "crashes"]
#: How a result is watched less closely than the baseline's was.
Gap = Literal["not compared", "loosened", "newly skipped"]
#: What an op did with a derived input. Sampling may explain a `doubtful` error.
InputOutcome = Literal["right", "doubtful", "wrong", "refused"]
KernelNoteKind = Literal["not called", "spills", "unreached"]
ErrorCode = Literal["empty_suite", "no_such_case", "no_report"]
Param = str | int | float | bool | None
#: A result's case and mode.
Key = tuple[str, str]

FAILING: frozenset[Status] = frozenset({"fail", "crash", "timeout"})

#: The fault of an op that has this tag and fails opcheck. No known-failure mark excuses it.
BROKEN_PROMISE = "pt2_compliant"
#: The fault of a check that does not fit the code: a name is missing, or a signature differs.
UNFIT = "interface"


def case_name(check: str, params: dict[str, Param]) -> str:
    """A case's identity along the commits, such as `rms_norm[cols=7,dtype=bfloat16]`."""
    if not params:
        return check
    return f"{check}[{','.join(f'{key}={params[key]}' for key in sorted(params))}]"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Derived inputs on which the op is wrong, apparently for one cause.

    Attributes:
        id: What the config's `dismissed` table calls it. The cases of one check share it.
        summary: Its boundary in words, such as "wrong when x has a row of zeros".
        input: The name of the smallest input that shows it. It is empty if the fault shows only
            after other inputs have run.
        arguments: That input's shapes and dtypes, as text.
        reason: What is wrong on that input.
        inputs: What is wrong on each of the inputs, by name.
        command: A shell command that shows it.
        snippet: A check that holds the op to it, to paste into the suite.
        on_baseline: Whether the baseline has it too.
        dismissed: The config's reason for dismissing it, if there is one.
        rank: The lower it is, the likelier a user is to meet such an input.
        folded: Whether it is so unlikely, and so loud, that it only gets a line among others.
    """

    id: str
    summary: str
    input: str = ""
    arguments: str = ""
    reason: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    command: str = ""
    snippet: str = ""
    on_baseline: bool = False
    dismissed: str = ""
    rank: int = 0
    folded: bool = False

    @property
    def is_minor(self) -> bool:
        """Whether it is left out wherever findings are shown in full."""
        return bool(self.dismissed) or self.folded

    @property
    def is_new(self) -> bool:
        """Whether it is worth a reviewer's attention now."""
        return not (self.on_baseline or self.is_minor)


@dataclass(frozen=True, kw_only=True)
class CaseInfo:
    """A case as the suites declare it, before it has run in any mode.

    Attributes:
        suite: The suite's path, from the repository's root.
        device: The type of device that runs it, such as "cpu" or "cuda".
        node_id: That of a pytest test, which is then the case's name. Its check is its file.
    """

    check: str
    params: dict[str, Param] = field(default_factory=dict)
    kind: Kind = "check"
    suite: str = ""
    device: str = ""
    seed: int = 0
    node_id: str = ""

    @property
    def case(self) -> str:
        return self.node_id or case_name(self.check, self.params)

    @property
    def is_call(self) -> bool:
        """Whether it is a test's call of an op. The op is its check, and the test its parameter."""
        return "test" in self.params and is_op(self.check)


@dataclass(frozen=True, kw_only=True)
class CaseRun(CaseInfo):
    """One case in one mode: the fields that a `Measurement` and a `Result` have in common.

    Attributes:
        reason: One sentence on what is wrong, or on why the case did not run.
        notes: What a reviewer should know that is no failure, such as a widened budget.
        faults: The names of the outputs, probes or stages that failed.
        flaky: It was wrong on one try, but a retry differed, here or on the baseline.
        timings: A benchmark's timings, under "forward" and "backward". Those of their kernels
            on a GPU are under "forward kernels" and "backward kernels".
        stress: The `peak` error on inputs of unusual magnitude. Only a rise in it is judged.
        derived: What the op did with each derived input that was tried, by the input's name.
        probed: The same for each call that a probe made. Each name starts with the probe's.
        ratios: The error of each of those calls and derived inputs, over its limit.
        garbage: Those of them that are wrong, with hardly a right digit in some element.
        unjudged: Why a derived input that was due has no outcome, by the input's name.
        too_costly: Why one was left out for the op's time, memory or crashes, by the input's name.
        findings: The derived inputs on which it is wrong, grouped by cause. They fail nothing.
        unconfirmed: The same for a test, where the input may only not suit what the test expects.
            One is shown only if it regressed.
        audit: Lines of the tests that cannot fail or will flake. Each is kept with just one test.
        unsteady: A crash or a wrong value that another try did not repeat, as a sentence.
        definition: A hash of the check's or the test's own code, with its tolerances and marks.
        method: The `METHOD` of the release that measured it.
        inputs: A hash of the case's inputs, or of a pytest test's own code.
        declared_budget: The budget that the case states, if it does.
        declarations: What else the case declares of its op's contract, as in `approximate=0.02`.
        traceback: The end of the traceback or crash dump, if there was one.
        seconds: How long it took to run.
        reach: The key of what it reached, in the report's `record`. It is empty if that is unknown.
        carried: It did not run. It is an earlier report's, as nothing that it reached has changed.
        bits: Hashes of the calls that were right.
        same_bits: Its op ran and gave an earlier report's bits, so its figures are that report's.
            In a mode that traces, the op ran in eager mode, and was not traced again.
        explored_in_rematch: A test got derived inputs for its new bits, which later runs omit.
    """

    mode: str
    status: Status
    reason: str = ""
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    flaky: bool = False
    outputs: tuple[Output, ...] = ()
    timings: dict[str, Timing] = field(default_factory=dict)
    compile_seconds: float | None = None
    probes: dict[str, ProbeStatus] = field(default_factory=dict)
    stress: dict[str, float] = field(default_factory=dict)
    derived: dict[str, InputOutcome] = field(default_factory=dict)
    probed: dict[str, InputOutcome] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    garbage: tuple[str, ...] = ()
    unjudged: dict[str, str] = field(default_factory=dict)
    too_costly: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    unconfirmed: tuple[Finding, ...] = ()
    audit: tuple[Weakness, ...] = ()
    unsteady: str = ""
    definition: str = ""
    method: int = 0
    inputs: str = ""
    declared_budget: float | None = None
    declarations: tuple[str, ...] = ()
    traceback: str = ""
    seconds: float = 0.0
    reach: str = ""
    carried: bool = False
    bits: Bits | None = None
    same_bits: bool = False
    explored_in_rematch: bool = False

    @property
    def key(self) -> Key:
        """What pairs it with the baseline's result."""
        return self.case, self.mode

    @property
    def is_unrecorded(self) -> bool:
        """Whether it is a pytest test that passed, and recorded neither an error nor a time."""
        return bool(self.node_id) and self.status == "pass" and not (self.outputs or self.timings)

    @property
    def command(self) -> str:
        """A shell command that reruns exactly this result from the repository's root."""
        if self.is_call and self.mode != "eager":  # Or a gap would not make the command fail.
            return self.command_with(AS_CALLED)
        return self.command_with(next(iter(self.derived), "") if "input" in self.faults else "")

    def command_with(self, derived_input: str) -> str:
        """The command that holds the op to a derived input too, if one is named."""
        words = ["ulpwatch", "bench" if self.kind == "benchmark" else "check"]
        if self.suite and not self.node_id:
            words.append(f"./{self.suite}" if self.suite.startswith("-") else self.suite)
        words += [f"--case={self.case}"] if self.case.startswith("-") else ["--case", self.case]
        words += ["--mode", self.mode]
        if self.device:
            words += ["--device", self.device]
        if self.seed:
            words += ["--seed", str(self.seed)]
        if derived_input:
            words += ["--input", derived_input]
        return shlex.join(words)


_RUN_FIELDS = [one.name for one in fields(CaseRun)]
_run_values = attrgetter(*_RUN_FIELDS)


@dataclass(frozen=True, kw_only=True)
class Measurement(CaseRun):
    """What running one case in one mode gave. It says nothing of any other commit.

    Its `status` comes from the case's own reference and budget. No output has an `accepted` level
    and no timing is `paired`, since only a comparison can fill those in.
    """


@dataclass(frozen=True)
class Remarks:
    """The three fields of a measurement that a comparison may add to or replace."""

    reason: str = ""
    notes: tuple[str, ...] = ()
    flaky: bool = False


@dataclass(frozen=True)
class Level:
    """Where one part of a result stands.

    Attributes:
        size: A variant's error over its limit, a peak error, or bytes of memory.
        output: The figures, if the part is an output or an assertion.
        is_garbage: Whether it is a variant with hardly a right digit in some element.
    """

    kind: CauseKind
    part: str
    outcome: PartOutcome = "right"
    size: float = 0.0
    output: Output | None = None
    is_garbage: bool = False


@dataclass(frozen=True)
class Cause:
    """One part of a result that got worse.

    Attributes:
        part: The call, an output, a probe, a derived or stress input, or a benchmark's direction.
        outcome: What the part has become, or None if only a figure of it grew.
        growth: How many times worse it is, by which causes are ordered.
    """

    kind: CauseKind
    part: str
    reason: str = field(default="", compare=False)
    outcome: PartOutcome | None = field(default=None, compare=False)
    growth: float = field(default=INFINITE_ERROR, compare=False)


@dataclass(frozen=True, kw_only=True)
class Result(CaseRun):
    """A measurement as it was judged against a baseline, or against none.

    Attributes:
        change: How it compares with the baseline's result, or None without a baseline.
        causes: The parts that got worse, the worst first.
        broken: What would be findings, but for inputs that were better on the baseline.
        losses: How a benchmark regressed: a sentence under "speed", "memory" or both.
        gaps: How it is watched less closely than the baseline's result. Its notes say more.
        levels: The accepted levels that neither its measurement nor its outputs' `accepted` show.
        measured: The measurement's own remarks, if it has been compared.
        last_pass: If it does not pass, how it last did, with its accepted levels. A result that
            passes has this only if it follows a failure and is worse than it was before that.
        on_baseline_code: What its check gave on the baseline's code, if it is worse than that.
        with_baseline_check: What the baseline's check gave on its code, if only that shows a loss.
        right_before: If it regressed and was `explored_in_rematch`, the derived inputs that were
            right on the baseline, with their `ratios` there.
        accepted_why: The config's reason for accepting all of its causes, if it gives one.
        flags: What its commands end in, so that they build what the run built.
    """

    change: Change | None = None
    causes: tuple[Cause, ...] = ()
    broken: tuple[Finding, ...] = ()
    losses: dict[str, str] = field(default_factory=dict)
    gaps: tuple[Gap, ...] = ()
    levels: tuple[Level, ...] = ()
    measured: Remarks | None = None
    last_pass: Measurement | None = None
    on_baseline_code: Measurement | None = None
    with_baseline_check: Measurement | None = None
    right_before: dict[str, float] = field(default_factory=dict)
    accepted_why: str = ""
    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, measurement: Measurement, **judgement: Any) -> Result:
        """`judgement` holds the fields that a comparison sets."""
        own = Remarks(measurement.reason, measurement.notes, measurement.flaky)
        return cls(**vars(measurement) | judgement, measured=own if judgement else None)

    @property
    def measurement(self) -> Measurement:
        """What was measured, so that it can be judged against another baseline."""
        values = dict(zip(_RUN_FIELDS, _run_values(self), strict=True))
        values |= vars(self.measured) if self.measured else {}
        values["outputs"] = tuple(
            replace(o, accepted=None) if o.accepted else o for o in self.outputs
        )
        values["timings"] = {
            k: replace(t, paired=None, identical_code=False) for k, t in self.timings.items()
        }
        unconfirmed = {finding.id for finding in self.unconfirmed}
        broken = (finding for finding in self.broken if finding.id not in unconfirmed)
        findings = sorted((*self.findings, *broken), key=lambda finding: finding.id)
        values["findings"] = tuple(replace(finding, on_baseline=False) for finding in findings)
        return Measurement(**values)

    @property
    def broken_input(self) -> str | None:
        """The derived input that it regressed on, if that is what its reason is about."""
        if self.causes and self.causes[0].kind == "input" and not self.with_baseline_check:
            return self.causes[0].part
        return None

    @property
    def further_causes(self) -> list[Cause]:
        """Those that neither its reason nor one of its `broken` findings tells in full."""
        told = {finding.input for finding in self.broken}
        return [cause for cause in self.causes[1:] if cause.reason and cause.part not in told]

    @property
    def command(self) -> str:
        return self.command_with(self.broken_input) if self.broken_input else super().command

    def command_with(self, derived_input: str) -> str:
        return self.with_flags(super().command_with(derived_input))

    def with_flags(self, command: str) -> str:
        return " ".join([command, *map(shlex.quote, self.flags)])

    @property
    def newly_wrong(self) -> bool:
        """Whether it got worse, or fails with nothing to show that it did so before."""
        is_new_failure = self.status in FAILING and self.change in (None, "new")
        return self.change == "regressed" or bool(self.causes) or is_new_failure

    @property
    def fails_the_command(self) -> bool:
        """Whether it fails, or got worse and is not accepted."""
        return self.status in FAILING or (self.newly_wrong and not self.accepted_why)

    def blames(self, output: str) -> bool:
        """Whether this output failed, or is one that got worse."""
        causes = (Cause("accuracy", output), Cause("failure", output))
        return output in self.faults or any(cause in self.causes for cause in causes)


@dataclass(frozen=True)
class KernelNote:
    """What a reviewer should know of one kernel, beside the baseline. It fails nothing.

    Attributes:
        change: Its figures before and after, as text.
        case: With `mode`, a result that shows it, if any does.
        others: How many more results do.
    """

    kind: KernelNoteKind
    kernel: str
    change: str = ""
    case: str = ""
    mode: str = ""
    others: int = 0


@dataclass(frozen=True, kw_only=True)
class Report:
    """What one invocation of the harness found.

    Attributes:
        environment: The device's type (`device`) and model (`device_name`), and the versions that
            results depend on. Figures from unequal environments are not comparable.
        errors: Why some or all of the cases could not be collected, each as a sentence followed by
            any traceback. A report with an error never passes.
        error_code: Why there are no results, if every suite loaded and still nothing ran. A worker
            gives "no_report" for a shard whose build or harness failed.
        modules: The file or folder of each top-level module that the suites brought in, apart
            from the standard library's.
        code_digest: A hash of the code that ran, in a report from before there were records.
        acceptances: The lines of the config's table `accepted`.
        record: The code that the results reached.
        not_carried: Why no result could be carried over from the earlier report, if there was one.
    """

    schema: int = SCHEMA
    environment: dict[str, str] = field(default_factory=dict)
    results: tuple[Result, ...] = ()
    errors: tuple[str, ...] = ()
    error_code: ErrorCode | None = None
    modules: dict[str, str] = field(default_factory=dict)
    code_digest: str = ""
    acceptances: dict[str, str] = field(default_factory=dict)
    record: Record | None = None
    not_carried: str = ""
    kernel_notes: tuple[KernelNote, ...] = ()

    @property
    def measurements(self) -> list[Measurement]:
        """Those of its results, apart from the ones that only mark a case as removed."""
        return [result.measurement for result in self.results if result.change != "removed"]
