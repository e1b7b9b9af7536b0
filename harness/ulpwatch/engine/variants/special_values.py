"""Special values for a floating-point tensor. A change may write to the tensor it is given."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ulpwatch.engine.tensors import finite_rms

Rewrite = Callable[[Tensor], Tensor]


def fill(value: float, where: Callable[[Tensor], Tensor]) -> Rewrite:
    def rewrite(x: Tensor) -> Tensor:
        where(x.view(-1, x.shape[-1]) if x.dim() > 1 else x.view(-1, 1)).fill_(value)
        return x

    return rewrite


def first_row(rows: Tensor) -> Tensor:
    return rows[0]


def _first_half(rows: Tensor) -> Tensor:
    return rows[:, : rows.shape[1] // 2] if rows.shape[1] > 1 else rows[: len(rows) // 2]


def last_element(rows: Tensor) -> Tensor:
    return rows[-1, -1]


def _low_column(x: Tensor) -> Tensor:
    return fill(-128 * finite_rms(x), lambda rows: rows[:, 0])(x)


def _tiny(x: Tensor) -> Tensor:
    return x * (2**-8 if x.dtype == torch.float16 else 2**-20)


#: By name: the words, the change, and a value that the reference must absorb for it to be legal.
ANY: dict[str, tuple[str, Rewrite, float | None]] = {
    "zero-row": ("has a row of zeros", fill(0, first_row), None),
    "zeros": ("is all zero", torch.zeros_like, None),
    "some-zeros": ("is zero in its first half", fill(0, _first_half), None),
    "constant": ("is constant", lambda x: x.fill_(float(x.flatten()[0])), None),
    "tiny": ("is tiny", _tiny, None),
    "inf": ("holds +inf", fill(math.inf, last_element), math.inf),
}
SIGNED: dict[str, tuple[str, Rewrite, float | None]] = {
    "negative": ("is all negative", lambda x: -x.abs(), None),
    "far-negative": ("is far below zero", lambda x: x - 128 * finite_rms(x), None),
    "low-column": ("has a column far below the rest", _low_column, None),
    "large": ("is large", lambda x: x * 100, None),
    "outlier": ("has an outlier", lambda x: fill(1000 * finite_rms(x), last_element)(x), None),
    "minus-inf-row": ("has a row of -inf", fill(-math.inf, first_row), -math.inf),
    "minus-inf-column": ("has a column of -inf", fill(-math.inf, lambda x: x[:, 0]), -math.inf),
    "minus-inf-start": ("is -inf in its first half", fill(-math.inf, _first_half), -math.inf),
}
