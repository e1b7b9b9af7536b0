"""Turning a posted name into a commit and a queued run.

All that judging needs from git is written down here, so judging reads only the database.
"""

from typing import Literal

from sqlalchemy import select

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Project, Run
from ulpwatch_service.db.tables.github import Head
from ulpwatch_service.errors import Conflict, Refusal
from ulpwatch_service.git.mirror import Mirror, Unreachable
from ulpwatch_service.git.remote import is_local
from ulpwatch_service.posting.mainline import record_commit, record_mainline, unknown_between
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.admin_commits import record_admin_commit
from ulpwatch_service.runs.announcements import head_of
from ulpwatch_service.runs.lifecycle import queue_run
from ulpwatch_service.runs.queries import latest_run_of

_UNFINISHED = ("queued", "running")


#: When a commit that has had a run gets another. One that is unfinished is never doubled.
Again = Literal["always", "if_unjudged", "never"]


class Unapproved(Conflict):
    """The commit may come from a fork, and nobody has approved running it."""


def submit_commit(
    database: Database,
    mirrors: Mirrors,
    project: Project,
    ref: str,
    sha: str | None = None,
    again: Again = "always",
    *,
    from_webhook: bool = False,
    by_admin: bool = False,
    runs_all: bool = False,
) -> int:
    """Queues a run, or finds the one that serves, and returns its id.

    With `sha`, it runs that commit, wherever `ref` points by now. `from_webhook` says that a signed
    delivery named it, so it is a fork's only if one said so. With `runs_all`, nothing is carried
    over. That is too late for a run that has started, so it is then refused.
    """
    mirror = mirrors.mirror(project)
    try:
        return _fetch_and_queue(
            database, mirror, project, ref, sha, again, from_webhook, by_admin, runs_all
        )
    except Unreachable:
        held = mirror.held(sha or ref) if again == "always" else None
        if held and (run_id := run_again(database, project.id, held, ref, by_admin)):
            return run_id
        raise


def run_again(
    database: Database, project_id: int, sha: str, ref: str, by_admin: bool = False
) -> int | None:
    """Runs a commit again without git. None if it has had no run, or its place is not known."""
    with database.write() as session:
        lock_project(session, project_id)
        if (last := latest_run_of(session, project_id, sha)) is None:
            return None
        commit, base = last.commit, last.merge_base
        if not (commit.mainline or (base and base.mainline)):
            return None
        if by_admin:
            record_admin_commit(session, project_id, sha)
        if not _gets_another_run(last, "always"):
            return last.id
        run = queue_run(session, commit, ref, "commit")
        if not commit.mainline:
            run.fork, run.merge_base = last.fork, base
        return run.id


def _fetch_and_queue(
    database: Database,
    mirror: Mirror,
    project: Project,
    ref: str,
    sha: str | None,
    again: Again,
    from_webhook: bool,
    by_admin: bool,
    runs_all: bool,
) -> int:
    with mirror.updated():
        if sha:
            mirror.fetch_pull(ref)
        found = mirror.resolve(sha or ref)
        fork = _is_a_forks(database, project, mirror, found, from_webhook)
        facts = mirror.keep(found)
        line = mirror.mainline(project.default_branch)
        mainline = set(line)
        # A force push may have taken the commit of an unfinished run off the mainline.
        off_mainline = {facts.sha, *_commits_without_merge_base(database, project.id)} - mainline
        bases = {s: mirror.keep(b) for s in off_mainline if (b := mirror.merge_base(s, line))}
        if facts.sha not in mainline and facts.sha not in bases:
            _refuse_if_shallow(mirror, facts.sha, project.default_branch)
        _keep_known_history(database, project, mirror, line)
        merge_bases = {base.sha for base in bases.values()}
        gaps = unknown_between(database, project.id, mirror, line, {facts.sha}, merge_bases)

        with database.write() as session:
            lock_project(session, project.id)
            commit = record_commit(session, project.id, facts)
            if by_admin:
                record_admin_commit(session, project.id, facts.sha)
            run = latest_run_of(session, project.id, facts.sha)
            if run is None or _gets_another_run(run, again):
                run = queue_run(session, commit, ref, "commit")
                run.fork = fork
            if runs_all:
                _run_all(run)
            for off_mainline_sha, base in bases.items():
                if off_mainline_run := latest_run_of(session, project.id, off_mainline_sha):
                    off_mainline_run.merge_base = record_commit(session, project.id, base)
            record_mainline(session, project.id, line, gaps)
            return run.id


def approve_commit(
    database: Database, mirrors: Mirrors, project: Project, sha: str, by: str
) -> int:
    """Lets one commit of a fork run, and returns its run's id."""
    with database.write() as session:
        lock_project(session, project.id)
        head = head_of(session, project.id, sha)
        head.fork, head.approved_by = True, head.approved_by or by
    ref = f"refs/pull/{head.pull_number}/head" if head.pull_number else sha
    return submit_commit(database, mirrors, project, ref, sha, "if_unjudged")


def _run_all(run: Run) -> None:
    if any(job.earlier_id for job in run.jobs):
        raise Conflict(
            f"run {run.id} of this commit has started, and may carry results over; "
            "cancel it or wait for it, and post the commit again"
        )
    run.runs_all = True


def _gets_another_run(run: Run, again: Again) -> bool:
    if run.status in _UNFINISHED or again == "never":
        return False
    return again == "always" or run.verdict not in ("pass", "fail") or run.jobs[0].pruned


def _keep_known_history(
    database: Database, project: Project, mirror: Mirror, line: list[str]
) -> None:
    """A shallow line that misses the known commits would pass for a new start, with no baseline."""
    if mirror.is_cut_short(line[0]):
        with database.read() as session:
            recorded = select(Commit.sha).filter_by(project_id=project.id, mainline=True)
            known = set(session.scalars(recorded))
        if known and known.isdisjoint(line):
            _refuse_if_shallow(mirror, line[0], "the commits that were run before")


def _refuse_if_shallow(mirror: Mirror, sha: str, wanted: str) -> None:
    if mirror.is_cut_short(sha):
        raise Refusal(
            f"{mirror.url} is shallow, and lacks the commits that join {sha[:8]} to {wanted}, "
            "so there would be no baseline; run `git fetch --unshallow` there"
        )


def _is_a_forks(
    database: Database, project: Project, mirror: Mirror, sha: str, from_webhook: bool
) -> bool:
    """Whether a commit must run as a fork's. It raises if so and nobody has approved it.

    GitHub serves a fork's commits at the base repository's URL, so being able to fetch one proves
    nothing.
    """
    with database.read() as session:
        head = session.get(Head, (project.id, sha))
        ran = session.scalar(select(Commit).filter_by(project_id=project.id, sha=sha))
    unheard_of = project.github and not is_local(project.url) and not (from_webhook or ran)
    if not (unheard_of or (head and head.fork)) or mirror.is_on_a_branch(sha):
        return False
    if head and head.approved_by:
        return True
    raise Unapproved(
        f"{sha[:8]} is on no branch of the repository, so it may be a fork's; to run it in a "
        f"sandbox: ulpwatch approve {project.name} {sha}"
    )


def _commits_without_merge_base(database: Database, project_id: int) -> list[str]:
    with database.read() as session:
        query = select(Commit.sha).join(Run, Run.commit_id == Commit.id)
        query = query.where(Run.project_id == project_id, Run.status.in_(_UNFINISHED))
        return list(session.scalars(query.where(Run.merge_base_id.is_(None))))
