"""Gives the functions of the tests their rewritten code, in place, whatever has wrapped them."""

from __future__ import annotations
import __future__

import ast
import gc
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType

from ulpwatch.engine.recording.rewriting import watched
from ulpwatch.engine.testing.variants.inputs import Inputs, is_shared_input
from ulpwatch.engine.testing.variants.rewriting import HOOKS, is_compiled, rewritten


class Functions:
    """The code stays rewritten. Until an input is varied, it does just what it did before."""

    def __init__(self, inputs: Inputs, is_test_code: Callable[[str], bool]) -> None:
        self._inputs, self._definitions = inputs, cache(_definitions)
        self._waiting: dict[int, list[FunctionType]] = defaultdict(list)
        gc.unfreeze()  # Or the objects of collection would not be listed.
        for one in gc.get_objects():
            if type(one) is FunctionType and is_test_code(one.__code__.co_filename):
                self._waiting[id(one.__code__)].append(one)
        gc.freeze()

    def rewrite(self, codes: Iterable[CodeType]) -> bool:
        """Whether any of them was rewritten only now."""
        due = [self._waiting.pop(id(code)) for code in codes if id(code) in self._waiting]
        return sum(map(self._rewrite, due)) > 0

    def _rewrite(self, functions: list[FunctionType]) -> bool:
        """The functions have one code, as when a decorator has copied a test."""
        code, module_globals = functions[0].__code__, functions[0].__globals__
        node = self._definitions(code.co_filename).get(code.co_firstlineno)
        if node is None or node.name != code.co_name or is_compiled(node):
            return False
        names = {name for one in _nested(code) for name in one.co_names}
        shared = {name for name in names if is_shared_input(module_globals.get(name))}
        tree: ast.stmt = rewritten(node, code.co_name.lstrip("_").startswith("test"), shared)
        for owner in reversed(code.co_qualname.split(".")[:-1]):  # For `super()` and private names.
            tree = ast.copy_location(ast.ClassDef(owner, [], [], [tree], []), tree)
        flags = code.co_flags & __future__.annotations.compiler_flag
        module = compile(ast.Module([tree], []), code.co_filename, "exec", flags, dont_inherit=True)
        new = next(one for one in _nested(module) if one.co_qualname == code.co_qualname)
        if new.co_freevars != code.co_freevars:
            return False
        for function in functions:
            function.__globals__[HOOKS], function.__code__ = self._inputs, new
        return True


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for one in code.co_consts:
        if isinstance(one, CodeType):
            yield from _nested(one)


def _definitions(file: str) -> dict[int, ast.FunctionDef]:
    """A file's functions and methods by their first line. Inner functions go with the outer one."""
    try:
        waiting: list[ast.AST] = [watched(ast.parse("".join(linecache.getlines(file))))]
    except SyntaxError:  # The file has changed since it was imported.
        return {}
    found = {}
    for node in waiting:
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(one.lineno for one in node.decorator_list)])] = node
        elif not isinstance(node, ast.expr | ast.AsyncFunctionDef):
            waiting += ast.iter_child_nodes(node)
    return found
