"""Routes for projects."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ulpwatch_service.api.access import ADMIN_ONLY, NamedProject, Visible
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page, Paging
from ulpwatch_service.api.schemas import NewProject, Project, ProjectChange
from ulpwatch_service.posting import project_changes
from ulpwatch_service.projects import registry, removal

router = APIRouter(prefix="/projects", tags=["projects"])


@router.post("", status_code=201, dependencies=ADMIN_ONLY)
def register_project(body: NewProject, context: AppContext) -> Project:
    """The server must be able to read the repository."""
    github = context.mirrors.github
    return Project.model_validate(
        registry.register_project(context.database, github, **body.model_dump())
    )


@router.get("")
def list_projects(
    request: Request, session: Reading, only: Visible, paging: Annotated[Paging, Query()]
) -> Page[Project]:
    rows = registry.list_projects(session, paging.cursor, paging.fetch, only)
    return paging.page(request, rows, Project.model_validate, lambda row: row.id)


@router.get("/{name}")
def get_project(project: NamedProject) -> Project:
    return Project.model_validate(project)


@router.patch("/{name}", dependencies=ADMIN_ONLY)
def change_project(project: NamedProject, body: ProjectChange, context: AppContext) -> Project:
    """Changes the fields that are given. A null `github` unlinks it."""
    given = body.model_dump(exclude_unset=True)
    changes = {key: value for key, value in given.items() if value is not None or key == "github"}
    changed = project_changes.change_project(context.database, context.mirrors, project, **changes)
    return Project.model_validate(changed)


@router.delete("/{name}", status_code=204, dependencies=ADMIN_ONLY)
def remove_project(project: NamedProject, context: AppContext) -> None:
    """Stops its jobs, and deletes its runs, histories, regressions, tokens and mirror for good."""
    removal.remove_project(context.database, context.mirrors.folder, project.id)
