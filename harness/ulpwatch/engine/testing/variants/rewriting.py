"""Rewrites a function of the tests, so that each input which it states passes through a hook.

The hooks are the methods of `inputs.Inputs`. Working on the syntax tree serves pytest's parameters,
unittest's and Hypothesis's alike, and gives each input the name that its test calls it by.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from typing import Any

from ulpwatch.engine.recording.rewriting import HOOK
from ulpwatch.project.sources import TOLERANCE

#: The global that holds the hooks. No name in a test can be spelt so.
HOOKS = "@inputs"

_DRAWS = re.compile(
    r"rand(n|int|perm)?(_like)?|(normal|uniform|bernoulli)_?|make_tensor|from_numpy"
)
_FILLS = re.compile(r"(ones|zeros|full)(_like)?|arange|linspace|eye|(as_)?tensor")
#: The arguments of these are data, or the numbers of dimensions, and no sizes.
_TAKES_NO_SIZES = re.compile(
    r"(as_)?tensor|(as)?array|permute|transpose|movedim|swap(axes|dims)|(un)?squeeze|flatten|size"
    r"|manual_seed|seed"
)
_NO_INPUT = re.compile(
    r"_*(self|cls|request|device|seed|requires_grad|retain_graph|create_graph|msg|match|equal_nan"
    r"|(expect|ref|check|raise|err|thresh)\w*)",
    re.IGNORECASE,
)
#: Changing such a flag could reach the network, or a user's files.
_HAS_EFFECTS = re.compile(
    r"pretrained|download|offline|local_files|remote|push|upload|force|overwrite|dry_?run|delete"
    r"|remove|clean|save|write|update|regenerate|shell",
    re.IGNORECASE,
)
_EXPECTS_AN_ERROR = re.compile(r"raises|warns|deprecated_call", re.IGNORECASE)
_COMPILED = re.compile(r"jit|script|autotune")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_ORDERING_CALL = re.compile(r"assert(Less|Greater|AlmostEqual)\w*|approx")


def rewritten(
    function: ast.FunctionDef, is_a_test: bool, shared: Collection[str]
) -> ast.FunctionDef:
    """`shared` names the globals that are inputs. A helper's options are its own, and stay."""
    rewriter = _Rewriter(is_a_test, shared, "" if is_a_test else function.name)
    body = [rewriter.visit(statement) for statement in function.body]
    arguments = (one.arg for one in (*function.args.args, *function.args.kwonlyargs))
    given = [
        ast.Assign([ast.Name(name, ast.Store())], _hook("named", name, ast.Name(name, ast.Load())))
        for name in arguments
        if is_a_test and _is_an_input(name)
    ]
    function.body = [*(ast.copy_location(one, body[0]) for one in given), *body]
    return ast.fix_missing_locations(function)


