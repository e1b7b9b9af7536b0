"""Tells a test that expected an error, and got another one, from a test that got none.

Rewording a message or changing an exception's type loses nothing: the op still refuses the input.
"""

from __future__ import annotations

import ast
import linecache
import traceback
from collections.abc import Callable

import pytest


def got_another_error(error: BaseException, is_test_code: Callable[[str], bool]) -> bool:
    """Whether the test failed in a `with …raises(…)` block, or on asserting what that caught."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_test_code(file := frame.f_code.co_filename):
            continue
        try:
            nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
        except SyntaxError:  # The file has changed since it was imported.
            continue
        blocks = [node for node in nodes if isinstance(node, ast.With) and _expects_an_error(node)]
        if any(_covers(block, line) for block in blocks):
            is_complaint = isinstance(error, AssertionError | pytest.fail.Exception)
            in_a_body = any(_covers(one, line) for block in blocks for one in block.body)
            return in_a_body or not is_complaint or error.__context__ is not None
        caught = {
            name for block in blocks for one in block.items for name in _names(one.optional_vars)
        }
        asserts = (node for node in nodes if isinstance(node, ast.Assert) and _covers(node, line))
        if any(caught & _names(node) for node in asserts):
            return True
    return False


def _expects_an_error(block: ast.With) -> bool:
    calls = (item.context_expr for item in block.items if isinstance(item.context_expr, ast.Call))
    return any("raises" in ast.unparse(call).partition("(")[0].lower() for call in calls)


def _covers(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _names(node: ast.AST | None) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)} if node else set()
