"""Measuring a target's cases as a worker would, and judging them as the server would."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ulpwatch.builds.shadowing import find_shadowed
from ulpwatch.names import PYTEST
from ulpwatch.project.config import ConfigError
from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import compare_result, only, results_by_key
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.crossing import that_ran
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch_cli.reproduce import showing
from ulpwatch_cli.reproduce.faults import Fault, Target
from ulpwatch_cli.reproduce.showing import Showing
from ulpwatch_service.queue.interface import RematchAssignment, Source
from ulpwatch_worker.builds.builder import Builder
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.evaluation import rematch
from ulpwatch_worker.harness import run_harness, selection_flags
from ulpwatch_worker.machine.facts import describe_base, installed_by_build

#: No case has this name, so the harness loads the suites and runs nothing.
_NO_CASE = frozenset({("", "eager")})


@dataclass
class Attempt:
    """One try at a target's faults.

    Attributes:
        environment: This machine's, once something has run.
        errors: Those of the commit, here.
        results: The commit's, as they were judged here.
    """

    target: Target
    builder: Builder
    environment: dict[str, str] = field(default_factory=dict)
    errors: dict[str, None] = field(default_factory=dict)
    results: dict[Key, Result] = field(default_factory=dict)

    @property
    def report(self) -> Report:
        results, errors = tuple(self.results.values()), tuple(self.errors)
        return Report(environment=self.environment, results=results, errors=errors)

    def try_build(self) -> Showing:
        seen, source = self.target.errors, self.target.source
        errors = self._errors_of(source, keys := _NO_CASE)
        if not errors and showing.stage_of(seen[0]) != "the build failed":
            errors = self._errors_of(source, keys := frozenset())  # It may take every case to show.
        self.errors |= dict.fromkeys(errors)
        good = self.target.last_built
        on_baseline = self._errors_of(good, keys) if errors and good else ()
        return showing.of_errors(seen, errors, on_baseline)

    def try_faults(self) -> Iterator[tuple[Fault, Showing]]:
        if not (faults := self.target.faults):
            return
        keys, explores = {f.seen.key for f in faults}, any(f.explores for f in faults)
        report = self._measure(self.target.source, keys, explores)
        if report.error_code != "no_such_case" or not all(f.is_crossed for f in faults):
            self.errors |= dict.fromkeys(report.errors)
        self.results = results_by_key(report)
        by_baseline: dict[Source | None, list[Fault]] = {}
        for fault in faults:
            if fault.is_crossed:
                yield fault, self._cross(fault)
            elif fault.seen.key not in self.results:
                yield fault, Showing("unclear", f"it did not run: {_why_missing(report)}")
            elif fault.needs_comparing:
                by_baseline.setdefault(fault.baseline, []).append(fault)
            else:
                yield fault, showing.of_result(fault, self._with_its_inputs(fault))
        for baseline, some in by_baseline.items():
            yield from self._compare(report, baseline, some)

    def _with_its_inputs(self, fault: Fault) -> Result:
        """Only a few tests of a function get derived inputs in one run, but one alone does."""
        key, result = fault.seen.key, self.results[fault.seen.key]
        if result.node_id and result.status == "pass" and fault.derived_inputs - {*result.derived}:
            self.results |= results_by_key(self._measure(self.target.source, [key], explores=True))
        return self.results[key]

    def _compare(
        self, report: Report, baseline: Source | None, faults: Sequence[Fault]
    ) -> Iterator[tuple[Fault, Showing]]:
        keys = {fault.seen.key for fault in faults}
        stored = {fault.seen.key: fault.good for fault in faults if fault.good}
        report, before = only(report, keys), Report(results=tuple(stored.values()))
        if baseline:
            before = only(self._measure(baseline, keys, any(f.explores for f in faults)), keys)
            levelled = (with_levels(result, stored.get(result.key)) for result in before.results)
            before = replace(before, results=tuple(levelled))
        olds, answer = results_by_key(before), Answer()
        slower = {fault.seen.key for fault in faults if fault.kind == "speed" and baseline}
        # Nothing is retried, as the worker's retries have shown that these results are not flaky.
        if timed := tuple(key for key in request_for(report, before).timed_keys if key in slower):
            pairing = RematchAssignment(Request(timed=timed), baseline)
            answer = rematch(self.target.source, pairing, self.builder)
        judged = results_by_key(conclude(report, before, answer))
        self.results |= judged
        for fault in faults:
            if old := olds.get(key := fault.seen.key):
                yield fault, showing.of_comparison(fault, judged[key], old, answer.problems)
            else:
                yield fault, Showing("unclear", f"its baseline did not run: {_why_missing(before)}")

    def _cross(self, fault: Fault) -> Showing:
        """Runs the check that showed the fault on the code of the commit that lacks that check."""
        key, is_ours = fault.seen.key, not fault.seen.with_baseline_check
        if fault.baseline is None:
            return Showing("unclear", "its baseline cannot be built again")
        request = Request(our_checks=(key,)) if is_ours else Request(their_checks=(key,))
        answer = rematch(
            self.target.source, RematchAssignment(request, fault.baseline), self.builder
        )
        ran = that_ran((*answer.our_checks, *answer.their_checks))
        crossed = Result.of(ran[key]) if key in ran else None
        if is_ours:
            old, new = crossed, self.results.get(key)
        else:
            old = results_by_key(self._measure(fault.baseline, [key], explores=True)).get(key)
            new = crossed
        if not (old and new):
            why = next(iter(answer.problems), "its check did not run on the code of both commits")
            return Showing("unclear", why)
        judged = self.results[key] = compare_result(new.measurement, old, same_check=True)
        if judged.newly_wrong:
            return Showing("shows", judged.reason)
        return Showing("absent", "it does as well as its baseline")

    def _errors_of(self, source: Source, keys: Collection[Key]) -> Sequence[str]:
        report = self._measure(source, keys, explores=True)
        return () if report.error_code == "no_such_case" else report.errors

    def _measure(self, source: Source, keys: Collection[Key], explores: bool = False) -> Report:
        try:
            build = self.builder.obtain(source)
            flags = selection_flags(keys, (*build.config.modes, PYTEST))
            flags += [] if explores else ["--explore=off"]
            self.builder.log.step("Checking", f"Running the cases on {source.sha[:8]}")
            report = run_harness(build, flags, self.builder)
        except (CommitFault, ConfigError) as fault:
            return Report(errors=(str(fault).strip(),))
        base, installed = describe_base(self.builder.setup), installed_by_build(build.venv.site)
        self.environment = self.environment or base.facts | installed | report.environment
        if shadowed := find_shadowed(report.modules, build.own, build.venv.workspace.root):
            return Report(errors=("\n".join(shadowed),))  # The results are some other code's.
        return report


def with_levels(result: Result, stored: Result | None) -> Result:
    """Gives a baseline its accepted levels, as no two commits alone show an error that crept up."""
    levels = {output.name: output.accepted for output in stored.outputs} if stored else {}
    outputs = (replace(output, accepted=levels.get(output.name)) for output in result.outputs)
    return replace(result, outputs=tuple(outputs), levels=stored.levels if stored else ())


def _why_missing(report: Report) -> str:
    return report.errors[0].partition("\n")[0] if report.errors else "the suites have no such case"