def is_compiled(function: ast.FunctionDef) -> bool:
    """Whether it is a kernel, or TorchScript, which cannot call a hook."""
    return any(
        _COMPILED.search(ast.unparse(one).partition("(")[0]) for one in function.decorator_list
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self, is_a_test: bool, shared: Collection[str], unnamed: str) -> None:
        """A tensor that is given no name is called `unnamed`, or else after what made it."""
        self._is_a_test, self._shared, self._unnamed = is_a_test, shared, unnamed
        self._target = ""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if is_compiled(node) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        names, values = [target], [node.value]
        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
            names, values = target.elts, node.value.elts
        if len(names) != len(values):
            return self.generic_visit(node)
        made = [self._assigned(name, value) for name, value in zip(names, values, strict=True)]
        if isinstance(node.value, ast.Tuple) and values is node.value.elts:
            node.value.elts = made
        else:
            node.value = made[0]
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_input = node.id in self._shared and isinstance(node.ctx, ast.Load)
        return _around(node, "shared", node.id) if is_input and _is_an_input(node.id) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_of_self = isinstance(node.value, ast.Name) and node.value.id == "self"
        if is_of_self and isinstance(node.ctx, ast.Load) and _is_an_input(node.attr):
            return _around(node, "of_class", node.attr, ast.Name("self", ast.Load()))
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return _around(node, "number", None) if _is_a_count(node) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        node.value = self.visit(node.value)  # An index is no size.
        return node

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.AST:
        node.elts = self._as_shape(node.elts)
        return node

    visit_List = visit_Tuple

    def visit_Match(self, node: ast.Match) -> ast.AST:
        return node  # A pattern cannot hold a call.

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = _callee(node)
        if isinstance(function := _function(node), ast.Attribute):
            function.value = self.visit(function.value)
        elif isinstance(function, ast.Call):  # As in `Layer(128)(x)`.
            function.args = list(map(self.visit, function.args))
        makes = (
            "drawn" if _DRAWS.fullmatch(callee) else "filled" if _FILLS.fullmatch(callee) else ""
        )
        if not _TAKES_NO_SIZES.fullmatch(callee):
            is_shape = makes or callee in ("view", "reshape", "expand", "repeat")
            node.args = self._as_shape(node.args) if is_shape else list(map(self.visit, node.args))
        for keyword in node.keywords:
            is_option = self._is_a_test and not makes and isinstance(keyword.value, ast.Constant)
            keyword.value = self.visit(keyword.value)
            if is_option and keyword.arg and _is_an_input(keyword.arg):
                keyword.value = _around(keyword.value, "option", keyword.arg)
        return _around(node, makes, self._target or self._unnamed or callee) if makes else node

    def visit_With(self, node: ast.With) -> ast.AST:
        calls = [one.context_expr for one in node.items if isinstance(one.context_expr, ast.Call)]
        expects = any(_EXPECTS_AN_ERROR.search(_callee(call)) for call in calls)
        self.generic_visit(node)
        if expects:
            node.items.insert(0, ast.withitem(ast.copy_location(_hook("expecting_an_error"), node)))
        return node

    def visit_Assert(self, node: ast.Assert | ast.Expr) -> ast.AST:
        """A test goes on past a missed tolerance, so that two commits make the same comparisons."""
        is_ordering = any(map(_is_an_ordering, ast.walk(node)))
        self.generic_visit(node)
        stop = ast.If(_hook("must_stop", is_ordering), [ast.Raise()], [])
        handler = ast.ExceptHandler(ast.Name("AssertionError", ast.Load()), None, [stop])
        passed = ast.Expr(_hook("passed"))
        return ast.copy_location(ast.Try([node], [handler], [passed], []), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return self.visit_Assert(node) if isinstance(node.value, ast.Call) else node

    def _assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        name = getattr(target, "id", None) or getattr(target, "attr", "")
        if name and _is_a_literal(value):
            hook = "named" if self._is_a_test else "of_helper"
            return _around(value, hook, name) if _is_an_input(name) else value
        outer, self._target = self._target, name
        made: ast.expr = self.visit(value)
        self._target = outer
        return made

    def _as_shape(self, elements: list[ast.expr]) -> list[ast.expr]:
        """Each number is told its place, counted from the start and from the end."""
        return [
            _around(one, "number", (index, index - len(elements)))
            if _is_a_count(one)
            else self.visit(one)
            for index, one in enumerate(elements)
        ]


def _hook(method: str, *arguments: Any) -> ast.Call:
    callee = ast.Attribute(ast.Name(HOOKS, ast.Load()), method, ast.Load())
    nodes = [one if isinstance(one, ast.expr) else ast.Constant(one) for one in arguments]
    return ast.Call(callee, nodes, [])


def _around(node: ast.expr, method: str, *arguments: Any) -> ast.expr:
    return ast.copy_location(_hook(method, *arguments, node), node)


def _function(call: ast.Call) -> ast.expr:
    """What the source calls, which the recorder may have routed through its own hook."""
    match call.func:
        case ast.Call(ast.Attribute(ast.Name(name)), [function, _]) if name == HOOK:
            return function
    return call.func


def _callee(call: ast.Call) -> str:
    function = _function(call)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_an_input(name: str) -> bool:
    return not (TOLERANCE.search(name) or _HAS_EFFECTS.search(name) or _NO_INPUT.fullmatch(name))


def _is_a_count(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0


def _is_a_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.List):
        return bool(node.elts) and all(map(_is_a_count, node.elts))
    is_of_torch = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "torch"
    return is_of_torch or isinstance(node, ast.Constant)


def _is_an_ordering(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return any(isinstance(one, _ORDERINGS) for one in node.ops)
    return isinstance(node, ast.Call) and bool(_ORDERING_CALL.fullmatch(_callee(node)))
