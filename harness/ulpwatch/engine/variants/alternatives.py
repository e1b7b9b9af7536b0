"""Other values for an option: a flag, a number, a dtype or the name of a format."""

from __future__ import annotations

import enum
import inspect
from typing import Any

import torch

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_FAR = 10

#: Names that stand in for each other. The first two of each are the likeliest pair.
_FAMILIES = (
    ("mean", "sum", "none", "batchmean", "max"),
    ("nf4", "fp4"),
    ("e4m3", "e5m2"),
    ("int8", "fp8", "int4"),
    ("silu", "gelu", "relu", "swish", "sigmoid"),
    ("none", "tanh"),
    ("softmax", "sigmoid"),
    ("left", "right"),
    ("floor", "trunc", "ceil"),
    ("nearest", "bilinear", "bicubic"),
    ("zeros", "border", "reflection"),
    ("constant", "reflect", "replicate", "circular"),
    ("NHD", "HND"),
    ("bshd", "sbhd", "bhsd"),
    ("amax", "amin", "prod"),
)


def alternatives(value: Any) -> list[Any]:
    """For anything but a text, which needs `other_names`."""
    others: list[Any] = []
    if isinstance(value, bool):
        others = [not value]
    elif isinstance(value, enum.Enum):
        others = list(type(value))[:6]
    elif isinstance(value, int) and -4 <= value <= 3:  # A dimension, a stride or a mode.
        others = [0, 1, -1, 2, 3]
    elif isinstance(value, int):
        others = [value // 2, value * 2, value * 16, value + 1, 1] if value > 0 else [-1, 0]
    elif isinstance(value, float):
        others = [*(float(f"{value * x:.3g}") for x in (0.37, 30, 0.01)), 1.0] if value else [0.1]
    elif value in FLOATS if isinstance(value, torch.dtype) else False:
        others = list(FLOATS)
    return [other for other in dict.fromkeys(others) if other != value]


def is_absurd(value: Any, other: Any) -> bool:
    """Whether a number is so far from the case's own that hardly anyone would pass it."""
    if type(value) not in (int, float) or not value or (type(value) is int and abs(value) <= 4):
        return False
    return not 1 / _FAR < other / value < _FAR


def other_names(value: str, function: Any, *, checks_names: bool) -> list[str]:
    """Texts that `function` may take in the place of this one.

    If it rejects unknown names, any can be offered. Otherwise it treats them all as one, which says
    nothing about the op, so only the names in its code are, and the likeliest one that is not.
    """
    written = _names_in(function)
    family = [name for names in _FAMILIES if value in names for name in names if name != value]
    own = written if value in written else []
    if not checks_names:
        family = [name for name in family if name in written] or (family[:1] if own else [])
    return [name for name in dict.fromkeys([*family, *own]) if name != value][:6]


def _names_in(function: Any) -> list[str]:
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    constants = [
        x for c in (code.co_consts if code else ()) for x in (c if type(c) is tuple else [c])
    ]
    return [x for x in constants if isinstance(x, str) and x.isidentifier()]
