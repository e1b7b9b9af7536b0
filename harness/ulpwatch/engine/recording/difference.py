"""How far apart the two sides of a comparison lie. It reads them, and changes nothing."""

from __future__ import annotations

import ctypes
import math
import operator
import struct
import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ulpwatch.report import INFINITE_ERROR, Output, Side

#: The rms rests on this many elements, spread over the tensor. The largest error rests on all.
SAMPLE = 8192
#: The worst element in this many is clipped, since a tie or a kink may fall the other way.
CLIPPED_ONE_IN = 1000
#: Up to this many elements, Python's own arithmetic is quicker than torch's.
_FEW = 128
_KEPT_VALUES = 4
#: Unrelated values of one size differ by 1.4 times their rms, and 2-bit codes by less than this.
_FAR = 0.5
#: The bias of a truncation is 0.87 of its rms error. Neighbouring elements' losses differ by 0.6 of
#: the usual loss, and only earlier roundings make a few of them gain.
_BIASED, _TRUNCATION_STEP, _TRUNCATION_GAINS = 0.75, 0.4, 0.03
_TRAILING_ZEROS = bytes([8, *((byte & -byte).bit_length() - 1 for byte in range(1, 256))])


@dataclass(slots=True)
class Difference:
    """Sums over the sampled elements of one call, or of all the calls from one place.

    Attributes:
        dtype: The narrower of the two sides' types.
        count: How many elements are finite on both sides. The sums rest on these.
        largest: The largest error. It is infinite if only one side has a NaN or an infinity.
        squares: The sum of the squared errors.
        sizes: Each side's sum of squares.
        values: A few elements of each side.
        bits: How many significant bits each side's values use.
        truncated: How many of the elements are from calls whose errors are those of a truncation.
        atol: It is None if the test's tolerance is not known.
    """

    dtype: torch.dtype
    count: int
    squares: float
    largest: float
    sizes: list[float]
    values: list[list[float]]
    bits: list[int]
    truncated: int = 0
    rtol: float = 0.0
    atol: float | None = None

    @property
    def is_far(self) -> bool:
        """Whether the sides are too far apart to be two results for one thing."""
        return self.squares > _FAR**2 * max(self.sizes)

    def plus(self, other: Difference) -> Difference:
        return Difference(
            self.dtype,
            self.count + other.count,
            self.squares + other.squares,
            max(self.largest, other.largest),
            list(map(operator.add, self.sizes, other.sizes)),
            self.values,
            list(map(max, self.bits, other.bits)),
            self.truncated + other.truncated,
            max(self.rtol, other.rtol),
            self.atol if other.atol is None else max(self.atol or 0.0, other.atol),
        )

    def as_output(
        self, name: str, calls: int = 1, missed: int = 0, differs: bool = False
    ) -> Output:
        count = max(self.count, 1)
        error = min(math.sqrt(self.squares / count), 1e300)
        sizes = [min(math.sqrt(size / count), 1e300) for size in self.sizes]
        dtype, eps = _describe(self.dtype)
        size = max(sizes)
        # Values that are no larger than their difference say nothing of the scale of the work.
        unit = eps * (size if size > 8 * error else max(size, 1.0)) or 1.0
        budget = None
        if self.atol is not None:
            budget = min(INFINITE_ERROR, (self.atol + self.rtol * size) / unit)
        sums = struct.pack("4d", self.squares, self.largest, *self.sizes)
        return Output(
            name=name,
            dtype=dtype,
            digest=f"{zlib.crc32(sums):08x}",
            count=self.count,
            rms=min(error / unit, INFINITE_ERROR) if self.count else INFINITE_ERROR,
            max=min(self.largest / unit, INFINITE_ERROR) if self.count else INFINITE_ERROR,
            budget=budget,
            unit=unit,
            sides=tuple(
                Side(rms, tuple(values), _narrowest(bits), bits)
                for rms, values, bits in zip(sizes, self.values, self.bits, strict=True)
            ),
            calls=calls,
            missed=missed,
            differs=differs,
            truncated=2 * self.truncated > self.count,
        )


def of_numbers(a: complex, b: complex) -> Difference:
    if isinstance(a, complex) or isinstance(b, complex):
        return _of_lists([a.real, a.imag], [b.real, b.imag], torch.float64)
    whole = isinstance(a, int) and isinstance(b, int)
    return _of_lists([a], [b], torch.int64 if whole else torch.float64)


def of_tensors(a: Tensor, b: Tensor) -> Difference:
    a, b = a.detach() if a.requires_grad else a, b.detach() if b.requires_grad else b
    if a.shape != b.shape:
        a, b = torch.broadcast_tensors(a, b)
    if a.is_complex() or b.is_complex():
        kind = torch.promote_types(a.dtype, b.dtype)
        a, b = (torch.view_as_real(side.to(kind).resolve_conj()) for side in (a, b))
    dtype = a.dtype
    if b.dtype != dtype and _describe(b.dtype)[1] > _describe(dtype)[1]:
        dtype = b.dtype
    count = a.numel()
    if a.dim() != 1:
        a, b = a.reshape(-1), b.reshape(-1)
    if count <= _FEW:
        return _of_lists(a.tolist(), b.tolist(), dtype)
    if count <= SAMPLE:
        return _of_sample(a, b, dtype)
    step = math.ceil(count / SAMPLE)
    while math.gcd(step, count) > 1:  # Or it would see only some of the columns.
        step += 1
    found = _of_sample(a[::step], b[::step], dtype)
    found.largest = _largest_error(a, b)
    return found


