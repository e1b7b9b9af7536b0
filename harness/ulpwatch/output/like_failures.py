"""Gathers the tests that fail for one cause, and the files that cannot be collected for one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence

from ulpwatch.names import without_parameters
from ulpwatch.report import CaseRun, Result

_NAMED = 3
_NUMBER = re.compile(r"0x[0-9a-f]+|(?<![\w.])-?\d[\d.,]*(e[-+]?\d+)?")
_FRAME = re.compile(r"^(\S+:\d+): in ", re.MULTILINE)
_UNCOLLECTED = re.compile(r"(.+?) cannot be collected: (.*)")


def cause_of(result: CaseRun) -> Hashable:
    """One exception is one cause in any test. The words of a failed assertion or a crash may be
    those of an unrelated one, so these must also share their place. A suite's checks stand alone.
    """
    if not result.node_id:
        return result.key
    place = without_parameters(result.node_id)
    if "exception" in result.faults:
        place = ""
    elif not any(output.name in result.faults for output in result.outputs):
        place = [place, *_FRAME.findall(result.traceback)][-1]
    return result.status, place, _NUMBER.sub("", result.reason)


def by_cause(wrong: Iterable[Result]) -> list[list[Result]]:
    """What is newly wrong is kept apart from what was wrong before."""
    groups: dict[Hashable, list[Result]] = {}
    for result in wrong:
        groups.setdefault((result.newly_wrong, cause_of(result)), []).append(result)
    return list(groups.values())


def fold_errors(errors: Iterable[str]) -> list[str]:
    groups: dict[str, tuple[str, list[str]]] = {}
    for error in errors:
        found = _UNCOLLECTED.match(error)
        file, cause = found.groups() if found else ("", error)
        groups.setdefault(cause, (error.strip(), []))[1].append(file)
    return [
        f"{error}\n{likewise(files[1:], 'file')}" if files[1:] else error
        for error, files in groups.values()
    ]


def likewise(names: Sequence[str], noun: str) -> str:
    listed = ", ".join(names[:_NAMED]) + (", …" if names[_NAMED:] else "")
    return f"likewise in {len(names):,} more {noun}{'s' * (len(names) != 1)}: {listed}"
