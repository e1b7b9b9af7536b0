"""Keeps the errors and the times that one test measures."""

from __future__ import annotations

import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from ulpwatch.engine.recording.call_sites import CallSites, Site
from ulpwatch.engine.recording.difference import Difference
from ulpwatch.protocol import Recorded
from ulpwatch.report import Timing

#: For one test. Further ones are left out, with a note.
MAX_ASSERTIONS = 256
MAX_TIMINGS = 32
_KEPT_SAMPLES = 20


@dataclass(slots=True)
class _Assertion:
    """The comparisons that one place made. A test may expect a miss, so those are pooled apart."""

    calls: int = 0
    missed: int = 0
    held: Difference | None = None
    misses: Difference | None = None

    def add(self, difference: Difference, held: bool) -> None:
        self.calls += 1
        if held:
            self.held = _pooled(self.held, difference)
        else:
            self.misses, self.missed = _pooled(self.misses, difference), self.missed + 1


class Recorder:
    """Takes what the wrapped functions report while it is `on`.

    Attributes:
        calls: How many comparisons it has measured.
    """

    def __init__(self, sites: CallSites) -> None:
        self.on, self.calls = False, 0
        self._sites = sites
        self.clear()

    def clear(self) -> None:
        self._assertions: dict[tuple[Site, torch.dtype], _Assertion] = defaultdict(_Assertion)
        self._last_miss: _Assertion | None = None
        self._times: list[tuple[Site | str, Sequence[float]]] = []

    def comparison(
        self, measure: Callable[[], tuple[Difference | None, bool]], rtol: Any, atol: Any
    ) -> None:
        """`measure` gives the difference, and whether the test's own comparison held."""
        if not self.on or _is_traced() or not (site := self._sites.find(sys._getframe(2))):
            return
        self.on = False
        try:
            # What cannot be measured, such as a sparse tensor, is left to the test alone.
            with suppress(Exception), torch._C.DisableTorchFunction():
                difference, held = measure()
                if difference and (difference.count or difference.largest or not held):
                    difference.rtol, difference.atol = _largest(rtol), _largest(atol)
                    self._keep((site, difference.dtype), difference, held)
        finally:
            self.on = True

    def timing(self, seconds: Sequence[float], name: str = "") -> None:
        """Without a name, it is named after the call that the test made."""
        usable = [float(one) for one in seconds if 0 < one < math.inf]
        if usable and (place := name or (self.on and self._sites.find(sys._getframe(2)))):
            self._times.append((place, usable))

    @property
    def has_held(self) -> bool:
        """Whether any comparison held."""
        return any(assertion.held for assertion in self._assertions.values())

    def recorded(self, failed: bool) -> Recorded:
        """An assertion has the figures of its comparisons that held, if there are any.

        The exception is the assertion at which a test failed.
        """
        names, outputs, failed_at = Counter[str](), [], ""
        for (site, _), one in self._assertions.items():
            name, difference = _numbered(self._sites.name(site), names), one.held or one.misses
            if failed and one is self._last_miss:
                difference, failed_at = one.misses, name
            assert difference is not None
            outputs.append(difference.as_output(name, one.calls, one.missed))
        timings = {
            _numbered(place if isinstance(place, str) else self._sites.name(place), names): Timing(
                samples=tuple(seconds[:_KEPT_SAMPLES]), median=statistics.median(seconds)
            )
            for place, seconds in self._times[:MAX_TIMINGS]
        }
        notes: tuple[str, ...] = ()
        if len(outputs) > MAX_ASSERTIONS or len(self._times) > MAX_TIMINGS:
            limits = f"{MAX_ASSERTIONS} assertions and {MAX_TIMINGS} timings"
            notes = (f"only a test's first {limits} are kept",)
        return Recorded(tuple(outputs[:MAX_ASSERTIONS]), timings, notes, failed_at)

    def _keep(self, key: tuple[Site, torch.dtype], difference: Difference, held: bool) -> None:
        self.calls += 1
        self._assertions[key].add(difference, held)
        self._last_miss = None if held else self._assertions[key]


def _pooled(earlier: Difference | None, difference: Difference) -> Difference:
    if earlier is None:
        return difference
    earlier.add(difference)
    return earlier


def _is_traced() -> bool:
    """Whether a tracer or a mode would see the recorder's own operations."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch._C._is_tracing()
    )


def _largest(tolerance: Any) -> float:
    """NumPy takes an array of tolerances too."""
    return float(tolerance.max() if hasattr(tolerance, "max") else tolerance)


def _numbered(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name} #{seen[name]}"
