"""Writing down the default branch's first-parent line, so that judging needs no git."""

from collections.abc import Collection

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import MAX_NAMED
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.git.mirror import CommitFacts, Mirror
from ulpwatch_service.judging.baselines import MAX_RUN_BEFORE_MERGE_BASE
from ulpwatch_service.regressions.acceptance import carry_acceptances
from ulpwatch_service.regressions.settling import settle
from ulpwatch_service.runs.queries import latest_run_of


def unknown_between(
    database: Database,
    project_id: int,
    mirror: Mirror,
    line: list[str],
    posted: set[str],
    merge_bases: Collection[str] = (),
) -> list[CommitFacts]:
    """The mainline's commits that may have to be run, and are not yet known.

    A bisection may run any between known ones, and a baseline may lie just before a merge base.
    """
    with database.read() as session:
        recorded = session.scalars(select(Commit.sha).filter_by(project_id=project_id))
        known = {*posted, *merge_bases, *recorded}
    if not (places := [place for place, sha in enumerate(line) if sha in known]):
        return []
    before_bases = [p + MAX_RUN_BEFORE_MERGE_BASE for p in places if line[p] in merge_bases]
    oldest = min(max([places[-1], *before_bases]), len(line) - 1)
    if not (missing := [p for p in range(places[0], oldest + 1) if line[p] not in known]):
        return []
    first, last = missing[0], missing[-1]
    found = mirror.describe_line(line[first], len(line) - 1 - first, last - first + 1)
    return [facts for facts in found if facts.sha not in known]


def record_commit(session: Session, project_id: int, facts: CommitFacts) -> Commit:
    query = select(Commit).where(Commit.project_id == project_id, Commit.sha == facts.sha)
    if (commit := session.scalar(query)) is None:
        commit = Commit(project_id=project_id, mainline=False, **vars(facts))
        session.add(commit)
        session.flush()
    return commit


def record_mainline(
    session: Session, project_id: int, line: list[str], gaps: list[CommitFacts]
) -> None:
    session.add_all(Commit(project_id=project_id, mainline=True, **vars(gap)) for gap in gaps)
    # Depths are refreshed too: they all move when a shallow repository is deepened.
    depths = {sha: depth for depth, sha in enumerate(reversed(line))}
    known = select(Commit.id, Commit.sha, Commit.mainline, Commit.depth)
    changes = [
        {"id": id, "mainline": sha in depths, "depth": depths.get(sha, depth)}
        for id, sha, mainline, depth in session.execute(known.filter_by(project_id=project_id))
        if mainline != (sha in depths) or depth != depths.get(sha, depth)
    ]
    if changes:
        session.execute(update(Commit), changes)
    moved = select(Job.id).join(Job.run).where(Job.status == "finished")
    ids = [change["id"] for change in changes]
    if len(ids) > MAX_NAMED or (
        ids and session.scalar(moved.where(Run.commit_id.in_(ids)).limit(1))
    ):
        settle(session, project_id)
        carry_acceptances(session, project_id)


def is_recorded_tip(session: Session, project_id: int, sha: str) -> bool:
    """Whether a commit has been posted, and the recorded line ends at it."""
    line = select(Commit.sha).filter_by(project_id=project_id, mainline=True)
    newest = session.scalar(line.order_by(Commit.depth.desc()).limit(1))
    return newest == sha and latest_run_of(session, project_id, sha) is not None
