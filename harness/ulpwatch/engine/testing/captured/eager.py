"""The variants of a captured call that must give the same answer in eager mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.errors import summary
from ulpwatch.engine.invariants.custom_ops import FirstCalls
from ulpwatch.engine.invariants.guards import GuardedAllocations, Margins, movable
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.probes import opcheck
from ulpwatch.engine.probes.gradients import laid_out
from ulpwatch.engine.probes.layout import LAYOUTS
from ulpwatch.engine.testing.captured.trials import Part, Trials
from ulpwatch.engine.variants.kinds.autotune import QUICK_CONFIGS

_QUICK_LAYOUTS = ("transposed", "sliced with a step", "sliced from wider rows")
#: How many tensors get another layout, and how many are frozen in turn, at `quick`.
_QUICK_MOVED, _QUICK_FROZEN = 8, 3
_REPEAT, _MEMORY = "repeat on the same call again", "memory with fresh memory full of NaN"
#: Stands for the position of the upstream gradient among the arguments.
_UPSTREAM = -1


def try_variants(trials: Trials, has_backward: bool, every: bool) -> None:
    """Those that find the most come first, as a costly call gets only a few.

    Unless `every` one is wanted, it only finds the unsteady values, which no mode is held to.
    """
    plain = Variant(trials.sample, 1, forward_only=not has_backward)
    calls = _repeat_and_poison(trials, plain)
    if not every:
        return
    hows = tuple(LAYOUTS) if trials.is_deep else _QUICK_LAYOUTS
    _lay_out(trials, plain, hows, 0)
    _freeze(trials, has_backward)
    _opcheck(trials, calls)
    _autotune(trials, plain)
    for turn in range(1, len(hows)):
        _lay_out(trials, plain, hows, turn)
    _pad(trials, plain)


def _repeat_and_poison(trials: Trials, plain: Variant) -> FirstCalls:
    """A second call with poisoned memory clears both, unless it differs from the ordinary call."""
    agreement, calls = trials.agreement, FirstCalls()
    same = partial(agreement.judge, is_repeat=True)
    variant = replace(plain, invariants=[GuardedAllocations(), calls])
    _, poisoned = trials.attempt(_MEMORY, variant, same)
    again = poisoned
    # The ordinary call's fresh memory may have held NaN too.
    has_nan = any(x.isnan().any() for x in _inexact(agreement.usual))
    if poisoned and (poisoned.outcome != "right" or has_nan):
        trials.calls_left += 3
        again, poisoned = _beside_zeros(trials, plain, same)
    if again and again.refusal:
        again.fail("exception", again.refusal, "exception")
    trials.record(_REPEAT, "repeat", "wrong on a second call with the same arguments", again)
    trials.record(_MEMORY, "memory", "wrong when fresh memory is full of NaN", poisoned)
    for found in filter(None, (again, poisoned)):
        agreement.unsteady |= set(found.faults)
    return calls


def _beside_zeros(
    trials: Trials, plain: Variant, same: Callable[..., Assessment]
) -> tuple[Assessment | None, Assessment | None]:
    """A second call and one with poisoned memory, each beside one whose fresh memory has zeros."""

    def guarded(zeros: bool) -> Variant:
        return replace(plain, invariants=[GuardedAllocations(zeros=zeros)])

    zeroed, found = trials.attempt(_MEMORY, guarded(zeros=True), lambda seen: Assessment())
    if zeroed is None or found is None or found.faults:
        # Some tensor subclasses raise under the guard, which says nothing of the op's memory.
        is_harmful = found is not None and found.symptom in ("crash", "overrun")
        return trials.attempt(_REPEAT, plain, same)[1], found if is_harmful else None
    _, again = trials.attempt(_REPEAT, guarded(zeros=True), partial(same, beside=zeroed))
    trials.agreement.unsteady |= set(again.faults if again else ())
    return again, trials.attempt(_MEMORY, guarded(zeros=False), partial(same, beside=zeroed))[1]


def _pad(trials: Trials, plain: Variant) -> None:
    margins, name = Margins(trials.sample), "memory with NaN around the inputs"
    variant = replace(plain, given=margins.given, invariants=[margins])
    _, found = trials.attempt(name, variant, partial(trials.agreement.judge, is_repeat=True))
    trials.record(name, "bounds", "wrong when there is NaN around the inputs", found)


def _inexact(seen: Observation) -> Iterator[Tensor]:
    for value in seen.values.values():
        if isinstance(value, Tensor) and value.is_floating_point():
            yield value.float()


def _freeze(trials: Trials, has_backward: bool) -> None:
    sample, agreement = trials.sample, trials.agreement
    wanting = {sample.names[i]: x for i, x in sample.tensors().items() if x.requires_grad}
    wanting = sample.pair.state.trainable() | wanting
    if not wanting:
        return

    def judge(frozen: set[str], seen: Observation) -> Assessment:
        def wanted(key: ValueKey) -> bool:
            if key.role == "gradient":
                return key.source.removeprefix("self.") not in frozen
            return seen.values.get(key) is not None  # What only backward needs may be left out.

        return agreement.judge(seen, wanted=wanted)

    if torch.is_grad_enabled():
        name = "gradients under no_grad"
        variant = Variant(sample, 1, within=torch.no_grad, forward_only=True)
        _, found = trials.attempt(name, variant, partial(judge, set(wanting)))
        trials.record(name, "no_grad", "wrong under no_grad", found)
    # Forward may read `requires_grad`, which stays set under `no_grad`.
    forward_only = not has_backward or len(wanting) == 1
    arguments_first = sorted(wanting, key=lambda source: source not in sample.names)
    for source in arguments_first[: None if trials.is_deep else _QUICK_FROZEN]:
        name = f"gradients with {source} frozen"
        variant = Variant(
            sample, 1, within=partial(_frozen, wanting[source]), forward_only=forward_only
        )
        _, found = trials.attempt(name, variant, partial(judge, {source}))
        trials.record(name, f"frozen {source}", f"wrong when {source} needs no gradient", found)


@contextmanager
def _frozen(tensor: Tensor) -> Iterator[None]:
    tensor.requires_grad_(False)
    try:
        yield
    finally:
        tensor.requires_grad_(True)


def _autotune(trials: Trials, plain: Variant) -> None:
    def attempt(name: str, configs: list[tuple[str, str]]) -> Assessment | None:
        return trials.attempt(name, plain, configs=dict(configs))[1]

    tuned = [
        [
            Part(
                f"autotune {kernel}={config}",
                f"autotune {kernel}",
                f"wrong when {kernel} runs with {config}",
                (kernel, config),
            )
            for config in configs[: None if trials.is_deep else QUICK_CONFIGS]
        ]
        for kernel, configs in trials.launches.configs.items()
        if len(configs) > 1
    ]
    for parts in zip_longest(*tuned):
        trials.together([part for part in parts if part], attempt)


def _opcheck(trials: Trials, calls: FirstCalls) -> None:
    """Its last test traces the op with dynamic sizes, which takes as long as `compile` does."""
    agreement = trials.agreement
    is_unsteady = agreement.is_random or bool(agreement.unsteady)
    for op in calls.ops:
        for test in opcheck.TESTS if trials.is_deep else opcheck.TESTS[:-1]:
            name = f"opcheck with {test} on {op}"
            if not trials.affords():
                return
            if (found := trials.start(name)) is None:
                found = Assessment()
                with trials.launches.pinned({}):
                    cause = opcheck.failure(
                        op, calls, test, trials.sample.pair.device, is_unsteady, found.notes
                    )
                if cause:
                    found.fail("opcheck", summary(cause), "opcheck")
            if not found.notes:
                trials.record(name, f"opcheck {op}", f"{op} fails opcheck's {test}", found)


def _lay_out(trials: Trials, plain: Variant, hows: Sequence[str], turn: int) -> None:
    """Tensors that are moved together get different layouts, as a kernel may read all of them
    with the strides of one. In as many turns as there are layouts, each tensor gets every one.
    """
    sample = trials.sample
    tensors = dict(list(movable(sample).items())[: None if trials.is_deep else _QUICK_MOVED])
    kept = trials.agreement.usual.kept
    upstream = [kept[name] for name in trials.agreement.usual.through or ()]

    def attempt(name: str, changes: list[tuple[int, str]]) -> Assessment | None:
        moved = {i: LAYOUTS[how](tensors[i]) for i, how in changes if i != _UPSTREAM}
        margins = Margins(sample, {i: x for i, x in moved.items() if x is not None})
        given = margins.given
        if how := dict(changes).get(_UPSTREAM):
            given = replace(given, lay_out_upstream=laid_out(LAYOUTS[how]))
        return trials.attempt(name, replace(plain, given=given, invariants=[margins]))[1]

    parts = []
    for number, (i, tensor) in enumerate(tensors.items()):
        how, name = hows[(turn + number) % len(hows)], sample.names[i]
        if LAYOUTS[how](tensor) is not None:
            words = f"wrong when {name} is {how}"
            parts.append(Part(f"layout with {name} {how}", f"layout {name}", words, (i, how)))
    how = hows[turn]
    if any(laid_out(LAYOUTS[how])(x) is not x for x in upstream):
        name = f"gradients with the upstream gradient {how}"
        words = f"wrong when the upstream gradient is {how}"
        parts.append(Part(name, "upstream gradient", words, (_UPSTREAM, how)))
    trials.together(parts, attempt)
