"""Answers the runner's requests about the derived inputs of tests."""

from __future__ import annotations

import inspect
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ulpwatch.engine.errors import NotDerivable, summary
from ulpwatch.engine.recording.rerun import Rerun, Reruns
from ulpwatch.engine.recording.work import Work
from ulpwatch.engine.testing.variants.choice import Parametrisations
from ulpwatch.engine.testing.variants.functions import Functions
from ulpwatch.engine.testing.variants.inputs import Changes, Inputs
from ulpwatch.engine.testing.variants.judge import follows, judge
from ulpwatch.engine.testing.variants.of_arguments import vary_arguments
from ulpwatch.engine.testing.variants.of_tensors import vary_tensors
from ulpwatch.engine.testing.variants.plan import Derivations
from ulpwatch.engine.variants.triton_launches import Launches
from ulpwatch.protocol.suites import Attempt
from ulpwatch.protocol.tests import ChooseTests, Chosen, DeriveFromTest
from ulpwatch.trial import THE_TEST, Plan, Trial, Variation, parse_input
from ulpwatch.verdict.thresholds import TEST_ERROR_LIMITS

_MOST_INPUTS = {"quick": 64, "deep": 400}
#: A function may also spend this share of what its own parametrisations cost.
_SHARE_OF_ITS_OWN = {"quick": 0.5, "deep": 4}
#: A test that could afford fewer runs than this is stopped in its first.
_FEWEST_RUNS = 4
#: In the calls that `Work` counts: what pytest spends on a test, and on so many elements.
_PYTESTS_WORK, _ELEMENTS_IN_A_CALL = 2000, 4
#: A trial is given up after so many seconds, or after so many times the test's own.
_SECONDS, _TIMES_ITS_OWN = 10, 20
#: Hypothesis's first example is its simplest, so a run has a few.
_EXAMPLES = 4


@dataclass(frozen=True)
class _Test:
    """The test whose derived inputs are being tried, and its run with no change."""

    name: str
    derivations: Derivations
    ordinary: Rerun
    seconds: float


