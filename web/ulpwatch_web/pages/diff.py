"""A regression's diff: on its forge if it has one, and else from the server's own mirror."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NumberedRegression, known_caller
from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import NotFound
from ulpwatch_web.rendering import render

router = APIRouter()

_MOST_LINES = 3000


def diff_url(regression: Regression, github_url: str) -> str:
    project, good, bad = regression.job.run.project, regression.last_good, regression.first_bad
    if project.github:
        site = f"{github_url}/{project.github}"
    elif project.url.startswith(("https://", "http://")):
        site = project.url.rstrip("/").removesuffix(
            ".git"
        )  # GitLab and Gitea take these paths too.
    else:
        return f"/regressions/{regression.id}/diff"
    return (
        f"{site}/commit/{bad.sha}"
        if regression.culprit
        else f"{site}/compare/{good.sha}...{bad.sha}"
    )


@router.get("/regressions/{id}/diff")
def diff_page(request: Request, regression: NumberedRegression, context: AppContext) -> Response:
    """The repository may be private though the server is not, so its source takes a token."""
    if known_caller(request).project_id not in (None, regression.project_id):
        raise NotFound(f"unknown regression {regression.id}")
    project = regression.job.run.project
    mirror = context.mirrors.mirror(project)
    lines = mirror.diff(regression.last_good.sha, regression.first_bad.sha).split("\n", _MOST_LINES)
    return render(
        request,
        "diff.html",
        project=project,
        regression=regression,
        lines=[line[:500] for line in lines[:_MOST_LINES] if line],
        cut=len(lines) > _MOST_LINES,
    )
