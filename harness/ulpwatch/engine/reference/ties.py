"""Decides which of an op's whole numbers are right, where the reference sits on a tie.

Where they are the indices of a sort, a top-k or an argmax, the keys show whether the op's choice is
one of the tied ones. The reference then makes the same choice, so that everything that follows from
it, gradients included, has one right value again. Any other number is right if the reference gives
it when its inputs move by a rounding error.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.selections import Selection, Watching
from ulpwatch.engine.tensors import is_inexact, is_plain
from ulpwatch.verdict.thresholds import TIED_ROUNDINGS

#: The search for an op's numbers ends after this many perturbations that found none, or in all.
_PATIENCE, _MOST = 32, 160


def whole_numbers(seen: Observation) -> dict[ValueKey, Tensor]:
    return {k: x for k, x in seen.values.items() if isinstance(x, Tensor) and not is_inexact(x)}


def choosing_as(sample: Sample, like: Observation, eps: float) -> tuple[Sample, Observation]:
    """The sample with the op's choices that are right, and the reference's own answer in fp64."""
    ours = whole_numbers(like)
    if not ours or like.steps > 1 or sample.pair.case.exact:
        return sample, evaluate.in_fp64(sample, like.steps, like.through)[0]
    watching, plain = Watching(), Watching()
    own = evaluate.in_fp64(sample, like.steps, like.through, within=watching)[0]
    if not watching.selections:
        return sample, own
    given, known = _traced(watching, ours, own, sample)
    # An op may choose after rounding its keys to the working precision, as plain PyTorch does.
    evaluate.at_working_precision(sample, 1, {}, plain)
    choices = {}
    for number, selection in enumerate(watching.selections):
        if bool(known[selection.places].any()):
            views = [selection, *plain.selections[number : number + 1]]
            choices[number] = _choice(views, given[selection.places], known[selection.places], eps)
    return replace(sample, choices=choices), own


def _traced(
    watching: Watching, ours: Mapping[ValueKey, Tensor], own: Observation, sample: Sample
) -> tuple[Tensor, Tensor]:
    """The op's index for each of the selections' places, and whether the op shows one."""
    places = torch.cat([selection.places.flatten() for selection in watching.selections])
    indices = torch.cat([selection.indices.flatten() for selection in watching.selections])
    indices = indices[places.argsort()]
    given, known = indices.clone(), torch.zeros_like(indices, dtype=torch.bool)
    arguments = dict(zip(sample.names, own.leaves, strict=True))
    for key, got in ours.items():
        theirs = {"output": own.compared, "argument": arguments}.get(key.role, {}).get(key.source)
        if isinstance(theirs, Tensor) and is_plain(theirs) and theirs.shape == got.shape:
            origins = watching.origins(theirs)
            traced = (origins >= 0) & (indices[origins] == theirs)  # Not since changed in place.
            given[origins[traced]], known[origins[traced]] = got[traced].long(), True
    return given, known


def _choice(views: list[Selection], given: Tensor, known: Tensor, eps: float) -> Tensor:
    """For `Sample.choices`. `views` are one selection in fp64, and then at working precision."""
    own = views[0]
    width = own.keys.shape[1]
    inside = given.clamp(0, width - 1)
    uses = torch.zeros_like(own.keys, dtype=torch.int64).scatter_add_(1, inside, known.long())
    is_sound = ((given == inside).all(1) & (uses <= 1).all(1))[:, None]
    is_tied = torch.zeros_like(is_sound)
    for view in views:
        if (view.keys.shape, view.indices.shape) == (own.keys.shape, own.indices.shape):
            a, b = (view.keys.gather(1, x) for x in (inside, view.indices))
            room = TIED_ROUNDINGS * eps * b.abs().nan_to_num(0, 0) if is_inexact(b) else None
            equal = (a == b) | (a.isnan() & b.isnan())
            equal = equal if room is None else equal | ((a - b).abs() <= room)
            is_tied |= (equal | ~known).all(1, True)
    # The places that the op does not show get what it left over, in the reference's order.
    left = own.indices.gather(
        1, uses.gather(1, own.indices).clamp(max=1).argsort(dim=1, stable=True)
    )
    filled = inside.where(known, left.gather(1, ((~known).cumsum(1) - 1).clamp(min=0)))
    # No tie excuses an index that is repeated or out of range. Other rows may be near a tie.
    return filled.where(is_tied & known.any(1, True), -1).where(is_sound, own.indices)


def reachable(
    sample: Sample, like: Observation, found: dict[ValueKey, Tensor], eps: float, spare: bool
) -> dict[ValueKey, Tensor]:
    """Where a perturbation gives the op's number. `found` says so for the usual few.

    Those do not visit every way to break several ties at once, as in a byte of packed values.
    """
    found, ours = dict(found), whole_numbers(like)
    draws = zip(range(8, _MOST), itertools.cycle((1.0, 2.0, 4.0)))
    answers = evaluate.perturbed(sample, like.steps, {}, eps, spare_integers=spare, draws=draws)
    missing, idle = sum(int((~x).sum()) for x in found.values()), 0
    while missing and idle < _PATIENCE and (seen := next(answers, None)):
        for key, value in whole_numbers(seen).items():
            if key in found and value.shape == ours[key].shape:
                found[key] = found[key] | (value == ours[key])
        before, missing = missing, sum(int((~x).sum()) for x in found.values())
        idle = 0 if missing < before else idle + 1
    return found


def repeating_rows(got: Tensor, right: Tensor) -> Tensor:
    """However a selection breaks its ties, it picks no index twice. Negative ones are sentinels."""

    def repeats(rows: Tensor) -> Tensor:
        ordered = rows.sort(-1).values
        return ((ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)).any(-1, True)

    if got.dim() < 2 or got.dtype not in (torch.int32, torch.int64) or bool(repeats(right).any()):
        return torch.zeros_like(got, dtype=torch.bool)
    return repeats(got).expand_as(got)
