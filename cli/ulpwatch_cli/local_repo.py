"""`ulpwatch serve --repo`: registering a local repository and running its HEAD."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.project.config import has_config
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import GitError, git
from ulpwatch_service.git.remote import tip_of
from ulpwatch_service.posting.project_changes import change_project
from ulpwatch_service.posting.submission import submit_commit
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import list_projects, lock_project, register_project
from ulpwatch_service.runs.admin_commits import record_admin_commit
from ulpwatch_service.runs.queries import latest_run_of


@dataclass(frozen=True)
class LocalRepo:
    """A git working copy on this machine.

    Attributes:
        subfolder: Where in it the config is. Empty means the root.
    """

    root: Path
    subfolder: str
    head: str
    edited: bool


def open_repo(path: Path) -> LocalRepo:
    try:
        root = Path(git("rev-parse", "--show-toplevel", cwd=path)).resolve()
    except GitError as error:
        raise Refusal(f"--repo: {path} is not in a git repository: {error}") from None
    try:
        head = git("rev-parse", "--verify", "HEAD", cwd=root)
    except GitError:
        raise Refusal(f"--repo: {root} has no commit yet") from None
    changes = git("--no-optional-locks", "status", "--porcelain", cwd=root)
    return LocalRepo(root, _subfolder(root, path.resolve()), head, edited=bool(changes))


def _subfolder(root: Path, path: Path) -> str:
    """The nearest folder at or above `path` with a config, which `ulpwatch check` would use too."""
    below = (folder for folder in (path, *path.parents) if root in folder.parents)
    return next((f.relative_to(root).as_posix() for f in below if has_config(f)), "")


def run_head(
    database: Database, mirrors: Mirrors, repo: LocalRepo, pool: str
) -> tuple[Project, int]:
    """The repository's project and the id of HEAD's run. Each is made only if it is missing."""
    project = _find_or_register(database, mirrors, repo, pool)
    with database.write() as session:
        lock_project(session, project.id)
        record_admin_commit(session, project.id, repo.head)
        run = latest_run_of(session, project.id, repo.head)
        if run and run.verdict != "error":
            return project, run.id
    return project, submit_commit(database, mirrors, project, repo.head)


def _find_or_register(database: Database, mirrors: Mirrors, repo: LocalRepo, pool: str) -> Project:
    with database.read() as session:
        projects = list_projects(session)
    url, folder = str(repo.root), repo.root / repo.subfolder
    for project in projects:
        if (project.url, project.subfolder) == (url, repo.subfolder):
            try:
                tip_of(url, project.default_branch, {})
            except Refusal:  # The branch has been renamed, so it is chosen anew.
                return change_project(database, mirrors, project, default_branch=None)
            return project
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.name).strip("._-")[:90] or "project"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    taken = {project.name for project in projects}
    name = next(name for name in names if name not in taken)
    fields = {"pools": [pool], "subfolder": repo.subfolder}
    return register_project(database, mirrors.github, name, url, None, **fields)
