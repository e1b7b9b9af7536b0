"""`ulpwatch compare`."""

from collections import Counter

from ulpwatch.codec import clean_text
from ulpwatch_cli.client import Client, project_path
from ulpwatch_cli.terminal import say, say_result


def compare(client: Client, project: str, base: str, head: str, pool: str | None) -> int:
    """Prints what differs, and returns the exit status."""
    path = f"{project_path(project)}/comparison"
    query = {"base": base, "head": head, "limit": "1000", **({"pool": pool} if pool else {})}
    pages = list(client.pages(path, **{key: clean_text(text) for key, text in query.items()}))
    summary, results = pages[0], [result for page in pages for result in page["items"]]
    counts = Counter(result["outcome"].replace("_", " ") for result in results)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    say(f"{summary['head'][:8]} against {summary['base'][:8]}: {tally}")
    if change := summary["environment_change"]:
        say(f"The environments differ, so a change may not be the code's doing: {change}")
    for result in results:
        if result["outcome"] == "newly_wrong":
            say_result(result)
        elif result["outcome"] in ("improved", "removed"):
            say(f"\n{result['case']} in {result['mode']}: {result['reason'] or result['change']}")
    say(f"\n{summary['verdict']}: {summary['reason']}")
    return 0 if summary["verdict"] == "pass" else 1
