"""A check's histories, case by case."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ulpwatch.codec import clean_text
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history import list_cases, timeline
from ulpwatch_service.runs import find_run, job_on
from ulpwatch_service.tables import DEFAULT_POOL
from ulpwatch_web.plots import DEFAULT_COMMITS, Plotter
from ulpwatch_web.rendering import render

router = APIRouter()

_RANGES = (20, DEFAULT_COMMITS, 250, 1000)
_MOST_PLOTS = 24


@router.get("/projects/{name}/history")
def history_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    check: str,
    case: str = "",
    run: int | None = None,
    commits: Annotated[int, Query(ge=1, le=max(_RANGES))] = DEFAULT_COMMITS,
    pool: str = "",
) -> Response:
    """With `run`, the history ends at that run, which may be on a branch."""
    pool = clean_text(pool) or (DEFAULT_POOL if DEFAULT_POOL in project.pools else project.pools[0])
    cases = list_cases(session, project.id, pool, clean_text(check))
    if not cases:
        raise NotFound(f"{project.name} has no history of a check named {check[:200]!r}")
    if case and case not in cases:
        raise NotFound(f"{check} has no history of a case named {case[:200]!r}")
    until = None if run is None else find_run(session, run)
    if until and until.project_id != project.id:
        raise NotFound(f"run {run} is not one of {project.name}'s")
    stops = timeline(session, project.id, pool, commits, job_on(until, pool) if until else None)
    plotter = Plotter(session, project, pool, stops, run)
    if case:
        plots = plotter.case(check, case)
    else:
        plots = plotter.case(check) if len(cases) > 1 else []
        for name in cases:
            if len(plots) > _MOST_PLOTS:
                break
            plots += plotter.case(check, name)
    return render(
        request,
        "history.html",
        project=project,
        pool=pool,
        check=check,
        case=case,
        cases=cases,
        until=until,
        commits=commits,
        ranges=sorted({*_RANGES, commits}),
        plots=plots[:_MOST_PLOTS],
        more_plots=len(plots) > _MOST_PLOTS,
    )
