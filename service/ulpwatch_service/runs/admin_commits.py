"""The commits that an admin posted. A worker that has no sandbox runs no others."""

from collections.abc import Set

from sqlalchemy import and_, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import AdminCommit, Commit, Run


def record_admin_commit(session: Session, project_id: int, sha: str) -> None:
    """The caller holds the project's lock."""
    session.merge(AdminCommit(project_id=project_id, sha=sha))


def posted_by_admin(session: Session, project_id: int, shas: Set[str]) -> bool:
    """Whether an admin posted each commit, or one that descends from it on the default branch.

    The ancestors count because a posted commit's baseline and its bisections are among them.
    """
    posted = select(AdminCommit.sha).filter_by(project_id=project_id)
    if not (others := shas - set(session.scalars(posted.where(AdminCommit.sha.in_(shas))))):
        return True
    own = select(Commit.id).where(Commit.project_id == project_id, Commit.sha.in_(posted))
    merge_bases = select(Run.merge_base_id).where(Run.commit_id.in_(own))
    mainline = and_(Commit.project_id == project_id, Commit.mainline)
    newest = select(func.max(Commit.depth)).where(
        mainline, Commit.id.in_(own) | Commit.id.in_(merge_bases)
    )
    if (depth := session.scalar(newest)) is None:
        return False
    ancestors = select(Commit.sha).where(mainline, Commit.depth <= depth, Commit.sha.in_(others))
    return others == set(session.scalars(ancestors))
