"""How likely a user is to meet a wrong input, by which findings are ordered and folded."""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.runner.explore.causes import Input
from ulpwatch.runner.explore.trials import Trials
from ulpwatch.trial import Plan, Variation

#: Another model, batch or flag brings the first of these every day. The last take rare data.
_FROM_COMMON_TO_RARE = (
    ("size", "extent", "parameter", "option", "optional", "gradient", "autotune", "alias"),
    ("broadcast", "rank", "dtype", "integer", "target", "steps", "loss_scale"),
    ("value", "stride"),
)
_RARE, _UNLIKELY = len(_FROM_COMMON_TO_RARE) - 1, len(_FROM_COMMON_TO_RARE) + 1
#: Few models have a dimension beyond this.
_LARGE = 32768


def rank_of(trials: Trials, group: Sequence[Input]) -> int:
    """That of its likeliest input. Among equals, a silent fault comes before one that is loud."""
    return min(
        2 * _rarity(trials.plan, variations) + trials(variations).is_loud for variations in group
    )


def is_folded(trials: Trials, group: Sequence[Input]) -> bool:
    """Whether nobody is likely to pass such an input, and whoever does would notice."""
    return all(
        _rarity(trials.plan, variations) >= _UNLIKELY and trials(variations).is_loud
        for variations in group
    )


def _rarity(plan: Plan, variations: Input) -> int:
    rarest = max(_rarity_of(plan, variation) for variation in variations)
    return rarest + (len(variations) > 1)


def _rarity_of(plan: Plan, variation: Variation) -> int:
    if str(variation) in plan.absurd:
        return _UNLIKELY
    if sizes := plan.ranges.get(variation.family):
        if variation.value == "0" or sizes.splits:
            return _UNLIKELY
        if variation.value.isdecimal() and int(variation.value) > _LARGE:
            return _RARE
    return next(n for n, kinds in enumerate(_FROM_COMMON_TO_RARE) if variation.kind in kinds)
