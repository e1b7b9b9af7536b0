"""Choosing the commit to compare with, and fetching it into a shallow checkout."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ulpwatch.builds.git import GitError, Repository

#: These events run with the default branch's secrets and write to its cache.
_PRIVILEGED = ("pull_request_target", "workflow_run", "issue_comment")


class ActionError(Exception):
    """The workflow cannot be run as it is written. The message says what to change."""


def find_base(repository: Repository, name: str, event: Mapping[str, Any], ref: str) -> str:
    """`name` and `ref` are GitHub's `GITHUB_EVENT_NAME` and `GITHUB_REF`."""
    if name in _PRIVILEGED:
        raise ActionError(f"ulpwatch does not run on {name}; use pull_request, which forks can too")
    head = repository.git("rev-parse", "HEAD").strip()
    # A shallow clone hides a commit's parents from `rev-parse`, but the commit still names them.
    header = repository.git("cat-file", "commit", head).partition("\n\n")[0]
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    if name == "merge_group":
        base = _fetched(repository, event["merge_group"]["base_sha"])
    elif pull := event.get("pull_request"):
        # The event's `base.sha` can be older than the commit that GitHub merged the head into.
        is_merged = parents[1:] == [pull["head"]["sha"]]
        branch = pull["base"]["ref"]
        base = _fetched(repository, parents[0]) if is_merged else _merge_base(repository, branch)
    elif ref == default_ref(event):
        return _previous(repository, event.get("before"), parents, head)
    else:
        base = _merge_base(repository, event["repository"]["default_branch"])
        return _previous(repository, None, parents, head) if base == head else base
    if base == head:
        raise ActionError("the checkout has none of the change; give actions/checkout no `ref`")
    return base


def default_ref(event: Mapping[str, Any]) -> str:
    return f"refs/heads/{event['repository']['default_branch']}"


def _previous(repository: Repository, before: str | None, parents: list[str], head: str) -> str:
    """The branch's tip before a push, unless the branch is new or a force push has dropped it."""
    if before and before.strip("0"):
        with suppress(ActionError):
            return _fetched(repository, before)
    return _fetched(repository, parents[0]) if parents else head


def _fetched(repository: Repository, sha: str) -> str:
    if repository.commit_of(sha) is None:
        _fetch(repository, sha, "--depth=1")
    return sha


def _merge_base(repository: Repository, branch: str) -> str:
    """It takes the whole history, as a part of it can show an older ancestor than the right one."""
    _fetch(repository, f"refs/heads/{branch}", "--unshallow")
    try:
        return repository.git("merge-base", "HEAD", "FETCH_HEAD").strip()
    except GitError:
        raise ActionError(f"the checkout has no commit in common with {branch}") from None


def _fetch(repository: Repository, name: str, if_shallow: str) -> None:
    options = ["--no-tags", "--no-recurse-submodules"]
    if repository.is_shallow:
        options.append(if_shallow)
    try:
        repository.git("fetch", *options, "--", "origin", name)
    except GitError as error:
        raise ActionError(
            f"{name} could not be fetched. In a private repository, actions/checkout has to keep "
            f"its credentials. Git says: {error}"
        ) from None