def _of_lists(a: list[float], b: list[float], dtype: torch.dtype) -> Difference:
    distance, is_infinite = math.dist(a, b), False
    if not math.isfinite(distance):
        is_infinite = any(map(_is_infinitely_far, a, b))
        pairs = [pair for pair in zip(a, b, strict=True) if math.isfinite(pair[0] - pair[1])]
        a, b = [x for x, _ in pairs], [y for _, y in pairs]
        distance = math.dist(a, b)
    largest = max(map(abs, map(operator.sub, a, b))) if distance else 0.0
    first, second = array("d", a), array("d", b)
    one, other, step = math.hypot(*a), math.hypot(*b), _step_of_kept(len(a))
    return Difference(
        dtype,
        len(a),
        distance * distance,
        math.inf if is_infinite else largest,
        [one * one, other * other],
        [first[::step].tolist(), second[::step].tolist()],
        [_bits(first.tobytes()), _bits(second.tobytes())],
    )


def _of_sample(a: Tensor, b: Tensor, dtype: torch.dtype) -> Difference:
    both = torch.empty(2, len(a), dtype=torch.float64, device="cpu")
    first, second = both.unbind()
    errors = first.copy_(a).sub(second.copy_(b)).abs_()
    largest = float(errors.max())
    if not math.isfinite(largest):
        largest, finite = float(_errors(first, second).max()), errors.isfinite()
        both, errors = both[:, finite].contiguous(), errors[finite]
    count, distance = len(errors), 0.0
    if largest:
        if (nonzero := int(both.count_nonzero()) // 2) > _FEW:
            clipped = math.ceil(nonzero / CLIPPED_ONE_IN)
            errors.clamp_(max=errors.topk(clipped + 1).values.tolist()[-1])
        distance = float(torch.linalg.vector_norm(errors))
    raw = ctypes.string_at(both.data_ptr(), 16 * count)
    sides, step = (raw[: 8 * count], raw[8 * count :]), _step_of_kept(count)
    one, other = torch.linalg.vector_norm(both, dim=1).tolist()
    is_biased = abs(one - other) > _BIASED * distance > 0
    return Difference(
        dtype,
        count,
        distance * distance,
        largest,
        [one * one, other * other],
        [list(array("d", side)[::step]) for side in sides],
        list(map(_bits, sides)),
        count if is_biased and _is_truncation(both if one < other else both.flip(0)) else 0,
    )


def _is_truncation(both: Tensor) -> bool:
    """Whether each element of the first side has lost a share of its own, and none has gained.

    Another order of summation errs both ways, or by one factor in all the elements of a row.
    """
    short, whole = both[:, both[1] != 0]
    losses = 1 - short / whole
    if len(losses) <= _FEW:
        return False
    gains, usual = int((losses < 0).sum()), float(losses.mean())
    step = float(losses.diff().abs().median())
    return gains < _TRUNCATION_GAINS * len(losses) and step > _TRUNCATION_STEP * usual


def _largest_error(a: Tensor, b: Tensor) -> float:
    """It goes piece by piece, so that it needs little memory and stays in the CPU's cache."""
    piece = 2**17 if a.device.type == "cpu" else 2**22
    subtracts = a.is_floating_point() and a.element_size() > 1
    pairs = list(zip(a.split(piece), b.split(piece), strict=True))

    def peak(distance: Callable[[Tensor, Tensor], Tensor]) -> float:
        widened = ((x, y) if subtracts else (x.double(), y.double()) for x, y in pairs)
        return float(torch.stack([distance(x, y).max() for x, y in widened]).max())

    largest = peak(lambda x, y: (x - y).abs_())
    return largest if math.isfinite(largest) else peak(_errors)


def _errors(a: Tensor, b: Tensor) -> Tensor:
    """Two NaNs agree, as do equal infinities. Either is infinitely far from anything else."""
    agree = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0)


def _is_infinitely_far(a: float, b: float) -> bool:
    return not (math.isfinite(a - b) or a == b or (math.isnan(a) and math.isnan(b)))


def _step_of_kept(count: int) -> int:
    return -(-count // _KEPT_VALUES) | 1


def _bits(doubles: bytes) -> int:
    """How many significant bits the numbers use. Those of a widened output end in zeros."""
    zeros = bytes(len(doubles) // 8)
    for byte in range(6):
        if (column := doubles[byte::8]) != zeros:
            ends = column.translate(_TRAILING_ZEROS)
            return 53 - 8 * byte - next(count for count in range(8) if count in ends)
    return 5


def _narrowest(bits: int) -> str:
    if bits > 13:
        return "float64" if bits > 29 else "float32"
    return "float16" if bits > 8 else "bfloat16"


@cache
def _describe(dtype: torch.dtype) -> tuple[str, float]:
    """Its name, and the gap between 1 and the next number. That is 0 for exact types."""
    eps = torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
    return str(dtype).removeprefix("torch."), eps
