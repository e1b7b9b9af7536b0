"""Carries out a rematch: retries, paired timing and crossed checks, on two commits."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product, starmap
from pathlib import Path

from ulpwatch.names import PYTEST, call_of, call_of_case
from ulpwatch.output.text import printable
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import FAILING, Key, Measurement, Paired, Result
from ulpwatch.runner.parallel import side_by_side
from ulpwatch.runner.pytest_run import run_tests_in_turn
from ulpwatch.runner.rematch.alternation import NotTimed, time_round
from ulpwatch.runner.rematch.crossing import run_crossed
from ulpwatch.runner.retrying import rounds
from ulpwatch.runner.supervisor import Options, Supervisor
from ulpwatch.verdict.confirm import MAX_RETRIED, TRIES
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.crossing import that_ran
from ulpwatch.verdict.new_bits import lost_inputs
from ulpwatch.verdict.paired_stats import (
    MAX_SETS,
    MIN_ROUNDS,
    PATIENCE,
    ROUNDS_PER_SET,
    needs_more,
    needs_new_parents,
    shows_a_change,
    weigh_rounds,
)
from ulpwatch.verdict.rematch_records import Answer, Request, Retry, Speed

_RetryTests = Callable[[Sequence[Retry]], tuple[Measurement, ...]]


class _NothingCollected(Exception):
    """A checkout's suites did not load, so nothing can be measured again."""


def run_rematch(
    checkout: Checkout, rival: Checkout | None, request: Request, options: Options
) -> Answer:
    """With no rival, only the commit's own results are retried."""
    answer = _retry_and_time(checkout, rival, request, options)
    if rival is None:
        return answer
    their_checks = run_crossed(rival, checkout, request.their_checks, options)
    # A check that is flaky, or that needs the tests before it, fails on its own code too.
    retried = {(retry.case, retry.mode) for retry in request.retries}
    failed = [key for key, one in that_ran(their_checks).items() if one.status in FAILING]
    controls = [Retry(*key, TRIES) for key in failed if key not in retried][:MAX_RETRIED]
    control = _retry_and_time(rival, None, Request(tuple(controls)), options)
    return replace(
        answer,
        theirs=answer.theirs + control.ours,
        our_checks=run_crossed(checkout, rival, request.our_checks, options),
        their_checks=their_checks,
    )


def _retry_and_time(
    checkout: Checkout, rival: Checkout | None, request: Request, options: Options
) -> Answer:
    tests = [retry for retry in request.retries if retry.mode == PYTEST or call_of_case(retry.case)]
    cases = tuple(retry for retry in request.retries if retry not in tests)
    only_timing = Request(timed=request.timed, directions=request.directions)
    with tempfile.TemporaryDirectory(prefix="ulpwatch-timed-") as folder:
        of_cases = replace(only_timing, retries=cases)
        answer = _rematch_cases(checkout, rival, of_cases, options, Path(folder))
    problems = list(answer.problems)
    on_ours = partial(_retry_tests, checkout, "this commit", options, problems)
    due = [retry for retry in tests if not retry.explores]
    if rival is None:
        return replace(answer, ours=answer.ours + on_ours(due), problems=tuple(problems))
    on_theirs = partial(_retry_tests, rival, "the other commit", options, problems)
    explored, in_doubt = _explore([x for x in tests if x.explores], on_ours, on_theirs)
    retried = Answer(on_ours(due + in_doubt), on_theirs(due + in_doubt))
    return replace(answer + explored + retried, problems=tuple(dict.fromkeys(problems)))


def _explore(
    retries: Sequence[Retry], on_ours: _RetryTests, on_theirs: _RetryTests
) -> tuple[Answer, list[Retry]]:
    """The rival gets the inputs that the commit could afford. It also gives the tries now due."""
    asked = {retry.case: retry for retry in retries}
    ours = {one.case: one for one in on_ours([replace(x, tries=1) for x in retries]) if one.derived}
    theirs = on_theirs(
        [replace(asked[case], tries=1, inputs=tuple(one.derived)) for case, one in ours.items()]
    )
    due = [
        replace(asked[old.case], inputs=lost, explores=False)
        for old in theirs
        if (lost := lost_inputs(ours[old.case], Result.of(old)))
    ]
    marked = (
        tuple(replace(one, explored_in_rematch=True) for one in side)
        for side in (ours.values(), theirs)
    )
    return Answer(next(marked), next(marked)), due


