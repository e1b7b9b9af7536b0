"""The pools, their workers and the jobs that have yet to finish."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.runs.pools import list_pools, live_workers, unfinished_jobs
from ulpwatch_web.rendering import render

router = APIRouter()

_SHOWN_JOBS = 100


@router.get("/queue")
def queue_page(request: Request, session: Reading) -> Response:
    jobs = unfinished_jobs(session, _SHOWN_JOBS + 1)
    running = [job for job in jobs if job.shown_status == "running"]
    return render(
        request,
        "queue.html",
        pools=list_pools(session),
        workers=sorted(live_workers(session), key=lambda worker: (worker.pool, worker.name)),
        held={one.worker: job for job in running for one in job.leased.values()},
        jobs=jobs[:_SHOWN_JOBS],
        more=len(jobs) > _SHOWN_JOBS,
        busy=True,  # An idle queue is watched for the very job that has yet to come.
    )
