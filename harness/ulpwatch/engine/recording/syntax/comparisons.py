"""Finds the operations in which a file's tests, or a helper that they call, compare two values."""

from __future__ import annotations

import ast
import dis
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from types import CodeType

from ulpwatch.engine.recording.syntax.conditions import METADATA, Conditions, Found, takes_two
from ulpwatch.engine.recording.syntax.marks import SAYS_IT_COMPARES, callee_of
from ulpwatch.engine.recording.syntax.scope import Function, Scope, blocks, statements

#: Numba and its like read a function's bytecode, and could not compile a call of the recorder.
_COMPILES = re.compile(r"jit|vectorize|kernel|prim_func")
_RAISES = dis.opmap["RAISE_VARARGS"]


def comparisons_in(tree: ast.Module) -> Found:
    scopes = [Scope(function) for function in _functions(tree.body)]
    by_name = {scope.function.name: scope for scope in scopes}
    found: Found = {}
    for scope in scopes:
        _read(scope.function.body, Conditions(scope, by_name, found), found)
    return found


@cache
def compared_parameters(code: CodeType, by_its_answer: bool) -> tuple[str, ...]:
    """The two parameters whose closeness a function asserts, or else gives as its answer."""
    if not (by_its_answer or _RAISES in code.co_code[::2] or _names_a_comparison(code)):
        return ()
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, IndexError):
        return ()
    if not isinstance(function, Function):
        return ()
    found: Found = {}
    scope = Scope(function)
    conditions = Conditions(scope, {}, found)
    _read(function.body, conditions, found)
    if by_its_answer:
        for value in scope.returned():
            conditions.truth(value, True)
    for node, (kind, claim) in found.items():
        is_any_call = isinstance(node, ast.Call) and kind in ("check", "predicate")
        if claim == "differs" or (is_any_call and not SAYS_IT_COMPARES.search(callee_of(node))):  # type: ignore[arg-type]
            continue
        if pair := conditions.parameters(node):
            return pair
    return ()


def _names_a_comparison(code: CodeType) -> bool:
    return any(map(SAYS_IT_COMPARES.search, code.co_names))


def _functions(block: list[ast.stmt]) -> Iterator[Function]:
    for statement, _ in statements(block):
        if isinstance(statement, Function | ast.ClassDef):
            names = (x.func if isinstance(x, ast.Call) else x for x in statement.decorator_list)
            if any(_COMPILES.search(getattr(x, "attr", getattr(x, "id", ""))) for x in names):
                continue
            if isinstance(statement, Function):
                yield statement
            yield from _functions(statement.body)


def _read(block: list[ast.stmt], conditions: Conditions, found: Found, holds: bool = True) -> None:
    """`holds` is false where the test expects an exception."""
    for statement in block:
        match statement:
            case ast.Assert(test):
                conditions.truth(test, holds)
            case ast.Expr(ast.Call() as call):
                _read_call(call, conditions, found, holds)
            case ast.If(test, body, orelse) if _fails(body) != _fails(orelse):
                conditions.truth(test, _fails(orelse) == holds)
        if not isinstance(statement, Function | ast.ClassDef):
            for inner in blocks(statement):
                _read(inner, conditions, found, holds and not _expects_an_exception(statement))


def _read_call(call: ast.Call, conditions: Conditions, found: Found, holds: bool) -> None:
    match callee_of(call), call.args:
        case "assertTrue" | "assert_" | "_assert", [condition, *_]:
            conditions.truth(condition, holds)
        case "assertFalse", [condition, *_]:
            conditions.truth(condition, not holds)
        case "assertLess" | "assertLessEqual" | "assert_array_less", [smaller, larger, *_]:
            conditions.ordering(*((smaller, larger) if holds else (larger, smaller)))
        case "assertGreater" | "assertGreaterEqual", [larger, smaller, *_]:
            conditions.ordering(*((smaller, larger) if holds else (larger, smaller)))
        case name, _ if name not in METADATA and takes_two(call):
            is_negated = re.match(r"_*assert_?not", name, re.IGNORECASE)
            found[call] = "check", "holds" if holds and not is_negated else "differs"


def _fails(block: list[ast.stmt]) -> bool:
    match block[-1:]:
        case [ast.Raise() | ast.Assert(ast.Constant(False))]:
            return True
        case [ast.Expr(ast.Call() as call)]:
            return callee_of(call) == "fail"
    return False


def _expects_an_exception(statement: ast.stmt) -> bool:
    managers = (item.context_expr for item in getattr(statement, "items", ()))
    return any(isinstance(x, ast.Call) and "raises" in callee_of(x).lower() for x in managers)
