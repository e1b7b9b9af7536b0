"""The rule for a case that is marked as a known failure, on the baseline too.

The mark excuses what was wrong when it was made, and nothing that goes wrong later.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.report import CaseRun, Output
from ulpwatch.verdict.accuracy import is_garbage, worsening

#: With one of these faults, an op's figures differ from run to run.
_UNSTEADY = frozenset({"repeat", "memory"})


def new_failure(new: CaseRun, old: CaseRun, pairs: Sequence[tuple[Output, Output]]) -> str | None:
    """Says how `new` fails that `old` did not. `pairs` has each old output with the new one."""
    renamed = {before.name: after.name for before, after in pairs}
    excused = {renamed.get(name, name) for name in old.faults}
    if not any(name.startswith("mutation of ") for name in excused) and "mutation" in excused:
        # Earlier releases did not say what was mutated.
        excused |= {name for name in new.faults if name.startswith("mutation of ")}
    if anew := [name for name in new.faults if name not in excused]:
        return f"it is a known failure, but now fails in a new way ({', '.join(anew[:4])})"
    for before, after in pairs if _UNSTEADY.isdisjoint(old.faults) else ():
        comparable = before.precision == after.precision and not is_garbage(before)
        if comparable and (step := worsening(after.precision, before, after)):
            return f"it is a known failure, but now worse: {after.name}: {step}"
    return None
