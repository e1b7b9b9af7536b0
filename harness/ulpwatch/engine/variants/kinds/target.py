"""Scores that stand out at their target, as a trained model's logits do.

Random logits give every class a small probability. They never reach the difference of two numbers
near 1, which is all that is left of a loss and its gradient late in training.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.structure import is_index
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source, rewriting

#: By name: the words, and the range of the odds that a softmax then gives a row's target. With the
#: same odds in every row, a rounding that loses all of them elsewhere might happen to be exact.
_ODDS = {
    "likely": ("is large", (10, 300)),
    "certain": ("is very large", (1e3, 3e4)),
    "unlikely": ("is far below the rest", (1e-15, 1e-12)),
}


def derive(source: Source) -> Iterator[Derivation]:
    names = source.sample.names
    for i in source.data:
        for j, targets in source.tensors.items():
            if is_index(targets) and (dim := _class_dim(source.tensors[i], targets)) is not None:
                for value, (words, odds) in _ODDS.items():
                    apply = editing(partial(_changed, source, i, j, dim, odds))
                    words = f"{names[i]} {words} at {names[j]}"
                    yield Derivation(f"{names[i]}[{names[j]}]", value, words, apply)


def _class_dim(scores: Tensor, targets: Tensor) -> int | None:
    """The dimension that the targets choose in, if they have one entry for each row along it."""
    if scores.dim() < 2 or not targets.numel():
        return None
    for dim in (scores.dim() - 1, 1):
        rest = (*scores.shape[:dim], *scores.shape[dim + 1 :])
        if rest == targets.shape and 0 < int(targets.max()) < scores.shape[dim]:
            return dim
    return None


def _changed(
    source: Source, i: int, j: int, dim: int, odds: tuple[float, float], sample: Sample
) -> Sample:
    targets = sample.leaves[j]
    if _class_dim(sample.leaves[i], targets) != dim:
        raise NotDerivable("the targets no longer fit the scores")

    def rewrite(scores: Tensor) -> Tensor:
        index = targets.long().clamp(min=0).unsqueeze(dim)
        rest = scores.double().scatter(dim, index, -math.inf).logsumexp(dim, keepdim=True)
        margins = source.uniform(rest, math.log(odds[0]), math.log(odds[1]), "odds")
        return scores.scatter(dim, index, (rest + margins).to(scores.dtype))

    return source.heeded(rewriting(source, i, rewrite)(sample))
