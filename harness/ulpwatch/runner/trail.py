"""Lays what one engine sees to the results that it is working on."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ulpwatch.protocol.common import Seen
from ulpwatch.reach import UNSEEN, OpCalls, Reach, Registers
from ulpwatch.report import Key


class Trail:
    def __init__(
        self, keep: Callable[[Seen], Reach], reached: dict[Key, Reach], begin: Callable[[], None]
    ) -> None:
        """`begin` is called when an engine has started, before it runs the project's code."""
        self.begin = begin
        self._keep, self._reached = keep, reached
        self._pending: list[Reach] = []

    def another(self) -> Trail:
        """For a further engine of the same run."""
        return Trail(self._keep, self._reached, self.begin)

    def add(self, seen: Seen | None) -> None:
        """None says that the engine was lost, with whatever it had seen since it last told."""
        self._pending.append(self._keep(seen) if seen else Reach(files=(UNSEEN,)))

    def lay_to(self, key: Key, ops: dict[str, OpCalls] | None = None) -> None:
        """Adds all since this was last called to a result's reach."""
        pending, so_far = self._pending, self._reached.get(key, Reach(ops=ops or {}))
        self._reached[key] = together([so_far, *pending])
        self.forget()

    def forget(self) -> None:
        self._pending = []


def together(reaches: Iterable[Reach]) -> Reach:
    code, files, kernels, ops = set[str](), set[str](), set[str](), dict[str, OpCalls]()
    registers: dict[str, Registers] = {}
    for one in reaches:
        code.update(one.code)
        files.update(one.files)
        kernels.update(one.kernels)
        ops |= one.ops
        for name, used in one.registers.items():
            registers[name] = max(registers.get(name, used), used)
    registers = dict(sorted(registers.items()))
    return Reach(tuple(sorted(code)), tuple(sorted(files)), tuple(sorted(kernels)), ops, registers)
