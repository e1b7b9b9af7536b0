"""Follows what a test asserts back to the operation in which two values meet.

In `assert (out - ref).abs().max() < 2 * (low - ref).abs().max()` that is `out - ref`, which has to
be small. `low - ref` is only a yardstick, and arithmetic that no assertion rests on is never seen.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import NamedTuple

from ulpwatch.engine.recording.syntax.marks import (
    SAYS_IT_COMPARES,
    Claim,
    Kind,
    arguments_of,
    callee_of,
)
from ulpwatch.engine.recording.syntax.scope import Scope

Operation = ast.Call | ast.BinOp | ast.Compare
Found = dict[Operation, tuple[Kind, Claim]]

#: Functions and methods that keep their first argument's values.
_CONVERSIONS = frozenset({
    "array", "as_tensor", "asarray", "astype", "bfloat16", "bool", "clone", "contiguous", "cpu",
    "cuda", "dequantize", "detach", "double", "flatten", "float", "half", "int", "item", "list",
    "numpy", "ravel", "reshape", "squeeze", "tensor", "to", "tolist", "view",
})  # fmt: skip
#: Those whose answer grows with their argument's magnitude.
_MAGNITUDES = frozenset({
    "abs", "abs_", "absolute", "fabs", "norm", "pow", "pow_", "square", "square_", "vector_norm",
})  # fmt: skip
#: Those whose answer grows with their argument. Any other function may be the op under test.
_MONOTONIC = _CONVERSIONS | {
    "amax", "amin", "average", "cat", "clamp", "clamp_min", "clip", "count_nonzero", "div", "log",
    "log10", "log2", "mean", "median", "min", "minimum", "nan_to_num",
    "nanmax", "nanmean", "percentile", "quantile", "round", "sqrt", "stack", "std", "sum",
}  # fmt: skip
#: Attributes and functions that say nothing of a tensor's values.
METADATA = frozenset({
    "callable", "data_ptr", "device", "dim", "dtype", "getattr", "hasattr", "isinstance",
    "issubclass", "len", "ndim", "numel", "print", "repr", "shape", "size", "str", "stride", "type",
})  # fmt: skip


class Goal(NamedTuple):
    """What a test wants of a number.

    Attributes:
        zero: Its bound is 0. Then `f(a, b) > 0` only checks a sign, and says nothing of a distance.
        magnitude: Its sign is dropped on the way to the assertion.
        summed: It is summed on that way.
    """

    small: bool
    zero: bool = False
    magnitude: bool = False
    summed: bool = False

    def flipped(self) -> Goal:
        return self._replace(small=not self.small)


class Conditions:
    """Adds the operations that one function's conditions rest on to `found`."""

    def __init__(self, scope: Scope, others: Mapping[str, Scope], found: Found) -> None:
        """`others` are the file's functions, into which a call is followed."""
        self._scope, self._others, self._found = scope, others, found
        self._seen: set[tuple[object, ...]] = set()

    def truth(self, node: ast.expr, wanted: bool, strict: bool = True) -> None:
        """`strict` says that the test fails unless every element has the wanted value."""
        if not self._is_new(node, wanted, strict):
            return
        match node:
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                self.truth(operand, not wanted, strict)
            case ast.BoolOp(op, parts):
                for part in parts:
                    self.truth(part, wanted, strict and isinstance(op, ast.And) == wanted)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                for part in (left, right):
                    self.truth(part, wanted, strict and isinstance(op, ast.BitAnd) == wanted)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]):
                self._equality(node, left, right, isinstance(op, ast.Eq) == wanted, strict)
            case ast.Compare(first, ops, rest):
                for order, left, right in zip(ops, [first, *rest], rest, strict=False):
                    if isinstance(order, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                        is_less = isinstance(order, ast.Lt | ast.LtE) == wanted
                        self.ordering(*((left, right) if is_less else (right, left)))
            case ast.Call():
                self._truth_of_call(node, wanted, strict)
            case _:
                for source in self._sources(node):
                    self.truth(source, wanted, strict)

    def ordering(self, smaller: ast.expr, larger: ast.expr) -> None:
        self.size(smaller, Goal(small=True, zero=_is_zero(larger)))
        self.size(larger, Goal(small=False, zero=_is_zero(smaller)))

    def size(self, node: ast.expr, goal: Goal) -> bool:
        """Whether it found an operation that decides the number."""
        if not self._is_new(node, goal):
            return False
        match node:
            case ast.UnaryOp(ast.USub(), operand):
                return self.size(operand, goal if goal.magnitude else goal.flipped())
            case ast.Compare() | ast.UnaryOp() | ast.BinOp(_, ast.BitAnd() | ast.BitOr()):
                return self._count(node, goal)
            case ast.BinOp():
                return self._size_of_operator(node, goal)
            case ast.Call():
                return self._size_of_call(node, goal)
        return self._sizes(self._sources(node), goal)

    def parameters(self, operation: Operation) -> tuple[str, ...]:
        """The function's two parameters that an operation takes, if it takes two."""
        names = dict.fromkeys(filter(None, map(self._parameter, operands_of(operation))))
        return tuple(names)[:2] if len(names) > 1 else ()

    def _equality(
        self, node: ast.Compare, left: ast.expr, right: ast.expr, equal: bool, strict: bool
    ) -> None:
        if isinstance(right, ast.Constant) and isinstance(right.value, bool):
            self.truth(left, right.value == equal, strict)
        elif _is_zero(right) and self.size(left, Goal(small=equal, zero=True)):
            return
        elif equal and may_be_values(left) and may_be_values(right):
            if strict:
                self._mark(node, "equality", "holds")
            elif not (is_literal(left) or is_literal(right)):  # Or it counts zeros, say.
                self._mark(node, "equality", "near")

    def _truth_of_call(self, call: ast.Call, wanted: bool, strict: bool) -> None:
        name = callee_of(call)
        if name in ("all", "any", "logical_and", "logical_or"):
            for part in operands_of(call):
                self.truth(part, wanted, strict and (name in ("all", "logical_and")) == wanted)
        elif name in _CONVERSIONS:
            for part in _subjects(call):
                self.truth(part, wanted, strict)
        elif name not in METADATA:
            if takes_two(call):
                claim: Claim = "holds" if strict else "near"
                self._mark(call, "predicate", claim if wanted else "differs")
            self._follow(call, (wanted, strict))

    def _count(self, mask: ast.expr, goal: Goal) -> bool:
        """For the number, or the share, of a mask's elements that are true."""
        before = len(self._found)
        self.truth(mask, not goal.small, goal.small and goal.zero)
        return len(self._found) > before

    def _size_of_operator(self, node: ast.BinOp, goal: Goal) -> bool:
        left, right = node.left, node.right
        match node.op:
            case ast.Sub():
                return self._subtraction(node, left, right, goal)
            case ast.Pow():
                return self.size(left, goal._replace(magnitude=True))
            case ast.Div():
                return self.size(left, goal) | self.size(right, goal.flipped())
            case ast.Mult() | ast.MatMult() if ast.dump(left) == ast.dump(right):
                return self.size(left, goal._replace(magnitude=True))
            case ast.Mult() | ast.MatMult():
                is_summed = goal.summed or isinstance(node.op, ast.MatMult)
                has_literal = is_literal(left) or is_literal(right)
                if is_summed and not (goal.small or goal.zero or has_literal):
                    return self._mark(node, "product", "near")
                return has_literal and self._sizes([left, right], goal)  # Or one may be a mask.
            case ast.Add():
                return self._sizes([left, right], goal._replace(magnitude=False))
        return False

    def _subtraction(self, node: Operation, left: ast.expr, right: ast.expr, goal: Goal) -> bool:
        if goal.magnitude:
            return goal.small and self._mark(node, "difference", "near")
        if self.size(left, goal) | self.size(right, goal.flipped()):
            return True
        is_bounded = goal.small and not (goal.zero or is_literal(left) or is_literal(right))
        return is_bounded and self._mark(node, "signed", "near")

    def _size_of_call(self, call: ast.Call, goal: Goal) -> bool:
        name, operands = callee_of(call), operands_of(call)
        if name in _MAGNITUDES:
            return self._sizes(_subjects(call), goal._replace(magnitude=True))
        if name in ("max", "maximum"):
            return self._sizes(operands, goal)
        if name in _MONOTONIC:
            is_summed = goal.summed or name in ("sum", "mean")
            return self._sizes(_subjects(call), goal._replace(summed=is_summed))
        if name in ("sub", "subtract") and len(operands) > 1:
            return self._subtraction(call, operands[-2], operands[-1], goal)
        if name in METADATA:
            return False
        if SAYS_IT_COMPARES.search(name) or name in ("logical_or", "logical_and"):
            return self._count(call, goal)
        found = self._follow(call, goal)
        if takes_two(call) and not goal.zero:
            return self._mark(call, "distance" if goal.small else "score", "near")
        match call.args:
            case [ast.BinOp(_, ast.Sub()) as difference]:  # As in `rms(out - ref)`.
                return self.size(difference, goal._replace(magnitude=True))
        return found

    def _follow(self, call: ast.Call, goal: Goal | tuple[bool, bool]) -> bool:
        """Into what a function of this file returns. Its parameters are seen at the call."""
        if (scope := self._others.get(callee_of(call))) is None:
            return False
        found: Found = {}
        others = {name: one for name, one in self._others.items() if one is not scope}
        inner = Conditions(scope, others, found)
        for value in scope.returned():
            if isinstance(goal, Goal):
                inner.size(value, goal)
            else:
                inner.truth(value, *goal)
        own = {node: mark for node, mark in found.items() if not inner.parameters(node)}
        self._found.update(own)
        return bool(own)

    def _sources(self, node: ast.expr) -> list[ast.expr]:
        """The expressions from which a node takes its values unchanged."""
        match node:
            case ast.Name():
                return list(self._scope.values(node))
            case ast.Subscript(ast.Name() as name, index) if not is_literal(index):
                # What a mask or a slice leaves out of a difference may be unwritten memory.
                return list(self._scope.values(name, only_items=True))
            case (
                ast.Subscript(value, ast.Constant())
                | ast.Attribute(value, "values" | "data" | "T")
                | ast.NamedExpr(_, value)
                | ast.GeneratorExp(value)
                | ast.ListComp(value)
            ):
                return [value]
            case ast.List(values) | ast.Tuple(values):
                return values
            case ast.IfExp(_, first, second):
                return [first, second]
        return []

    def _sizes(self, nodes: list[ast.expr], goal: Goal) -> bool:
        return sum(self.size(node, goal) for node in nodes) > 0

    def _parameter(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                values = list(self._scope.values(node))
                given = self._scope.function.args
                if any(one.arg == name for one in (*given.args, *given.posonlyargs)):
                    return name
                return self._parameter(values[0]) if values else ""
            case ast.Attribute(value, name) if name not in METADATA:
                return self._parameter(value)
            case ast.Call() if callee_of(node) in _CONVERSIONS:
                return next(filter(None, map(self._parameter, _subjects(node))), "")
        return ""

    def _mark(self, node: Operation, kind: Kind, claim: Claim) -> bool:
        self._found.setdefault(node, (kind, claim))
        return True

    def _is_new(self, *visit: object) -> bool:
        """A variable that is used twice in each of many steps would be followed 2ⁿ times."""
        is_new = visit not in self._seen
        self._seen.add(visit)
        return is_new


def operands_of(node: Operation) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node.func, ast.Attribute) and len(node.args) < 2:
        return [node.func.value, *arguments_of(node)]
    return arguments_of(node)


def takes_two(call: ast.Call) -> bool:
    """Whether it may be given two tensors or, if it says that it compares, two of anything."""
    name, operands = callee_of(call), operands_of(call)
    if any(isinstance(one, ast.Starred) for one in operands):
        return bool(name)
    if SAYS_IT_COMPARES.search(name):
        return len(operands) > 1
    return bool(name) and sum(may_be_values(x) and not is_literal(x) for x in operands) > 1


def may_be_values(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float | complex)
        case ast.Subscript(value):
            return may_be_values(value)
        case ast.Attribute(_, name):
            return name not in METADATA
        case ast.Call():
            return callee_of(node) not in METADATA
    return not isinstance(node, ast.JoinedStr | ast.Dict | ast.Set | ast.Lambda)


def is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _is_zero(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value == 0


def _subjects(call: ast.Call) -> list[ast.expr]:
    """Both `x` of `x.abs()` and that of `torch.abs(x)`, since only a run tells the two apart."""
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return [*owner, *call.args[:1]]
