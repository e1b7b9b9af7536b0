"""The part of a result by which a later run knows the calls that have been judged already."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Bits:
    """Hashes of what a check's op gave, where that was right.

    Attributes:
        ordinary: Of the case and its ordinary calls. In a mode that traces, of the eager calls
            that stand for them.
        notes: What the result says of those calls.
        variants: The error over its limit of each probe's call and derived input, by its hash.
    """

    ordinary: str
    notes: tuple[str, ...] = ()
    variants: dict[str, float] = field(default_factory=dict)
