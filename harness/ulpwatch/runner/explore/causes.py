"""Groups the wrong inputs of a case by their likely cause."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from ulpwatch.runner.explore.trials import Trials
from ulpwatch.trial import Plan, Variation, parse_input

Input = tuple[Variation, ...]


def group_by_cause(trials: Trials, wrong: Sequence[str]) -> list[list[Input]]:
    """The first input of each group is the one to shrink and to name it after."""
    groups: dict[Hashable, list[Input]] = {}
    # An input that is silently wrong names its group, if there is one.
    for name in sorted(wrong, key=lambda name: trials.done[name].is_loud):
        variations = parse_input(name)
        if _is_bad_guess(trials, variations):
            continue
        root = _root(trials, variations)
        group = groups.setdefault(_cause(trials, root), [root])
        if variations not in group:
            group.append(variations)
    return list(groups.values())


def is_sized(plan: Plan, variation: Variation) -> bool:
    """Whether it is a number in a range. Zero is apart, as an empty tensor takes its own path."""
    return variation.family in plan.ranges and variation.value != "0"


def splits(plan: Plan, variation: Variation) -> bool:
    """Whether it makes two arguments disagree about a size."""
    return variation.family in plan.ranges and plan.ranges[variation.family].splits


def _is_bad_guess(trials: Trials, variations: Input) -> bool:
    """Whether the input is probably outside the op's contract. It can still be a regression.

    Many ops give some argument no gradient on purpose. And an op that is right with one shape for
    an optional argument is not meant to take the others.
    """
    if variations[0].kind == "gradient":
        return trials(variations).symptom == "form"
    if len(variations) > 1 or str(variations[0]) not in trials.plan.guesses:
        return False
    alone = outcomes_alone(trials, variations[0].family)
    return any(alone.get(name) == "right" for name in trials.plan.guesses)


def _root(trials: Trials, variations: Input) -> Input:
    """A change that the input has as a side effect and that is wrong alone, or else the input."""
    for name in trials(variations).implied:
        if name in trials.done and trials.done[name].own_outcome == "wrong":
            return parse_input(name)
    named = {variation.family for variation in variations}
    for family, size in trials(variations).sizes.items():
        if family not in named and "wrong" in outcomes_alone(trials, family).values():
            alone = parse_input(f"{family}={size}")
            # Each of two overlapping groups of dimensions could otherwise be the other's root.
            if trials(alone).own_outcome == "wrong" and named.isdisjoint(trials(alone).sizes):
                return alone
    return variations


def outcomes_alone(trials: Trials, family: str) -> dict[str, str]:
    """Those of the inputs so far that make one change of this family, and no other."""
    return {
        name: trial.own_outcome
        for name, trial in trials.done.items()
        if [variation.family for variation in parse_input(name)] == [family]
    }


def _cause(trials: Trials, variations: Input) -> Hashable:
    first, symptom = variations[0], trials(variations).symptom
    if any(splits(trials.plan, variation) for variation in variations):
        return "no check that sizes agree"
    if symptom == "exception":  # Whatever leads to one slip, it has one fix.
        return re.sub(r"\d+", "", trials(variations).reason)
    if len(variations) > 1:
        return "together", symptom
    if is_sized(trials.plan, first):
        return first.family
    return first.kind, first.target if first.kind in ("option", "parameter") else "", symptom
