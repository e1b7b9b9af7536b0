"""The addresses of the dashboard's pages, which reports to GitHub link to as well."""

from urllib.parse import urlencode

from ulpwatch_service.settings import DEFAULT_POOL


def history_url(
    project: str, check: str, case: str = "", run: int | None = None, pool: str = DEFAULT_POOL
) -> str:
    query = {"check": check, "case": case, "run": run, "pool": pool != DEFAULT_POOL and pool}
    return f"/projects/{project}/history?{urlencode({k: v for k, v in query.items() if v})}"
