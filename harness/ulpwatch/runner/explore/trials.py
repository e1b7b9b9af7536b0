"""Tries derived inputs in an engine, which it replaces when one of them takes it down."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from ulpwatch.output.text import printable
from ulpwatch.protocol.common import AnswerT, Request
from ulpwatch.protocol.suites import Attempt, Derive
from ulpwatch.protocol.tests import DeriveFromTest
from ulpwatch.runner.explore.pace import Pace
from ulpwatch.runner.process import EngineLost
from ulpwatch.trial import (
    OP_STAGES,
    THE_TEST,
    Plan,
    Trial,
    Variation,
    input_name,
    is_another_layout,
)

#: A crash costs a new process. After this many, a family of inputs is left, and then the case.
_CRASHES_IN_A_FAMILY, _CRASHES_IN_ALL = 4, 12
#: Seconds after which an exploration says how far it has come.
SILENCE = 10


class Engine(Protocol):
    """What is needed of the supervisor."""

    def ask(self, request: Request[AnswerT]) -> AnswerT: ...
    def restart(self) -> None: ...


class Trials:
    """The derived inputs of one case in one mode. Each is run once, however often it is asked for.

    Attributes:
        done: What each one gave, by name.
    """

    def __init__(
        self, engine: Engine, request: Derive | DeriveFromTest, required: Collection[str] = ()
    ) -> None:
        """The inputs that are `required` are tried however long they take."""
        self._engine, self._request, self._required = engine, request, required
        self._ready = self._hung = False
        self._crashes: Counter[str] = Counter()
        self.done: dict[str, Trial] = {}
        self.plan = self._prepare()
        self.pace = Pace(self.plan, request.depth)
        self._spoke_at = time.monotonic()

    def __call__(self, variations: Sequence[Variation]) -> Trial:
        if (name := input_name(variations)) not in self.done:
            is_free = name in self._required and not self._hung
            why = "" if is_free else self._objection(variations)
            self.done[name] = Trial("costly", why) if why else self._run(name)
            self._record(variations, self.done[name])
        return self.done[name]

    def try_only(self, due: Sequence[str], right: Mapping[str, float]) -> None:
        """Replaces the plan's inputs. Those in `right` count as done, with these ratios."""
        self._required = due
        self.done = {name: Trial("right", ratio=ratio) for name, ratio in right.items()}
        self.plan = replace(self.plan, inputs=(*right, *due), unaffordable="")

    def alone(self, variations: Sequence[Variation]) -> Trial:
        """Tries an input again in a fresh process, as the command that shows it will."""
        if self._hung:
            return self(variations)
        self.replace_engine()
        return self._run(input_name(variations))

    def replace_engine(self) -> None:
        self._engine.restart()
        self._ready = False

    def _record(self, variations: Sequence[Variation], trial: Trial) -> None:
        self.pace.record(variations, trial)
        if trial.symptom == "crash":
            self._crashes.update(["", *(v.family for v in variations)])

    def _take_step(self, step: Variation) -> None:
        """No result tells of a step that is not planned, and judging it can take many seconds."""
        if str(step) in (*self.plan.inputs, *self.done) or not isinstance(self._request, Derive):
            self([step])
        elif not self._objection([step]):
            self._record([step], self._run(str(step), only_timed=True))

    def _objection(self, variations: Sequence[Variation]) -> str:
        spent = any(self._crashes[v.family] >= _CRASHES_IN_A_FAMILY for v in variations)
        if spent or self._hung or self._crashes[""] >= _CRASHES_IN_ALL:
            return "it was left out after crashes or a hang"
        return self._objection_to_its_time(variations)

    def _objection_to_its_time(self, variations: Sequence[Variation]) -> str:
        for variation in variations:
            while step := self.pace.step_towards(variation):
                self._take_step(step)
        return self.pace.objection(variations)

    def _show_progress(self, name: str) -> None:
        if time.monotonic() - self._spoke_at > SILENCE:
            self._spoke_at, due = time.monotonic(), self.plan.inputs
            where = f"{sum(one in self.done for one in due)} of {len(due)} derived inputs"
            line = f"      {self._request.case}: {where} done, now {name}"
            print(printable(line), file=sys.stderr, flush=True)

    def _prepare(self) -> Plan:
        try:
            plan = self._engine.ask(self._request)
        except EngineLost as lost:
            plan = Plan(error=f"it {lost}")
        self._ready = not plan.error
        return plan

    def _run(self, name: str, only_timed: bool = False) -> Trial:
        if not self._ready and (error := self._prepare().error):
            return Trial("error", error)
        self._show_progress(name)
        try:
            trial = self._engine.ask(Attempt(name, name in self._required, only_timed))
        except EngineLost as lost:
            self._ready, self._hung = False, lost.status == "timeout"
            if isinstance(self._request, DeriveFromTest):  # Its op and its reference are one stage.
                lost.stage, lost.so_far = THE_TEST, Trial("wrong", unconfirmed=True)
            if lost.stage not in (*OP_STAGES, THE_TEST) or not isinstance(lost.so_far, Trial):
                self._crashes[""] += 1
                # A result must not depend on how many checks share the memory, so this is said.
                reason = f"the reference {lost}".rstrip(",")
                return Trial("error" if lost.ending == "memory" else "untried", reason)
            return replace(
                lost.so_far,
                outcome="wrong",
                reason=f"it {lost} in {lost.stage}",
                symptom="timeout" if self._hung else "crash",
            )
        if trial.symptom in ("crash", "overrun"):  # The heap or the device may be corrupt.
            self.replace_engine()
        if trial.outcome == "costly" and name in self._required and not is_another_layout(name):
            return replace(trial, outcome="error")  # The op has come to need far more memory.
        return trial
