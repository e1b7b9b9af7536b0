"""A regression in one sentence, for the pages and the notifications alike."""

from textwrap import shorten

from ulpwatch_service.db.tables.regressions import Regression, RegressionKind
from ulpwatch_service.regressions.records import upgrade_of

HARM: dict[RegressionKind, str] = {
    "build": "broke the build",
    "failure": "broke",
    "accuracy": "lost accuracy in",
    "speed": "slowed",
    "memory": "took more memory in",
}
_NAMED = 4


def describe_regression(regression: Regression) -> str:
    good, bad, checks = regression.last_good, regression.first_bad, regression.checks
    if regression.culprit:
        who = f"{bad.short} “{shorten(bad.subject, 80, placeholder='…')}” by {bad.author}"
    elif regression.by_upgrade:
        who = f"an upgrade ({upgrade_of(regression)})"
    else:
        who = f"one of the {bad.depth - good.depth} commits after {good.short}, up to {bad.short},"
    more = f" and {len(checks) - _NAMED} more" if len(checks) > _NAMED else ""
    return f"{who} {HARM[regression.kind]} {', '.join(checks[:_NAMED])}{more}".strip()
