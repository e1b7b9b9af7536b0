"""Comparing any two commits, from the results that are stored."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import Judgement, compare, compare_result, judge
from ulpwatch.verdict.confirm import conclude
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.errors import Conflict, Refusal
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.outcomes import ResultSummary, rank, summary_of
from ulpwatch_service.results.outlines import quiet_change
from ulpwatch_service.results.store import find_results, list_outlines
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.rematches import answer_against


@dataclass(frozen=True)
class Comparison:
    """One commit's stored results, judged against another's.

    Attributes:
        environment_change: How the two jobs' environments differ, if they do.
        summaries: The head's results, judged against the base's, worst first.
        compared: Those of them whose outlines did not tell, and which were compared in full.
        compared_with: The base's results of the same keys.
    """

    base: Job
    head: Job
    judgement: Judgement
    environment_change: str
    summaries: list[ResultSummary]
    compared: dict[Key, Result]
    compared_with: dict[Key, Result]

    def pairs(
        self, session: Session, summaries: Sequence[ResultSummary]
    ) -> tuple[list[Result], dict[Key, Result]]:
        """These summaries' results, and the base's of the same keys."""
        keys = [summary.key for summary in summaries]
        quiet = set(keys) - self.compared.keys()
        olds, news = (_stored(session, job, quiet).results for job in (self.base, self.head))
        before = self.compared_with | {one.key: one for one in olds}
        found = self.compared | {
            one.key: compare_result(one.measurement, before[one.key]) for one in news
        }
        return [found[key] for key in keys], {key: before[key] for key in keys if key in before}


def compare_commits(
    session: Session, project: Project, mirror: Mirror, base: str, head: str, pool: str
) -> Comparison:
    """Uses the newest pair of jobs that share an environment, or else the newest of each."""
    bases, heads = (_whole_jobs(session, project, mirror, name, pool) for name in (base, head))
    alike = ((b, h) for h in heads for b in bases if b.environment_id == h.environment_id)
    old, new = next(alike, (bases[0], heads[0]))
    speeds = Answer(speeds=answer_against(new, old).speeds)  # If the two were ever paired.
    before, after = list_outlines(session, old), list_outlines(session, new)
    quiet = {
        key: ResultSummary(check, *key, "pass", "passed", "unrecorded" if unrecorded else mark)
        for key, (check, outline, unrecorded) in after.items()
        if key in before and (mark := quiet_change(before[key][1], outline))
    }
    baseline = _stored(session, old, before.keys() - quiet)
    report = conclude(_stored(session, new, after.keys() - quiet), baseline, speeds)
    summaries = [*map(summary_of, report.results), *quiet.values()]
    noted = {r.key for r in report.results if r.measured and r.notes != r.measured.notes}
    summaries.sort(key=lambda summary: rank(summary.outcome, summary.key in noted, summary.mark))
    change = describe_change(old.environment, new.environment)
    compared, olds = ({one.key: one for one in side.results} for side in (report, baseline))
    unrecorded = sum(summary.mark == "unrecorded" for summary in quiet.values())
    return Comparison(
        old, new, judge(report, len(quiet), unrecorded), change, summaries, compared, olds
    )


def _stored(session: Session, job: Job, keys: Collection[Key]) -> Report:
    """Loads results without their accepted levels, which belong to the job's own history."""
    found = Report(
        results=tuple(find_results(session, job, keys).values()), code_digest=job.code_digest
    )
    return compare(found, None)


def _whole_jobs(
    session: Session, project: Project, mirror: Mirror, name: str, pool: str
) -> list[Job]:
    commit = _find_commit(session, project, mirror, name)
    query = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.pool == pool)
    query = query.where(Job.complete, Job.status == "finished").order_by(Job.id.desc())
    if jobs := list(session.scalars(query)):
        return jobs
    raise Conflict(
        f"{commit.short} has no results of a whole run: it did not build, or has yet to be run "
        f"with `ulpwatch submit {project.name} {commit.short} --wait`"
    )


def _find_commit(session: Session, project: Project, mirror: Mirror, name: str) -> Commit:
    """Finds a commit among those known already. Anyone may compare, so nothing is fetched."""
    whole = re.fullmatch("[0-9a-f]{40}", name)
    sha = name if whole else mirror.last_seen(name) or name.lower()
    query = select(Commit).where(Commit.project_id == project.id, Commit.sha.startswith(sha))
    found = session.scalars(query.limit(2)).all() if re.fullmatch("[0-9a-f]{4,64}", sha) else []
    if len(found) > 1:
        raise Refusal(f"ambiguous commit {name!r}: give more of the SHA")
    if not found:
        raise Refusal(f"unknown commit {name!r}: give the SHA, branch or tag of one that was run")
    return found[0]
