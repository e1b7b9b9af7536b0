"""Keeps the errors and the times that one test measures."""

from __future__ import annotations

import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from ulpwatch.engine.recording.call_sites import CallSites, Line, Site
from ulpwatch.engine.recording.children import Inbox, send
from ulpwatch.engine.recording.difference import Difference
from ulpwatch.engine.recording.sides import changed
from ulpwatch.protocol.tests import Recorded
from ulpwatch.report import Timing

#: For one test. Further ones are left out, with a note.
MAX_ASSERTIONS = 256
MAX_TIMINGS = 32
_KEPT_SAMPLES = 20


class Comparison(NamedTuple):
    """What is known of a comparison besides its sides. The defaults are those of a library's.

    Attributes:
        label: Its name, unless a call further out reads as a comparison.
        differs: The test wants its sides to differ.
        is_guess: It is no comparison if its sides turn out to be unrelated.
        comes_first: It has tolerances. Of several with one name, these are numbered first, so that
            finding a further comparison never renames them.
    """

    label: str = ""
    kind: Literal["call", "operator"] = "call"
    differs: bool = False
    is_guess: bool = False
    comes_first: bool = True


class Origin(NamedTuple):
    """Where an assertion is made.

    Attributes:
        inner: The innermost line of test code that led to it.
        outer: The outermost.
        key: What a `Replacement` knows it by, for as long as the test's code objects stay.
        kind: A "call" sees nothing but its arguments. Beside an "operator", the test may use the
            same values elsewhere in its formula.
    """

    inner: Line
    outer: Line
    key: object
    kind: Literal["call", "operator"]
    in_child: bool


@dataclass
class Replacement:
    """Gives one assertion other values for one side. `count` says how often it has done so."""

    key: object
    side: int
    change: Callable[[torch.Tensor], torch.Tensor]
    count: int = 0


class _FromChild(NamedTuple):
    lines: tuple[Line, ...]
    name: str
    comparison: Comparison
    difference: Difference
    held: bool


