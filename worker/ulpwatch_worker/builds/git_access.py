"""What git may use when a commit chooses the host: for its submodules, and for Git LFS.

Git runs outside the sandbox, with the worker's credentials unless they are taken away here.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from ulpwatch_service.git.command import NETWORK_PROTOCOLS, GitError, git, git_environment
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.git.remote import is_local, lfs_url
from ulpwatch_worker.errors import CommitFault

#: Git's variables that hold no credential, and that a fork's fetch needs as any other does.
_HARMLESS = ("GIT_SSL_CAINFO", "GIT_LFS_SKIP_SMUDGE")


def for_submodules(mirror: Mirror, fork: bool) -> dict[str, str]:
    if fork:
        return _anonymous()
    if is_local(mirror.url):
        return git_environment()
    # A remote repository has no business with the worker's files.
    return git_environment() | {"GIT_ALLOW_PROTOCOL": NETWORK_PROTOCOLS, **mirror.credentials()}


def for_lfs(mirror: Mirror, clone: Path, sha: str, fork: bool) -> dict[str, str]:
    """The variables for checking a commit out, which fetches its files of Git LFS."""
    if not (filters := _config(clone, "--get-regexp", r"^filter\.lfs\.")):
        return git_environment()
    keys = r"^(lfs\.url|remote\.origin\.lfsurl)$"
    named = _config(clone, "--blob", f"{sha}:.lfsconfig", "--get-regexp", keys)
    own = lfs_url(mirror.url)
    url = named.get("lfs.url") or named.get("remote.origin.lfsurl") or own
    # Git's config wins over `.lfsconfig`, which may hold a link or an include that was not read.
    if fork and url != own:
        if not url.startswith("https://"):
            raise CommitFault(f"a fork's .lfsconfig may name only an HTTPS address, not {url!r}")
        return _with_config(_anonymous(), filters | {"lfs.url": url})
    if url == own and mirror.relay and mirror.relay.has_lfs:
        relayed = {"lfs.url": f"{mirror.relay.url}/info/lfs"}
        return _with_config(git_environment() | dict(mirror.relay.variables), relayed)
    # A download has a header of its own, and GitHub refuses a request that has two.
    credentials = {
        name: re.sub(r"^http\..*(?=\.extraHeader$)", lambda _: f"http.{own}", value)
        for name, value in mirror.credentials().items()
    }
    return _with_config(git_environment() | credentials, {"lfs.url": own} if fork else {})


def _anonymous() -> dict[str, str]:
    kept = {
        name: value
        for name, value in git_environment().items()
        if name in _HARMLESS or not name.startswith(("GIT_", "SSH_", "NETRC"))
    }
    return kept | {
        "GIT_ALLOW_PROTOCOL": "https",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_NOSYSTEM": "1",
        "HOME": os.devnull,
        "XDG_CONFIG_HOME": os.devnull,
    }


def _config(clone: Path, *query: str) -> dict[str, str]:
    with suppress(GitError):  # There is no such key, or no such file.
        lines = git("config", *query, cwd=clone).split("\n")
        return {key: value for key, _, value in (line.partition(" ") for line in lines)}
    return {}


def _with_config(env: dict[str, str], config: dict[str, str]) -> dict[str, str]:
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    for place, (key, value) in enumerate(config.items(), count):
        env = env | {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
    return env | {"GIT_CONFIG_COUNT": str(count + len(config))}
