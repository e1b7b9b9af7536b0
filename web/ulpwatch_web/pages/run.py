"""A run's page: the verdict, what is newly wrong, the histories, every result and the log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from ulpwatch.codec import from_data
from ulpwatch.report import Result
from ulpwatch_service.acceptance import excuse_of
from ulpwatch_service.api.access import NumberedRun
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.columns import MAX_ID
from ulpwatch_service.history import timeline
from ulpwatch_service.logs import read_log
from ulpwatch_service.pools import unserved_pools
from ulpwatch_service.results import Outcome, list_results
from ulpwatch_service.runs import job_on, worst_job
from ulpwatch_web.plots import DEFAULT_COMMITS, Plotter
from ulpwatch_web.rendering import render

router = APIRouter()

_RESULTS_PER_PAGE = 100
_SHOWN_WRONG = 8
_SHOWN_LOG = 200_000


@router.get("/runs/{id}")
def run_page(
    request: Request,
    run: NumberedRun,
    session: Reading,
    outcome: Outcome | None = None,
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    log_after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    pool: str = "",
) -> Response:
    """An open page asks for itself again, with `log_after` so as to get only the new lines."""
    job = job_on(run, pool) if pool else worst_job(run)
    if not pool and len(run.jobs) > 1:  # Or an open page would turn to another job's log.
        return RedirectResponse(f"?{request.url.include_query_params(pool=job.pool).query}")
    rows = list_results(session, [job], offset, _RESULTS_PER_PAGE, outcome)
    wrong_rows = list_results(session, [job], 0, _RESULTS_PER_PAGE, "newly_wrong")
    wrong = [from_data(Result, row.data) for row in wrong_rows]
    plots = []
    if job.counts and job.selection is None:
        stops = timeline(session, run.project_id, job.pool, DEFAULT_COMMITS, job)
        plotter = Plotter(session, run.project, job.pool, stops, run.id)
        plots = plotter.blamed(wrong) or plotter.overview()
    return render(
        request,
        "run.html",
        run=run,
        job=job,
        excuse=excuse_of(session, run),
        unserved=unserved_pools(session, (j.pool for j in run.jobs if j.status == "queued")),
        project=run.project,
        wrong=_one_of_each_check_first(wrong)[:_SHOWN_WRONG],
        plots=plots,
        rows=[(row.outcome, from_data(Result, row.data)) for row in rows],
        outcome=outcome,
        offset=offset,
        page_size=_RESULTS_PER_PAGE,
        total=job.counts.get(outcome, 0) if outcome else sum(job.counts.values()),
        log=read_log(session, job, log_after, _SHOWN_LOG),
        busy=not run.finished_at,
    )


def _one_of_each_check_first(results: list[Result]) -> list[Result]:
    """So that a check with many wrong cases does not crowd out another."""
    firsts = {result.check: result.key for result in reversed(results)}
    return sorted(results, key=lambda result: firsts[result.check] != result.key)
