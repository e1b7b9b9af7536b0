"""A regression's diff: on its forge if it has one, and else from the server's own mirror."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import RegressionWithSource
from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_service.api.turns import MAY_FETCH
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import NotFound, Refusal
from ulpwatch_service.regressions.records import find_regression
from ulpwatch_service.regressions.suspects import suspects_of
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


@router.get("/regressions/{id}/diff", dependencies=MAY_FETCH)
def diff_page(request: Request, id: RegressionWithSource, context: AppContext) -> Response:
    with context.database.read() as session:
        regression = find_regression(session, id)
        mirror = context.mirrors.mirror(regression.job.run.project)
        good, bad = regression.last_good.sha, regression.first_bad.sha
        suspects, subfolder = suspects_of(session, regression), regression.job.run.project.subfolder
    try:
        for sha in (good, bad):
            mirror.obtain(sha)
    except Refusal as refusal:
        raise NotFound(f"the server's copy of the repository lacks {sha[:8]}: {refusal}") from None
    first = suspects.among(mirror.changes(good, bad, ()), subfolder)
    lines = mirror.diff(good, bad, first).split("\n", _MOST_LINES)
    with context.database.read() as session:
        regression = find_regression(session, id)
        return render(
            request,
            "diff.html",
            project=regression.job.run.project,
            regression=regression,
            lines=[line[:500] for line in lines[:_MOST_LINES] if line],
            first=first,
            cut=len(lines) > _MOST_LINES,
        )
