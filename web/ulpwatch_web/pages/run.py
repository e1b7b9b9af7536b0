"""A run's page: the verdict, what is newly wrong, findings, every result, histories and the log."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from ulpwatch.output.kernel_notes import grouped
from ulpwatch.report import Key, Result
from ulpwatch_service.api.access import NumberedRun
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.history.queries import leading_metrics
from ulpwatch_service.outcomes import ResultSummary
from ulpwatch_service.regressions.acceptance import acceptance_of
from ulpwatch_service.regressions.missed import missed_by
from ulpwatch_service.regressions.records import since_baseline
from ulpwatch_service.results.caveats import findings_of
from ulpwatch_service.results.kernels import kernel_notes
from ulpwatch_service.results.store import find_results, list_summaries
from ulpwatch_service.runs.logs import read_log
from ulpwatch_service.runs.pools import unserved_pools
from ulpwatch_service.runs.pull_requests import pull_links
from ulpwatch_service.runs.queries import job_on, worst_job
from ulpwatch_web.plots.links import OVERVIEW_PLOTS, Plot
from ulpwatch_web.rendering import render
from ulpwatch_web.results.rows import Row
from ulpwatch_web.results.table import Filtering, make_row, make_table

router = APIRouter()

_SHOWN_WRONG = 4
_SHOWN_KERNELS = 50
_SHOWN_LOG = 200_000


@router.get("/runs/{id}")
def run_page(
    request: Request,
    run: NumberedRun,
    session: Reading,
    context: AppContext,
    wanted: Filtering,
    log_after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    pool: str = "",
) -> Response:
    """An open page asks for itself again, with `log_after` so as to get only the new lines."""
    job = job_on(run, pool) if pool else worst_job(run)
    if not pool and len(run.jobs) > 1:  # Or an open page would turn to another job's log.
        return RedirectResponse(f"?{request.url.include_query_params(pool=job.pool).query}")

    def load(summaries: Sequence[ResultSummary]) -> tuple[list[Result], dict[Key, Result]]:
        keys = [summary.key for summary in summaries]
        found = find_results(session, job, keys)
        return [found[key] for key in keys], find_results(session, job.baseline, keys)

    summaries = list_summaries(session, job)
    results, before = load(_first_wrong_of_each_check(summaries)[:_SHOWN_WRONG])
    wrong = [make_row(job, before.get(new.key), new) for new in results]
    regressions = since_baseline(session, job)
    return render(
        request,
        "run.html",
        run=run,
        job=job,
        acceptance=acceptance_of(session, run),
        unserved=unserved_pools(
            session, (j.pool for j in run.jobs if j.status == "queued"), run.project_id
        ),
        project=run.project,
        pulls=pull_links(session, context.mirrors.github.url, run.project, [run]),
        regressions=regressions,
        missed=job.carried and any(missed_by(session, one) is job for one in regressions),
        wrong=wrong,
        kernel_notes=list(grouped(kernel_notes(session, job), _SHOWN_KERNELS)),
        found=findings_of(session, job),
        table=make_table(job, summaries, wanted, load),
        plots=_plots(session, job, wrong),
        log=read_log(session, job, log_after, _SHOWN_LOG),
        busy=not run.finished_at,
    )


def _first_wrong_of_each_check(summaries: Sequence[ResultSummary]) -> list[ResultSummary]:
    """One newly wrong result of each check, so that one with many does not crowd out the rest."""
    firsts: dict[str, ResultSummary] = {}
    for summary in summaries:
        if summary.outcome == "newly_wrong":
            firsts.setdefault(summary.check, summary)
    return list(firsts.values())


def _plots(session: Session, job: Job, wrong: Sequence[Row]) -> list[Plot]:
    if not job.counts or job.kind == "partial":
        return []
    if blamed := [row.plot for row in wrong if row.plot]:
        return blamed
    project, view = job.run.project, {"run": job.run_id, "pool": job.pool}
    metrics = leading_metrics(session, job.id, project.id, OVERVIEW_PLOTS)
    return [Plot(project.name, metric, view) for metric in metrics]
