"""Pairs an op's values with the reference's, and finds a wrong structure, shape or dtype."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, Plain, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import dtype_name, widen


def match(
    seen: Observation,
    right: Observation,
    sample: Sample,
    targets: dict[ValueKey, Target] | None = None,
    *,
    any_dtype: bool = False,
) -> Iterator[tuple[ValueKey, Any, str]]:
    """Pairs the op's values with the reference's.

    It yields each tensor that can be measured with an empty sentence, and each mismatch of
    structure, shape or dtype with a sentence that describes it.
    """
    ours, theirs = (
        [key.source for key in side.values if key.role == "output" and key.step == side.steps]
        for side in (seen, right)
    )
    if sorted(ours) != sorted(theirs):
        names = [", ".join(side[:6]) or "nothing" for side in (ours, theirs)]
        yield (
            ValueKey("output", "output"),
            None,
            f"the op returns {names[0]}, the reference {names[1]}",
        )
        return
    for key, value in right.values.items():
        if key.role == "state" and key.source in seen.hidden:
            continue
        got = seen.values.get(key, starting_value(sample, key))
        if key.role == "gradient" and got is None:
            # An op that updates a weight in backward stores no gradient. The weight is compared.
            fused = ValueKey("state", key.source.removeprefix("self."), key.step)
            if bool(widen(value).any()) and not (fused in seen.values and fused in right.values):
                yield key, None, "the op gives no gradient, and the reference does"
        elif isinstance(value, Tensor) and isinstance(got, Tensor):
            dtype = targets[key].dtype if targets else value.dtype
            yield key, got, wrong_form(got, value, got.dtype if any_dtype else dtype)
        elif isinstance(value, Tensor) or isinstance(got, Tensor) or not _equal(got, value):
            yield key, None, f"the op gives {_kind(got)}, the reference {_kind(value)}"
    for key, got in seen.values.items():
        if key not in right.values:
            if key.role == "state":
                yield key, None, "the op changes it, and the reference does not"
            elif key.role == "gradient" and bool(widen(got).any()):
                yield key, None, "the op gives a gradient, and the reference has none"


def wrong_form(got: Tensor, value: Tensor, dtype: torch.dtype, of: str = "the reference") -> str:
    if got.shape != value.shape:
        return f"its shape is {list(got.shape)}, and {of}'s is {list(value.shape)}"
    if got.dtype != dtype:
        return f"its dtype is {dtype_name(got.dtype)}, and {of}'s is {dtype_name(dtype)}"
    return ""


def _equal(a: Any, b: Any) -> bool:
    # An object that no pytree opens may hide tensors, so it is never taken to be right.
    return isinstance(a, Plain) and a == b


def _kind(value: Any) -> str:
    if isinstance(value, str | None):
        return repr(value)
    if isinstance(value, Tensor):
        return "a tensor"
    return f"a {type(value).__name__}, which is no tensor or registered pytree"
