"""The Markdown of a pull request's comment and of a check's summary.

This adds what only a server knows to `ulpwatch.output.summary`, which writes the results.
"""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from ulpwatch.output import summary
from ulpwatch.output.markdown import code, fenced, within_limit
from ulpwatch.report import Key, Result
from ulpwatch.verdict.outcome import OUTCOMES, Outcome
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.github.commit_status import CommitStatus
from ulpwatch_service.results.kernels import kernel_notes
from ulpwatch_service.results.store import find_results, list_results, results_with_findings
from ulpwatch_service.runs.links import history_url, job_url, reproduce_command

#: The lines that would accept a run's losses are made from at most so many results of each job.
_MOST_WRONG = 1000
_SIGNS = {"success": "✅", "failure": "❌", "error": "⚠️", "cancelled": "⏹️"}


def render(session: Session, status: CommitStatus, site: str, notice: str = "") -> str:
    """`site` is the dashboard's public address."""
    run = status.run
    link = f" · [Run {run.id}]({site}/runs/{run.id})" if run else ""
    blocks = [summary.title(_SIGNS.get(status.state, "⏳"), status.headline)]
    blocks.append(f"Commit {status.sha}{link}")
    if notice:
        blocks.append(f"**The last command was not carried out:** {notice}.")
    if early := [block for job in (run.jobs if run else ()) for block in _early_failures(job)]:
        blocks += early
    elif status.detail:
        blocks.append(code(status.detail))
    if status.state == "unapproved":
        blocks.append(
            "It comes from a fork. To run it in a sandbox, read the diff and then comment:"
        )
        blocks.append(fenced(f"/ulpwatch approve {status.sha}"))
    if run and run.status == "finished":
        failed = status.state == "failure"
        blocks += summary.sections([_excerpt(session, job, site, failed) for job in run.jobs])
        if failed and all(job.complete or job.is_cancelled for job in run.jobs):
            blocks.append(f"To accept all of it, comment `/ulpwatch accept {status.sha} reason`.")
    return within_limit(blocks, summary.REST_ON_THE_SERVER)


def _early_failures(job: Job) -> Iterator[str]:
    if job.early_failures:
        on_pool = f" on {job.pool}" if len(job.run.jobs) > 1 else ""
        yield f"#### New failures so far{on_pool}"
        yield "The run may find more, and a retry may yet show one of these to be flaky."
    for failure in job.early_failures or ():
        name = summary.name(failure.case, failure.mode)
        yield f"{name}: {code(failure.reason)}\n\n{fenced(failure.command)}"


def _excerpt(session: Session, job: Job, site: str, failed: bool) -> summary.Excerpt:
    def plot(result: Result) -> str:
        project = job.run.project.name
        return site + history_url(project, result.check, result.case, job.run_id, job.pool)

    def reproduce(key: Key | None) -> str:
        return reproduce_command(site, job_url(job, key))

    def first(outcome: Outcome) -> list[Result]:
        most = _MOST_WRONG if outcome == "newly_wrong" else summary.MOST_LISTED
        return [row.data for row in list_results(session, [job], 0, most, outcome)]

    listed = {outcome: first(outcome) for outcome in OUTCOMES}
    wrong = [result.key for result in listed["newly_wrong"][: summary.MOST_LISTED]]
    return summary.Excerpt(
        counts=job.counts,
        listed=listed,
        before=find_results(session, job.baseline, wrong),
        with_findings=results_with_findings(session, job, "new"),
        kernel_notes=kernel_notes(session, job),
        errors=job.errors,
        baseline=job.baseline.run.commit.sha if job.baseline else "",
        baseline_note=job.baseline_note,
        pool=job.pool if len(job.run.jobs) > 1 else "",
        carried=job.carried,
        not_carried=job.not_carried,
        offers_lines=failed,
        links=summary.Links(plot, reproduce),
    )
