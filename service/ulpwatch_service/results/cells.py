"""Tallies gathered into the cells of a table. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from ulpwatch.report import FAILING, Status
from ulpwatch_service.outcomes import MARKS, Mark, Tally, all_marks

K = TypeVar("K", bound=Hashable)
Support = Literal[
    "fails",
    "regressed",
    "finding",
    "flaky",
    "unrecorded",
    "partly",
    "works",
    "known",
    "unsupported",
]


@dataclass
class Cell:
    """The results that share one cell of a table.

    Attributes:
        marks: How many have each mark. A result with caveats counts under each of them too.
        mark: The worst of the marks that stand for them.
        regression_id: That of an open regression which one of them is in, if any is.
    """

    marks: Counter[Mark] = field(default_factory=Counter)
    statuses: Counter[Status] = field(default_factory=Counter)
    mark: Mark = MARKS[-1]
    regression_id: int | None = None

    @property
    def total(self) -> int:
        return self.statuses.total()

    @property
    def working(self) -> int:
        """How many pass with their errors watched, and with no finding."""
        return max(0, self.statuses["pass"] - self.marks["finding"] - self.marks["unrecorded"])

    @property
    def support(self) -> Support:
        """It works only if every case does, and nothing in it has regressed."""
        if FAILING & self.statuses.keys():
            return "fails"
        if self.marks["newly_wrong"] or self.marks["unresolved"]:
            return "regressed"
        if self.marks["finding"]:
            return "finding"
        if self.marks["flaky"]:
            return "flaky"
        if self.working:
            return "works" if self.working == self.total else "partly"
        if self.marks["unrecorded"]:
            return "unrecorded"
        return "known" if self.statuses["known"] else "unsupported"

    def add(self, marks: tuple[Mark, ...], results: int) -> None:
        """The first of `marks` stands for these results."""
        for mark in marks:
            self.marks[mark] += results
        self.mark = min(self.mark, marks[0], key=MARKS.index)


def gather(tallies: Iterable[Tally], key: Callable[[Tally], K]) -> dict[K, Cell]:
    cells: dict[K, Cell] = defaultdict(Cell)
    for tally in tallies:
        cell = cells[key(tally)]
        cell.add(all_marks(tally.mark, tally.caveats), tally.results)
        cell.statuses[tally.status] += tally.results
    return dict(cells)


def count_marks(tallies: Iterable[Tally]) -> Counter[Mark]:
    return gather(tallies, lambda _: "all").get("all", Cell()).marks


def checks_marked(tallies: Iterable[Tally], mark: Mark) -> list[str]:
    return sorted({t.check for t in tallies if mark in all_marks(t.mark, t.caveats)})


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
