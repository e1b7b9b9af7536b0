"""Turning a posted name into a commit and a queued run.

All that judging needs from git is written down here, so judging reads only the database.
"""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.git.mirror import CommitFacts, Mirror
from ulpwatch_service.projects import lock_project
from ulpwatch_service.runs import latest_run_of, queue_run
from ulpwatch_service.tables import Commit, Project, Run

_UNFINISHED = ("queued", "running")


def submit_commit(
    database: Database, folder: DataFolder, project: Project, ref: str, sha: str | None = None
) -> int:
    """Queues a run and returns its id. A commit already queued or running gets no second run.

    With `sha`, it runs that commit, wherever `ref` points by now.
    """
    mirror = Mirror(folder.mirror(project.id), project.url)
    with mirror.updated():
        facts = mirror.keep(mirror.resolve(sha or ref))
        line = mirror.mainline(project.default_branch)
        mainline = set(line)
        # A force push may have taken the commit of an unfinished run off the mainline.
        strays = {facts.sha, *_commits_without_merge_base(database, project.id)} - mainline
        bases = {s: mirror.keep(b) for s in strays if (b := mirror.merge_base(s, line))}
        posted = {facts.sha, *(base.sha for base in bases.values())}
        gaps = unknown_between(database, project.id, mirror, line, posted)

        with database.write() as session:
            lock_project(session, project.id)
            commit = record_commit(session, project.id, facts)
            run = latest_run_of(session, project.id, facts.sha)
            if run is None or run.status not in _UNFINISHED:
                run = queue_run(session, commit, ref, "commit")
            for stray_sha, base in bases.items():
                if stray := latest_run_of(session, project.id, stray_sha):
                    stray.merge_base = record_commit(session, project.id, base)
            record_mainline(session, project.id, line, gaps)
            return run.id


def unknown_between(
    database: Database, project_id: int, mirror: Mirror, line: list[str], posted: set[str]
) -> list[CommitFacts]:
    """The mainline's commits that lie between known ones, any of which a bisection may run."""
    with database.read() as session:
        known = {*posted, *session.scalars(select(Commit.sha).filter_by(project_id=project_id))}
    places = [place for place, sha in enumerate(line) if sha in known] or [0]
    if not (missing := [p for p in range(places[0], places[-1]) if line[p] not in known]):
        return []
    first, last = missing[0], missing[-1]
    found = mirror.describe_line(line[first], len(line) - 1 - first, last - first + 1)
    return [facts for facts in found if facts.sha not in known]


def _commits_without_merge_base(database: Database, project_id: int) -> list[str]:
    with database.read() as session:
        query = select(Commit.sha).join(Run, Run.commit_id == Commit.id)
        query = query.where(Run.project_id == project_id, Run.status.in_(_UNFINISHED))
        return list(session.scalars(query.where(Run.merge_base_id.is_(None))))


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
