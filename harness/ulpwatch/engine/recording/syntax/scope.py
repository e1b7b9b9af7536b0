"""The statements of one function, and the expressions that its variables stand for."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Assignment(NamedTuple):
    """One that `replaces` hides the earlier ones from the rest of its block."""

    value: ast.expr
    block: list[ast.stmt]
    replaces: bool


class Scope:
    def __init__(self, function: Function) -> None:
        self.function = function

    def values(self, name: ast.Name, only_items: bool = False) -> Iterator[ast.expr]:
        """What the variable may hold where it is read. For a list, what was put into it."""
        for value, block, replaces in reversed(self._assignments.get(name.id, ())):
            if (value.end_lineno or 0, value.end_col_offset or 0) <= (name.lineno, name.col_offset):
                if not (only_items and replaces):
                    yield value
                if replaces and block[0].lineno <= name.lineno <= (block[-1].end_lineno or 0):
                    return

    def returned(self) -> list[ast.expr]:
        found = (one for one, _ in statements(self.function.body) if isinstance(one, ast.Return))
        return [one.value for one in found if one.value]

    @cached_property
    def _assignments(self) -> dict[str, list[_Assignment]]:
        found = defaultdict(list)
        for statement, block in statements(self.function.body):
            for target, value, replaces in _stores(statement):
                while isinstance(target, ast.Subscript):
                    # `diff[padding] = 0` leaves less than the difference that `diff` held.
                    target, replaces = target.value, isinstance(value, ast.Constant)
                if isinstance(target, ast.Name):
                    found[target.id].append(_Assignment(value, block, replaces))
        return found


def statements(block: list[ast.stmt]) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """Each with the block that holds it. Those of inner functions and classes are left out."""
    for statement in block:
        yield statement, block
        if not isinstance(statement, Function | ast.ClassDef):
            for inner in blocks(statement):
                yield from statements(inner)


def blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    fields = vars(statement)
    for name in ("body", "orelse", "finalbody"):
        if fields.get(name):
            yield fields[name]
    for clause in fields.get("handlers") or fields.get("cases") or ():
        yield clause.body


def _stores(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            yield from ((*pair, True) for pair in zip(targets, values, strict=True))
        case ast.Assign([ast.Tuple(targets)], value) | ast.Assign(targets, value):
            yield from ((target, value, True) for target in targets)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield target, value, True
        case ast.AugAssign(target, _, value) | ast.For(target, value):
            yield target, value, False
        case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend"), [value])):
            yield target, value, False
