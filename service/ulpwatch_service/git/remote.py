"""A project's own repository: its address and its default branch."""

import re
from collections.abc import Mapping
from pathlib import Path

from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import GitError, git
from ulpwatch_service.git.failures import why_unreadable

_USUAL_BRANCHES = ("main", "master")


def is_local(url: str) -> bool:
    return url.startswith(("/", "file://"))


def lfs_url(url: str) -> str:
    """Where Git LFS looks for a repository's files. It works out SSH's and a path's by itself."""
    if url.startswith(("http://", "https://")):
        return f"{url.rstrip('/').removesuffix('.git')}.git/info/lfs"
    return url


def normalize_url(url: str) -> str:
    """The address to store. A path becomes absolute, so that it means the same everywhere."""
    if url.startswith("-") or not url.isprintable():
        raise Refusal("the repository's address is neither a git URL nor a path")
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/]*@", url, re.IGNORECASE):
        raise Refusal(
            "the repository's address holds credentials, which every reader would see; give them "
            "to git on the server, through a credential helper or an SSH key"
        )
    if re.match(r"[^/]+:", url):  # Git's own rule: a colon before any slash means it is no path.
        return url
    try:
        return str(Path(url).expanduser().resolve())
    except (OSError, RuntimeError) as error:
        raise Refusal(f"the repository's address is not a usable path: {error}") from None


def choose_default_branch(url: str, wanted: str | None, env: Mapping[str, str]) -> str:
    """Checks that the repository can be read and has the wanted branch, or else picks one."""
    listing = _list_remote(url, env, "HEAD", "refs/heads/*")
    branches = re.findall(r"^\w+\trefs/heads/(.+)$", listing, re.MULTILINE)
    if wanted:
        if listing and wanted not in (*branches, "HEAD"):
            known = ", ".join(branches[:10]) or "none"
            raise Refusal(f"{url} has no branch {wanted!r}; it has {known}")
        return wanted
    current = re.findall(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
    usual = [name for name in _USUAL_BRANCHES if name in branches]
    # In a working copy, HEAD is merely the branch that someone is working on.
    working_copy = is_local(url) and (Path(url.removeprefix("file://")) / ".git").exists()
    choices: list[str] = [*usual, *current] if working_copy else [*current, *usual]
    return next(iter(choices + branches), "HEAD")


def tip_of(url: str, branch: str, env: Mapping[str, str]) -> str:
    """The SHA that a branch has now. Nothing is fetched."""
    ref = branch if branch == "HEAD" else f"refs/heads/{branch}"
    if found := re.search(rf"^(\w+)\t{re.escape(ref)}$", _list_remote(url, env, ref), re.MULTILINE):
        return found[1]
    raise Refusal(f"{url} has no branch {branch!r}; give the project another default branch")


def _list_remote(url: str, env: Mapping[str, str], *patterns: str) -> str:
    try:
        return git("ls-remote", "--symref", "--", url, *patterns, timeout=60, env=env, remote=True)
    except GitError as error:
        raise Refusal(f"cannot read the repository at {url}: {why_unreadable(error)}") from None
