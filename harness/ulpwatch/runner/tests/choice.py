"""Chooses a few cheap and distinct calls of each op, by counts alone. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ulpwatch.names import file_of_test
from ulpwatch.protocol import Reach


@dataclass(frozen=True)
class _Bounds:
    """How much is checked at one depth.

    Attributes:
        calls: For each op.
        elements: In all the arguments of the kernels that a test reaches through the op.
        ops: Those that come first, from the cheapest, are checked at all.
    """

    calls: int
    elements: int
    ops: int


_QUICK = _Bounds(calls=3, elements=2**24, ops=200)
_DEEP = _Bounds(calls=8, elements=2**28, ops=1000)
#: At `quick`, a project gets this many calls beyond each op's first, and one for so many tests.
_FURTHER_CALLS, _TESTS_PER_CALL = 12, 50


@dataclass(frozen=True)
class Choice:
    """One test's call of an op. `left_out` says why it is not to be checked after all."""

    op: str
    test: str
    modes: tuple[str, ...]
    left_out: str = ""


def choose(
    reached: Mapping[str, Mapping[str, Reach]], modes: tuple[str, ...], is_deep: bool
) -> list[Choice]:
    """`reached` has the ops of each test. The choices come file by file.

    Tracing takes far longer than a call does, so at `quick` only an op's first call is traced.
    """
    bounds = _DEEP if is_deep else _QUICK
    by_op: dict[str, dict[str, Reach]] = {}
    for test, its_ops in reached.items():
        for op, reach in its_ops.items():
            by_op.setdefault(op, {})[test] = reach
    ranked = {op: _distinct(tests, bounds) for op, tests in by_op.items()}
    ops = sorted(ranked, key=lambda op: (_cost(by_op[op][ranked[op][0]]), op))
    chosen, further = [], []
    for number, op in enumerate(ops):
        first, *others = ranked[op]
        if by_op[op][first].elements > bounds.elements:
            chosen.append(Choice(op, first, modes, "every call of it is too large to check"))
        elif number >= bounds.ops:
            chosen.append(Choice(op, first, modes, f"only {bounds.ops} ops are checked"))
        else:
            chosen.append(Choice(op, first, modes))
            further += [(turn, number, op, test) for turn, test in enumerate(others)]
    if not is_deep:
        further = sorted(further)[: _FURTHER_CALLS + len(reached) // _TESTS_PER_CALL]
        modes = tuple(mode for mode in modes if mode == "eager")
    chosen += (Choice(op, test, modes) for _, _, op, test in further)
    return sorted(chosen, key=lambda one: (file_of_test(one.test), one.test, one.op))


def _distinct(tests: Mapping[str, Reach], bounds: _Bounds) -> list[str]:
    """The cheapest test, and then each one that shows a kernel or a dtype that none before did."""

    def order(test: str) -> tuple[object, ...]:
        reach = tests[test]
        is_large = reach.elements > bounds.elements
        return is_large, not reach.traits, "gradient" not in reach.traits, _cost(reach), test

    first, *others = sorted(tests, key=order)
    found, shown = [first], set(tests[first].traits)
    for test in others:
        if tests[test].elements <= bounds.elements and not shown.issuperset(tests[test].traits):
            found.append(test)
            shown.update(tests[test].traits)
    return found[: bounds.calls]


def _cost(reach: Reach) -> int:
    """It is coarse, so that a small change to the package seldom changes the choice."""
    return reach.elements.bit_length()
