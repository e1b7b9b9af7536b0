"""Telling which commits have a config. The others get no check, as it could only fail."""

import re

from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.git.command import git
from ulpwatch_service.git.mirror import LINK_MODE, Mirror, under

#: The file may be a stranger's, so the server does not parse it.
_TABLE = re.compile(r"\btool\W{1,5}ulpwatch\b|^[ \t]*ulpwatch[ \t]*[.=]", re.MULTILINE)


def has_config(mirror: Mirror, project: Project, sha: str) -> bool:
    """Whether the commit has one, valid or not."""
    if mirror.files(sha, [under(project.subfolder, "ulpwatch.toml")]):
        return True
    if not (found := mirror.files(sha, [under(project.subfolder, "pyproject.toml")])):
        return False
    path = f"{project.subfolder}/pyproject.toml".lstrip("/")
    text = git("--git-dir", str(mirror.path), "cat-file", "blob", f"{sha}:{path}")
    return LINK_MODE in found.values() or bool(_TABLE.search(text))


def pull_has_config(mirror: Mirror, project: Project, ref: str, sha: str) -> bool:
    """Its merge base's counts too, so that a pull request which deletes the config fails."""
    with mirror.updated():
        mirror.fetch_pull(ref)
        if has_config(mirror, project, mirror.resolve(sha)):
            return True
        base = mirror.merge_base(sha, mirror.mainline(project.default_branch))
        return base is not None and has_config(mirror, project, base)
