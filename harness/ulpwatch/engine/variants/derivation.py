"""What a derivation is.

A kind of derivation is a module in `kinds/` with a function `derive(source)`. That yields a
`Derivation` for each fixed change to the case, and a `Scale` for each number that can vary.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.trial import Range


@dataclass(frozen=True)
class DerivedInput(Variant):
    """A variant that need not be right, since it may lie outside the op's contract.

    Attributes:
        parameters: What the check's function was called with, in place of the case's own values.
        config: The autotuner configuration to run a Triton kernel in, by the kernel's name.
        traced_on: The sample that the program is made from, if not the one that it runs on.
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    traced_on: Sample | None = None


@dataclass(frozen=True)
class Derivation:
    """One fixed change to a case.

    Attributes:
        words: The change as a clause, such as "x has a row of zeros".
        apply: Makes the change, or raises `NotDerivable`. Another may have been made first.
        deep: Whether only a deep exploration tries it.
        pairs: Whether a quick exploration also tries it together with other changes.
        guess: Whether at most one of the changes to its target is likely to be legal.
        absurd: Whether it takes a number far from any that the case suggests.
        holds: Whether a sample has what this change gives, as one of another size may by chance.
    """

    target: str
    value: str
    words: str
    apply: Callable[[DerivedInput], DerivedInput]
    deep: bool = False
    pairs: bool = False
    guess: bool = False
    absurd: bool = False
    holds: Callable[[Sample], bool] = lambda sample: False


@dataclass(frozen=True)
class Scale:
    """A size or a count of a case that can vary.

    Attributes:
        apply: Sets it. It is also given the targets that are set too, which it must leave alone.
        read: Its value in a sample, if that can be told.
        innermost: Whether it is a tensor's last dimension, where faults show at small values.
    """

    target: str
    range: Range
    apply: Callable[[DerivedInput, int, Collection[str]], DerivedInput]
    read: Callable[[Sample], int | None] = lambda sample: None
    innermost: bool = False


def editing(
    change: Callable[[Sample], Sample], **options: Any
) -> Callable[[DerivedInput], DerivedInput]:
    """The `apply` of a derivation that changes the sample, and sets any `options` of the input."""
    return lambda derived: replace(derived, sample=change(derived.sample), **options)
