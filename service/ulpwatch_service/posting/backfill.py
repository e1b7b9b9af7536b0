"""Running a range of old commits, so that a new project has a history on its first day."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.posting.mainline import record_commit, record_mainline, unknown_between
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.admin_commits import record_admin_commit
from ulpwatch_service.runs.lifecycle import queue_run

DEFAULT_COUNT = 20
MAX_RUNS = 500


@dataclass(frozen=True)
class Backfill:
    """A choice of old commits to run.

    Attributes:
        since: The oldest commit. Without it, there are `count` runs.
        until: The newest commit, if not the default branch's tip.
        every: The distance between the commits that are run. Bisection covers those between.
        suite_from: The commit whose config and suites all of them use, if not each its own.
    """

    since: str | None = None
    until: str | None = None
    count: int | None = None
    every: int = 1
    suite_from: str | None = None


def backfill(
    database: Database, mirrors: Mirrors, project: Project, asked: Backfill, by_admin: bool = False
) -> list[int]:
    """Queues the runs, oldest first, and returns their ids."""
    mirror = mirrors.mirror(project)
    with mirror.updated():
        line = mirror.mainline(project.default_branch)
        places = _places(mirror, line, project.default_branch, asked)
        suite_sha = _suite_commit(mirror, asked.suite_from) if asked.suite_from else None
        newest = mirror.keep(line[places[-1]])  # That pins all of them.
        span = mirror.describe_line(newest.sha, newest.depth, places[0] - places[-1] + 1)
        chosen = [span[place - places[-1]] for place in places]
        gaps = unknown_between(database, project.id, mirror, line, {c.sha for c in chosen})
        with database.write() as session:
            lock_project(session, project.id)
            commits = [record_commit(session, project.id, facts) for facts in chosen]
            record_mainline(session, project.id, line, gaps)
            if by_admin:
                for posted in filter(None, (newest.sha, suite_sha)):
                    record_admin_commit(session, project.id, posted)
            return [
                queue_run(session, commit, commit.sha, "backfill", suite_sha=suite_sha).id
                for commit in commits
                if any(
                    _needs_a_run(session, commit, pool, commit is commits[0])
                    for pool in project.pools
                )
            ]


def _suite_commit(mirror: Mirror, name: str) -> str:
    if not mirror.is_on_a_branch(sha := mirror.resolve(name)):  # It might be a fork's.
        raise Refusal(f"the commit of the suites, {name!r}, is on no branch of the repository")
    return mirror.keep(sha).sha


def _places(mirror: Mirror, line: list[str], branch: str, asked: Backfill) -> list[int]:
    """The commits' places in `line`, oldest first."""

    def place(name: str) -> int:
        if (sha := mirror.resolve(name)) not in line:
            raise Refusal(f"{name!r} is not on the first-parent line of {branch}")
        return line.index(sha)

    if asked.since and asked.count:
        raise Refusal("give since or count, not both")
    last = place(asked.until) if asked.until else 0
    reach = last + ((asked.count or DEFAULT_COUNT) - 1) * asked.every
    first = place(asked.since) if asked.since else min(reach, len(line) - 1)
    if first < last:
        raise Refusal(f"since, {asked.since!r}, comes after until, {asked.until!r}")
    places = [*range(last, first, asked.every), first]
    if len(places) > MAX_RUNS:
        raise Refusal(
            f"that is {len(places):,} runs, and the limit is {MAX_RUNS}; raise every, "
            "and bisection will still find the exact commits"
        )
    return places[::-1]


def _needs_a_run(session: Session, commit: Commit, pool: str, first: bool) -> bool:
    """A commit that was judged with no baseline is run again, now that it can have one."""
    query = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.kind == "whole")
    return not any(
        job.status != "finished" or (job.complete and (first or job.baseline_id))
        for job in session.scalars(query.where(Job.pool == pool))
    )
