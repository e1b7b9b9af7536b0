"""All of a project's runs, and the forms that start, approve and stop one."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from ulpwatch_service.api.access import NamedProject, NumberedRun, is_admin, known_admin
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.routes.history import Text
from ulpwatch_service.api.schemas import Approval, NewRun
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Run, Verdict
from ulpwatch_service.posting.run_control import cancel_run, rerun
from ulpwatch_service.posting.submission import approve_commit, submit_commit
from ulpwatch_service.results.caveats import count_marks_of
from ulpwatch_service.runs.pull_requests import pull_links, pull_number_in, waiting_forks
from ulpwatch_service.runs.queries import list_runs, mentioning
from ulpwatch_web.forms import FROM_ADMIN, FROM_SUBMITTER, FormField, see, validated
from ulpwatch_web.rendering import render

router = APIRouter()

_PER_PAGE = 30


@router.get("/projects/{name}/runs")
def runs_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    context: AppContext,
    before: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    q: Text = "",
    verdict: Verdict | Literal[""] = "",
) -> Response:
    search, number = q.strip(), pull_number_in(q.strip())
    shows_forks = not (before or verdict) and (not search or number is not None)
    where = [mentioning(project.id, search)] if search else []
    where += [Run.verdict == verdict] if verdict else []
    runs = list_runs(session, project.id, before, _PER_PAGE + 1, *where)
    return render(
        request,
        "runs.html",
        project=project,
        runs=runs[:_PER_PAGE],
        marks=count_marks_of(session, (job for run in runs for job in run.jobs)),
        pulls=pull_links(session, context.mirrors.github.url, project, runs),
        forks=waiting_forks(session, project.id, _PER_PAGE, number) if shows_forks else [],
        q=q,
        verdict=verdict,
        before=before,
        older=runs[-2].id if len(runs) > _PER_PAGE else None,
        busy=any(not run.finished_at for run in runs),
    )


@router.post("/projects/{name}/runs", dependencies=FROM_SUBMITTER)
def post_commit(
    request: Request, project: NamedProject, context: AppContext, commit: FormField = ""
) -> Response:
    name = validated(NewRun, commit=commit).commit
    run_id = submit_commit(
        context.database, context.mirrors, project, name, by_admin=is_admin(request)
    )
    return see(f"/runs/{run_id}")


@router.post("/projects/{name}/approvals", dependencies=FROM_ADMIN)
def approve(
    request: Request, project: NamedProject, context: AppContext, commit: FormField = ""
) -> Response:
    body = validated(Approval, commit=commit, by=known_admin(request).name)
    run_id = approve_commit(context.database, context.mirrors, project, body.commit, body.by)
    return see(f"/runs/{run_id}")


@router.post("/runs/{id}/rerun", dependencies=FROM_SUBMITTER)
def run_again(
    request: Request, run: NumberedRun, session: Reading, context: AppContext
) -> Response:
    session.close()  # It may have to wait for git.
    return see(f"/runs/{rerun(context.database, context.mirrors, run.id, is_admin(request))}")


@router.post("/runs/{id}/cancel", dependencies=FROM_SUBMITTER)
def cancel(run: NumberedRun, context: AppContext) -> Response:
    cancel_run(context.database, run.project_id, run.id)
    return see(f"/runs/{run.id}")
