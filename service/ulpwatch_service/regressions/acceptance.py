"""Accepting a failed run, so that its check passes, and carrying that over when it is merged."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.output.text import printable
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.github import Head, PullRequest
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import Conflict
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.members import keys_of, members_by_kind
from ulpwatch_service.regressions.records import (
    UNRESOLVED,
    accepted_since_baseline,
    change_state,
    decisions_of,
)
from ulpwatch_service.results.store import list_results, load_newly_wrong
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.queries import find_run, latest_run_of

#: One way in which one result got worse: its pool, the kind, its case and its mode.
_Member = tuple[str, str, str, str]


def accept_run(database: Database, project_id: int, run_id: int, by: str, why: str) -> None:
    """Accepts all that a run shows to be newly wrong, there and wherever its pull request lands."""
    with database.write() as session:
        lock_project(session, project_id)
        run = find_run(session, run_id)
        if not _can_be_accepted(run):
            raise Conflict(
                f"run {run_id} did not fail by newly wrong results alone, so it has none to accept"
            )
        run.accepted_by, run.accepted_why = by, why
        announce_run(run)
        carry_acceptances(session, project_id)


def accept_by_config(session: Session, run: Run) -> None:
    """Accepts a run that has just finished, if its config accepts all that is newly wrong in it."""
    if not _can_be_accepted(run):
        return
    # Accepted results come last among the newly wrong, so the first one speaks for all.
    firsts = (list_results(session, [job], 0, 1, "newly_wrong") for job in run.jobs)
    reasons = dict.fromkeys(row.data.accepted_why for rows in firsts for row in rows)
    if all(reasons):
        run.accepted_by, run.accepted_why = "the config", printable("; ".join(reasons))[:500]


def acceptance_of(session: Session, run: Run) -> str | None:
    """Who accepted what a failed run found, and why. None unless all of it was accepted."""
    if not _can_be_accepted(run):
        return None
    left, decisions = _members_of_run(session, run), []
    if accepted := _accepted_run(session, run.project_id, run.commit.sha):
        left -= _members_of_run(session, accepted)
        decisions.append(f"by {accepted.accepted_by}: {accepted.accepted_why}")
    for job in run.jobs:
        for regression in accepted_since_baseline(session, job):
            left -= _members_of_regression(regression)
            last = [change for change in decisions_of(regression) if change.by][-1]
            decisions.append(f"by {last.by}: {last.why}")
    return decisions[0] if decisions and not left else None


def carry_acceptances(session: Session, project_id: int) -> None:
    """Accepts each regression that was accepted before it landed. The caller holds the lock."""
    accepted = select(Run.id).where(Run.project_id == project_id, Run.accepted_by.is_not(None))
    shas = accepted.join(Run.commit).with_only_columns(Commit.sha).correlate(None)
    pulls = select(PullRequest.number).filter_by(project_id=project_id)
    merges = select(Head.sha).filter_by(project_id=project_id)
    merges = merges.where(Head.pull_number.in_(pulls.where(PullRequest.sha.in_(shas))))
    query = select(Regression).filter_by(project_id=project_id)
    query = query.join(Regression.job).join(Job.run).join(Run.commit)
    query = query.where(Commit.sha.in_(shas) | Commit.sha.in_(merges))
    for regression in session.scalars(query.where(Regression.state.in_(UNRESOLVED))).all():
        # One that a person has reopened or acknowledged is theirs to decide.
        is_a_commits = regression.members and not regression.by_upgrade
        if is_a_commits and not any(change.by for change in decisions_of(regression)):
            run = _accepted_run(session, project_id, regression.first_bad.sha)
            if run and _members_of_regression(regression) <= _members_of_run(session, run):
                change_state(session, regression, "accepted", run.accepted_by, run.accepted_why)


def _can_be_accepted(run: Run) -> bool:
    return run.verdict == "fail" and all(
        job.verdict == "pass"
        or (job.verdict == "fail" and job.complete and "newly_wrong" in job.counts)
        for job in run.jobs
        if not job.is_cancelled
    )


def _accepted_run(session: Session, project_id: int, sha: str) -> Run | None:
    """The commit's own run, or that of the pull request that it merges."""
    head = session.get(Head, (project_id, sha))
    pull = head and head.pull_number and session.get(PullRequest, (project_id, head.pull_number))
    runs = (latest_run_of(session, project_id, s) for s in (sha, *([pull.sha] if pull else ())))
    return next((run for run in runs if run and run.accepted_by), None)


def _members_of_run(session: Session, run: Run) -> set[_Member]:
    return {
        (job.pool, kind, *key)
        for job in run.jobs
        for kind, members in members_by_kind(load_newly_wrong(session, job)).items()
        for key in keys_of(members)
    }


def _members_of_regression(regression: Regression) -> set[_Member]:
    return {(regression.job.pool, regression.kind, *key) for key in keys_of(regression.members)}
