"""The one rule: a part that leaves its accepted level has regressed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ulpwatch.report import INFINITE_ERROR, UNFIT, CaseRun, Cause, Level, PartOutcome, Result
from ulpwatch.verdict import edits
from ulpwatch.verdict.assertions import has_same_inputs
from ulpwatch.verdict.growth import gain_of, growth_of
from ulpwatch.verdict.parts import (
    CALL,
    EVERY_TRY,
    Levels,
    Part,
    accepted_levels,
    for_another_method,
    levels_of,
    ran_to_the_end,
)
from ulpwatch.verdict.thresholds import MOVED_REFERENCE, RATIO_GROWTH, TEST_RATIO_GROWTH

#: A hang and a crash are equally bad, as which of them a fault gives can depend on the machine.
_RANKS: dict[PartOutcome, int] = {
    "right": 0,
    "untried": 1,
    "refused": 1,
    "wrong": 2,
    "raises": 3,
    "hangs": 4,
    "crashes": 4,
}
_CREEP = ": over several commits, "


@dataclass
class Difference:
    """How the parts of a measurement differ from a result's.

    Attributes:
        own: The measurement's levels.
        accepted: The levels that hold from now on.
        gains: A sentence for each figure that is clearly better.
        uncompared: A sentence for each set of figures that could not be compared.
    """

    own: Levels
    accepted: Levels
    losses: dict[Part, Cause] = field(default_factory=dict)
    gains: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)


def difference(new: CaseRun, old: Result, *, same_check: bool = False) -> Difference:
    """`same_check` says that one check made both, whatever they record of it."""
    edited = False if same_check else edits.is_edited(new, old)
    own, before = levels_of(new), levels_of(old)
    held = accepted_levels(old, before)
    if new.method != old.method:
        before, held = for_another_method(before, old), for_another_method(held, old)
    before, held = _under_new_names(before, old, new), _under_new_names(held, old, new)
    judged = own
    found = Difference(own, dict(own), _lost_gradients(new, old))
    if why := edits.why_incomparable(new, old):
        if edited is False and (moved := _moved_answers(new, old)):
            found.losses |= moved
        else:
            found.uncompared.append(why)
        # What failed can still be told, but for an edited test, whose assertions may be others.
        held = {part: replace(x, output=None) for part, x in held.items() if x.kind == "failure"}
        before = {part: x for part, x in before.items() if part == CALL}
        if new.node_id:
            judged = {part: x for part, x in own.items() if part in (CALL, EVERY_TRY)}
        elif new.is_call:  # The edited test may make a call that never could be traced.
            judged = {}
    # A new mark may keep a test from running, and an old one allows it not to fit the code.
    if new.node_id and new.status == "known" and (edited or UNFIT in new.faults):
        judged = {part: x for part, x in judged.items() if part != CALL}

    for part, now in judged.items():
        if level := held.get(part) or _presumed_level(now, new, old):
            _judge_part(found, new, now, before.get(part, level), level)
    for part, level in held.items():
        if part in own:
            continue
        if part in before and not edited and (sentence := _absence(new, level)):
            found.losses.setdefault(part, Cause(*part, sentence, "untried"))
        if part == EVERY_TRY or not ran_to_the_end(new):
            found.accepted[part] = level
    if new.method != old.method:  # Only the figures of outputs mean the same in every release.
        found.accepted = own | {part: x for part, x in found.accepted.items() if x.output}
    return found


def _under_new_names(levels: Levels, old: CaseRun, new: CaseRun) -> Levels:
    names = {a.name: b.name for a, b in edits.paired_outputs(old, new) if a.name != b.name}
    if not names:
        return levels
    renamed = (replace(x, part=names.get(x.part, x.part)) for x in levels.values())
    return {(level.kind, level.part): level for level in renamed}


def _presumed_level(now: Level, new: CaseRun, old: Result) -> Level | None:
    """A result names only its faults, so one that it could have shown and does not was right."""
    if (now.kind, now.part) == EVERY_TRY:
        could_show = old.status == "pass" and not old.flaky
    elif new.method != old.method:  # Today's method sees faults that the earlier one did not.
        could_show = old.status == "pass" and not new.node_id
    else:
        could_show = ran_to_the_end(old)
    return Level(now.kind, now.part) if now.kind == "failure" and could_show else None


def _judge_part(found: Difference, new: CaseRun, now: Level, before: Level, level: Level) -> None:
    """`before` is where the part stood on the baseline, and `level` is its accepted level."""
    part = now.kind, now.part
    if now.output and now.output.sides and (assertion := level.output):
        if not has_same_inputs(before.output or assertion, now.output):
            found.uncompared.append(f"{now.part} got other values")
            before = level = replace(level, output=None)
        elif not assertion.calls:  # An earlier release kept only the comparisons that held.
            now = replace(now, outcome="wrong" if now.part in new.faults else "right")
    if level.outcome == "untried" or _RANKS[now.outcome] < _RANKS[level.outcome]:
        return
    if edits.only_refuses_a_layout(now.part, now.outcome):
        return
    if new.node_id and now.kind == "input" and level.outcome != "right":
        return  # Only a pass shows that an input suits its test.
    if _RANKS[now.outcome] > _RANKS[level.outcome] and _is_clear(new, now, level):
        growth = now.size or INFINITE_ERROR
        found.losses[part] = Cause(*part, _fault(new, now), now.outcome, growth)
        return
    if now == before:  # The baseline was held to this level already.
        found.accepted[part] = level if level.output or not now.output else now
    elif step := growth_of(new, before, now):
        found.losses[part] = step
    elif creep := growth_of(new, level, now):
        found.losses[part] = replace(creep, reason=creep.reason.replace(": ", _CREEP, 1))
    elif now.outcome == level.outcome and (
        growth_of(new, now, before) or growth_of(new, now, level)
    ):
        found.gains += gain_of(level, now)
    elif level.output or not (now.output or _is_far_from_its_limit(new, now)):
        found.accepted[part] = level


def _is_clear(new: CaseRun, now: Level, level: Level) -> bool:
    """A variant whose error lies near its limit can cross that by a harmless change."""
    is_variant = now.kind in ("probe", "input") and now.outcome == "wrong"
    return not is_variant or now.size > _ratio_growth(new) * level.size


def _is_far_from_its_limit(new: CaseRun, now: Level) -> bool:
    """Such a variant needs no earlier level, since crossing its limit would be clear from here."""
    return now.kind in ("probe", "input") and _ratio_growth(new) * now.size <= 1


def _ratio_growth(run: CaseRun) -> float:
    return TEST_RATIO_GROWTH if run.node_id else RATIO_GROWTH


def _fault(new: CaseRun, now: Level) -> str:
    if (now.kind, now.part) == CALL:
        return new.reason
    if (now.kind, now.part) == EVERY_TRY:
        return f"in one try of several, {new.unsteady}"
    if now.outcome == "untried":
        return f"{now.part} can no longer be judged: {new.unjudged[now.part]}"
    if now.kind == "probe":
        probe, _, call = now.part.partition(" ")
        return f"{probe} probe: {call}, it is now {now.outcome}"
    if now.outcome == "refused":
        return f"the op now refuses {now.part}"
    if now.output and now.output.missed and now.part not in new.faults:
        return f"{now.part} no longer holds, though the test lets that pass"
    if new.faults[:1] == (now.part,):
        return new.reason
    told = (note for note in new.notes if note.startswith(now.part))
    return next(told, f"{now.part} is now wrong")


def _absence(new: CaseRun, level: Level) -> str:
    """What is lost with a part that has gone. A probe goes when nothing calls for it."""
    if (level.kind, level.part) == CALL and not new.is_call:  # Its test shows that it still runs.
        return new.reason or "it no longer runs"
    if new.node_id and level.outcome != "right":  # Two infinities that now agree are not recorded.
        return ""
    # A test that fails may have stopped sooner, but a case that does not end has lost its call.
    if level.output and (ran_to_the_end(new) or (new.node_id and new.status == "fail")):
        return f"{level.part} is no longer recorded"
    return ""


def _lost_gradients(new: CaseRun, old: CaseRun) -> dict[Part, Cause]:
    return {
        ("gradient", b.name): Cause("gradient", b.name, f"{b.name} lost its gradient", "wrong")
        for a, b in edits.paired_outputs(old, new)
        if b.detached and not a.detached and new.inputs == old.inputs
    }


def _moved_answers(new: CaseRun, old: CaseRun) -> dict[Part, Cause]:
    """With one check and the same inputs, only the code under test can have moved both sides."""
    pairs = edits.paired_outputs(old, new)
    # The reference's gradients come back through only those outputs that the op's do.
    if new.inputs != old.inputs or any(a.detached != b.detached for a, b in pairs):
        return {}
    how = "the op's answer has changed, and the reference's with it"
    return {
        ("failure", b.name): Cause("failure", b.name, f"{b.name}: {how}", "wrong")
        for a, b in pairs
        if a.digest != b.digest and not edits.has_same_reference(a, b, MOVED_REFERENCE)
    }
