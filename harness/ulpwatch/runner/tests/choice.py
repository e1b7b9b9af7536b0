"""Chooses a few cheap and distinct calls of each op, by counts alone. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ulpwatch.reach import OpCalls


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
_SPARE_TESTS = 2


@dataclass(frozen=True)
class Choice:
    """The calls of one op to check.

    Attributes:
        tests: Those that make them, in the order in which to try them.
        calls: How many to check. Further tests stand in for one whose call cannot be checked.
        left_out: Why none is to be checked after all.
    """

    op: str
    tests: tuple[str, ...]
    calls: int
    left_out: str = ""


def choose(reached: Mapping[str, Mapping[str, OpCalls]], is_deep: bool) -> list[Choice]:
    """`reached` has the ops of each test. The choices come in the order of their first tests."""
    bounds = _DEEP if is_deep else _QUICK
    by_op: dict[str, dict[str, OpCalls]] = {}
    for test, its_ops in reached.items():
        for op, reach in its_ops.items():
            by_op.setdefault(op, {})[test] = reach
    ranked = {op: _ranked(op, tests, bounds) for op, tests in by_op.items()}
    cheapest = sorted(ranked.values(), key=lambda one: (_cost(by_op[one.op][one.tests[0]]), one.op))
    further = [(n, one.op) for one in cheapest[: bounds.ops] for n in range(1, one.calls)]
    if not is_deep:  # Each op's second call comes before any third.
        further.sort(key=lambda pair: pair[0])
        del further[_FURTHER_CALLS + len(reached) // _TESTS_PER_CALL :]
    counts = Counter(op for _, op in further)
    chosen = [replace(one, calls=1 + counts[one.op]) for one in cheapest[: bounds.ops]]
    too_many = f"only the {bounds.ops} cheapest ops are checked"
    chosen += (replace(one, left_out=too_many) for one in cheapest[bounds.ops :])
    return sorted(chosen, key=lambda one: (one.tests[0], one.op))


def _ranked(op: str, tests: Mapping[str, OpCalls], bounds: _Bounds) -> Choice:
    """The cheapest test, and then each one that shows a kernel or a dtype that none before did."""

    def order(test: str) -> tuple[object, ...]:
        reach = tests[test]
        return not reach.traits, reach.traces, "gradient" not in reach.traits, _cost(reach), test

    small = sorted((test for test in tests if tests[test].elements <= bounds.elements), key=order)
    if not small:
        return Choice(op, (min(tests, key=order),), 1, "every call of it is too large to check")
    distinct, shown = list[str](), set[str]()
    for test in small:
        if not (distinct and shown.issuperset(tests[test].traits)):
            distinct.append(test)
            shown.update(tests[test].traits)
    del distinct[bounds.calls :]
    spare = [test for test in small if test not in distinct][:_SPARE_TESTS]
    return Choice(op, (*distinct, *spare), len(distinct))


def _cost(reach: OpCalls) -> int:
    """It is coarse, so that a small change to the package seldom changes the choice."""
    return reach.elements.bit_length()
