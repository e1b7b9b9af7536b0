"""The part of a report that the audit of the tests fills in. `ulpwatch.report` offers it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

#: A wrong result that the audit puts in the place of one side of a comparison.
Wrong = Literal["zeros", "5% error", "NaN"]
Flake = Literal["under a ULP", "nearly used up"]

#: The note of a test that a deep audit could not run again with a side changed.
UNAUDITED = "not audited, as it could not run again with one side of a comparison changed"


@dataclass(frozen=True, kw_only=True)
class Weakness:
    """A line of a test that cannot fail, or that will flake. It never affects a verdict.

    Attributes:
        file: From the project's root.
        source: The comparison as the test writes it.
        reason: What is wrong with it, with the evidence.
        advice: What to write instead.
    """

    file: str
    line: int
    kind: Literal["dropped"] | Wrong | Flake
    source: str
    reason: str
    advice: str

    @property
    def flakes(self) -> bool:
        return self.kind in ("under a ULP", "nearly used up")
