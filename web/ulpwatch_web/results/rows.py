"""One result beside the baseline's, as a page shows it. Pure."""

from dataclasses import dataclass

from ulpwatch.output.before_after import as_compared
from ulpwatch.report import FAILING, Result
from ulpwatch_service.outcomes import Mark, summary_of
from ulpwatch_web.plots.links import Plot
from ulpwatch_web.results.figure_rows import FigureRow, figures


@dataclass(frozen=True)
class Row:
    """One result in the table, beside the baseline's."""

    marks: tuple[Mark, ...]
    old: Result | None
    new: Result
    figures: list[FigureRow]
    plot: Plot | None = None

    @property
    def mark(self) -> Mark:
        return self.marks[0]

    @property
    def has_fault(self) -> bool:
        return self.new.newly_wrong or self.new.status in FAILING or "finding" in self.marks

    @property
    def is_about_its_own_input(self) -> bool:
        return not self.figures or self.figures[0].figure != "input"

    @property
    def headline(self) -> FigureRow | None:
        """None when it regressed or did not pass, and no figure tells why."""
        first = next(iter(self.figures), None)
        is_sound = self.new.status == "pass" and not self.new.newly_wrong
        return first if first and (first.blamed or is_sound) else None


def row_of(old: Result | None, new: Result) -> Row:
    old, compared = as_compared(old, new)
    return Row(summary_of(new).marks, old, new, figures(old, compared))
