"""Describes a derived input: its arguments in words, and as a check to paste into a suite."""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Sequence
from typing import Any

from ulpwatch.engine.cases.grid import CaseSpec
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.tensors import dtype_name
from ulpwatch.engine.variants.derivation import DerivedInput
from ulpwatch.trial import Variation, input_name

_SHOWN = 6


def describe_arguments(sample: Sample) -> str:
    tensors = [(sample.names[i], x) for i, x in sample.tensors().items() if not x.is_nested]
    parts = [f"{name}: {dtype_name(x.dtype)}{list(x.shape)}" for name, x in tensors]
    return ", ".join(parts[:_SHOWN]) + (", …" if parts[_SHOWN:] else "")


def write_check(
    spec: CaseSpec, mode: str, variations: Sequence[Variation], derived: DerivedInput
) -> str:
    """A check that calls the case's own function, and so can stand below it in the suite."""
    values = spec.values | spec.chosen(0) | derived.parameters
    call = f"{spec.check}({', '.join(f'{key}={_code(x)}' for key, x in values.items())})"
    if edits := [variation for variation in variations if variation.kind != "parameter"]:
        more = "" if mode == "eager" else f', mode="{mode}"'
        call += f".at({json.dumps(input_name(edits), ensure_ascii=False)}{more})"
    suffix = "_".join(re.findall(r"[A-Za-z0-9]+", " ".join(v.value for v in variations)))[:40]
    return f"@check\ndef {spec.check}_at_{suffix}():\n    return {call}"


def _code(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, float) and repr(value) in ("inf", "-inf", "nan"):
        return f'float("{value}")'
    return str(value.__name__) if callable(value) and hasattr(value, "__name__") else repr(value)
