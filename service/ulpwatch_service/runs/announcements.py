"""Leaving a message for GitHub in the outbox, in the transaction that makes the change."""

from sqlalchemy.orm import Session, object_session

from ulpwatch_service.db.tables.core import Run
from ulpwatch_service.db.tables.github import Head, OutboxMessage


def announce(session: Session, project_id: int, sha: str) -> None:
    session.add(OutboxMessage(project_id=project_id, sha=sha))


def announce_run(run: Run) -> None:
    """Asks for GitHub to be told of a run, unless the service made the run for its own purposes."""
    if run.purpose == "commit" and run.project.github and (session := object_session(run)):
        announce(session, run.project_id, run.commit.sha)


def head_of(session: Session, project_id: int, sha: str) -> Head:
    """The commit's row for GitHub, made if need be. The caller holds the project's lock."""
    if (head := session.get(Head, (project_id, sha))) is None:
        session.add(head := Head(project_id=project_id, sha=sha))
        session.flush()
    return head
