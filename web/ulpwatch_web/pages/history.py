"""A check's histories, case by case."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ulpwatch.codec import clean_text
from ulpwatch_service.api.dependencies import NamedProject, Reading
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history import list_cases, timeline
from ulpwatch_service.runs import DEFAULT_POOL, find_run
from ulpwatch_web.plots import DEFAULT_COMMITS, Plotter
from ulpwatch_web.rendering import render

router = APIRouter()

_RANGES = (20, DEFAULT_COMMITS, 250, 1000)
_MOST_PLOTS = 24


@router.get("/projects/{name}/history")
def history_page(
    project: NamedProject,
    session: Reading,
    check: str,
    case: str = "",
    run: int | None = None,
    commits: Annotated[int, Query(ge=1, le=max(_RANGES))] = DEFAULT_COMMITS,
) -> Response:
    """With `run`, the history ends at that run, which may be on a branch."""
    cases = list_cases(session, project.id, DEFAULT_POOL, clean_text(check))
    if not cases:
        raise NotFound(f"{project.name} has no history of a check named {check[:200]!r}")
    if case and case not in cases:
        raise NotFound(f"{check} has no history of a case named {case[:200]!r}")
    until = None if run is None else find_run(session, run)
    if until and until.project_id != project.id:
        raise NotFound(f"run {run} is not one of {project.name}'s")
    stops = timeline(session, project.id, DEFAULT_POOL, commits, until.jobs[0] if until else None)
    plotter = Plotter(session, project, DEFAULT_POOL, stops, run)
    if case:
        plots = plotter.case(check, case)
    else:
        plots = plotter.case(check) if len(cases) > 1 else []
        for name in cases:
            if len(plots) > _MOST_PLOTS:
                break
            plots += plotter.case(check, name)
    return render(
        "history.html",
        project=project,
        check=check,
        case=case,
        cases=cases,
        until=until,
        commits=commits,
        ranges=sorted({*_RANGES, commits}),
        plots=plots[:_MOST_PLOTS],
        more_plots=len(plots) > _MOST_PLOTS,
    )
