"""What there is to reproduce: the faults that an address stands for, and where they were seen."""

from dataclasses import dataclass

from ulpwatch.report import FAILING, Result
from ulpwatch_service.db.tables.regressions import RegressionKind
from ulpwatch_service.queue.interface import Source


@dataclass(frozen=True)
class Fault:
    """One way in which one result was wrong on the worker.

    Attributes:
        seen: The worker's result.
        good: The worker's last result without the fault, if there is one.
        baseline: The commit that gave `good`. It is None if building that again would not bring
            `good` back, as when only the environment changed.
    """

    kind: RegressionKind
    seen: Result
    good: Result | None = None
    baseline: Source | None = None

    @property
    def derived_inputs(self) -> set[str]:
        """Those on which it was wrong, if the fault is that and its own input passed."""
        seen = self.seen
        if self.kind != "failure" or seen.status != "pass" or seen.with_baseline_check:
            return set()
        if seen.newly_wrong and seen.broken_input is None:
            return set()
        findings = seen.broken if seen.newly_wrong else seen.findings
        names = {name for one in findings if not one.dismissed for name in one.inputs}
        wrong = (cause for cause in seen.causes if seen.derived.get(cause.part) == "wrong")
        return names or {cause.part for cause in wrong}

    @property
    def needs_comparing(self) -> bool:
        """Whether it shows only beside a good result."""
        seen = self.seen
        if self.kind != "failure" or self.is_crossed:
            return True
        if seen.status in FAILING:
            return seen.newly_wrong and bool(self.good and self.good.status in FAILING)
        return seen.newly_wrong and not self.derived_inputs

    @property
    def is_crossed(self) -> bool:
        """Whether it showed when one commit's check ran on the other commit's code."""
        seen = self.seen
        return bool(seen.with_baseline_check or (seen.on_baseline_code and seen.status == "pass"))

    @property
    def explores(self) -> bool:
        """Derived inputs take most of a case's time, so they are tried only where they matter."""
        if self.seen.is_call:  # The config's depth decides whether Inductor runs.
            return True
        return bool(self.derived_inputs) or any(c.kind == "input" for c in self.seen.causes)


@dataclass(frozen=True)
class Target:
    """A commit, and all that is to be reproduced on it.

    Attributes:
        repository: The project's own git URL.
        environment: The worker's. It is empty if nothing ran there.
        errors: Why the worker could not build the commit or load its suites, if that is a fault
            to reproduce.
        last_built: The commit that did build, if another commit is known to.
        remarks: Sentences on what the address was taken to mean.
    """

    repository: str
    source: Source
    subject: str
    environment: dict[str, str]
    faults: tuple[Fault, ...] = ()
    errors: tuple[str, ...] = ()
    last_built: Source | None = None
    remarks: tuple[str, ...] = ()

    @property
    def sources(self) -> list[Source]:
        """Each commit that may have to be built."""
        baselines = (fault.baseline for fault in self.faults if fault.needs_comparing)
        return list(dict.fromkeys(filter(None, (self.source, self.last_built, *baselines))))
