"""What a compared report shows to be worse, in the form in which a regression keeps it."""

from collections.abc import Collection, Iterable
from typing import get_args

from ulpwatch.report import Key, Report
from ulpwatch.verdict.judgement import severity
from ulpwatch_service.db.tables.regressions import RegressionKind
from ulpwatch_service.results.store import Place

#: One affected result: its `check`, `case`, `mode`, `reason` and `command`.
Member = dict[str, str]


def members_by_kind(report: Report) -> dict[RegressionKind, list[Member]]:
    found: dict[RegressionKind, list[Member]] = {"build": []} if report.errors else {}
    for r in sorted(report.results, key=severity):  # The first member gives the headline.
        if r.newly_wrong:
            reasons = dict(r.losses)
            others = [cause for cause in r.causes if cause.kind not in r.losses]
            if others or not reasons:
                kinds = {cause.kind for cause in others}
                # A loss of accuracy often makes the hardest derived inputs wrong as well.
                is_wrong = (r.with_baseline_check or r).status != "pass" or bool(
                    "failure" in kinds or (kinds & {"probe", "input"} and "accuracy" not in kinds)
                )
                reason = (others[0].reason if reasons else "") or r.reason
                reasons["failure" if is_wrong else "accuracy"] = reason
            for kind in (kind for kind in get_args(RegressionKind) if kind in reasons):
                member = {"check": r.check, "case": r.case, "mode": r.mode}
                member |= {"reason": reasons[kind], "command": r.command}
                found.setdefault(kind, []).append(member)
    return found


def keys_of(members: Iterable[Member]) -> set[Key]:
    return {(member["case"], member["mode"]) for member in members}


def place_of(job_id: int, member: Member) -> Place:
    return Place(job_id, member["check"], (member["case"], member["mode"]))


def without(members: list[Member], keys: Collection[Key]) -> list[Member]:
    return [member for member in members if (member["case"], member["mode"]) not in keys]
