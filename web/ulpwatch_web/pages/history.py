"""A check's histories, case by case, and the figure of each plot."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.api.routes.history import HistoryQuery, Text
from ulpwatch_service.history.markers import landmarks_of
from ulpwatch_service.history.queries import (
    DEFAULT_COMMITS,
    MAX_COMMITS,
    Shown,
    list_checks,
    list_modes,
    list_topics,
    of_case,
    run_to_end_at,
)
from ulpwatch_service.results.series import WHOLE_CHECK
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.plots.charts import history_figure
from ulpwatch_web.plots.links import Plot
from ulpwatch_web.rendering import render

router = APIRouter()

_RANGES = (20, DEFAULT_COMMITS, 250, 1000, MAX_COMMITS)
_MOST_PLOTS = 24

Switch = Literal["on", "off"]


class PlotQuery(HistoryQuery):
    guides: Switch = "on"


@router.get("/projects/{name}/history")
def history_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    check: Text = "",
    case: str = "",
    figure: Shown | Literal[""] = "",
    run: int | None = None,
    commits: Annotated[int, Query(ge=1, le=MAX_COMMITS)] = DEFAULT_COMMITS,
    pool: str = "",
    mode: str = "",
    guides: Switch = "on",
    q: str = "",
) -> Response:
    """With `run`, the history ends at that run, which may be on a branch."""
    if not check:
        found = [
            c for c in list_checks(session, project.id) if q.strip().casefold() in c.casefold()
        ]
        return render(request, "histories.html", project=project, checks=found, q=q)
    topics = list_topics(session, project, check)
    cases = [name for name in dict.fromkeys(topic.case for topic in topics) if name != WHOLE_CHECK]
    if case or len(cases) == 1:
        topics = of_case(topics, case or cases[0])
    figures = list(dict.fromkeys(topic.figure for topic in topics))
    if several := not case and len(cases) > 1:  # All figures of all cases would be too many.
        figure = figure or ("time" if "time" in figures else "error")
    topics = [topic for topic in topics if figure in ("", topic.figure)]
    topics.sort(
        key=lambda t: (t.case != WHOLE_CHECK, "time" in figures and t.figure in ("error", "bias"))
    )
    view = {"run": run, "commits": commits, "pool": pool, "mode": mode, "guides": guides}
    return render(
        request,
        "history.html",
        project=project,
        check=check,
        case=case,
        cases=cases,
        several=several,
        figure=figure,
        figures=figures,
        view=view,
        modes=sorted(list_modes(session, project.id, check), key=mode_rank),
        until=run_to_end_at(session, project, run),
        ranges=sorted({*_RANGES, commits}),
        plots=[Plot(project.name, topic, view) for topic in topics[:_MOST_PLOTS]],
        hidden_plots=len(topics[_MOST_PLOTS:]),
    )


@router.get("/projects/{name}/plot")
def plot_figure(
    project: NamedProject, session: Reading, query: Annotated[PlotQuery, Query()]
) -> Response:
    history = query.load(session, project)
    landmarks = landmarks_of(session, project.id, history)
    figure = history_figure(history, landmarks, query.guides == "on")
    headers = {"Cache-Control": "private, no-cache"}
    return Response(to_json(figure), headers=headers, media_type="application/json")
