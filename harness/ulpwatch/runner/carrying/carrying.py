"""Decides which of a run's results need not run, and gives the others their reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ulpwatch.impact.changes import Changes, imported_late
from ulpwatch.impact.definitions import is_a_test
from ulpwatch.impact.syntax import digest_of
from ulpwatch.names import PYTEST, file_of_test, its_test, without_parameters
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.protocol.suites import Earlier
from ulpwatch.reach import INSTALLED, EngineKind, OpCalls, Reach, Record
from ulpwatch.report import FAILING, CaseRun, Key, Measurement, Report
from ulpwatch.runner.carrying.circumstances import circumstances
from ulpwatch.runner.carrying.keeper import Keeper
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.trail import Trail, together


class Carrying:
    """For one run. Close it at the end.

    Attributes:
        not_carried: Why nothing is carried over from the earlier report.
    """

    def __init__(
        self, checkout: Checkout, selection: Selection, options: Options, earlier: Report | None
    ) -> None:
        self._checkout, self._selection, self._options = checkout, selection, options
        if selection.cases or options.input:  # Whoever names a case wants it measured.
            earlier = None
        self._old = earlier.record if earlier else None
        self.not_carried = ""
        if earlier and earlier.results and not self._old:
            self.not_carried = "the earlier run has no record of the code that it reached"
        self._earlier: dict[str, list[Measurement]] = defaultdict(list)
        for one in earlier.measurements if earlier and self._old else ():
            self._earlier[one.case].append(one)
        self._keeper = Keeper(checkout, self._old)
        self._circumstances: dict[str, str] = {}
        self._changes: dict[EngineKind, Changes] = {}
        self._reached: dict[Key, Reach] = {}
        self._affects: dict[str, bool] = {}
        self._has_carried = False

    def close(self) -> None:
        self._keeper.close()

    def trail(self, kind: EngineKind) -> Trail:
        """For one engine and those that replace it."""
        return Trail(lambda seen: self._keeper.add(kind, seen), self._reached, self._keeper.begin)

    def decide(self, kind: EngineKind, environment: Mapping[str, str]) -> None:
        """Call it once an engine has imported the suites, or has collected the tests."""
        if not self._keeper.has_started(kind):
            return
        self._circumstances = self._circumstances or circumstances(
            self._checkout,
            self._selection,
            self._options,
            environment,
            self._keeper.distributions.digest,
        )
        now = self._keeper.record(self._circumstances, {}, builds_on_earlier=False)
        if self._old:
            changes = Changes(self._old, replace(now, imports={kind: now.imports[kind]}))
            self._changes[kind] = changes
            self.not_carried = self.not_carried or changes.for_all

    def of_case(self, case: str, modes: Sequence[str] = ()) -> list[Measurement]:
        """The results of a suite's case, or of a test's call in `modes`. None if it has to run.

        Its modes go together, as they share their inputs and their reference.
        """
        test, earlier = its_test(case), self._earlier.get(case, [])
        changes = self._changes.get("tests" if test else "suites")
        if not changes or changes.for_all or not all(self._stands(x, changes) for x in earlier):
            return []
        if modes and {*modes} != {one.mode for one in earlier}:
            return []
        return self._carried(earlier)

    def with_its_python_unchanged(self, key: Key) -> Measurement | None:
        """A suite's earlier result, if it has to run only because of native code or other files."""
        changes, earlier = self._changes.get("suites"), self._earlier.get(key[0], [])
        if not (changes and changes.only_native and all(self._stands(x, changes) for x in earlier)):
            return None
        return next((one for one in earlier if one.key == key), None)

    def earlier_bits(self, key: Key) -> Earlier | None:
        """What spares a check from being judged and traced again, should its bits be the same."""
        old = self.with_its_python_unchanged(key)
        if not (old and old.bits and old.status == "pass" and self._changes["suites"].libraries):
            return None
        paths = map(self._keeper.files.path, self._changes["suites"].libraries)
        return Earlier(old.bits, old.outputs, old.stress, tuple(x.resolve().name for x in paths))

    def of_tests(self, tests: Sequence[str]) -> list[Measurement]:
        """The results of those that need not run.

        A function's parametrisations run together, as its derived inputs are shared among them.
        One that was skipped or failed runs by itself, as the cause may lie outside the code.
        """
        changes = self._changes.get("tests")
        if not changes or changes.for_all:
            return []
        group = {file: self._grouping(file) for file in set(map(file_of_test, tests))}
        due, kept = set[str](), []
        for test in tests:
            its_group, earlier = group[file_of_test(test)](test), self._earlier.get(test)
            if not earlier or self._is_affected(earlier[0], changes):
                due.add(its_group)
            elif earlier[0].status != "unsupported" and _is_steady(earlier[0]):
                kept.append((its_group, earlier[0]))
            elif its_group == file_of_test(test):
                due.add(its_group)
        return self._carried([one for its_group, one in kept if its_group not in due])

    def ops_of(self, carried: Measurement) -> dict[str, OpCalls]:
        assert self._old
        return self._old.reaches[carried.reach].ops

    def finish(self, report: Report) -> Report:
        """Gives the report its record, and each result its reach."""
        if not self._circumstances:
            return report
        reaches: dict[str, Reach] = {}
        results = []
        for result in report.results:
            if reach := self._reach_of(result):
                reaches[key := digest_of(reach)] = reach
            results.append(replace(result, reach=key if reach else ""))
        record = self._keeper.record(self._circumstances, reaches, self._has_carried)
        used = {file for one in reaches.values() for file in one.files}
        used = used.union(*record.reads.values(), *(x.files for x in record.imports.values()))
        record = replace(record, files={k: v for k, v in record.files.items() if k in used})
        if not self._selection.cases:  # Unpacking a large library would slow each bisection step.
            record = replace(record, registers=self._keeper.registers(record.files))
        not_carried = "" if self._has_carried else self.not_carried
        return replace(report, results=tuple(results), record=record, not_carried=not_carried)

    def late_doubt(self, record: Record | None) -> str:
        """Why what was carried over does not stand after all, in view of what the others did."""
        if not (self._has_carried and self._old and record):
            return ""
        return imported_late(self._old, record)

    def _carried(self, earlier: Iterable[Measurement]) -> list[Measurement]:
        carried = [replace(one, carried=True) for one in earlier]
        self._has_carried |= bool(carried)
        return carried

    def _stands(self, earlier: Measurement, changes: Changes) -> bool:
        return _is_steady(earlier) and not self._is_affected(earlier, changes)

    def _is_affected(self, earlier: Measurement, changes: Changes) -> bool:
        assert self._old
        if test := its_test(earlier.case):
            # A file's tests share a stream of random numbers as it is imported.
            file = file_of_test(test)
            if file in changes.modules or INSTALLED + file in changes.modules:
                return True
        if earlier.reach not in self._affects:
            reach = self._old.reaches.get(earlier.reach)
            self._affects[earlier.reach] = reach is None or changes.affects(reach)
        return self._affects[earlier.reach]

    def _grouping(self, file: str) -> Callable[[str], str]:
        """If a test changes what its file holds, the file's other tests may rely on that."""
        assert self._old
        module = self._old.modules.get(file) or self._old.modules.get(INSTALLED + file)
        own = module.definitions if module else {}
        written = (x for name, one in own.items() if is_a_test(name) for x in one.writes)
        kinds = {own[name].kind for x in written if (name := x.partition(".")[0]) in own}
        return file_of_test if kinds - {"import"} else without_parameters

    def _reach_of(self, result: CaseRun) -> Reach | None:
        if result.carried and self._old:
            return self._old.reaches[result.reach]
        reach = self._reached.get((result.case, "") if result.is_call else result.key)
        if reach and self._old and (earlier := self.with_its_python_unchanged(result.key)):
            # It may have been spared some of what the earlier one ran.
            both = together([reach, self._old.reaches[earlier.reach]])
            was_spared = result.same_bits and reach.kernels
            return both if was_spared else replace(both, kernels=reach.kernels)
        if reach and result.mode == PYTEST:
            return self._with_its_roots(result.case, reach)
        return reach

    def _with_its_roots(self, test: str, reach: Reach) -> Reach | None:
        """Its class and its file's marks, which never run. None for a doctest and the like."""
        file, _, rest = without_parameters(test).partition("::")
        for name in (file, INSTALLED + file):
            defined = self._keeper.definitions_in(name)
            if (first := rest.partition("::")[0]) in defined:
                roots = {first, "pytestmark"}.intersection(defined)
                return together([reach, Reach(tuple(f"{name}::{root}" for root in roots))])
        return None


def _is_steady(earlier: Measurement) -> bool:
    return earlier.status not in FAILING and not (earlier.flaky or earlier.unsteady)
