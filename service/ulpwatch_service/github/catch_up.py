"""Finding the events that never arrived, since GitHub does not deliver one twice."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any

from sqlalchemy import func, select

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.db.tables.github import Delivery, Head, PullRequest
from ulpwatch_service.github.events import Event, read_event
from ulpwatch_service.posting.mainline import is_recorded_tip
from ulpwatch_service.posting.project_changes import change_project
from ulpwatch_service.projects.github_client import GitHubError
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.runs.queries import latest_run_of

#: What tells a missed delivery from the project's others, its event's name and its body.
_Missed = tuple[str, str, dict[str, Any]]

#: How far back the pushes that are no longer a branch's last are looked for.
_LOOK_BACK = timedelta(days=7)
#: Pull requests from before the link are taken up only while a project has fewer unfinished runs.
#: Hundreds at once would use up GitHub's rate limit and the workers, and hold up new checks.
_BACKLOG_AT_ONCE = 5
_MERGE_QUEUE = "refs/heads/gh-readonly-queue/"


def missed_events(
    database: Database, mirrors: Mirrors, project: Project, since: datetime
) -> dict[str, Event]:
    """They are given by a GUID that is the same each time, so the inbox takes each once.

    `since` is when the repository was last caught up with.
    """
    repository = {"repository": {"full_name": project.github, "id": project.github_id}}
    missed = [  # First the checks that somebody waits for. A command needs its pull request.
        *_tips(database, mirrors, project),
        *_pulls(database, mirrors, project, since),
        *_commands(mirrors, project, since),
        *_earlier_pushes(database, mirrors, project),
    ]
    return {
        event.guid(_guid(project, what)): event
        for what, name, body in missed
        if (event := read_event(name, body | repository))
    }


def _guid(project: Project, what: str) -> str:
    return f"missed {project.id} {what}"


def _tips(database: Database, mirrors: Mirrors, project: Project) -> Iterator[_Missed]:
    """The default branch's tip, and any other that was made after the project and has no run."""
    mirror = mirrors.mirror(project)
    with mirror.updated():
        tips = mirror.tips()
    if tips and project.default_branch != "HEAD" and _default_ref(project) not in tips:
        project = change_project(database, mirrors, project, default_branch=None)  # Renamed.
    with database.read() as session:
        if default := tips.pop(_default_ref(project), None):
            sha = default[0]
            if not is_recorded_tip(session, project.id, sha):
                # A force push may bring back a tip that was caught up with before.
                last = session.scalar(select(func.max(Run.id)).filter_by(project_id=project.id))
                yield f"{sha} after {last}", "push", {"ref": _default_ref(project), "after": sha}
        for ref, (sha, made_at) in tips.items():
            is_old = made_at < project.created_at.replace(microsecond=0)
            if is_old or latest_run_of(session, project.id, sha):
                continue
            if ref.startswith(_MERGE_QUEUE):
                group = {"head_sha": sha, "head_ref": ref}
                yield sha, "merge_group", {"action": "checks_requested", "merge_group": group}
            else:
                yield sha, "push", {"ref": ref, "after": sha}


def _earlier_pushes(database: Database, mirrors: Mirrors, project: Project) -> Iterator[_Missed]:
    """The pushes of GitHub's activity log whose commit has no run, and is still on a branch."""
    since = max(project.created_at.replace(microsecond=0), now() - _LOOK_BACK)
    log = mirrors.github.pages(project.github or "", "/activity")  # Newest first.
    try:
        recent = [*takewhile(lambda push: datetime.fromisoformat(push["timestamp"]) >= since, log)]
    except GitHubError as error:
        if error.status == 404:  # An old Enterprise Server keeps no such log.
            return
        raise
    with database.read() as session:
        refs = {
            push["after"]: push["ref"]
            for push in reversed(recent)
            if not push["ref"].startswith(_MERGE_QUEUE)
            if not latest_run_of(session, project.id, push["after"])
        }
    mirror = mirrors.mirror(project)
    for sha, ref in refs.items():
        if mirror.held(sha) and mirror.is_on_a_branch(sha):
            yield sha, "push", {"ref": ref, "after": sha}


def _default_ref(project: Project) -> str:
    return f"refs/heads/{project.default_branch}"


def _pulls(
    database: Database, mirrors: Mirrors, project: Project, since: datetime
) -> Iterator[_Missed]:
    """The pull requests that are not as we know them, or whose head has had no run."""
    github, repo = mirrors.github, project.github or ""
    with database.read() as session:
        query = select(PullRequest).filter_by(project_id=project.id, closed_at=None)
        known = {pull.number: pull.sha for pull in session.scalars(query)}
        served = {
            sha
            for sha in known.values()
            if latest_run_of(session, project.id, sha)
            or ((head := session.get(Head, (project.id, sha))) and head.fork)
        }
    pulls = {pull["number"]: pull for pull in github.pages(repo, "/pulls")}
    for number in known.keys() - pulls.keys():
        try:
            pulls[number] = github.call(repo, "GET", f"/pulls/{number}")
        except GitHubError as error:
            if error.status != 404:  # GitHub hides those of a banned user.
                raise
    backlog = []
    for number, pull in sorted(pulls.items()):
        sha, is_open = pull["head"]["sha"], pull["state"] == "open"
        if number not in known and datetime.fromisoformat(pull["updated_at"]) < since:
            backlog.append(pull)
        elif not (is_open and known.get(number) == sha and sha in served):
            yield _missed_pull(pull)
    yield from _next_of_backlog(database, project, backlog)


def _next_of_backlog(database: Database, project: Project, pulls: list[Any]) -> list[_Missed]:
    """The last updated of those that have not been looked at, as many as there is room for."""
    with database.read() as session:
        unfinished = select(func.count(Run.id)).filter_by(
            project_id=project.id, purpose="commit", finished_at=None
        )
        room = _BACKLOG_AT_ONCE - session.execute(unfinished).scalar_one()
        guids = select(Delivery.guid).where(Delivery.guid.startswith(_guid(project, "#")))
        looked_at = set(session.scalars(guids))
    missed = map(_missed_pull, sorted(pulls, key=lambda pull: pull["updated_at"], reverse=True))
    return [one for one in missed if _guid(project, one[0]) not in looked_at][: max(room, 0)]


def _missed_pull(pull: Any) -> _Missed:
    action = "synchronize" if pull["state"] == "open" else "closed"
    what = f"#{pull['number']} {action} {pull['head']['sha']} {pull['updated_at']}"
    return what, "pull_request", {"action": action, "pull_request": pull}


def _commands(mirrors: Mirrors, project: Project, since: datetime) -> Iterator[_Missed]:
    """The new comments on pull requests, oldest first.

    An edited one is left out, as it is when delivered. Its text may not be its author's.
    """
    start = f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for comment in mirrors.github.pages(project.github or "", "/issues/comments", since=start):
        pull = re.search(r"/pull/(\d+)#[^/]*$", comment["html_url"])
        is_new = datetime.fromisoformat(comment["created_at"]) >= since
        if pull and is_new and comment["user"] and comment["created_at"] == comment["updated_at"]:
            issue = {"number": int(pull[1]), "pull_request": {}}
            body = {"action": "created", "issue": issue, "comment": comment}
            yield str(comment["id"]), "issue_comment", body
