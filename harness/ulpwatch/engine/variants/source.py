"""The case that inputs are derived from, and what its reference shows about its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, Plain, first_difference, observe
from ulpwatch.engine.cases.pairing import built_in
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.cases.state import captures
from ulpwatch.engine.cases.structure import Structure, find_structure, restored, segment_ends
from ulpwatch.engine.device_faults import DeviceFault, check_device
from ulpwatch.engine.errors import NotDerivable, summary
from ulpwatch.engine.modes.base import Mode
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.evaluate import Through, holds_data
from ulpwatch.engine.tensors import copy_leaves, finite_rms, is_plain, widen
from ulpwatch.engine.variants.meter import Meter, Uses
from ulpwatch.engine.variants.triton_launches import Launches

#: What the reference may do for one derived input, in the units of `Meter`.
WORK_LIMIT = 64_000_000
_DRAWS = 3


class Source:
    """One ordinary sample of a case, which every kind of derivation starts from.

    Attributes:
        through: The outputs that the op sends gradients back through.
        launches: What Triton did in the op's call.
        needs_fp64: Whether the reference cannot run in the case's own dtypes.
        ordinary: The reference's answer for the sample.
        work: What that took.
        tensors: The arguments that can be edited, by position.
        structures: The structure of each of those.
        is_known_to_answer: Whether an earlier run has tried the input that is being built.
    """

    def __init__(self, draws: Draws, mode: Mode, through: Through, launches: Launches) -> None:
        self.draws, self.mode, self.through, self.launches = draws, mode, through, launches
        self.sample, self.steps = first_filled(draws), draws.case.steps
        self.needs_fp64 = evaluate.at_working_precision(self.sample, self.steps, {}) is None
        self._last: tuple[object, Observation] | None = None
        self.is_known_to_answer = False
        meter = Meter(math.inf)
        self.ordinary, self._random = self._evaluate(self.sample, self.steps, through, meter)
        self.work = meter.work
        self.tensors = _editable(self.sample)
        ranks = {i: x.dim() for i, x in self.tensors.items()}
        alike = [_editable(s) for s in (self.sample, *draws.first(_DRAWS)) if s is not self.sample]
        alike = [self.tensors, *(x for x in alike if {i: t.dim() for i, t in x.items()} == ranks)]
        self.structures: dict[int, Structure] = {
            i: find_structure(alike, i, overwrites=meter.overwrites) for i in self.tensors
        }

    @cached_property
    def unused(self) -> set[int]:
        """The tensors that the reference ignores. They are scratch space, or follow from others."""
        uses = Uses()
        seen = self._evaluate(self.sample, 1, {}, uses)[0]
        storages = {x.untyped_storage().data_ptr() for x in uses.used.values() if is_plain(x)}
        returned = {id(x) for x in seen.returned.values()}
        return {
            i
            for i in self.tensors
            if seen.leaves[i].untyped_storage().data_ptr() not in storages
            and id(seen.leaves[i]) not in returned
        }

    @cached_property
    def changed(self) -> set[int]:
        """The tensors that the reference writes to."""
        names = {key.source for key in self.ordinary.values if key.role == "argument"}
        return {i for i in self.tensors if self.sample.names[i] in names}

    @cached_property
    def data(self) -> list[int]:
        """The tensors of real numbers: not masks, labels, constants or empty output buffers."""
        return [
            i
            for i, x in self.tensors.items()
            if x.element_size() > 1 and holds_data(x) and i not in self.unused
        ]

    @cached_property
    def centred(self) -> set[int]:
        """The data that lies around zero, and has no structure."""
        return {
            i
            for i in self.data
            if not self.structures[i].properties
            if abs(float(self.tensors[i].double().mean())) < 0.3 * finite_rms(self.tensors[i])
        }

    def answer(self, sample: Sample, steps: int, through: Through) -> Observation:
        """The reference's answer, as plain PyTorch gives it. It raises `NotDerivable`."""
        key = (sample, steps, repr(through))
        if self._last is None or self._last[0] != key:
            self._last = None
            seen, random = self._evaluate(sample, steps, through, self.meter())
            if random and not self._random:
                raise NotDerivable("it makes the reference draw random numbers")
            if not all(isinstance(x, Tensor | Plain) for x in seen.values.values()):
                raise NotDerivable("the reference's answer cannot be compared")
            self._last = key, seen
        return self._last[1]

    def meter(self) -> Meter:
        return Meter(max(WORK_LIMIT, 3 * self.work))

    def forward(self, sample: Sample) -> Observation | None:
        """The reference's outputs, or None if it rejects the sample."""
        with suppress(NotDerivable):
            return self.answer(sample, 1, {})
        return None

    def has_arguments_of(self, sample: Sample) -> bool:
        """Whether positions mean in a sample what they mean here. It may have further keywords."""
        return sample.names[: len(self.sample.names)] == self.sample.names

    def is_legal(self, sample: Sample) -> bool:
        """What the case's own `legal` says."""
        if (legal := sample.pair.case.legal) is None:
            return True
        args, kwargs = sample.arguments(copy_leaves(sample.leaves))
        return bool(legal(*args, **kwargs))

    def ignores(self, sample: Sample) -> bool:
        """Whether the reference gives this sample the ordinary one's answer."""
        with suppress(NotDerivable):
            seen = self.answer(sample, self.steps, self.through)
            return first_difference(self.ordinary, seen) is None
        return False

    def heeded(self, sample: Sample) -> Sample:
        """The sample, unless the reference ignores its change and so cannot say what is right."""
        if not self.is_known_to_answer and self.ignores(sample):
            raise NotDerivable("the reference ignores it")
        return sample

    def edited(self, sample: Sample, changes: Mapping[int, Tensor]) -> Sample:
        """The sample with other tensors, which get the structure and the layout of the old."""
        leaves = [changes.get(i, leaf) for i, leaf in enumerate(sample.leaves)]
        new = {}
        for i, structure in self.structures.items():
            if i in changes or (structure.covers and structure.covers[0] in changes):
                tensor = restored(
                    leaves[i].detach(), structure, leaves, derive_seed(sample.seed, i)
                )
                new[i] = _laid_out_like(tensor, sample.leaves[i])
        numbers: dict[int, int] = {}
        for i in (i for i in new if self.structures[i].covers):  # As `max_seqlen` does.
            before, after = (
                _longest(x, self.structures[i].is_offsets) for x in (sample.leaves[i], new[i])
            )
            numbers |= dict.fromkeys(positions_of(sample, before), after) if before > 2 else {}
        return with_leaves(sample.changing(new), numbers)

    def generator(self, *purpose: object) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.sample.seed, *purpose))

    def uniform(self, like: Tensor, low: float, high: float, *purpose: object) -> Tensor:
        """Random numbers in `like`'s shape and on its device, which are the same on every run."""
        values = torch.empty(like.shape, dtype=torch.float32, device="cpu")
        values.uniform_(low, high, generator=self.generator(*purpose))
        return values.to(like.device)

    def _evaluate(
        self, sample: Sample, steps: int, through: Through, within: Any
    ) -> tuple[Observation, bool]:
        """Also says whether the reference drew random numbers."""
        try:
            if self.needs_fp64:
                seen = evaluate.in_fp64(sample, steps, through, widen, within)[0]
            else:
                program = evaluate.plain_program(sample, within)
                seen = observe(program, sample, steps, through=through)
        except NotDerivable:
            raise
        except DeviceFault as fault:
            check_device(sample.pair.device)  # It raises unless the device has come to no harm.
            raise NotDerivable(f"the reference reported a fault: {fault}") from None
        except Exception as error:
            raise NotDerivable(f"the reference raised {summary(error)}") from error
        return seen, _has_drawn(sample.pair.device)


