"""The part that a run's page and a comparison's share: checks by modes, and a page of results."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Query

from ulpwatch.report import Key, Result
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.outcomes import WEAKENED, Mark, ResultSummary, tally
from ulpwatch_service.results.cells import Cell, count_marks, gather, worst_checks_first
from ulpwatch_service.results.metric import Metric
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.plots.links import Plot
from ulpwatch_web.results.figure_rows import FigureRow
from ulpwatch_web.results.rows import Row, row_of

PAGE_SIZE = 50
_SHOWN_CHECKS = 12
_SHOWN_WEAKENED = 4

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
class ResultTable:
    """A grid of checks by modes, and one page of the results that a filter keeps.

    Attributes:
        counts: By mark, of the results that the filter would keep but for its outcome.
        unfiltered: How many those are.
        total: How many it keeps.
        weakened: Whatever the filter, the first few that are watched less closely than before.
        weakened_counts: How many have each such mark.
    """

    filter: Filter
    modes: list[str]
    checks: list[str]
    hidden_checks: int
    cells: dict[tuple[str, str], Cell]
    counts: Counter[Mark]
    unfiltered: int
    total: int
    rows: list[Row]
    weakened: list[Row]
    weakened_counts: dict[Mark, int]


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
    kept = [summary for summary in found if summary.is_kept_by(wanted.outcome)]
    weakened = [summary for summary in summaries if not WEAKENED.isdisjoint(summary.marks)]

    def rows_of(page: Sequence[ResultSummary]) -> list[Row]:
        results, before = load(page)
        return [make_row(job, before.get(result.key), result) for result in results]

    return ResultTable(
        wanted,
        modes=sorted({summary.mode for summary in summaries}, key=mode_rank),
        checks=shown,
        hidden_checks=len(checks) - len(shown),
        cells=gather(tallies, lambda tally: (tally.check, tally.mode)),
        counts=count_marks(tally(found)),
        unfiltered=len(found),
        total=len(kept),
        rows=rows_of(kept[wanted.offset :][:PAGE_SIZE]),
        weakened=rows_of(weakened[:_SHOWN_WEAKENED]),
        weakened_counts={m: n for m, n in count_marks(tally(weakened)).items() if m in WEAKENED},
    )


def make_row(job: Job, old: Result | None, new: Result) -> Row:
    row = row_of(old, new)
    # A partial run adds no points, so its rows lead to the default branch's history.
    metric, run = _metric_of(new, row.figures), job.run_id if job.kind == "whole" else None
    plot = Plot(job.run.project.name, metric, {"run": run, "pool": job.pool}) if metric else None
    return replace(row, plot=plot)


def _metric_of(result: Result, figures: Sequence[FigureRow]) -> Metric | None:
    """What its reason is about, or else its chief figure. None if that has no history."""
    if figures:
        return figures[0].metric
    if result.status in ("pass", "unsupported") or result.is_call:
        return None
    return Metric(result.check, result.case, "error", "")
