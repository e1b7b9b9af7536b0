"""Routes for runs, their results and their logs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from ulpwatch_service.api.access import (
    ADMIN_ONLY,
    SUBMITTERS,
    TRIAGERS,
    NamedProject,
    NumberedRun,
    is_admin,
)
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page, Paging
from ulpwatch_service.api.result_pages import ResultQuery
from ulpwatch_service.api.schemas import Acceptance, Approval, NewBackfill, NewRun, Result, Run
from ulpwatch_service.posting import run_control
from ulpwatch_service.posting.backfill import Backfill, backfill
from ulpwatch_service.posting.submission import approve_commit, submit_commit
from ulpwatch_service.regressions.acceptance import accept_run
from ulpwatch_service.results import store
from ulpwatch_service.runs import queries
from ulpwatch_service.runs.logs import read_log

router = APIRouter(tags=["runs"])


class RunResultQuery(ResultQuery):
    """The query parameters that choose a page of a run's results."""

    limit: int = Field(500, ge=1, le=1000, description="The most items in a page.")


@router.post("/projects/{name}/runs", status_code=202, dependencies=SUBMITTERS)
def submit_run(request: Request, project: NamedProject, body: NewRun, context: AppContext) -> Run:
    """Fetches the repository and queues a run, or returns the commit's unfinished one."""
    run_id = submit_commit(
        context.database,
        context.mirrors,
        project,
        body.commit,
        by_admin=is_admin(request),
        runs_all=body.all,
    )
    return _as_it_stands(request, context, run_id)


@router.post("/projects/{name}/backfill", status_code=202, dependencies=SUBMITTERS)
def submit_backfill(
    request: Request, project: NamedProject, body: NewBackfill, context: AppContext
) -> Page[Run]:
    """Queues old commits of the default branch, behind all other work, and lists the new runs."""
    asked = Backfill(**body.model_dump())
    ids = backfill(context.database, context.mirrors, project, asked, is_admin(request))
    return Page(items=[_as_it_stands(request, context, id) for id in ids], next=None)


@router.post("/projects/{name}/approvals", status_code=202, dependencies=ADMIN_ONLY)
def approve(request: Request, project: NamedProject, body: Approval, context: AppContext) -> Run:
    """Lets one commit of a fork run, in a sandbox."""
    run_id = approve_commit(context.database, context.mirrors, project, body.commit, body.by)
    return _as_it_stands(request, context, run_id)


@router.get("/projects/{name}/runs")
def list_runs(
    request: Request, project: NamedProject, session: Reading, paging: Annotated[Paging, Query()]
) -> Page[Run]:
    """Newest first, with the runs that the service made for its own purposes."""
    rows = queries.list_runs(session, project.id, paging.cursor, paging.fetch)
    base_url = str(request.base_url)
    return paging.page(request, rows, lambda row: Run.of(row, base_url), lambda row: row.id)


@router.get("/runs/{id}")
def get_run(request: Request, run: NumberedRun) -> Run:
    return Run.of(run, str(request.base_url))


@router.post("/runs/{id}/cancel", dependencies=SUBMITTERS)
def cancel_run(request: Request, run: NumberedRun, context: AppContext) -> Run:
    """Stops a run that has not finished. Cancelling a bisection's run stops the bisection."""
    run_control.cancel_run(context.database, run.project_id, run.id)
    return _as_it_stands(request, context, run.id)


@router.post("/runs/{id}/rerun", status_code=202, dependencies=SUBMITTERS)
def rerun(request: Request, run: NumberedRun, session: Reading, context: AppContext) -> Run:
    """Queues a new run of the same commit, or returns its unfinished one."""
    session.close()  # It may have to wait for git.
    run_id = run_control.rerun(context.database, context.mirrors, run.id, is_admin(request))
    return _as_it_stands(request, context, run_id)


@router.post("/runs/{id}/accept", dependencies=TRIAGERS)
def accept(request: Request, run: NumberedRun, body: Acceptance, context: AppContext) -> Run:
    """Accepts what a failed run shows to be newly wrong. Its check passes; its verdict stays."""
    accept_run(context.database, run.project_id, run.id, body.by, body.why)
    return _as_it_stands(request, context, run.id)


@router.get("/runs/{id}/results", response_model=Page[Result])
def list_results(
    request: Request, run: NumberedRun, session: Reading, query: Annotated[RunResultQuery, Query()]
) -> Response:
    """Worst first. The list is empty until the run has been judged."""
    rows = store.list_results(session, run.jobs, query.cursor, query.fetch, query.outcome)
    pools = {job.id: job.pool for job in run.jobs}
    whole = [(store.with_details(row.data, row.details), pools[row.job_id]) for row in rows]
    return query.respond(request, whole)


@router.get("/runs/{id}/log", response_class=PlainTextResponse)
def get_log(run: NumberedRun, session: Reading) -> str:
    """All that the run has printed so far."""
    if len(run.jobs) == 1:
        return read_log(session, run.jobs[0]).text
    return "\n".join(f"===> On {job.pool}\n{read_log(session, job).text}" for job in run.jobs)


def _as_it_stands(request: Request, context: AppContext, run_id: int) -> Run:
    with context.database.read() as session:
        return Run.of(queries.find_run(session, run_id), str(request.base_url))
