"""Keeps the errors and the times that one test measures."""

from __future__ import annotations

import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from ulpwatch.engine.recording.call_sites import CallSites, Site
from ulpwatch.engine.recording.difference import Difference

#: For one test. Further ones are left out, with a note.
MAX_ASSERTIONS = 256
MAX_TIMINGS = 32
_KEPT_SAMPLES = 20


@dataclass(slots=True)
class _Call:
    """A comparison that did not hold."""

    key: tuple[Site, torch.dtype]
    difference: Difference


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
        self._held: dict[tuple[Site, torch.dtype], Difference | None] = {}
        self._last_miss: _Call | None = None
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
                if difference is not None:
                    difference.rtol, difference.atol = _largest(rtol), _largest(atol)
                    self._keep((site, difference.dtype), difference, held)
        finally:
            self.on = True

    def timing(self, seconds: Sequence[float], name: str = "") -> None:
        """Without a name, it is named after the call that the test made."""
        usable = [float(one) for one in seconds if 0 < one < math.inf]
        if usable and (place := name or (self.on and self._sites.find(sys._getframe(2)))):
            self._times.append((place, usable))

    def findings(self, failed: bool) -> dict[str, Any]:
        """The JSON form of those fields of a `Measurement` that it can fill in.

        A comparison that did not hold counts only if the test failed, as a test may expect that.
        """
        found: dict[str, Any] = {}
        miss = self._last_miss if failed else None
        names, outputs = Counter[str](), []
        for key, difference in self._held.items():
            name = _numbered(self._sites.name(key[0]), names)
            if miss and miss.key == key:
                difference, found["faults"] = miss.difference, [name]
            if difference:
                outputs.append(difference.as_output(name))
        found["outputs"] = outputs[:MAX_ASSERTIONS]
        if self._times:
            found["timings"] = {
                _numbered(place if isinstance(place, str) else self._sites.name(place), names): {
                    "median": statistics.median(seconds),
                    "samples": seconds[:_KEPT_SAMPLES],
                }
                for place, seconds in self._times[:MAX_TIMINGS]
            }
        if len(outputs) > MAX_ASSERTIONS or len(self._times) > MAX_TIMINGS:
            limits = f"{MAX_ASSERTIONS} assertions and {MAX_TIMINGS} timings"
            found["notes"] = [f"only a test's first {limits} are kept"]
        return found

    def _keep(self, key: tuple[Site, torch.dtype], difference: Difference, held: bool) -> None:
        self.calls += 1
        earlier = self._held.setdefault(key, None)
        self._last_miss = None if held else _Call(key, difference)
        if held and earlier:
            earlier.add(difference)
        elif held:
            self._held[key] = difference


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