def _retry_tests(
    checkout: Checkout, side: str, options: Options, problems: list[str], retries: Sequence[Retry]
) -> tuple[Measurement, ...]:
    """The tests of one try share a fresh process, since collecting them can take long."""
    results: list[Measurement] = []
    if not checkout.config.pytest:
        return ()
    tries = list(rounds(retries))
    reports = run_tests_in_turn(checkout, list(map(_selection_of, tries)), replace(options, jobs=1))
    for due, report in zip(tries, reports, strict=True):
        keys = [(retry.case, retry.mode) for retry in due]
        for result in (one for one in report.measurements if one.key in keys):
            results.append(result)
            _say(f"again in {checkout.name or checkout.root}: {_outcome(result)}  {result.case}")
        if report.errors and not report.results:
            cause = report.errors[0].partition("\n")[0]
            problems.append(f"no test could be run again: on {side}, {cause}")
            break
    return tuple(results)


def _selection_of(retries: Sequence[Retry]) -> Selection:
    modes = tuple(dict.fromkeys(retry.mode for retry in retries))
    inputs = {x.case: None if x.explores and not x.inputs else x.inputs for x in retries}
    return Selection(cases=tuple(inputs), modes=modes, inputs=inputs)


def _rematch_cases(
    checkout: Checkout, rival: Checkout | None, request: Request, options: Options, folder: Path
) -> Answer:
    checkouts = [checkout, rival] if rival else [checkout]
    answer, timing = Answer(), _PairedTiming(request if rival else Request(), folder)
    try:
        if request:
            with _supervised(checkouts, options) as sides:
                answer = _retry_cases(sides, request.retries)
                if timing.open:
                    timing.run_first_sets(*sides)
        while timing.open and timing.sets < MAX_SETS:
            with _supervised(checkouts, options) as sides:
                timing.run_set(*sides)
    except _NothingCollected as error:
        timing.problems.append(str(error))
    return replace(answer, speeds=timing.speeds(), problems=tuple(timing.problems))


@contextmanager
def _supervised(checkouts: Sequence[Checkout], options: Options) -> Iterator[list[Supervisor]]:
    with ExitStack() as stack:
        sides = [stack.enter_context(Supervisor(checkout, options)) for checkout in checkouts]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(Supervisor.collect, sides))
        for side, name in zip(sides, ("this commit", "the other commit"), strict=False):
            if side.errors and not side.cases:
                cause = side.errors[0].partition("\n")[0]
                raise _NothingCollected(f"nothing could be run again: on {name}, {cause}")
        yield sides


def _retry_cases(sides: Sequence[Supervisor], retries: Sequence[Retry]) -> Answer:
    """One input that tells the commits apart in every try confirms a loss, and spares the rest."""

    def on_each(due: Sequence[Retry]) -> Answer:
        ours, *theirs = side_by_side(sides, lambda side: _retry(side, due, side is not sides[0]))
        return Answer(ours, theirs[0] if theirs else ())

    answer = on_each([replace(x, in_doubt=x.in_doubt and x.in_doubt[:1]) for x in retries])
    unsure = [x for x in retries if len(x.in_doubt or ()) > 1 and not _always_loses(x, answer)]
    return answer + on_each(unsure) if unsure else answer


def _always_loses(retry: Retry, answer: Answer) -> bool:
    key = retry.case, retry.mode
    ours, theirs = ([x for x in side if x.key == key] for side in (answer.ours, answer.theirs))
    pairs = list(product(ours, map(Result.of, theirs)))
    return bool(pairs) and all(starmap(lost_inputs, pairs))


def _retry(side: Supervisor, retries: Sequence[Retry], is_rival: bool) -> tuple[Measurement, ...]:
    """An outcome that would clear the commit counts only from a process of its own."""
    cases, results = {case.case: case for case in side.cases}, []
    for due in rounds([retry for retry in retries if retry.case in cases]):
        side.restart(retry.mode for retry in due)
        for retry in due:
            own = replace(retry, failed=False) if is_rival else retry
            results.append(side.run(cases[retry.case], retry.mode, own))
            where = side.checkout.name or side.checkout.root
            _say(f"again in {where}: {_outcome(results[-1])}  {retry.case} {retry.mode}")
    return tuple(results)


