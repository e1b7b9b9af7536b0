"""Comparing any two commits, from the results that are stored."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.names import PYTEST
from ulpwatch.report import Cause, Key, Report, Result
from ulpwatch.verdict.causes import reason_of
from ulpwatch.verdict.compare import compare, compare_result, results_by_key
from ulpwatch.verdict.confirm import conclude
from ulpwatch.verdict.judgement import Judgement, judge
from ulpwatch.verdict.new_bits import as_the_rematch_saw
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression, with_commits
from ulpwatch_service.errors import Conflict, NotFound, Refusal
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.outcomes import ResultSummary, is_untimed, rank, summary_of
from ulpwatch_service.results.outlines import quiet_change
from ulpwatch_service.results.store import find_results, list_outlines, load_newly_wrong
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.queries import find_run, job_on
from ulpwatch_service.runs.rematches import answer_against, without_retries


@dataclass(frozen=True)
class Comparison:
    """One commit's stored results, judged against another's.

    Attributes:
        environment_change: How the two jobs' environments differ, if they do.
        summaries: The head's results, judged against the base's, worst first.
        compared: Those of them whose outlines did not tell, and which were compared in full.
        compared_with: The base's results of the same keys.
        regressions: Those that began after the base, and that the head still has.
    """

    base: Job
    head: Job
    judgement: Judgement
    environment_change: str
    summaries: list[ResultSummary]
    compared: dict[Key, Result]
    compared_with: dict[Key, Result]
    regressions: Sequence[Regression]

    @property
    def is_partial(self) -> bool:
        """Whether one of the two has only the results that a bisection asked for."""
        return "partial" in (self.base.kind, self.head.kind)

    @property
    def untimed(self) -> set[Key]:
        """The benchmarks whose times were not judged. A test's own timing never is."""
        return {key for key, one in self.compared.items() if one.mode != PYTEST and is_untimed(one)}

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
    """Uses the newest pair of jobs that share an environment, or else the newest of each.

    A name such as `run:12` stands for that very run.
    """
    bases, heads = (_jobs_of(session, project, mirror, name, pool) for name in (base, head))
    alike = ((b, h) for h in heads for b in bases if b.environment_id == h.environment_id)
    return _compare_jobs(session, *next(alike, (bases[0], heads[0])))


def _compare_jobs(session: Session, old: Job, new: Job) -> Comparison:
    paired = without_retries(answer_against(new, old))  # If the two ever met in a rematch.
    before, after = list_outlines(session, old), list_outlines(session, new)
    if not (old.complete and new.complete):
        before, after = (
            {k: v for k, v in a.items() if k in b} for a, b in ((before, after), (after, before))
        )
        if not after:
            run = (new if old.complete else old).run
            raise Conflict(_how_to_run(run.project, run.commit, "has none of the other's results"))
    quiet = {
        key: ResultSummary(check, *key, "pass", "passed", mark, "unrecorded" if unrecorded else "")
        for key, (check, outline, unrecorded) in after.items()
        if key in before and (mark := quiet_change(before[key][1], outline))
    }
    baseline = _stored(session, old, before.keys() - quiet)
    regressions = _regressions_between(session, old, new)
    if new.baseline is old or any(one.job is new for one in regressions):
        wrong = results_by_key(load_newly_wrong(session, new))
        seen = (as_the_rematch_saw(x, wrong.get(x.key, x)) for x in baseline.results)
        baseline = replace(baseline, results=tuple(seen))
    report = conclude(_stored(session, new, after.keys() - quiet), baseline, paired)
    report = _with_slowdowns(report, regressions)
    compared, olds = ({one.key: one for one in side.results} for side in (report, baseline))
    summaries = [*map(summary_of, report.results), *quiet.values()]
    summaries.sort(key=lambda summary: rank(summary, compared.get(summary.key)))
    change = describe_change(old.environment, new.environment)
    unrecorded = sum("unrecorded" in summary.marks for summary in quiet.values())
    judgement = judge(replace(report, errors=tuple(new.errors)), len(quiet), unrecorded)
    found = Comparison(old, new, judgement, change, summaries, compared, olds, regressions)
    return replace(found, judgement=_in_full(found))


def _with_slowdowns(report: Report, regressions: Sequence[Regression]) -> Report:
    """A benchmark that was not timed as this pair has regressed if a pairing in between says so."""
    causes: dict[Key, list[Cause]] = {}
    for regression in (one for one in regressions if one.kind == "speed"):
        for member in regression.members:
            direction = member["reason"].partition(":")[0]
            reason = f"{member['reason']}, by regression {regression.id}"
            key = member["case"], member["mode"]
            causes.setdefault(key, []).append(Cause("speed", direction, reason, None, THRESHOLD))

    def judged(result: Result) -> Result:
        if not (result.key in causes and is_untimed(result)):
            return result
        own = tuple(causes[result.key])
        losses = {"speed": own[0].reason}
        return replace(result, change="regressed", reason=reason_of(own), causes=own, losses=losses)

    return replace(report, results=tuple(map(judged, report.results)))


