"""What a compared report shows to be worse, in the form in which a regression keeps it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ulpwatch.report import Report
from ulpwatch_service.tables import RegressionKind

#: One affected result: its `check`, `case`, `mode`, `reason` and `command`.
Member = dict[str, str]
#: A result's case and mode.
Key = tuple[str, str]
Worsenings = dict[RegressionKind, list[Member]]


def worsenings(report: Report) -> Worsenings:
    found: Worsenings = {"build": []} if report.errors else {}
    for r in report.results:
        if r.newly_wrong:
            member = {"check": r.check, "case": r.case, "mode": r.mode}
            member |= {"reason": r.reason, "command": r.command}
            found.setdefault("accuracy" if r.status == "pass" else "failure", []).append(member)
    return found


def keys_of(members: Iterable[Member]) -> set[Key]:
    return {(member["case"], member["mode"]) for member in members}


def without(members: list[Member], keys: Collection[Key]) -> list[Member]:
    return [member for member in members if (member["case"], member["mode"]) not in keys]


def only(report: Report, keys: Collection[Key]) -> Report:
    return replace(report, results=tuple(r for r in report.results if r.key in keys))
