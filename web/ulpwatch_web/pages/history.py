"""A check's histories, case by case, and the figure of each plot."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.api.routes.history import HistoryQuery, Text
from ulpwatch_service.history.markers import markers_of
from ulpwatch_service.history.queries import (
    DEFAULT_COMMITS,
    MAX_COMMITS,
    list_checks,
    list_metrics,
    list_modes,
    of_case,
    run_of,
)
from ulpwatch_service.results.metric import WHOLE_CHECK, Metric, Shown
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.plots.charts import history_chart
from ulpwatch_web.plots.links import Plot
from ulpwatch_web.rendering import render

router = APIRouter()

_RANGES = (20, DEFAULT_COMMITS, 250, 1000, MAX_COMMITS)
_MOST_PLOTS = 24

Switch = Literal["on", "off"]


class PlotQuery(HistoryQuery):
    """The query parameters that choose one plot."""

    guides: Switch = "on"


@router.get("/projects/{name}/history")
def history_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    check: Text = "",
    case: str = "",
    figure: Shown | Literal[""] = "",
    part: str = "",
    run: int | None = None,
    since: int | None = None,
    commits: Annotated[int, Query(ge=1, le=MAX_COMMITS)] = DEFAULT_COMMITS,
    pool: str = "",
    mode: str = "",
    guides: Switch = "on",
    q: str = "",
) -> Response:
    """With `run`, the history ends at that run, which may be on a branch, and with `since` it
    starts at that one. The plot of `part` comes first.
    """
    if not check:
        found = [
            c for c in list_checks(session, project.id) if q.strip().casefold() in c.casefold()
        ]
        return render(request, "histories.html", project=project, checks=found, q=q)
    metrics = list_metrics(session, project, check)
    cases = [
        name for name in dict.fromkeys(metric.case for metric in metrics) if name != WHOLE_CHECK
    ]
    if case or len(cases) == 1:
        metrics = of_case(metrics, case or cases[0])
    if figure == "input" and case and part:
        metrics = [*metrics, Metric(check, case, figure, part)]
    figures = list(dict.fromkeys(metric.figure for metric in metrics))
    if several := not case and len(cases) > 1:  # All figures of all cases would be too many.
        figure = figure or ("time" if "time" in figures else "error")
    metrics = [metric for metric in metrics if figure in ("", metric.figure)]
    metrics.sort(
        key=lambda t: (t.case != WHOLE_CHECK, "time" in figures and t.figure in ("error", "bias"))
    )
    if part:
        metrics.sort(key=lambda metric: metric.part != part)
    view = {"run": run, "commits": commits, "pool": pool, "mode": mode, "guides": guides}
    view["since"] = since
    return render(
        request,
        "history.html",
        project=project,
        check=check,
        case=case,
        cases=[(name, name.removeprefix(f"{check}::")) for name in cases],
        several=several,
        figure=figure,
        figures=figures,
        view=view,
        modes=sorted(list_modes(session, project.id, check), key=mode_rank),
        until=run_of(session, project, run),
        since=run_of(session, project, since),
        ranges=sorted({*_RANGES, commits}),
        plots=[Plot(project.name, metric, view) for metric in metrics[:_MOST_PLOTS]],
        hidden_plots=len(metrics[_MOST_PLOTS:]),
    )


@router.get("/projects/{name}/plot")
def chart(
    project: NamedProject, session: Reading, query: Annotated[PlotQuery, Query()]
) -> Response:
    history = query.load(session, project)
    markers = markers_of(session, project.id, history)
    figure = history_chart(history, markers, query.guides == "on", project.name)
    headers = {"Cache-Control": "private, no-cache"}
    return Response(to_json(figure), headers=headers, media_type="application/json")
