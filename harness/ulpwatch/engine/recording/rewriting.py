"""Imports test code with each of its comparisons routed through the recorder.

`a - b` becomes `hook.operator("-", mark)(a, b)`, and `f(a, b)` becomes `hook.call(f, mark)(a, b)`.
The package itself is imported as it is, so it runs at its own speed.
"""

from __future__ import annotations

import ast
import builtins
import zlib
from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ulpwatch.engine.recording.syntax.comparisons import comparisons_in
from ulpwatch.engine.recording.syntax.conditions import Found, Operation, operands_of
from ulpwatch.engine.recording.syntax.marks import Mark, label_of_call, short

#: No source can name it.
HOOK = "@ulpwatch"
_SYMBOLS = {ast.Sub: "-", ast.Mult: "*", ast.MatMult: "@", ast.Eq: "==", ast.NotEq: "!="}
_get_code = SourceFileLoader.get_code


def watched(
    tree: ast.Module, source: bytes | None = None, path: str | None = None, config: Any = None
) -> ast.Module:
    """Changes the tree in place. With its `source`, pytest rewrites its asserts too."""
    found = comparisons_in(tree)
    marks = {node: str(Mark(*found[node], _label(node))) for node in found}
    if source is not None:
        _explain_asserts(tree, found, marks, (path, config, source))
    for node, mark in marks.items():
        _route(node, mark)
    if marks:  # A function that cloudpickle sends elsewhere takes its globals along, not builtins.
        at = next(n for n, one in enumerate(tree.body) if not _must_come_first(one))
        binding = ast.ImportFrom("builtins", [ast.alias(HOOK)], 0)
        tree.body.insert(at, ast.fix_missing_locations(binding))
    return tree


def watch_imports(hook: object, is_test_code: Callable[[str], bool]) -> None:
    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return _get_code(_Loader(name, loader.path) if is_test_code(loader.path) else loader, name)

    setattr(builtins, HOOK, hook)
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def watch_pytests_imports(is_test_code: Callable[[str], bool]) -> None:
    """Pytest has a loader of its own for the files whose asserts it explains."""
    from _pytest.assertion.rewrite import AssertionRewritingHook

    original = AssertionRewritingHook.exec_module

    def exec_module(self: AssertionRewritingHook, module: ModuleType) -> None:
        __tracebackhide__ = True
        spec = module.__spec__
        if spec and spec.origin and is_test_code(spec.origin):
            code = _get_code(_Loader(spec.name, spec.origin, self.config), spec.name)
            exec(code or "", vars(module))
        else:
            original(self, module)

    AssertionRewritingHook.exec_module = exec_module  # type: ignore[method-assign]


class _Loader(SourceFileLoader):
    """Caches its bytecode beside Python's own, under another name."""

    def __init__(self, name: str, path: str, config: Any = None) -> None:
        super().__init__(name, path)
        self._config = config

    def source_to_code(self, data: Any, path: Any, *_: Any, **__: Any) -> CodeType:  # type: ignore[override]
        tree = watched(ast.parse(data, path), data if self._config else None, path, self._config)
        return compile(tree, path, "exec", dont_inherit=True)

    def path_stats(self, path: str) -> dict[str, Any]:
        """A hash stands in for the time, which misses an edit within a second and an upgrade."""
        source = self.get_data(path)
        return {"mtime": zlib.crc32(source, _version(bool(self._config))), "size": len(source)}

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._renamed(path))

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        super().set_data(self._renamed(path), data, **options)

    def _renamed(self, path: str) -> str:
        suffix = "-ulpwatch-pytest.pyc" if self._config else "-ulpwatch.pyc"
        return path.removesuffix(".pyc") + suffix if path.endswith(".pyc") else path


@cache
def _version(with_pytest: bool) -> int:
    files = [Path(__file__), *sorted(Path(__file__).with_name("syntax").glob("*.py"))]
    if with_pytest:
        from _pytest.assertion import rewrite

        files.append(Path(rewrite.__file__))
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def _explain_asserts(
    tree: ast.Module, found: Found, marks: dict[Operation, str], arguments: Any
) -> None:
    """Pytest goes first, so that its messages do not show the hook. Its copies get the marks."""
    from _pytest.assertion.rewrite import AssertionRewriter

    class Rewriter(AssertionRewriter):
        def visit(self, node: Any) -> Any:
            result = super().visit(node)
            if node in found and self.statements:
                copy: Any = getattr(self.statements[-1], "value", None)
                if type(copy) is type(node):
                    marks[copy] = marks[node]
            return result

    Rewriter(*arguments).run(tree)


def _route(node: Operation, mark: str) -> None:
    """It changes the node itself, as finding its parent would take a walk of the whole tree."""
    if isinstance(node, ast.Call):
        node.func = _hook(node, "call", node.func, mark)
        return
    function = _hook(node, "operator", ast.copy_location(ast.Constant(_symbol(node)), node), mark)
    vars(node).update(func=function, args=operands_of(node), keywords=[])
    node.__class__ = ast.Call  # type: ignore[assignment]


def _hook(at: ast.expr, method: str, subject: ast.expr, mark: str) -> ast.Call:
    name = ast.copy_location(ast.Name(HOOK, ast.Load()), at)
    function = ast.copy_location(ast.Attribute(name, method, ast.Load()), at)
    text = ast.copy_location(ast.Constant(mark), at)
    return ast.copy_location(ast.Call(function, [subject, text], []), at)


def _label(node: Operation) -> str:
    if isinstance(node, ast.Call):
        return label_of_call(node)
    return f" {_symbol(node)} ".join(map(short, operands_of(node)))


def _symbol(node: ast.BinOp | ast.Compare) -> str:
    return _SYMBOLS[type(node.op if isinstance(node, ast.BinOp) else node.ops[0])]


def _must_come_first(statement: ast.stmt) -> bool:
    """A docstring, or an import from `__future__`."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or getattr(statement, "module", "") == "__future__"