class Explorer:
    def __init__(self, reruns: Reruns) -> None:
        self._reruns = reruns
        self._inputs = Inputs(reruns.recorder)
        self._test: _Test | None = None

    @property
    def handlers(self) -> dict[type, Callable[[Any], object]]:
        return {ChooseTests: self._choose, DeriveFromTest: self._derive, Attempt: self._attempt}

    @cached_property
    def _parametrisations(self) -> Parametrisations:
        return Parametrisations(self._reruns.items)

    @cached_property
    def _functions(self) -> Functions:
        return Functions(self._inputs, self._reruns.is_test_code)

    def _choose(self, request: ChooseTests) -> Chosen:
        return Chosen(
            tuple(self._parametrisations.choose(dict.fromkeys(request.passed), request.depth))
        )

    def _derive(self, request: DeriveFromTest) -> Plan:
        try:
            return self._plan(request)
        except Exception as error:  # A test may state inputs that torch itself cannot inspect.
            return Plan(error=summary(error))

    def _plan(self, request: DeriveFromTest) -> Plan:
        name, depth, self._test = request.case, request.depth, None
        count, chosen = self._parametrisations.counts(name, depth)
        allowance = request.work / chosen if request.work else math.inf
        earned = _SHARE_OF_ITS_OWN[depth] * count / chosen
        limit = allowance / (_FEWEST_RUNS - earned) if earned < _FEWEST_RUNS else math.inf
        function = inspect.unwrap(getattr(self._reruns.items[name], "function", lambda: None))
        self._functions.rewrite([function.__code__] if inspect.isfunction(function) else [])
        while True:  # A run shows which helpers and fixtures have inputs, too.
            work, started = Work(limit), time.process_time()
            ordinary = self._run(name, None, work)
            if ordinary.was_stopped:
                return Plan(unaffordable=THE_TEST)
            if not self._functions.rewrite(work.codes.values()):
                break
        survey, seconds = self._inputs.survey, time.process_time() - started
        # A test of files or of settings has no numbers to get wrong, and its inputs may do harm.
        is_numerical = ordinary.recorded.outputs or (survey.tensors and not survey.expects_an_error)
        if ordinary.outcome.status != "pass" or not is_numerical:
            return Plan()
        derivations = Derivations(survey, self._parametrisations.taken(name))
        vary_arguments(derivations)
        vary_tensors(derivations)
        elements = sum(one.tensor.numel() for one in survey.tensors)
        self._test = _Test(name, derivations, ordinary, seconds)
        cost = _rounded(_PYTESTS_WORK + work.calls + elements // _ELEMENTS_IN_A_CALL)
        names = derivations.names(depth)[: _MOST_INPUTS[depth]]
        afforded = int(min(len(names), allowance / cost + earned))
        return Plan(
            inputs=tuple(names[:afforded]),
            ranges=derivations.ranges,
            words=derivations.words,
            unaffordable=next(iter(names[afforded:]), ""),
        )

    def _attempt(self, request: Attempt) -> Trial:
        if (test := self._test) is None:
            return Trial(
                "untried", "the test does not pass when it runs again, or is not numerical"
            )
        variations = parse_input(request.derived_input)
        try:
            changes = test.derivations.build(variations)
        except NotDerivable as error:
            return Trial("untried", str(error))
        seconds = 0 if request.required else max(_SECONDS, _TIMES_ITS_OWN * test.seconds)
        started = time.monotonic()
        ran = self._run(test.name, changes, seconds=seconds)
        if self._inputs.lacks_its_error and not ran.was_stopped:  # An op may come to take more.
            return Trial("untried", "the test does not get the error that it expects")
        precision = _precision(test, variations)
        has_missed, is_test_code = self._inputs.has_missed, self._reruns.is_test_code
        trial = judge(ran, has_missed, test.ordinary, precision, is_test_code)
        if not all(one.kind == "stride" for one in variations):
            trial = replace(trial, unconfirmed=trial.unconfirmed or not follows(ran, test.ordinary))
        if trial.outcome == "refused" and not _had_vouched_for(test, variations):
            trial = replace(trial, outcome="untried")
        alone = tuple(map(str, variations)) if variations[1:] else ()
        return replace(trial, implied=alone, seconds=time.monotonic() - started)

    def _run(
        self, name: str, changes: Changes | None, work: Work | None = None, seconds: float = 0
    ) -> Rerun:
        item, tuning = self._reruns.items[name], Launches()
        with self._inputs.changed(changes), _few_examples(item), tuning.pinned({}):
            return self._reruns.run(name, work, seconds)


def _had_vouched_for(test: _Test, variations: Sequence[Variation]) -> bool:
    """Whether a pass would show that the package takes this input, so that refusing it is a loss.

    A test that compares nothing passes on nonsense, and new checks of options and values are meant.
    """
    are_sizes = all(
        one.family in test.derivations.ranges and one.value != "0" for one in variations
    )
    return are_sizes and any(not output.differs for output in test.ordinary.recorded.outputs)


def _precision(test: _Test, variations: Sequence[Variation]) -> str:
    """The narrowest type among its inputs, since a test may widen its results to compare them."""
    survey = test.derivations.survey
    dtypes = [one.tensor.dtype for one in survey.tensors]
    dtypes += (one for one in survey.named.values() if isinstance(one, torch.dtype))
    names = [*(str(one).removeprefix("torch.") for one in dtypes), *(v.value for v in variations)]
    return max(["float64", *names], key=lambda name: TEST_ERROR_LIMITS.get(name, 0))


def _rounded(count: int) -> int:
    """To two bits, so that a few calls more or fewer seldom change a plan."""
    shift = count.bit_length() - 2
    return count >> shift << shift


@contextmanager
def _few_examples(item: Any) -> Iterator[None]:
    """Hypothesis has no public way to change the settings of a test that is already defined."""
    held = getattr(getattr(item, "function", None), "__dict__", {})
    if (own := held.get(key := "_hypothesis_internal_use_settings")) is None:
        yield
        return
    hypothesis = sys.modules["hypothesis"]
    held[key] = hypothesis.settings(
        own,
        max_examples=_EXAMPLES,
        phases=[hypothesis.Phase.generate],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    try:
        yield
    finally:
        held[key] = own
