"""Tallies gathered into the cells of a table. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from ulpwatch.report import FAILING, Status
from ulpwatch_service.outcomes import MARKS, Mark, Tally

K = TypeVar("K", bound=Hashable)
Support = Literal["works", "partly", "fails", "known", "unsupported"]


@dataclass
class Cell:
    """The results that share one cell of a table, counted by mark and by status."""

    marks: Counter[Mark] = field(default_factory=Counter)
    statuses: Counter[Status] = field(default_factory=Counter)

    @property
    def mark(self) -> Mark:
        """Its worst."""
        return min(self.marks, key=MARKS.index)

    @property
    def total(self) -> int:
        return sum(self.marks.values())

    @property
    def support(self) -> Support:
        """It works only if every case ran and passed."""
        if FAILING & self.statuses.keys():
            return "fails"
        if passed := self.statuses["pass"]:
            return "works" if passed == self.total else "partly"
        return "known" if self.statuses["known"] else "unsupported"


def gather(tallies: Iterable[Tally], key: Callable[[Tally], K]) -> dict[K, Cell]:
    cells: dict[K, Cell] = defaultdict(Cell)
    for tally in tallies:
        cell = cells[key(tally)]
        cell.marks[tally.mark] += tally.results
        cell.statuses[tally.status] += tally.results
    return dict(cells)


def worst_checks_first(rows: Iterable[Mapping[str, Cell]], search: str = "") -> list[str]:
    """The checks of all the rows that have `search` in their names."""
    ranks: dict[str, int] = {}
    for row in rows:
        for check, cell in row.items():
            # A first appearance is no news, and would put every old check ahead of a changed one.
            rank = min(MARKS.index(cell.mark), MARKS.index("new"))
            ranks[check] = min(rank, ranks.get(check, rank))
    found = (check for check in ranks if search.casefold() in check.casefold())
    return sorted(found, key=lambda check: (ranks[check], check))
