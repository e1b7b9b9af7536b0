"""The addresses of the dashboard's pages, which reports to GitHub link to as well."""

import shlex
from urllib.parse import urlencode

from ulpwatch.report import Key
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.settings import DEFAULT_POOL


def history_url(
    project: str, check: str, case: str = "", run: int | None = None, pool: str = DEFAULT_POOL
) -> str:
    query = {"check": check, "case": case, "run": run, "pool": pool != DEFAULT_POOL and pool}
    return f"/projects/{project}/history?{urlencode({k: v for k, v in query.items() if v})}"


def job_url(job: Job, key: Key | None = None) -> str:
    """A job's page, narrowed to one result if its key is given."""
    query = {"pool": job.pool} if len(job.run.jobs) > 1 else {}
    query |= {"case": key[0], "mode": key[1]} if key else {}
    return f"/runs/{job.run_id}?{urlencode(query, safe='[]=,:/')}".removesuffix("?")


def reproduce_command(site: str, page: str) -> str:
    return shlex.join(["ulpwatch", "reproduce", site + page])
