"""Turns a declaration's parameter grid into cases with stable names."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ulpwatch.engine.tensors import dtype_name
from ulpwatch.report import MAX_CASES, Param, case_name
from ulpwatch.suite import Declaration, Dynamic


@dataclass(frozen=True)
class CaseSpec:
    """One case of a check.

    Attributes:
        values: What the check's function is called with, `Dynamic` values still unchosen.
        params: The text forms that name the case. A lone `Dynamic` is no part of the name.
    """

    declaration: Declaration
    suite: str
    values: dict[str, Any]
    params: dict[str, Param]

    @property
    def check(self) -> str:
        return self.declaration.build.__name__

    @property
    def name(self) -> str:
        return case_name(self.check, self.params)

    @property
    def period(self) -> int:
        """How many draws it takes to use every `Dynamic` value."""
        lengths = [len(x.values) for x in self.values.values() if isinstance(x, Dynamic)]
        return max(lengths, default=1)

    def chosen(self, draw: int) -> dict[str, Any]:
        """The value of each `Dynamic` parameter in a draw."""
        return {
            key: x.values[draw % len(x.values)]
            for key, x in self.values.items()
            if isinstance(x, Dynamic)
        }


def expand(declaration: Declaration, suite: str) -> Iterator[CaseSpec]:
    """Raises ValueError for a grid that does not give each case a name of its own."""
    grid, names = declaration.grid, set()
    listed = {key for key, value in grid.items() if isinstance(value, list | range)}
    for key in listed:
        if not grid[key]:
            raise ValueError(f"parameter {key} has no values, so nothing would run")
    if (count := math.prod(len(grid[key]) for key in listed)) > MAX_CASES:
        raise ValueError(f"its grid has {count:,} cases, and the limit is {MAX_CASES:,}")
    for values in itertools.product(*(x if key in listed else [x] for key, x in grid.items())):
        chosen = dict(zip(grid, values, strict=True))
        params = {}
        for key, value in chosen.items():
            try:
                text = text_form(value)
            except ValueError as error:
                raise ValueError(f"parameter {key}: {error}") from None
            if key in listed or not isinstance(value, Dynamic):
                params[key] = text
        spec = CaseSpec(declaration, suite, chosen, params)
        if spec.name in names:
            raise ValueError(f"two of its cases are both named {spec.name}")
        names.add(spec.name)
        yield spec


def text_form(value: Any) -> Param:
    """A form that is the same in every process, since it names the case along the commits."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, complex | torch.device | torch.memory_format | torch.layout):
        return str(value).removeprefix("torch.")
    if isinstance(value, Dynamic):
        return f"Dynamic{text_form(value.values)}"
    if isinstance(value, tuple | list):
        return f"({', '.join(str(text_form(item)) for item in value)})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return f"{{{', '.join(f'{text_form(k)}: {text_form(x)}' for k, x in value.items())}}}"
    name = getattr(value, "__name__", None)
    if callable(value) and isinstance(name, str) and name != "<lambda>":
        return name
    raise ValueError(
        f"a {type(value).__name__} has no stable text form; "
        "list names in the grid, and look the value up inside the check"
    )
