"""`ulpwatch submit`."""

import sys
import time
from typing import Any
from urllib.parse import quote

from ulpwatch.codec import clean_text
from ulpwatch_service.cli.client import Client, Unreachable

_POLL_INTERVAL = 0.5
_PATIENCE = 120  # Seconds for which a restarting server may stay away.
_SHOWN_RESULTS = 20


def submit(client: Client, project: str, commit: str, wait: bool) -> int:
    """Posts the commit, and returns the exit status."""
    path = f"/projects/{quote(clean_text(project), safe='')}/runs"
    run = client.call("POST", path, {"commit": clean_text(commit)})
    _say(f"Run {run['id']}: {run['commit'][:8]} {run['subject']}\n{run['url']}")
    if not wait:
        return 0
    run = _follow(client, run)
    wrong = f"/runs/{run['id']}/results?outcome=newly_wrong&limit={_SHOWN_RESULTS}"
    page = client.call("GET", wrong)
    for result in page["items"]:
        _say(f"\n{result['case']} in {result['mode']}: {result['reason']}\n  {result['command']}")
    if page["next"]:
        _say("\nThe run's page lists the rest.")
    for job in run["jobs"]:
        for error in job["errors"]:
            _say(f"\n{error}")
    _say(f"\n{run['verdict'] or run['status']}: {run['reason']}")
    return {"pass": 0, "fail": 1}.get(run["verdict"], 2)


def _follow(client: Client, run: Any) -> Any:
    shown, answered = "", time.monotonic()
    while run["status"] in ("queued", "running"):
        progress = ", ".join(job["progress"] or job["status"].title() for job in run["jobs"])
        if progress != shown:
            print(shown := progress, file=sys.stderr, flush=True)
        time.sleep(_POLL_INTERVAL)
        try:
            run, answered = client.call("GET", f"/runs/{run['id']}"), time.monotonic()
        except Unreachable:
            if time.monotonic() - answered > _PATIENCE:
                raise
    return run


def _say(text: str) -> None:
    """A commit's message or a suite's error must not steer the terminal."""
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in text), flush=True)