def _in_full(found: Comparison) -> Judgement:
    """Adds what the two jobs' results cannot tell."""
    if not found.judgement.passed:
        return found.judgement
    reason = found.judgement.reason
    if untimed := found.untimed:
        reason += f"; the times of {len(untimed)} were not judged"
    if found.is_partial:
        reason += "; a bisection ran only these"
    return Judgement(True, reason)


def _regressions_between(session: Session, old: Job, new: Job) -> list[Regression]:
    low, high = map(_mainline_depth, (old, new))
    query = select(Regression).join(Regression.job).join(Job.run).join(Run.commit)
    query = query.where(Regression.project_id == new.run.project_id, Job.pool == new.pool)
    query = query.where(Commit.mainline.is_(True), Commit.depth >= low, Commit.depth <= high)
    # Most were fixed long ago, and loading each one's commits would take longer than all the rest.
    fix = select(Job.id).join(Job.run).join(Run.commit).where(Job.id == Regression.fixed_job_id)
    fix = fix.where(Commit.mainline, Commit.depth <= high).correlate(Regression)
    query = query.where(~((Regression.state == "fixed") & fix.exists()))
    query = query.options(*with_commits(Regression.job, Regression.good_job, Regression.fixed_job))
    return [
        one
        for one in session.scalars(query.order_by(Commit.depth, Regression.id))
        if (old.id < one.job_id <= new.id if one.by_upgrade else one.last_good.depth >= low)
        and not (
            one.state == "fixed" and (not one.fixed_job or _mainline_depth(one.fixed_job) <= high)
        )
    ]


def _mainline_depth(job: Job) -> int:
    commit = job.run.commit if job.run.commit.mainline else job.run.merge_base
    return commit.depth if commit else -1


def _stored(session: Session, job: Job, keys: Collection[Key]) -> Report:
    """Loads results without their accepted levels, which belong to the job's own history."""
    found = Report(results=tuple(find_results(session, job, keys).values()))
    return compare(found, None)


def _jobs_of(session: Session, project: Project, mirror: Mirror, name: str, pool: str) -> list[Job]:
    """A commit's complete jobs, newest first, or else those that a bisection ran."""
    if number := re.fullmatch("run:([0-9]{1,18})", name):
        if (run := find_run(session, int(number[1]))).project_id != project.id:
            raise NotFound(f"unknown run {run.id}")
        if not (job := job_on(run, pool)).counts or job.pruned:
            raise Conflict(f"run {run.id} has no results to compare")
        return [job]
    commit = _find_commit(session, project, mirror, name)
    query = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.pool == pool)
    jobs = session.scalars(query.where(Job.status == "finished").order_by(Job.id.desc())).all()
    complete = [job for job in jobs if job.complete]
    if found := complete or [job for job in jobs if job.kind == "partial" and job.counts]:
        return found
    broken = next((job for job in jobs if job.errors and job.verdict == "fail"), None)
    if broken:
        raise Conflict(f"{commit.short} has no results of a whole run: {broken.cause}")
    raise Conflict(_how_to_run(project, commit, "has no results of a whole run"))


def _how_to_run(project: Project, commit: Commit, problem: str) -> str:
    command = f"ulpwatch submit {project.name} {commit.short} --wait"
    return f"{commit.short} {problem}; run it with `{command}`"


def _last_head(session: Session, project: Project, mirror: Mirror) -> str | None:
    """The default branch's tip, or a commit that was posted as `HEAD` after that one."""
    tip = mirror.last_seen(project.default_branch)
    query = select(Commit.sha).select_from(Run).join(Run.commit).where(Run.project_id == project.id)
    query = query.where(Run.purpose == "commit", (Run.ref == "HEAD") | (Commit.sha == tip))
    return session.scalar(query.order_by(Run.id.desc()).limit(1)) or tip


def _find_commit(session: Session, project: Project, mirror: Mirror, name: str) -> Commit:
    """Finds a commit among those known already. Anyone may compare, so nothing is fetched."""
    if name == "HEAD":
        name = _last_head(session, project, mirror) or name
    whole = re.fullmatch("[0-9a-f]{40}", name)
    sha = name if whole else mirror.last_seen(name) or name.lower()
    query = select(Commit).where(Commit.project_id == project.id, Commit.sha.startswith(sha))
    found = session.scalars(query.limit(2)).all() if re.fullmatch("[0-9a-f]{4,64}", sha) else []
    if len(found) > 1:
        raise Refusal(f"ambiguous commit {name!r}: give more of the SHA")
    if not found:
        raise Refusal(f"unknown commit {name!r}: give the SHA, branch or tag of one that was run")
    return found[0]
