"""Finds the statements that compare and then drop the answer.

It only reads the tests' source, so it also finds them in a test that is skipped on this machine.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ulpwatch.report import Result, Weakness

#: In these libraries, and as methods of a tensor, they give an answer and never raise.
_COMPARISONS = {"allclose", "isclose", "equal", "array_equal"}
_LIBRARIES = {"torch", "numpy", "math"}
#: A comparison in such a block, or in a `try`, may be there only to see whether it raises or warns.
_EXPECTS = re.compile(r"raises|warns", re.IGNORECASE)
_LONGEST_SOURCE = 120


def with_dropped_answers(results: Sequence[Result], root: Path) -> tuple[Result, ...]:
    """The first result of each file of tests gets those of the whole file."""
    first = {result.check: result for result in reversed(results) if result.node_id}
    # A result that is carried over has them already, as its file has not changed.
    found = {one.key: tuple(_in_file(root, file)) for file, one in first.items() if not one.carried}
    return tuple(
        replace(result, audit=(*found[result.key], *result.audit))
        if found.get(result.key)
        else result
        for result in results
    )


def _in_file(root: Path, file: str) -> Iterator[Weakness]:
    try:
        tree = ast.parse((root / file).read_bytes())
    except (OSError, SyntaxError, ValueError):  # A folder, a doctest or an installed file.
        return
    statements = list(_statements(tree))
    imported = dict(pair for statement in statements for pair in _imports(statement))
    for statement in statements:
        if isinstance(statement, ast.Expr) and _compares(statement.value, imported):
            reason, advice = "its answer is dropped", "put `assert` before it"
        elif isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Tuple):
            reason, advice = "it asserts a tuple, which is always true", "remove the parentheses"
        else:
            continue
        source = ast.unparse(statement)
        yield Weakness(
            file=file,
            line=statement.lineno,
            kind="dropped",
            source=source[:_LONGEST_SOURCE] + ("…" if source[_LONGEST_SOURCE:] else ""),
            reason=reason,
            advice=advice,
        )


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr):
            continue
        yield node
        if isinstance(node, ast.With) and _EXPECTS.search(" ".join(map(ast.unparse, node.items))):
            continue
        tried = node.body if isinstance(node, ast.Try) and node.handlers else []
        yield from (x for x in _statements(node) if not (isinstance(x, ast.Expr) and x in tried))


def _imports(statement: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that it binds, with the dotted name of what that is."""
    if isinstance(statement, ast.Import):
        yield from ((one.asname or one.name.partition(".")[0], one.name) for one in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        yield from ((one.asname or one.name, f"{module}.{one.name}") for one in statement.names)


def _compares(node: ast.expr, imported: dict[str, str]) -> bool:
    """A project's own `allclose` may assert, so only the libraries' functions count."""
    match node:
        case ast.Compare():
            return True
        case ast.Tuple([first, ast.Constant(str()) | ast.JoinedStr()]):  # With its message.
            return _compares(first, imported)
        case ast.Call(ast.Attribute(inner, "all" | "item"), []) | ast.Call(
            ast.Attribute(_, "all") | ast.Name("all"), [inner]
        ):
            return _compares(inner, imported)
        case ast.Call(ast.Name(name)):
            library, _, function = imported.get(name, "").partition(".")
            return library in _LIBRARIES and function in _COMPARISONS
        case ast.Call(ast.Attribute(ast.Name(owner), name)) if owner in imported:
            return name in _COMPARISONS and imported[owner].partition(".")[0] in _LIBRARIES
        case ast.Call(ast.Attribute(_, name), [_]):  # A helper's method would take both sides.
            return name in ("allclose", "isclose")
    return False