def first_filled(draws: Draws) -> Sample:
    """The first sample that has something in each of its tensors, or else the first."""
    samples = draws.first(draws.spec.period)
    return next((s for s in samples if all(x.numel() for x in s.tensors().values())), samples[0])


def with_leaves(sample: Sample, changes: Mapping[int, Any]) -> Sample:
    """The sample with other values at exactly these positions."""
    return replace(sample, leaves=tuple(changes.get(i, x) for i, x in enumerate(sample.leaves)))


def keeps_structure(old: Sample, new: Sample) -> bool:
    """Whether the structured arguments are as they were, and the numbers that `compare` knows."""
    known = _numbers_in(old.pair.case.compare)
    return all(
        after is before or (type(before) is int and before == after)
        for i, (before, after) in enumerate(zip(old.leaves, new.leaves, strict=False))
        if old.is_structured(i) or (type(before) is int and before in known)
    ) and not any(map(new.is_structured, range(len(old.names), len(new.names))))


def _numbers_in(function: Any) -> set[int]:
    """The sizes that a function has captured, or that are written in its code."""
    constants = getattr(getattr(function, "__code__", None), "co_consts", ())
    values = [*constants, *(x for _, value in captures(function) for x in built_in(value))]
    return {x for x in values if type(x) is int and x > 2}


