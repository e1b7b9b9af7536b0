"""The addresses of pages."""

from urllib.parse import urlencode


def history_url(project: str, check: str, case: str = "", run: int | None = None) -> str:
    query = {"check": check, "case": case, "run": run}
    return f"/projects/{project}/history?{urlencode({k: v for k, v in query.items() if v})}"
