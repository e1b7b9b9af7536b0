"""Evaluates a case's reference: in fp64, in fp64 on perturbed inputs, and at working precision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, observe
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.reference.fp64 import Fp64
from ulpwatch.engine.reference.selections import following
from ulpwatch.engine.tensors import PIECE, Convert, dense, is_inexact, widen

#: Each perturbation's number, and its size in epsilons. The last mirrors the first, so that a tie
#: is sure to be broken both ways.
PERTURBATIONS = (*((draw, 1.0) for draw in range(8)), (0, -1.0))
#: A shortcut stops after these. With fewer, some element of a sum would nearly always get too
#: little room to be cleared.
FIRST_PERTURBATIONS = 2

Through = Mapping[str, torch.dtype] | None


def in_fp64(
    sample: Sample,
    steps: int = 1,
    through: Through = None,
    convert: Convert = widen,
    within: AbstractContextManager[Any] | None = None,
    nudge: Convert | None = None,
) -> tuple[Observation, int]:
    """The reference's answer, and the work that it took. Its ops run `within` a context."""
    mode, choices = Fp64(nudge), following(sample.choices)

    @contextmanager
    def context() -> Iterator[None]:
        with _default_device(sample), within or nullcontext(), choices, mode.entered():
            yield

    pair = sample.pair
    program = Program(pair.case.reference, pair.reference_state, context=context)
    try:
        return observe(program, sample, steps, through=through, convert=convert), mode.work
    except Exception as error:
        raise Fault("reference", f"the reference raised in fp64: {summary(error)}") from error


def plain_program(sample: Sample, within: AbstractContextManager[Any] | None = None) -> Program:
    choices = following(sample.choices)

    @contextmanager
    def context() -> Iterator[None]:
        with _default_device(sample), within or nullcontext(), choices:
            yield

    return Program(sample.pair.case.reference, sample.pair.reference_state, context=context)


def at_working_precision(
    sample: Sample, steps: int, through: Through, within: AbstractContextManager[Any] | None = None
) -> Observation | None:
    """Plain PyTorch's answer, or None if the reference cannot run in the case's own dtypes."""
    try:
        return observe(plain_program(sample, within), sample, steps, through=through)
    except Exception:
        return None


def with_narrow_saves(
    sample: Sample, steps: int, through: Through, eps: float
) -> Observation | None:
    """The answer in fp64, but for what is saved for backward, which is rounded to `eps`.

    Most kernels save their output in its own dtype, where a reference in fp32 saves more.
    """

    def rounded(tensor: Tensor) -> Tensor:
        if tensor.dtype != torch.float64 or tensor.layout != torch.strided:
            return tensor.detach()
        mantissa, exponent = torch.frexp(tensor.detach())
        return (mantissa * (2 / eps)).round() * (eps / 2) * torch.exp2(exponent.double())

    try:
        with torch.autograd.graph.saved_tensors_hooks(rounded, lambda tensor: tensor):
            return in_fp64(sample, steps, through)[0]
    except Fault:
        return None


def perturbed(
    sample: Sample,
    steps: int,
    through: Through,
    eps: float,
    *,
    spare_integers: bool,
    draws: Iterable[tuple[int, float]] = PERTURBATIONS,
) -> Iterator[Observation]:
    """The reference's answers when every floating input moves by about `eps`."""
    for draw, size in draws:
        convert = _perturbation(sample, draw, size * eps, spare_integers)
        try:
            yield in_fp64(sample, steps, through, convert, nudge=convert)[0]
        except Fault:  # The input left the reference's domain, as a probability of 1 does.
            continue


def plain_perturbed(sample: Sample, like: Observation, draw: int, eps: float) -> Observation | None:
    """Plain PyTorch's answer for one of the same perturbations, or None if it rejects that."""
    perturbation = _perturbation(sample, draw, eps, spare_integers=False)
    try:
        return observe(
            plain_program(sample),
            sample,
            like.steps,
            through=like.through,
            convert=lambda tensor: perturbation(tensor).to(tensor.dtype),
        )
    except Exception:
        return None


def holds_integers(tensor: Tensor) -> bool:
    """Whether a floating tensor holds only whole numbers, as a mask or a label does."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided:
        return False
    pieces = map(widen, dense(tensor).reshape(-1).split(PIECE))
    return all(torch.equal(piece, piece.round()) for piece in pieces)


def holds_data(value: Any) -> bool:
    """Whether it is a tensor of real numbers: not a mask, labels or an empty output buffer."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    return not holds_integers(value) and not bool(widen(value).isnan().all())


def _perturbation(sample: Sample, draw: int, eps: float, spare_integers: bool) -> Convert:
    generator = torch.Generator(sample.pair.device)
    generator.manual_seed(derive_seed(sample.seed, "perturbation", draw))

    def convert(tensor: Tensor) -> Tensor:
        wide = widen(tensor)
        if not is_inexact(tensor) or tensor.layout != torch.strided or tensor.is_nested:
            return wide
        if spare_integers and holds_integers(tensor):
            return wide
        drawn = torch.complex64 if tensor.is_complex() else torch.float32
        noise = torch.randn(tensor.shape, generator=generator, dtype=drawn, device=tensor.device)
        return wide * widen(noise).mul_(eps).add_(1)

    return convert


def _default_device(sample: Sample) -> AbstractContextManager[Any]:
    device = sample.pair.device
    return nullcontext() if device.type == "cpu" else device
