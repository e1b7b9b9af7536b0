"""The table of a project's kernels and ops, across its pools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ulpwatch.impact.coverage import Covered
from ulpwatch_web.formats import mode_rank

PER_PAGE = 100


class Reaching(NamedTuple):
    """A check that reaches a kernel on one pool."""

    check: str
    modes: list[str]
    pool: str


@dataclass
class KernelRow:
    """`more` counts the further checks that reach it, of which no name was kept."""

    name: str
    file: str
    kind: str
    reaching: list[Reaching] = field(default_factory=list)
    more: int = 0


@dataclass(frozen=True)
class KernelTable:
    """One page of it. `total` and `reached` count all kernels, and `matching` those wanted."""

    rows: list[KernelRow]
    total: int
    reached: int
    matching: int
    offset: int

    @property
    def previous(self) -> int | None:
        return max(self.offset - PER_PAGE, 0) if self.offset else None

    @property
    def next(self) -> int | None:
        return end if (end := self.offset + PER_PAGE) < self.matching else None


def kernel_table(
    by_pool: Mapping[str, Sequence[Covered]], q: str, only_unreached: bool, offset: int
) -> KernelTable:
    """`q` is part of a kernel's name, or of that of a check that reaches it."""
    by_label: dict[str, KernelRow] = {}
    for pool, kernels in by_pool.items():
        for one in kernels:
            file, _, name = one.label.rpartition("::")
            if one.kind == "CUDA":  # Its colons are those of a namespace.
                file, name = "", one.label
            row = by_label.setdefault(one.label, KernelRow(name, file, one.kind))
            row.more += one.more
            for check, modes in one.checks.items():
                row.reaching.append(Reaching(check, sorted(modes, key=mode_rank), pool))

    def is_wanted(label: str, row: KernelRow) -> bool:
        texts = (label, *(one.check for one in row.reaching))
        has_text = any(q.strip().casefold() in text.casefold() for text in texts)
        return has_text and not (only_unreached and row.reaching)

    rows = [row for label, row in sorted(by_label.items()) if is_wanted(label, row)]
    rows.sort(key=lambda row: bool(row.reaching))
    reached = sum(bool(row.reaching) for row in by_label.values())
    return KernelTable(rows[offset : offset + PER_PAGE], len(by_label), reached, len(rows), offset)
