"""Routes for projects."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ulpwatch_service import projects
from ulpwatch_service.api.dependencies import ADMIN_ONLY, AppContext, NamedProject, Reading
from ulpwatch_service.api.paging import Page, Paging
from ulpwatch_service.api.schemas import NewProject, Project, ProjectChange

router = APIRouter(prefix="/projects", tags=["projects"])


@router.post("", status_code=201, dependencies=ADMIN_ONLY)
def register_project(body: NewProject, context: AppContext) -> Project:
    """The server must be able to read the repository."""
    return Project.model_validate(projects.register_project(context.database, **body.model_dump()))


@router.get("")
def list_projects(
    request: Request, session: Reading, paging: Annotated[Paging, Query()]
) -> Page[Project]:
    rows = projects.list_projects(session, paging.cursor, paging.fetch)
    return paging.page(request, rows, Project.model_validate, lambda row: row.id)


@router.get("/{name}")
def get_project(project: NamedProject) -> Project:
    return Project.model_validate(project)


@router.patch("/{name}", dependencies=ADMIN_ONLY)
def change_project(project: NamedProject, body: ProjectChange, context: AppContext) -> Project:
    """Follows a repository that moved or whose default branch was renamed, or sets its polling."""
    if body.url or body.default_branch:
        project = projects.repoint_project(context.database, project, body.url, body.default_branch)
    if body.poll_seconds is not None:
        project = projects.set_polling(context.database, project, body.poll_seconds)
    return Project.model_validate(project)
