"""A variant is one way to call a case's op. The ordinary call is the one that changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from ulpwatch.engine.calls.observe import Observation, observe
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.trial import OP_STAGES


class Invariant(Protocol):
    """Something that must hold of a call whatever its values are. One object serves one call."""

    def watching(self) -> AbstractContextManager[Any]:
        """The context that the op's forward and backward run in."""

    def check(self, seen: Observation) -> None:
        """Raises a `Fault` if it did not hold."""


@dataclass(frozen=True)
class Variant:
    """A sample, and how the op is called on it.

    Attributes:
        sample: What the reference is given.
        given: What the op is given, if the same values lie elsewhere in memory.
        lay_out: Changes where the op's own copies of the arguments lie.
        program: Makes what runs, if that is not the op in eager mode.
        within: Makes the context of the whole call.
        into: An earlier call's arguments, whose memory is used again.
        between: Called between forward and backward.
        forward_only: Whether backward is left out.
        keeps_scale: Whether special values stand in for data of the ordinary size.
        retyped: Whether dtypes were changed, so that the op may return others than the reference.
    """

    sample: Sample
    steps: int
    given: Sample | None = None
    lay_out: Callable[[Sequence[Any]], Sequence[Any]] = list
    program: Callable[[Sample], Program] | None = None
    invariants: Sequence[Invariant] = ()
    within: Callable[[], AbstractContextManager[Any]] = nullcontext
    into: Sequence[Any] | None = None
    between: Callable[[], object] = lambda: None
    forward_only: bool = False
    keeps_scale: bool = False
    retyped: bool = False


def call(variant: Variant, stage: Callable[[str], None] = lambda name: None) -> Observation:
    """Runs the op. `stage` is told when forward and backward begin, in case one of them crashes."""
    forward, backward = OP_STAGES

    def between() -> None:
        variant.between()
        if not variant.sample.last_step_only:  # A long run would send thousands of messages.
            stage(backward)

    stage(forward)
    with variant.within():
        return observe(
            variant.program(variant.sample) if variant.program else _Eager(variant),
            variant.given or variant.sample,
            variant.steps,
            through={} if variant.forward_only else None,
            into=variant.into,
            between=between,
        )


class _Eager(Program):
    """The op in eager mode, watched by a variant's invariants."""

    def __init__(self, variant: Variant) -> None:
        pair = variant.sample.pair
        super().__init__(pair.case.op, pair.state, context=lambda: _watching(variant.invariants))
        self.lay_out = variant.lay_out

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        return super().bind(sample, self.lay_out(leaves))


@contextmanager
def _watching(invariants: Sequence[Invariant]) -> Iterator[None]:
    with ExitStack() as stack:
        for invariant in invariants:
            stack.enter_context(invariant.watching())
        yield
