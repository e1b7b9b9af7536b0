"""Tries derived inputs in an engine, which it replaces when one of them takes it down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ulpwatch.protocol import AnswerT, Attempt, Derive, Request
from ulpwatch.report import Measurement
from ulpwatch.runner.process import EngineLost
from ulpwatch.trial import OP_STAGES, Plan, Trial, Variation, input_name

#: A crash costs a new process. After this many, a family of inputs is left, and then the case.
_CRASHES_IN_A_FAMILY, _CRASHES_IN_ALL = 4, 12


class Engine(Protocol):
    """What is needed of the supervisor."""

    def ask(self, request: Request[AnswerT]) -> AnswerT: ...
    def restart(self) -> None: ...


class Trials:
    """The derived inputs of one case in one mode. Each is run once, however often it is asked for.

    Attributes:
        done: What each one gave, by name.
        skipped: How many were left out after crashes or a hang.
    """

    def __init__(self, engine: Engine, measured: Measurement, depth: str) -> None:
        self._engine, self._request = engine, Derive(measured, depth)
        self._ready = self._hung = False
        self._crashes: Counter[str] = Counter()
        self.done: dict[str, Trial] = {}
        self.skipped = 0
        self.plan = self._prepare()

    def __call__(self, variations: Sequence[Variation]) -> Trial:
        if (name := input_name(variations)) not in self.done:
            spent = any(self._crashes[v.family] >= _CRASHES_IN_A_FAMILY for v in variations)
            if spent or self._hung or self._crashes[""] >= _CRASHES_IN_ALL:
                self.skipped += 1
                return Trial("untried")
            self.done[name] = trial = self._run(name)
            if trial.symptom == "crash":
                self._crashes.update(["", *(v.family for v in variations)])
        return self.done[name]

    def alone(self, variations: Sequence[Variation]) -> Trial:
        """Tries an input again in a fresh process, as the command that shows it will."""
        if self._hung:
            return self(variations)
        self.replace_engine()
        return self._run(input_name(variations))

    def replace_engine(self) -> None:
        self._engine.restart()
        self._ready = False

    def _prepare(self) -> Plan:
        try:
            plan = self._engine.ask(self._request)
        except EngineLost as lost:
            plan = Plan(error=f"it {lost}")
        self._ready = not plan.error
        return plan

    def _run(self, name: str) -> Trial:
        if not self._ready and (error := self._prepare().error):
            return Trial("error", error)
        try:
            trial = self._engine.ask(Attempt(name))
        except EngineLost as lost:
            self._ready, self._hung = False, lost.status == "timeout"
            if lost.stage not in OP_STAGES or not isinstance(lost.so_far, Trial):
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
        return trial
