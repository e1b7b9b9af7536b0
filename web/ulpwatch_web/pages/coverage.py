"""Which check works in which mode, and which reaches each kernel, on the default branch."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ulpwatch.names import PYTEST, is_op, is_test
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.history.queries import list_checks
from ulpwatch_service.regressions.standing import coverage_of, newest_judged
from ulpwatch_service.results.cells import Cell
from ulpwatch_service.results.kernels import kernel_coverage
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.rendering import render
from ulpwatch_web.results.kernel_table import kernel_table

router = APIRouter()


@dataclass(frozen=True)
class _Pool:
    """One pool's part of the coverage table. `unchecked` is a later job that has no results."""

    name: str
    job: Job | None
    unchecked: Job | None
    cells: dict[tuple[str, str], Cell]


@dataclass(frozen=True)
class _Table:
    """The suites' checks and the files of tests, or else the ops that those tests call."""

    of_ops: bool
    modes: list[str]
    checks: list[str]


@router.get("/projects/{name}/coverage")
def coverage_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    q: str = "",
    gaps: bool = False,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """`gaps` keeps only the checks that do not work everywhere, and the unreached kernels."""
    pools = []
    for name in project.pools:
        job = session.scalar(mainline_results(project.id, name).limit(1))
        cells = coverage_of(session, job) if job else {}
        newest = newest_judged(session, project.id, name)
        pools.append(_Pool(name, job, None if newest is job else newest, cells))
    known = {key for pool in pools for key in pool.cells}
    tables = [
        _table(pools, {key for key in known if is_op(key[0]) == of_ops}, of_ops, q, gaps)
        for of_ops in (False, True)
    ]
    covered = {pool.name: kernel_coverage(session, pool.job) for pool in pools if pool.job}
    return render(
        request,
        "coverage.html",
        project=project,
        pools=pools,
        has_results=bool(known),
        tables=[table for table in tables if table.checks],
        with_history=set(list_checks(session, project.id)),
        kernel_table=kernel_table(covered, q, gaps, offset),
        q=q,
        gaps=gaps,
    )


def _table(
    pools: list[_Pool], known: set[tuple[str, str]], of_ops: bool, q: str, gaps: bool
) -> _Table:
    modes = sorted({mode for _, mode in known}, key=mode_rank)

    def has_gaps(check: str) -> bool:
        its_modes = [mode for mode in modes if (mode == PYTEST) == is_test(check)]
        cells = (pool.cells.get((check, mode)) for pool in pools for mode in its_modes)
        return any(cell is None or cell.support != "works" for cell in cells)

    checks = sorted({check for check, _ in known if q.strip().casefold() in check.casefold()})
    return _Table(of_ops, modes, [check for check in checks if not gaps or has_gaps(check)])