@dataclass(slots=True)
class _Assertion:
    """The comparisons that one place made. A test may expect a miss, so those are pooled apart."""

    comparison: Comparison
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
    """Takes what the wrapped functions and the rewritten tests report while it is `on`.

    Attributes:
        calls: How many comparisons it has measured.
        enclosing: The marked operation of a test that is running now, if one is.
        address: Where child processes send what they compare.
    """

    def __init__(self, sites: CallSites) -> None:
        self.calls, self._on, self._is_child = 0, False, False
        self.enclosing: ContextVar[Any] = ContextVar("enclosing", default=None)
        self.replacement: Replacement | None = None
        self._sites, self._inbox = sites, Inbox()
        self.address = self._inbox.address
        self.clear()

    @property
    def on(self) -> bool:
        return self._on

    @on.setter
    def on(self, on: bool) -> None:
        """A pool's workers outlive a test, so they report all the time, and are heard while on."""
        if on != self._on and not self._is_child:
            messages = self._inbox.take()
            if self._on:
                self._from_children += messages
        self._on = on

    def is_listening(self) -> bool:
        return self._on and not _is_traced()

    def report_to(self, address: str) -> None:
        """Makes it the recorder of a child process."""
        self.address, self._is_child, self._on = address, True, True

    def clear(self) -> None:
        self._assertions: dict[tuple[Site, str, torch.dtype], _Assertion] = {}
        self._from_children: list[_FromChild] = []
        self._last_miss: _Assertion | None = None
        self._times: list[tuple[Site | str, Sequence[float]]] = []

    def comparison(
        self,
        measure: Callable[[], tuple[Difference | None, bool]],
        rtol: Any,
        atol: Any,
        comparison: Comparison | None = None,
    ) -> None:
        """`measure` gives the difference, and whether the test's own comparison held."""
        if not (site := self._site()):
            return
        outer = None if comparison else self.enclosing.get()
        comparison = comparison or Comparison(differs=bool(outer and outer.differs))
        self._on = False
        try:
            # What cannot be measured, such as a sparse tensor, is left to the test alone.
            with suppress(Exception), torch._C.DisableTorchFunction():
                difference, held = measure()
                if difference and (difference.count or difference.largest or not held):
                    if rtol is not None or atol is not None:
                        difference.rtol, difference.atol = _largest(rtol), _largest(atol)
                    held = held or bool(outer and outer.allows_misses)
                    self._keep(site, comparison, difference, held)
        finally:
            self._on = True

    def replaced(self, a: Any, b: Any, label: str = "") -> list[Any]:
        """The sides that a comparison is to be made of."""
        sides, replacement = [a, b], self.replacement
        if replacement and replacement.key == (self._site(), label):
            with suppress(Exception):
                sides[replacement.side] = changed(sides[replacement.side], replacement.change)
                replacement.count += 1
        return sides

    def timing(self, seconds: Sequence[float], name: str = "") -> None:
        """Without a name, it is named after the call that the test made."""
        usable = [float(one) for one in seconds if 0 < one < math.inf]
        if usable and (place := name or (self.on and self._sites.find(sys._getframe(2)))):
            self._times.append((place, usable))

    @property
    def has_held(self) -> bool:
        """Whether any comparison held."""
        own = any(assertion.held for assertion in self._assertions.values())
        return own or any(message.held for message in self._from_children)

    def origins(self) -> dict[str, Origin]:
        """For each assertion, by its name."""
        found = {}
        for name, one, site, lines in self._named(Counter()):
            lines, key = lines or self._sites.lines(site), (site, one.comparison.label)
            found[name] = Origin(lines[0], lines[-1], key, one.comparison.kind, not site)
        return found

    def recorded(self, failed: bool) -> Recorded:
        """An assertion has the figures of its comparisons that held, if there are any.

        The exception is the assertion at which a test failed.
        """
        names, outputs, failed_at = Counter[str](), [], ""
        for name, one, _, _ in self._named(names):
            difference = one.held or one.misses
            if failed and one is self._last_miss:
                difference, failed_at = one.misses, name
            assert difference is not None
            differs = one.comparison.differs or (one.comparison.is_guess and difference.is_far)
            outputs.append(difference.as_output(name, one.calls, one.missed, differs))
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

    def _site(self) -> Site:
        return self._sites.find(sys._getframe(2)) if self.is_listening() else ()

    def _keep(self, site: Site, comparison: Comparison, difference: Difference, held: bool) -> None:
        self.calls += 1
        if self._is_child:
            lines, name = self._sites.lines(site), self._sites.name(site, comparison.label)
            send(self.address, _FromChild(lines, name, comparison, difference, held))
        key = site, comparison.label, difference.dtype
        if (assertion := self._assertions.get(key)) is None:
            assertion = self._assertions[key] = _Assertion(comparison)
        assertion.add(difference, held)
        self._last_miss = None if held else assertion

    def _named(
        self, seen: Counter[str]
    ) -> Iterator[tuple[str, _Assertion, Site, tuple[Line, ...]]]:
        """Each assertion with its site or, if a child made it, with its lines."""
        own = sorted(self._assertions.items(), key=lambda item: not item[1].comparison.comes_first)
        for (site, label, _), one in own:
            yield _numbered(self._sites.name(site, label), seen), one, site, ()
        theirs: dict[tuple[tuple[Line, ...], str, torch.dtype], _Assertion] = {}
        # Children run side by side, so the order in which they wrote is not the same in each run.
        for lines, name, comparison, difference, held in sorted(self._from_children, key=_order):
            key = lines, name, difference.dtype
            theirs.setdefault(key, _Assertion(comparison)).add(difference, held)
        for (lines, name, _), one in theirs.items():
            yield _numbered(name, seen), one, (), lines


def _order(message: _FromChild) -> tuple[object, ...]:
    found = message.difference
    return message.lines[::-1], message.name, str(found.dtype), found.sizes, found.values


def _pooled(earlier: Difference | None, difference: Difference) -> Difference:
    return difference if earlier is None else earlier.plus(difference)


def _is_traced() -> bool:
    """Whether a tracer or a mode would see the recorder's own operations."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch._C._is_tracing()
    )


def _largest(tolerance: Any) -> float:
    """NumPy takes an array of tolerances too."""
    return float(tolerance.max() if hasattr(tolerance, "max") else tolerance or 0)


def _numbered(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name} #{seen[name]}"
