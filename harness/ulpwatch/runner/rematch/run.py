"""Carries out a rematch: retries and paired timing, on a commit and on its rival."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ulpwatch.names import PYTEST
from ulpwatch.output.text import printable
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import Key, Measurement, Paired
from ulpwatch.runner.pytest_run import run_tests
from ulpwatch.runner.rematch.alternation import NotTimed, time_round
from ulpwatch.runner.supervisor import Options, Supervisor
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import MAX_SETS, ROUNDS_PER_SET, needs_more, weigh_rounds
from ulpwatch.verdict.rematch_records import Answer, Request, Retry, Speed


class _NothingCollected(Exception):
    """A checkout's suites did not load, so nothing can be measured again."""


def run_rematch(
    checkout: Checkout, rival: Checkout | None, request: Request, options: Options
) -> Answer:
    """With no rival, only the commit's own results are retried."""
    tests = [retry for retry in request.retries if retry.mode == PYTEST]
    cases = tuple(retry for retry in request.retries if retry.mode != PYTEST)
    answer = _rematch_cases(checkout, rival, replace(request, retries=cases), options)
    problems = list(answer.problems)
    ours = _retry_tests(checkout, "this commit", tests, options, problems)
    theirs = _retry_tests(rival, "the other commit", tests, options, problems) if rival else ()
    return Answer(answer.ours + ours, answer.theirs + theirs, answer.speeds, tuple(problems))


def _retry_tests(
    checkout: Checkout, side: str, retries: Sequence[Retry], options: Options, problems: list[str]
) -> tuple[Measurement, ...]:
    """The tests of one try share a fresh process, since collecting them can take long."""
    results: list[Measurement] = []
    for number in range(max((r.tries for r in retries if checkout.config.pytest), default=0)):
        selection = Selection(cases=tuple(r.case for r in retries if r.tries > number))
        report = run_tests(checkout, selection, replace(options, jobs=1))
        for result in report.measurements:
            results.append(result)
            _say(f"again in {checkout.root}: {result.status}  {result.case}")
        if report.errors and not report.results:
            cause = report.errors[0].partition("\n")[0]
            problems.append(f"no test could be run again: on {side}, {cause}")
            break
    return tuple(results)


def _rematch_cases(
    checkout: Checkout, rival: Checkout | None, request: Request, options: Options
) -> Answer:
    checkouts = [checkout, rival] if rival else [checkout]
    timed = request.timed_keys if rival else []
    answer, timing = Answer(), _PairedTiming(timed)
    try:
        for number in range(MAX_SETS if request else 0):
            with _supervised(checkouts, options) as sides:
                if number == 0:
                    ours, *theirs = (_retry(side, request.retries) for side in sides)
                    answer = Answer(ours, theirs[0] if theirs else ())
                if timing.open:
                    timing.run_set(*sides)
            if not timing.open:
                break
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


def _retry(side: Supervisor, retries: Iterable[Retry]) -> tuple[Measurement, ...]:
    cases, results = {case.case: case for case in side.cases}, []
    for retry in retries:
        for _ in range(retry.tries if retry.case in cases else 0):
            side.restart()
            results.append(side.run(cases[retry.case], retry.mode))
            _say(f"again in {side.checkout.root}: {results[-1].status}  {retry.case} {retry.mode}")
    return tuple(results)


class _PairedTiming:
    """The rounds of paired timing so far, and the verdicts that they lead to.

    Attributes:
        open: The benchmarks that have a direction with more rounds to run.
    """

    def __init__(self, keys: Sequence[Key]) -> None:
        self.open = list(keys)
        self.problems: list[str] = []
        self._logs: dict[Key, dict[str, list[float]]] = {key: defaultdict(list) for key in keys}
        self._verdicts: dict[Key, dict[str, Paired]] = {key: {} for key in keys}

    def run_set(self, ours: Supervisor, theirs: Supervisor) -> None:
        for _ in range(ROUNDS_PER_SET):
            for side in (ours, theirs):
                side.restart(mode for _, mode in self.open)
            for key in list(self.open):
                self._run_round(ours, theirs, key)
        comparisons = sum(map(len, self._logs.values()))
        for key in list(self.open):
            settled = self._settled(key)
            for direction, logs in self._logs[key].items():
                if direction in settled:
                    continue
                self._verdicts[key][direction] = paired = weigh_rounds(logs, comparisons)
                _say(f"{' '.join(key)} {direction}, {len(logs)} rounds: {describe_pace(paired)}")
            if len(self._settled(key)) == len(self._logs[key]):
                self.open.remove(key)

    def speeds(self) -> tuple[Speed, ...]:
        return tuple(
            Speed(*key, direction, paired)
            for key, verdicts in self._verdicts.items()
            for direction, paired in verdicts.items()
        )

    def _run_round(self, ours: Supervisor, theirs: Supervisor, key: Key) -> None:
        try:
            for direction, log in time_round(ours, theirs, key, self._settled(key)).items():
                self._logs[key][direction].append(log)
        except NotTimed as cause:
            self.problems.append(f"{key[0]} in {key[1]} could not be timed in pairs: {cause}")
            self.open.remove(key)

    def _settled(self, key: Key) -> set[str]:
        return {name for name, p in self._verdicts[key].items() if not needs_more(p)}


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
