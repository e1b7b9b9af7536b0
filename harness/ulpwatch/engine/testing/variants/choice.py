"""Which parametrisations of a test function get derived inputs: a few cheap and unlike ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import pytest
import torch
from torch import Tensor

from ulpwatch.engine.testing.variants.inputs import is_shape
from ulpwatch.names import without_parameters
from ulpwatch.project.sources import TOLERANCE

#: One more is chosen for each so many parametrisations, up to the most of each depth.
_ONE_IN = {"quick": 6, "deep": 1}
_MOST = {"quick": 3, "deep": 8}


class Parametrisations:
    """The order rests on all that were collected, so a test that runs alone is still chosen."""

    def __init__(self, items: Mapping[str, pytest.Item]) -> None:
        self._of_function: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
        for name, item in items.items():
            if isinstance(item, pytest.Function):
                parameters = getattr(getattr(item, "callspec", None), "params", {})
                self._of_function[without_parameters(name)][name] = parameters

    def choose(self, passed: Collection[str], depth: str) -> list[str]:
        chosen = []
        for function in dict.fromkeys(map(without_parameters, passed)):
            tests = self._of_function[function]
            in_order = (name for name in _in_order(tests) if name in passed)
            chosen += list(in_order)[: _how_many(len(tests), depth)]
        return chosen

    def counts(self, test: str, depth: str) -> tuple[int, int]:
        """How many its function has, and how many of those are chosen."""
        count = len(self._of_function[without_parameters(test)])
        return count, _how_many(count, depth)

    def taken(self, test: str) -> dict[str, set[str]]:
        """The values that each parameter has in any of its function's tests."""
        found = defaultdict(set)
        for parameters in self._of_function[without_parameters(test)].values():
            for name, value in parameters.items():
                found[name].add(_text(value))
        return found


def _how_many(count: int, depth: str) -> int:
    return min(_MOST[depth], math.ceil(count / _ONE_IN[depth]))


def _in_order(tests: Mapping[str, dict[str, Any]]) -> list[str]:
    """Those that bring a new option come first, and the cheaper before the dearer."""
    first, rest, seen = list[str](), list[str](), set[tuple[str, str]]()
    for name in sorted(tests, key=lambda name: _cost(tests[name])):
        options = {
            (key, _text(value))
            for key, value in tests[name].items()
            if not (_sizes(value) or TOLERANCE.search(key))
        }
        is_new = not first or 2 * len(options - seen) >= max(1, len(options))
        (first if is_new else rest).append(name)
        seen |= options if is_new else set()
    return [*first, *rest]


def _cost(parameters: dict[str, Any]) -> tuple[int, int]:
    """A size of 1 hides a wrong stride, and None hides the size itself, so those come last."""
    sizes = [n for value in parameters.values() for n in _sizes(value)]
    lacking = sum(value is None for value in parameters.values())
    return sizes.count(1) + lacking, math.prod(sizes)


def _sizes(value: Any) -> list[int]:
    if isinstance(value, Tensor):
        return list(value.shape)
    return list(value) if is_shape(value) else [value] if type(value) is int and value > 0 else []


def _text(value: Any) -> str:
    """Any other value is told apart by its identity, as its text may be long or costly."""
    return str(value if isinstance(value, int | float | str | torch.dtype | None) else id(value))
