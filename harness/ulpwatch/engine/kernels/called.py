"""What has been seen of the project's kernels, and has yet to be told to the runner."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType

from ulpwatch.reach import Registers


@dataclass(frozen=True)
class Called:
    """A Triton kernel goes by its place, `FILE::LINE`. The runner knows what is defined there.

    Attributes:
        ran: The functions of the Triton kernels.
        ops: The ops and extension functions that came to exist, each with its place or "".
    """

    kernels: set[str] = field(default_factory=set)
    ran: list[CodeType] = field(default_factory=list)
    registers: dict[str, Registers] = field(default_factory=dict)
    ops: dict[str, str] = field(default_factory=dict)

    def clear(self) -> None:
        for held in (self.kernels, self.ran, self.registers, self.ops):
            held.clear()


def place_of(code: CodeType, line: int = 0) -> str:
    return f"{code.co_filename}::{line or code.co_firstlineno}"
