"""What each event does to a project."""

import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import Head, PullRequest
from ulpwatch_service.errors import Conflict
from ulpwatch_service.github.configs import has_config, pull_has_config
from ulpwatch_service.github.events import Event
from ulpwatch_service.posting.run_control import cancel, rerun
from ulpwatch_service.posting.submission import Again, Unapproved, approve_commit, submit_commit
from ulpwatch_service.projects.github_client import GitHubError
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.acceptance import accept_run, carry_acceptances
from ulpwatch_service.runs.announcements import announce, head_of
from ulpwatch_service.runs.queries import latest_run_of

_USAGE = (
    "the commands are `/ulpwatch approve SHA` and `/ulpwatch accept SHA reason`, with a full SHA"
)


def handle(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    try:
        _HANDLERS[event.kind](database, mirrors, project, event)
    except Unapproved:
        with database.write() as session:
            lock_project(session, project.id)
            head_of(session, project.id, event.sha).fork = True
            announce(session, project.id, event.sha)


def _push(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    name = event.ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
    to_default = event.ref == f"refs/heads/{project.default_branch}"
    if not to_default:
        mirror = mirrors.mirror(project)
        mirror.obtain(event.sha)
        if not has_config(mirror, project, event.sha):
            return  # Such as a branch of web pages.
    # A branch's push may arrive after a newer one has had its run cancelled.
    again: Again = "if_unjudged" if to_default else "never"
    submit_commit(database, mirrors, project, name, event.sha, again, from_webhook=True)


def _pull(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    ref = f"refs/pull/{event.number}/head"
    with database.write() as session:
        lock_project(session, project.id)
        known = session.get(PullRequest, (project.id, event.number))
        if known and _is_late(event, known):
            return
        has_a_check = known and not known.closed_at
        head = head_of(session, project.id, event.sha)
        head.pull_number, head.fork = event.number, head.fork or event.fork
    if not (has_a_check or pull_has_config(mirrors.mirror(project), project, ref, event.sha)):
        return
    with database.write() as session:
        lock_project(session, project.id)
        if (pull := _update_pull(session, project, event)) is None:
            return
        pull.closed_at, pull.previous_sha = None, event.other_sha or pull.previous_sha
        announce(session, project.id, event.sha)
    submit_commit(database, mirrors, project, ref, event.sha, "if_unjudged", from_webhook=True)


def _closed(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    with database.write() as session:
        lock_project(session, project.id)
        if (pull := _update_pull(session, project, event)) is None:
            return
        pull.closed_at = event.at
        if event.other_sha != event.sha:  # Or else the head itself is what was merged.
            _cancel_unwanted(session, project, event.sha)
        if event.other_sha:
            head_of(session, project.id, event.other_sha).pull_number = event.number
            carry_acceptances(session, project.id)


def _update_pull(session: Session, project: Project, event: Event) -> PullRequest | None:
    """Updates the pull request's row. It returns None if a newer event has been handled already."""
    pull = session.get(PullRequest, (project.id, event.number))
    if pull is None:
        pull = PullRequest(project_id=project.id, number=event.number, sha=event.sha)
        session.add(pull)
    elif _is_late(event, pull):
        return None
    older, pull.sha, pull.updated_at = pull.sha, event.sha, event.at
    if older != event.sha:
        pull.notice, pull.previous_sha = "", older
        _cancel_unwanted(session, project, older)
    return pull


def _is_late(event: Event, pull: PullRequest) -> bool:
    if event.at == pull.updated_at:
        return event.sha == pull.previous_sha != pull.sha
    return event.at < pull.updated_at


def _cancel_unwanted(session: Session, project: Project, sha: str) -> None:
    """Cancels a commit's run, unless the default branch or another open pull request has it too."""
    wanted = select(PullRequest).filter_by(project_id=project.id, sha=sha, closed_at=None)
    run = latest_run_of(session, project.id, sha)
    if run and not run.finished_at and not run.commit.mainline and not session.scalar(wanted):
        cancel(session, run.id)


def _queued(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    with database.write() as session:
        lock_project(session, project.id)
        head_of(session, project.id, event.sha).pull_number = event.number
        announce(session, project.id, event.sha)
    name = event.ref.removeprefix("refs/heads/")
    submit_commit(database, mirrors, project, name, event.sha, "if_unjudged", from_webhook=True)


def _dequeued(database: Database, _: Mirrors, project: Project, event: Event) -> None:
    with database.write() as session:
        lock_project(session, project.id)
        _cancel_unwanted(session, project, event.sha)


def _rerun(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    with database.read() as session:
        run = latest_run_of(session, project.id, event.sha)
    if run:
        rerun(database, mirrors, run.id)
    else:
        submit_commit(database, mirrors, project, event.sha)


def _command(database: Database, mirrors: Mirrors, project: Project, event: Event) -> None:
    if not _is_maintainer(mirrors, project, event.user):
        return
    words = re.fullmatch(r"(approve|accept)\s+([0-9a-f]{40})(?:\s+(.+))?", event.text)
    with database.read() as session:
        head = words and session.get(Head, (project.id, words[2]))
        run = latest_run_of(session, project.id, words[2]) if words else None
    notice = ""
    try:
        if not words or (words[1] == "accept" and not words[3]):
            notice = _USAGE
        elif not head or head.pull_number != event.number:
            notice = "that commit has not been the head of this pull request"
        elif words[1] == "approve":
            approve_commit(database, mirrors, project, words[2], event.user)
        elif run:
            accept_run(database, project.id, run.id, event.user, words[3])
        else:
            notice = "that commit has not been run"
    except Conflict as conflict:
        notice = str(conflict)
    with database.write() as session:
        lock_project(session, project.id)
        if pull := session.get(PullRequest, (project.id, event.number)):
            pull.notice = notice
            announce(session, project.id, pull.sha)


def _is_maintainer(mirrors: Mirrors, project: Project, user: str) -> bool:
    try:
        found = mirrors.github.call(
            project.github or "", "GET", f"/collaborators/{user}/permission"
        )
    except GitHubError as error:
        if error.status == 404:
            return False
        raise
    return found["permission"] in ("admin", "write")


_HANDLERS = {
    "push": _push,
    "pull": _pull,
    "closed": _closed,
    "queued": _queued,
    "dequeued": _dequeued,
    "rerun": _rerun,
    "command": _command,
}
