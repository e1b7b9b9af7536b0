"""One pool's jobs along the default branch, with the comparisons that are stored for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import MainlineComparison, MemberGroup
from ulpwatch_service.regressions.rule.order import Evidence, Link, link_up
from ulpwatch_service.runs.pools import live_bases


class Compared(NamedTuple):
    """The light columns of a `MainlineComparison`."""

    basis: str
    reach: int
    builds: bool | None
    worse: list[MemberGroup] | None
    levels_digest: str


@dataclass(frozen=True)
class Line:
    """All that the rule reads. `links` and `compared` are by job, oldest commit first.

    Attributes:
        live: The bases that the pool's live workers have.
    """

    project_id: int
    pool: str
    links: dict[int, Link]
    compared: dict[int, Compared]
    live: frozenset[str]

    @cached_property
    def newest(self) -> Evidence | None:
        """The last complete job of the newest commit that has one."""
        return max((link.job for link in self.links.values() if link.job.complete), default=None)


def load_line(session: Session, project_id: int, pool: str) -> Line:
    session.flush()
    query = select(Commit.depth, Job.id, Job.complete, Job.environment_id, Job.base_digest)
    query = query.add_columns(Job.baseline_id, Job.kind, Job.error_code)
    query = query.add_columns(*(getattr(MainlineComparison, name) for name in Compared._fields))
    query = query.select_from(Commit).join(Run, Run.commit_id == Commit.id).join(Run.jobs)
    query = query.outerjoin(MainlineComparison, MainlineComparison.job_id == Job.id)
    query = query.where(Commit.project_id == project_id, Commit.mainline.is_(True))
    query = query.where(Job.pool == pool, Job.status == "finished", ~Job.pruned)
    judged = (Job.verdict == "fail") | Job.complete
    partial = (Job.kind == "partial") & Job.verdict.is_(None) & (Run.status == "finished")
    evidence, compared = [], {}
    rows: Sequence[Sequence[Any]] = (
        session.connection().execute(query.where(judged | partial)).all()
    )
    for depth, id, complete, environment, base, baseline, kind, code, *rest in rows:
        whole, lacks_cases = kind == "whole", (kind, code) == ("partial", "no_such_case")
        evidence.append(
            Evidence(depth, id, complete, environment, base, baseline, whole, lacks_cases)
        )
        if rest[0] is not None:
            compared[id] = Compared._make(rest)
    links = {link.job.job_id: link for link in link_up(evidence)}
    return Line(project_id, pool, links, compared, live_bases(session, pool, project_id))
