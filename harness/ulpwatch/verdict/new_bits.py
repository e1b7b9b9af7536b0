"""Derived inputs for the tests whose bits a commit changed.

A run derives inputs for only a few parametrisations of each test function. New bits show which of
the others reach the changed code, so the rematch gives some of those theirs, on both commits.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ulpwatch.names import without_parameters
from ulpwatch.report import CaseRun, Finding, InputOutcome, Key, Measurement, Result
from ulpwatch.verdict.edits import is_edited
from ulpwatch.verdict.rule import difference

#: One changed header can give every test new bits.
MAX_EXPLORED = 8
#: A slower test could try hardly any input in its share of the rematch's time.
_MAX_SECONDS = 2


def to_explore(
    results: Sequence[Result], before: Mapping[Key, Result], retried: Collection[Key]
) -> list[Key]:
    """The functions take turns, and each gives the test whose parameters are the least used."""
    if not any(r.node_id and (r.derived or r.too_costly) for r in results):
        return []  # Derived inputs are turned off.
    left = {
        new.key: _words(new.case)
        for new in results
        if new.key not in retried and (old := before.get(new.key)) and _is_due(new, old)
    }
    chosen: list[Key] = []
    used: Counter[tuple[str, ...]] = Counter()
    while left and len(chosen) < MAX_EXPLORED:
        ranks = ((used[words[0]], sum(used[x] for x in words), key) for key, words in left.items())
        chosen.append(min(ranks)[-1])
        used.update(left.pop(chosen[-1]))
    return chosen


def lost_inputs(new: CaseRun, old: Result) -> tuple[str, ...]:
    """The derived inputs on which it is worse."""
    return tuple(name for kind, name in difference(new, old).losses if kind == "input")


def with_explored(
    first: Measurement, old: Result, ours: Measurement, theirs: Measurement
) -> tuple[Measurement, Result]:
    """Both sides with the inputs that the rematch tried. Only a loss is worth keeping them for."""
    if not (lost := set(lost_inputs(ours, Result.of(theirs)))):
        return first, old

    def together(own: Sequence[Finding], more: Sequence[Finding]) -> tuple[Finding, ...]:
        found = (*own, *(one for one in more if not lost.isdisjoint(one.inputs)))
        return tuple({one.id: one for one in found}.values())

    derived = {name: x for name, x in ours.derived.items() if name in theirs.derived}
    new = replace(
        first,
        derived=first.derived | derived,
        ratios=first.ratios | ours.ratios,
        findings=together(first.findings, ours.findings),
        unconfirmed=together(first.unconfirmed, ours.unconfirmed),
        explored_in_rematch=True,
    )
    return new, replace(
        old,
        derived=old.derived | theirs.derived,
        ratios=old.ratios | theirs.ratios,
        explored_in_rematch=True,
    )


def right_before(result: Result, old: Result | None) -> dict[str, float]:
    """What a regressed result must keep of the rematch, as the baseline's own result lacks it."""
    if not (old and result.explored_in_rematch and result.causes):
        return {}
    right = (name for name, outcome in old.derived.items() if outcome in ("right", "doubtful"))
    return {name: old.ratios.get(name, 0.0) for name in right}


def as_the_rematch_saw(good: Result, bad: Result) -> Result:
    """A stored result from before `bad`, with the inputs that were tried only in bad's rematch."""
    untried = {name: x for name, x in bad.right_before.items() if name not in good.derived}
    if not untried or good.status != "pass":
        return good
    right: dict[str, InputOutcome] = dict.fromkeys(untried, "right")
    return replace(good, derived=good.derived | right, ratios=good.ratios | untried)


def _is_due(new: Result, old: Result) -> bool:
    if not (new.node_id and new.status == old.status == "pass") or new.newly_wrong:
        return False
    if new.method != old.method or new.change == "new" or is_edited(new, old):
        return False
    has_new_bits = [o.digest for o in new.outputs] != [o.digest for o in old.outputs]
    is_explored = all(x.derived or x.too_costly for x in (new, old)) and not old.explored_in_rematch
    return has_new_bits and not is_explored and min(new.seconds, old.seconds) <= _MAX_SECONDS


def _words(test: str) -> list[tuple[str, ...]]:
    """Its function, and then each of the parameters that pytest has joined in its name."""
    function = without_parameters(test)
    values = re.findall(r"[^][-]+", test.removeprefix(function))
    return [(function,), *((str(place), value) for place, value in enumerate(values))]
