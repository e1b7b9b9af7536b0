"""The variants of a captured call that must give the same answer in eager mode."""

from __future__ import annotations

from collections.abc import Iterator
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
#: Stands for the position of the upstream gradient among the arguments.
_UPSTREAM = -1


def try_variants(trials: Trials, has_backward: bool, every: bool) -> None:
    """Those that are least likely to crash the process come first.

    Unless `every` one is wanted, it only finds the unsteady values, which no mode is held to.
    """
    calls = _repeat_and_poison(trials, has_backward)
    if not every:
        return
    _freeze(trials, has_backward)
    _autotune(trials, has_backward)
    _opcheck(trials, calls)
    _lay_out(trials, has_backward)


def _unjudged(seen: Observation) -> Assessment:
    return Assessment()


def _repeat_and_poison(trials: Trials, has_backward: bool) -> FirstCalls:
    """What fresh memory holds is left to chance in the ordinary call, so zeros are compared too."""
    agreement, calls = trials.agreement, FirstCalls()
    plain = Variant(trials.sample, 1, forward_only=not has_backward)
    same = partial(agreement.judge, is_repeat=True)
    repeat, memory = "repeat on the same call again", "memory with fresh memory full of NaN"

    def guarded(zeros: bool) -> Variant:
        return replace(plain, invariants=[GuardedAllocations(zeros=zeros)])

    _, again = trials.attempt(repeat, replace(plain, invariants=[calls]), same)
    if again and again.refusal:
        _, again = trials.attempt(repeat, plain, same)
    _, poisoned = trials.attempt(memory, guarded(zeros=False), same)
    has_nan = any(x.isnan().any() for x in _inexact(agreement.usual))
    if poisoned and again and (poisoned.faults or again.faults or has_nan):
        zeroed, _ = trials.attempt(memory, guarded(zeros=True), _unjudged)
        if zeroed:
            beside_zeros = partial(same, beside=zeroed)
            _, again = trials.attempt(repeat, guarded(zeros=True), beside_zeros)
            agreement.unsteady |= set(again.faults if again else ())
            _, poisoned = trials.attempt(memory, guarded(zeros=False), beside_zeros)
    if again and again.refusal:
        again.fail("exception", again.refusal, "exception")
    trials.record(repeat, "repeat", "wrong on a second call with the same arguments", again)
    if poisoned and not poisoned.refusal:  # Some tensor subclasses do not run under the guard.
        trials.record(memory, "memory", "wrong when fresh memory is full of NaN", poisoned)
    for found in filter(None, (again, poisoned)):
        agreement.unsteady |= set(found.faults)

    margins, name = Margins(trials.sample), "memory with NaN around the inputs"
    _, padded = trials.attempt(
        name, replace(plain, given=margins.given, invariants=[margins]), same
    )
    trials.record(name, "bounds", "wrong when there is NaN around the inputs", padded)
    return calls


def _inexact(seen: Observation) -> Iterator[Tensor]:
    for value in seen.values.values():
        if isinstance(value, Tensor) and value.is_floating_point():
            yield value.float()


def _freeze(trials: Trials, has_backward: bool) -> None:
    sample, agreement = trials.sample, trials.agreement
    wanting = {sample.names[i]: x for i, x in sample.tensors().items() if x.requires_grad}
    wanting = sample.pair.state.trainable() | wanting
    if not wanting or not torch.is_grad_enabled():
        return

    def judge(frozen: set[str], seen: Observation) -> Assessment:
        def wanted(key: ValueKey) -> bool:
            if key.role == "gradient":
                return key.source.removeprefix("self.") not in frozen
            return seen.values.get(key) is not None  # What only backward needs may be left out.

        return agreement.judge(seen, wanted=wanted)

    name = "gradients under no_grad"
    variant = Variant(sample, 1, within=torch.no_grad, forward_only=True)
    _, found = trials.attempt(name, variant, partial(judge, set(wanting)))
    trials.record(name, "no_grad", "wrong under no_grad", found)
    if not has_backward or len(wanting) == 1:
        return
    arguments_first = sorted(wanting, key=lambda source: source not in sample.names)
    for source in arguments_first[: None if trials.is_deep else _QUICK_FROZEN]:
        name = f"gradients with {source} frozen"
        variant = Variant(sample, 1, within=partial(_frozen, wanting[source]))
        _, found = trials.attempt(name, variant, partial(judge, {source}))
        trials.record(name, f"frozen {source}", f"wrong when {source} needs no gradient", found)


@contextmanager
def _frozen(tensor: Tensor) -> Iterator[None]:
    tensor.requires_grad_(False)
    try:
        yield
    finally:
        tensor.requires_grad_(True)


def _autotune(trials: Trials, has_backward: bool) -> None:
    variant = Variant(trials.sample, 1, forward_only=not has_backward)

    def attempt(name: str, configs: list[tuple[str, str]]) -> Assessment | None:
        return trials.attempt(name, variant, configs=dict(configs))[1]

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


def _lay_out(trials: Trials, has_backward: bool) -> None:
    """Tensors that are moved together get different layouts, as a kernel may read all of them
    with the strides of one.
    """
    sample = trials.sample
    hows = list(LAYOUTS) if trials.is_deep else _QUICK_LAYOUTS
    tensors = dict(list(movable(sample).items())[: None if trials.is_deep else _QUICK_MOVED])
    kept = trials.agreement.usual.kept
    upstream = [kept[name] for name in trials.agreement.usual.through or ()]

    def attempt(name: str, changes: list[tuple[int, str]]) -> Assessment | None:
        moved = {i: LAYOUTS[how](tensors[i]) for i, how in changes if i != _UPSTREAM}
        margins = Margins(sample, {i: x for i, x in moved.items() if x is not None})
        given = margins.given
        if how := dict(changes).get(_UPSTREAM):
            given = replace(given, lay_out_upstream=laid_out(LAYOUTS[how]))
        variant = Variant(sample, 1, given, invariants=[margins], forward_only=not has_backward)
        return trials.attempt(name, variant)[1]

    for turn, upstream_how in enumerate(hows):
        parts = []
        for number, (i, tensor) in enumerate(tensors.items()):
            how, name = hows[(turn + number) % len(hows)], sample.names[i]
            if LAYOUTS[how](tensor) is not None:
                words = f"wrong when {name} is {how}"
                parts.append(Part(f"layout with {name} {how}", f"layout {name}", words, (i, how)))
        if any(laid_out(LAYOUTS[upstream_how])(x) is not x for x in upstream):
            name = f"gradients with the upstream gradient {upstream_how}"
            words = f"wrong when the upstream gradient is {upstream_how}"
            parts.append(Part(name, "upstream gradient", words, (_UPSTREAM, upstream_how)))
        trials.together(parts, attempt)
