"""Makes the demo's git repository: `package/`, and then each change in `history.toml`."""

import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ulpwatch_service.git.command import git

_HERE = Path(__file__).parent
_SETTINGS = {
    "user.name": "ulpwatch demo",
    "user.email": "demo@example.com",
    "commit.gpgSign": "false",
    "core.autocrlf": "false",
    "core.excludesFile": os.devnull,
    "core.hooksPath": os.devnull,
}


@dataclass(frozen=True)
class DemoCommit:
    """One commit of the demo. The service never sees what it plants or fixes.

    Attributes:
        plants: The kind of regression that it should be blamed for.
        fixes: The subject of the commit whose fault it removes.
    """

    sha: str
    subject: str
    posted: bool = True
    plants: str | None = None
    fixes: str | None = None


def make_history(root: Path) -> list[DemoCommit]:
    """Oldest first."""
    shutil.copytree(_HERE / "package", root, ignore=shutil.ignore_patterns("__pycache__"))
    git("init", "--quiet", "--template=", "--initial-branch=main", cwd=root)
    for name, value in _SETTINGS.items():
        git("config", name, value, cwd=root)
    subject = "Add an embedding bag, a permute and a running sum"
    commits = [DemoCommit(_commit(root, subject), subject)]
    for change in tomllib.loads((_HERE / "history.toml").read_text())["commits"]:
        path = root / change.pop("file")
        before, after = path.read_text().split(change.pop("old"))
        path.write_text(before + change.pop("new") + after)
        commits.append(DemoCommit(_commit(root, change["subject"]), **change))
    return commits


def _commit(root: Path, subject: str) -> str:
    git("add", "--all", cwd=root)
    git("commit", "--quiet", "--message", subject, cwd=root)
    return git("rev-parse", "HEAD", cwd=root)
