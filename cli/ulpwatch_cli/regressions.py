"""`ulpwatch regressions`, `triage` and `accept`."""

from typing import Any

from ulpwatch.codec import clean_text
from ulpwatch_cli.client import Client, project_path
from ulpwatch_cli.terminal import decider, say


def list_regressions(client: Client, project: str, everything: bool) -> None:
    pages = client.pages(f"{project_path(project)}/regressions")
    found = [item for page in pages for item in page["items"]]
    shown = [item for item in found if everything or item["state"] in ("open", "acknowledged")]
    nothing = "No regression." if everything else "No open or acknowledged regression."
    say("\n\n".join(map(_describe, shown)) or nothing)


def triage(client: Client, id: int, state: str, by: str | None, why: str) -> None:
    body = {"state": state, "by": decider(by), "why": clean_text(why)}
    say(_describe(client.call("PATCH", f"/regressions/{id}", body)))


def accept(client: Client, run_id: int, by: str | None, why: str) -> None:
    run = client.call("POST", f"/runs/{run_id}/accept", {"by": decider(by), "why": clean_text(why)})
    say(f"Run {run['id']} is accepted: {run['commit'][:8]} {run['subject']}")


def _describe(regression: Any) -> str:
    if culprit := regression["culprit"]:
        where = f"culprit {culprit[:8]}"
    elif change := regression.get("environment_change"):
        where = f"by an upgrade: {change}"
    else:
        where = f"in {regression['last_good'][:8]}..{regression['first_bad'][:8]}"
        where += ", bisecting" if regression["bisecting"] else ""
    lines = [f"Regression {regression['id']}: {regression['kind']}, {regression['state']}, {where}"]
    if results := regression["results"]:
        more = f" (and {len(results) - 1} more)" if len(results) > 1 else ""
        lines += [f"{', '.join(regression['checks'])}: {regression['reason']}{more}"]
        lines += [results[0]["command"]]
    else:
        lines += [regression["reason"]]
    if removed := regression["removed_in"]:
        lines += [f"Its cases are gone at {removed[:8]}, so no run can show it fixed."]
    lines += [f"{c['state']} ({c['by'] or 'ulpwatch'}): {c['why']}" for c in regression["changes"]]
    return "\n  ".join(lines)