def positions_of(sample: Sample, number: int) -> list[int]:
    """Where the arguments hold this whole number."""
    return [i for i, leaf in enumerate(sample.leaves) if type(leaf) is int and leaf == number]


def rewriting(
    source: Source, position: int, rewrite: Callable[[Tensor], Tensor]
) -> Callable[[Sample], Sample]:
    """A change that gives `rewrite` a copy of one tensor, and puts the result in its place."""

    def change(sample: Sample) -> Sample:
        tensor = sample.leaves[position].detach()
        if not tensor.numel():
            raise NotDerivable("the tensor is empty")
        new = rewrite(tensor.clone(memory_format=torch.contiguous_format)).to(tensor.dtype)
        return source.edited(sample, {position: new})

    return change


def is_same_answer(before: Observation | None, after: Observation | None) -> bool:
    """Whether both have about the same values, in whatever shape or dtype."""
    if before is None or after is None:
        return False
    return all(_same(value, after.values.get(key)) for key, value in before.values.items())


def _same(before: object, after: object) -> bool:
    if not (isinstance(before, Tensor) and isinstance(after, Tensor)):
        return type(before) is type(after)
    if before.numel() != after.numel():
        return False
    a, b = (widen(x if x.is_complex() else x.double()).flatten() for x in (before, after))
    return torch.allclose(a, b, 0.02, 0.02 * finite_rms(a), equal_nan=True)


def _editable(sample: Sample) -> dict[int, Tensor]:
    tensors = {i: x for i, x in sample.tensors().items() if not sample.is_structured(i)}
    return {i: x.detach() for i, x in tensors.items() if is_plain(x) and x.numel()}


def _longest(tensor: Tensor, is_offsets: bool) -> int:
    return max(segment_ends(tensor, is_offsets).diff().tolist(), default=0)


def _laid_out_like(tensor: Tensor, old: Tensor) -> Tensor:
    """Dense, with its dimensions in the old order. An op may need a transposed weight, say."""
    if old.is_contiguous() or old.dim() != tensor.dim() or 0 in old.stride():
        return tensor.contiguous()
    order = sorted(range(old.dim()), key=lambda dim: -old.stride()[dim])
    new = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return new.copy_(tensor)


def _has_drawn(device: torch.device) -> bool:
    """Whether the device's generator has been used since it was seeded."""
    used = torch.default_generator
    if device.type == "cuda":
        used = torch.cuda.default_generators[device.index or 0]
    fresh = torch.Generator(device).manual_seed(used.initial_seed())
    return not torch.equal(used.get_state(), fresh.get_state())
