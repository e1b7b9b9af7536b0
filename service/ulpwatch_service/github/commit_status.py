"""A commit's status, in the terms that GitHub is told."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy.orm import Session

from ulpwatch.output.summary import ACCEPTED, PASSED, headline_of_failure
from ulpwatch_service.db.tables.core import Run
from ulpwatch_service.db.tables.github import Head
from ulpwatch_service.regressions.acceptance import acceptance_of
from ulpwatch_service.runs.pools import unserved_pools
from ulpwatch_service.runs.queries import latest_run_of

#: There is no `neutral` or `skipped`, as either would satisfy a required check.
CommitState = Literal["unapproved", "queued", "running", "success", "failure", "error", "cancelled"]


@dataclass(frozen=True)
class CommitStatus:
    """What GitHub should show for a commit.

    Attributes:
        headline: Our own words, and `detail` those that a commit or a person may have written.
    """

    sha: str
    state: CommitState
    headline: str
    detail: str = ""
    run: Run | None = None


def commit_status_of(
    session: Session, project_id: int, sha: str, run: Run | None = None
) -> CommitStatus:
    """The status that the given run gives the commit. Without a run, its latest is used."""
    if (run := run or latest_run_of(session, project_id, sha)) is None:
        head = session.get(Head, (project_id, sha))
        if head and head.problem:
            return CommitStatus(sha, "error", "ulpwatch could not get this commit", head.problem)
        if head and head.fork and not head.approved_by:
            return CommitStatus(
                sha, "unapproved", "Waiting for a maintainer to approve this commit"
            )
        return CommitStatus(sha, "queued", "Queued")
    if run.status == "cancelled":
        return CommitStatus(sha, "cancelled", "Cancelled", "", run)
    if run.status != "finished":
        if early := [failure for job in run.jobs for failure in job.early_failures or ()]:
            first = f"{early[0].case} in {early[0].mode}: {early[0].reason}"
            return CommitStatus(
                sha, run.status, "Failing so far; the verdict is still to come", first, run
            )
        headline = "Queued" if run.status == "queued" else "Running"
        waiting = {job.pool for job in run.jobs if job.status == "queued"}
        unserved = ", ".join(unserved_pools(session, waiting, project_id))
        return CommitStatus(
            sha, run.status, headline, unserved and f"no live worker in {unserved}", run
        )
    if run.verdict == "pass":
        return CommitStatus(sha, "success", PASSED, run.reason, run)
    if run.verdict != "fail":
        return CommitStatus(sha, "error", "ulpwatch could not judge this commit", run.reason, run)
    if acceptance := acceptance_of(session, run):
        return CommitStatus(sha, "success", ACCEPTED, acceptance, run)
    wrong = sum(job.counts.get("newly_wrong", 0) for job in run.jobs)
    return CommitStatus(sha, "failure", headline_of_failure(wrong), run.reason, run)
