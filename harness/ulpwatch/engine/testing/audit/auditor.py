"""Runs a test again with one side of one comparison changed, and says whether it still passes."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.channel import Channel
from ulpwatch.engine.recording.items import file_name
from ulpwatch.engine.recording.recorder import Origin, Replacement
from ulpwatch.engine.recording.rerun import Rerun, Reruns
from ulpwatch.engine.recording.work import Work
from ulpwatch.engine.testing.audit import changes
from ulpwatch.protocol.common import Stage
from ulpwatch.protocol.tests import Audit, Audited, TryMargin, TryWrong

_NAN_CHECKS = {"isnan", "isfinite"}


@dataclass(frozen=True)
class _AsWritten:
    """A rerun with nothing changed. It has no assertions unless it passed.

    Attributes:
        errors: Each assertion's largest error.
        draws: Whether the test drew random numbers.
    """

    origins: dict[str, Origin]
    errors: dict[str, float]
    calls: int
    draws: bool


class Auditor:
    def __init__(self, reruns: Reruns, channel: Channel) -> None:
        self._reruns, self._channel, self._root = reruns, channel, Path.cwd()
        self._as_written: dict[str, _AsWritten] = {}
        self._count = 0
        self.handlers: dict[type, Callable[[Any], object]] = dict.fromkeys(
            (TryWrong, TryMargin), self._answer
        )

    def _answer(self, request: TryWrong | TryMargin) -> Audited:
        self._count, answer = 0, Audited()
        written = self._run_as_written(request)
        if (origin := written.origins.get(request.assertion)) and not origin.in_child:
            if isinstance(request, TryWrong):
                answer = Audited(self._passes_when_wrong(request, written))
            else:
                answer = self._try_margin(request, origin)
            file, line = self._place(request, origin)
            answer = replace(answer, file=file, line=line, draws=written.draws)
        return replace(answer, reruns=self._count, calls=self._count * written.calls)

    def _run_as_written(self, request: Audit) -> _AsWritten:
        if request.test not in self._as_written:
            work = Work(request.limit) if request.limit else None
            ran = self._run(request, None, work)
            unused = torch.Generator().manual_seed(torch.initial_seed()).get_state()
            self._as_written[request.test] = _AsWritten(
                self._reruns.recorder.origins() if _passed(ran) else {},
                _largest_errors(ran),
                work.calls if work else 0,
                not torch.get_rng_state().equal(unused),
            )
        return self._as_written[request.test]

    def _passes_when_wrong(self, request: TryWrong, written: _AsWritten) -> bool | None:
        """The test's own tensor is changed too, so that its later assertions see the fault."""
        with ExitStack() as undo:  # Other tests may share the tensor.

            def change(side: Tensor) -> Tensor:
                if request.wrong == "NaN" and self._looks_for_nan():
                    return side
                wrong, right = changes.WRONG[request.wrong](side), side.clone()
                with suppress(RuntimeError):  # An expanded tensor cannot be written to.
                    side.data.copy_(wrong)
                    undo.callback(side.data.copy_, right)
                return wrong

            name = request.assertion
            ran = self._run(request, Replacement(written.origins[name].key, request.side, change))
        if ran.was_stopped:
            return None
        # If the error has not grown, nothing was changed, or the two sides share their memory.
        return _passed(ran) and _largest_errors(ran).get(name, 0) > written.errors[name]

    def _looks_for_nan(self) -> bool:
        """Such a check may have come before the comparison, and so have seen the true values."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            code = frame.f_code
            if _NAN_CHECKS & set(code.co_names) and self._reruns.is_test_code(code.co_filename):
                return True
        return False

    def _try_margin(self, request: TryMargin, origin: Origin) -> Audited:
        """One rerun reads the second side, and the next moves the first away from it."""
        precision = getattr(torch, request.precision)
        seconds: list[Tensor] = []
        pairs: list[tuple[Tensor, Tensor]] = []

        def read(b: Tensor) -> Tensor:
            seconds.append(b.clone())
            return b

        def move(a: Tensor) -> Tensor:
            b = seconds[len(pairs)].expand_as(a)
            pairs.append((a.clone(), b))
            if request.growth is None:
                return changes.rounded_the_other_way(a, b, precision)
            return changes.with_error_grown(a, b, request.growth, request.only_the_worst)

        if not _passed(self._run(request, Replacement(origin.key, 1, read))):
            return Audited()
        ran = self._run(request, moved := Replacement(origin.key, 0, move))
        if ran.was_stopped or not moved.count:
            return Audited()
        if "assertion" not in ran.outcome.faults:
            return Audited(True)
        rtol, atol = changes.fitting_tolerance(pairs, precision)
        return Audited(False, rtol=rtol, atol=atol)

    def _run(self, request: Audit, change: Replacement | None, work: Work | None = None) -> Rerun:
        self._channel.tell(Stage("the audit"))
        self._count += 1
        self._reruns.recorder.replacement = change
        try:
            return self._reruns.run(request.test, work, request.seconds)
        finally:
            self._reruns.recorder.replacement = None

    def _place(self, request: Audit, origin: Origin) -> tuple[str, int]:
        """The line that the assertion is named after, unless that is outside the test's file."""
        own, callee = self._reruns.items[request.test].path, request.assertion.partition("(")[0]
        lines = [origin.inner, origin.outer]
        if callee in linecache.getline(*origin.outer):
            lines.reverse()
        file, line = next((one for one in lines if Path(one[0]) == own), lines[0])
        return file_name(Path(file), self._root), line


def _passed(ran: Rerun) -> bool:
    return ran.outcome.status == "pass" and not ran.was_stopped


def _largest_errors(ran: Rerun) -> dict[str, float]:
    return {output.name: output.max * output.unit for output in ran.recorded.outputs}
