"""The part that a run's page and a comparison's share: checks by modes, and a page of results."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query

from ulpwatch.report import FAILING, Key, Result
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.history.queries import Metric
from ulpwatch_service.outcomes import Mark, ResultSummary, tally
from ulpwatch_service.results.before_after import as_compared
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.plots.links import Plot
from ulpwatch_web.results.cells import Cell, gather, worst_checks_first
from ulpwatch_web.results.figure_rows import FigureRow, figures

PAGE_SIZE = 50
_SHOWN_CHECKS = 12

#: Gives these summaries' results, and the baseline's results of the same keys.
Loader = Callable[[Sequence[ResultSummary]], tuple[Sequence[Result], Mapping[Key, Result]]]


@dataclass(frozen=True)
class Filter:
    """The query parameters that narrow a table of results."""

    q: str = ""
    check: str = ""
    case: str = ""
    mode: str = ""
    outcome: Mark | None = None
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0
    all_checks: bool = False


Filtering = Annotated[Filter, Depends(Filter)]


@dataclass(frozen=True)
class Row:
    """One result in the table, beside the baseline's."""

    mark: Mark
    old: Result | None
    new: Result
    figures: list[FigureRow]
    plot: Plot | None

    @property
    def has_fault(self) -> bool:
        wrong_inputs = any(not finding.dismissed for finding in self.new.findings)
        return self.new.newly_wrong or self.new.status in FAILING or wrong_inputs

    @property
    def headline(self) -> FigureRow | None:
        """None when it did not pass, and no figure tells why."""
        first = next(iter(self.figures), None)
        return first if first and (first.blamed or self.new.status == "pass") else None


@dataclass(frozen=True)
class ResultTable:
    """A grid of checks by modes, and one page of the results that a filter keeps.

    Attributes:
        counts: Of the results that the filter would keep but for its outcome.
        total: How many it keeps.
    """

    filter: Filter
    modes: list[str]
    checks: list[str]
    hidden_checks: int
    cells: dict[tuple[str, str], Cell]
    counts: Counter[Mark]
    total: int
    rows: list[Row]


def make_table(
    job: Job, summaries: Sequence[ResultSummary], wanted: Filter, load: Loader
) -> ResultTable:
    search = wanted.q.strip().casefold()
    found = [summary for summary in summaries if search in summary.case.casefold()]
    tallies = tally(found)
    checks = worst_checks_first([gather(tallies, lambda tally: tally.check)])
    shown = checks if wanted.all_checks else checks[:_SHOWN_CHECKS]
    found = [e for e in found if wanted.check in ("", e.check) and wanted.mode in ("", e.mode)]
    found = [summary for summary in found if wanted.case in ("", summary.case)]
    kept = [summary for summary in found if wanted.outcome in (None, summary.mark, summary.outcome)]
    page = kept[wanted.offset :][:PAGE_SIZE]
    results, before = load(page)
    return ResultTable(
        wanted,
        modes=sorted({summary.mode for summary in summaries}, key=mode_rank),
        checks=shown,
        hidden_checks=len(checks) - len(shown),
        cells=gather(tallies, lambda tally: (tally.check, tally.mode)),
        counts=Counter(summary.mark for summary in found),
        total=len(kept),
        rows=[
            make_row(job, summary.mark, before.get(summary.key), result)
            for summary, result in zip(page, results, strict=True)
        ],
    )


def make_row(job: Job, mark: Mark, old: Result | None, new: Result) -> Row:
    old, compared = as_compared(old, new)
    found = figures(old, compared)
    # A partial run adds no points, so its rows lead to the default branch's history.
    metric, run = _metric_of(new, found), job.run_id if job.kind == "whole" else None
    plot = Plot(job.run.project.name, metric, {"run": run, "pool": job.pool}) if metric else None
    return Row(mark, old, new, found, plot)


def _metric_of(result: Result, figures: Sequence[FigureRow]) -> Metric | None:
    """What its reason is about, or else its chief figure. None if it left no point."""
    if figures:
        return Metric(result.check, result.case, figures[0].figure, figures[0].part)
    if result.status in ("pass", "unsupported"):
        return None
    return Metric(result.check, result.case, "error", "")
