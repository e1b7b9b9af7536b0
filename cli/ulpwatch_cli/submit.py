"""`ulpwatch submit`, `approve`, `backfill`, `rerun` and `cancel`."""

import sys
import time
from typing import Any

from ulpwatch.codec import clean_text
from ulpwatch.output.text import printable
from ulpwatch_cli.client import Client, Unreachable, project_path
from ulpwatch_cli.terminal import decider, say, say_result

_POLL_INTERVAL = 0.5
_RESTART_SECONDS = 120  # Seconds for which a restarting server may stay away.
_SHOWN_RESULTS = 20


def submit(client: Client, project: str, commit: str, wait: bool, run_all: bool) -> int:
    """Posts the commit, and returns the exit status."""
    body = {"commit": clean_text(commit), "all": run_all}
    run = client.call("POST", f"{project_path(project)}/runs", body)
    return _report(client, run, wait)


def approve(client: Client, project: str, sha: str, by: str | None, wait: bool) -> int:
    body = {"commit": clean_text(sha), "by": decider(by)}
    return _report(client, client.call("POST", f"{project_path(project)}/approvals", body), wait)


def backfill(
    client: Client, project: str, names: dict[str, str | None], count: int | None, every: int
) -> None:
    body = {key: clean_text(name) for key, name in names.items() if name is not None}
    path = f"{project_path(project)}/backfill"
    runs = client.call("POST", path, {**body, "count": count, "every": every})["items"]
    lines = [f"Run {run['id']}: {run['commit'][:8]} {run['subject']}" for run in runs]
    say("\n".join(lines) or "Each of those commits has been run already, or is queued.")


def rerun(client: Client, run_id: int, wait: bool) -> int:
    return _report(client, client.call("POST", f"/runs/{run_id}/rerun"), wait)


def cancel(client: Client, run_id: int) -> None:
    run = client.call("POST", f"/runs/{run_id}/cancel")
    say(f"Run {run['id']} is cancelled: {run['commit'][:8]} {run['subject']}")


def _report(client: Client, run: Any, wait: bool) -> int:
    say(f"Run {run['id']}: {run['commit'][:8]} {run['subject']}\n{run['url']}")
    if not wait:
        return 0
    run = _follow(client, run)
    wrong = f"/runs/{run['id']}/results?outcome=newly_wrong&limit={_SHOWN_RESULTS}"
    page = client.call("GET", wrong)
    for result in page["items"]:
        say_result(result)
    if page["next"]:
        say("\nThe run's page lists the rest.")
    for job in run["jobs"]:
        for error in job["errors"]:
            say(f"\n{error}")
    say(f"\n{run['verdict'] or run['status']}: {run['reason']}")
    if run.get("accepted_by"):
        say(f"It is accepted by {run['accepted_by']}.")
        return 0
    return {"pass": 0, "fail": 1}.get(run["verdict"], 2)


def _progress_of(job: Any) -> str:
    return "Cancelled" if job.get("cancelled") else str(job["progress"] or job["status"].title())


def _follow(client: Client, run: Any) -> Any:
    shown, answered, told = "", time.monotonic(), []
    while run["status"] in ("queued", "running"):
        progress = ", ".join(map(_progress_of, run["jobs"]))
        if progress != shown:
            print(shown := progress, file=sys.stderr, flush=True)
        for failure in (one for job in run["jobs"] for one in job.get("early_failures", ())):
            if failure not in told:
                told.append(failure)
                line = "Failing so far: {case} in {mode}: {reason}".format_map(failure)
                print(printable(line), file=sys.stderr, flush=True)
        time.sleep(_POLL_INTERVAL)
        try:
            run, answered = client.call("GET", f"/runs/{run['id']}"), time.monotonic()
        except Unreachable:
            if time.monotonic() - answered > _RESTART_SECONDS:
                raise
    return run