class _PairedTiming:
    """The rounds of paired timing so far, and the verdicts that they lead to.

    Attributes:
        open: The benchmarks that have a timing with more rounds to run.
        sets: How many sets have been run.
    """

    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder, keys = request, folder, request.timed_keys
        self.open = list(keys)
        self.sets, self._kindred = 0, ROUNDS_PER_SET
        self.problems: list[str] = []
        self._logs: dict[Key, dict[str, list[float]]] = {key: {} for key in keys}
        self._verdicts: dict[Key, dict[str, Paired]] = {key: {} for key in keys}
        self._unprofiled: set[Key] = set()

    def run_first_sets(self, ours: Supervisor, theirs: Supervisor) -> None:
        """New parents take seconds to start, so these serve on for as long as no change shows."""
        self.run_set(ours, theirs)
        while self.open and self._kindred < PATIENCE:
            verdicts = (paired for key in self.open for paired in self._verdicts[key].values())
            if any(map(needs_new_parents, verdicts)):
                return
            self._kindred += ROUNDS_PER_SET
            self.run_set(ours, theirs)

    def run_set(self, ours: Supervisor, theirs: Supervisor) -> None:
        self.sets += 1
        for _ in range(ROUNDS_PER_SET):
            for side in (ours, theirs):
                side.restart(mode for _, mode in self.open)
            for of_kernels in (False, True):  # Once the profiler has run, whole calls are slower.
                for key in list(self.open):
                    self._run_round(ours, theirs, key, of_kernels)
            self._weigh()

    def speeds(self) -> tuple[Speed, ...]:
        return tuple(
            Speed(*key, direction, paired)
            for key, verdicts in self._verdicts.items()
            for direction, paired in verdicts.items()
        )

    def _weigh(self) -> None:
        comparisons = sum(map(len, self._logs.values()))
        for key in list(self.open):
            for name in self._undecided(key):
                if len(logs := self._logs[key][name]) < MIN_ROUNDS:
                    continue
                self._verdicts[key][name] = paired = weigh_rounds(logs, comparisons, self._kindred)
                if len(logs) % ROUNDS_PER_SET == 0 or not needs_more(paired):
                    _say(f"{' '.join(key)} {name}, {len(logs)} rounds: {describe_pace(paired)}")
            if not self._undecided(key):
                self.open.remove(key)

    def _run_round(self, ours: Supervisor, theirs: Supervisor, key: Key, of_kernels: bool) -> None:
        logs = self._logs[key]
        due = [name for name in self._undecided(key) if (name != call_of(name)) == of_kernels]
        if not due and (logs or of_kernels):
            return

        def is_due(name: str) -> bool:
            return name in due if logs else name == call_of(name) and self._request.times(key, name)

        changed = [name for name in due if shows_a_change(logs[name])]
        try:
            timed = time_round(ours, theirs, key, self._folder, is_due, changed)
        except NotTimed as cause:
            what = f"{'the kernels of ' if of_kernels else ''}{key[0]} in {key[1]}"
            self.problems.append(f"{what} could not be timed in pairs: {cause}")
            if of_kernels:
                self._unprofiled.add(key)
            else:
                self.open.remove(key)
            return
        for name, log in timed.items():
            if self._request.times(key, call_of(name)):
                logs.setdefault(name, []).extend([] if log is None else [log])

    def _undecided(self, key: Key) -> list[str]:
        verdicts = self._verdicts[key]
        names = (n for n in self._logs[key] if n == call_of(n) or key not in self._unprofiled)
        return [name for name in names if name not in verdicts or needs_more(verdicts[name])]


def _outcome(retry: Measurement) -> str:
    """A bare "pass" would seem to clear a result that regressed on a derived input."""
    wrong = sum(outcome == "wrong" for outcome in retry.derived.values())
    if retry.status != "pass" or not wrong:
        return retry.status
    return f"wrong on {wrong} of {len(retry.derived)} derived inputs"


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
