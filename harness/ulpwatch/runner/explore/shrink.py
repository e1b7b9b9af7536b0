"""Turns the wrong inputs of one cause into a finding: a boundary, and the smallest input."""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.report import Finding, Measurement
from ulpwatch.runner.explore.boundary import find_boundary, listed
from ulpwatch.runner.explore.causes import Input, is_sized, splits
from ulpwatch.runner.explore.ranking import is_folded, rank_of
from ulpwatch.runner.explore.trials import Trials
from ulpwatch.trial import Variation, input_name, parse_input

_SMALL_SIZES = (1, 2, 8)
#: When two changes are needed, a size is varied up to this while the other change is held.
_PAIRED_LIMIT = 1025
_CLAUSES = 3


def make_finding(
    trials: Trials, measured: Measurement, group: Sequence[Input], *, may_shrink: bool
) -> Finding:
    smallest, plan, folded = group[0], trials.plan, is_folded(trials, group)
    shrink = may_shrink and not folded
    clauses = []
    for place, variation in enumerate(group[0]):
        if shrink and is_sized(plan, variation):
            others = (*smallest[:place], *smallest[place + 1 :])
            words, size = _boundary(trials, variation, others)
            clauses.append(f"{plan.ranges[variation.family].words} {words}")
            smallest = (*smallest[:place], variation.to(size), *smallest[place + 1 :])
        else:
            clauses.append(_words(trials, variation))
    summary = f"wrong when {' and '.join(clauses)}"
    first = group[0][0]
    if splits(plan, first):
        summary += ", while other arguments keep that size"
    if len(group[0]) == 1 and not is_sized(plan, first):
        more = [_words(trials, v) for (v, *rest) in group[1:] if v.kind == first.kind and not rest]
        more = [words for words in dict.fromkeys(more) if words != clauses[0]]
        summary += "".join(f", or {words}" for words in more[: _CLAUSES - 1])
        if unnamed := more[_CLAUSES - 1 :]:
            summary += f", or on {len(unnamed)} more like these"
    if shrink:
        smallest = _shrunk(trials, smallest)
    trial, name = trials(smallest), input_name(smallest)
    if shrink and trials.alone(smallest).own_outcome != "wrong":
        summary, name = f"{summary}, but only after other inputs have run", ""
    cause = " & ".join(v.family if is_sized(plan, v) else str(v) for v in group[0])
    return Finding(
        id=f"{measured.check}: {cause}",
        summary=summary,
        input=name,
        arguments=trial.arguments,
        reason=trial.reason,
        inputs={input_name(one): trials(one).reason for one in group},
        command=measured.command_with(name),
        snippet=trial.snippet if name else "",
        rank=rank_of(trials, group),
        folded=folded,
    )


def _words(trials: Trials, variation: Variation) -> str:
    if sizes := trials.plan.ranges.get(variation.family):
        return trials.plan.words.get(str(variation), f"{sizes.words} is {variation.value}")
    return trials.plan.words[str(variation)]


def _boundary(trials: Trials, variation: Variation, others: Input) -> tuple[str, int]:
    sizes = trials.plan.ranges[variation.family]

    def outcome(size: int) -> str:
        if size == sizes.ordinary:
            return "right"
        trial = trials((variation.to(size), *others))
        if size == int(variation.value):
            return trial.own_outcome
        # It says nothing of this size if another one, shrunk to make room for it, is wrong alone.
        for family, n in trial.sizes.items():
            alone = trials.done.get(f"{family}={n}")
            if alone and alone.own_outcome == "wrong" and variation.family not in alone.sizes:
                return "untried"
        return trial.own_outcome

    planned = [v for v, *rest in map(parse_input, trials.plan.inputs) if not rest]
    ladder = {int(v.value) for v in planned if v.family == variation.family and v.value != "0"}
    ladder = {size for size in ladder if not others or size <= _PAIRED_LIMIT}
    outcomes = {n: outcome(n) for n in sorted({*ladder, sizes.ordinary, int(variation.value)})}
    # A lost tail is only doubtful where it is a small part of a long sum.
    for meaning in (
        {"wrong": True, "doubtful": True, "right": False},
        {"wrong": True, "right": False},
    ):
        known = {size: meaning[one] for size, one in outcomes.items() if one in meaning}
        found = find_boundary(known, sizes, lambda n, of=meaning: of.get(outcome(n)))  # type: ignore[misc]
        if found and outcome(found[1]) == "wrong":
            return found
    wrong = [size for size, one in outcomes.items() if one == "wrong"]
    return f"is {listed(wrong)}", wrong[0]


def _shrunk(trials: Trials, variations: Input) -> Input:
    """Makes every other size as small as it can be while the op stays wrong in the same way."""
    for family, sizes in trials.plan.ranges.items():
        now = trials(variations)
        named = {variation.family for variation in variations}
        if family in named or parse_input(f"{family}=1")[0].kind != "size":
            continue
        for size in dict.fromkeys(-(-n // sizes.step) * sizes.step for n in _SMALL_SIZES):
            alone = parse_input(f"{family}={size}")
            if (
                size >= now.sizes.get(family, sizes.ordinary)
                or trials(alone).own_outcome != "right"
            ):
                continue
            trial = trials((*variations, *alone))
            kept = all(trial.sizes.get(one) == now.sizes.get(one) for one in named)
            if trial.own_outcome == "wrong" and trial.symptom == now.symptom and kept:
                variations = (*variations, *alone)
                break
    return variations
