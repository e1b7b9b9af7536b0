"""Which check works in which mode, on which pool, at the default branch's newest results."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.regressions.standing import newest_judged
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.rendering import render
from ulpwatch_web.results.cells import Cell, gather

router = APIRouter()


@dataclass(frozen=True)
class _Pool:
    """One pool's part of the coverage table. `unchecked` is a later job that has no results."""

    name: str
    job: Job | None
    unchecked: Job | None
    cells: dict[tuple[str, str], Cell]


@router.get("/projects/{name}/coverage")
def coverage_page(
    request: Request, project: NamedProject, session: Reading, q: str = "", gaps: bool = False
) -> Response:
    """`gaps` keeps only the checks that do not work everywhere."""
    pools = []
    for name in project.pools:
        job = session.scalar(mainline_results(project.id, name).limit(1))
        present = (tally for tally in (job.tallies if job else ()) if tally.mark != "removed")
        cells = gather(present, lambda tally: (tally.check, tally.mode))
        newest = newest_judged(session, project.id, name)
        pools.append(_Pool(name, job, None if newest is job else newest, cells))
    known = {key for pool in pools for key in pool.cells}
    modes = sorted({mode for _, mode in known}, key=mode_rank)

    def has_gaps(check: str) -> bool:
        cells = (pool.cells.get((check, mode)) for pool in pools for mode in modes)
        return any(cell is None or cell.support != "works" for cell in cells)

    checks = sorted({check for check, _ in known if q.strip().casefold() in check.casefold()})
    return render(
        request,
        "coverage.html",
        project=project,
        pools=pools,
        modes=modes,
        checks=[check for check in checks if not gaps or has_gaps(check)],
        q=q,
        gaps=gaps,
    )
