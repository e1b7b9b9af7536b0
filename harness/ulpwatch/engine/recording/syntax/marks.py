"""What the source says of an operation whose two operands a test may be comparing."""

from __future__ import annotations

import ast
import re
from functools import cache
from typing import Literal, NamedTuple, cast

#: - check: a call that stands alone, as `assert_close(a, b)` does.
#: - predicate: a call whose answer is taken for a truth value.
#: - distance, score: a call whose answer has to be small, or large.
#: - difference: a subtraction whose magnitude has to be small. A signed one keeps its sign.
#: - product: one whose sum has to be large, as in a cosine.
Kind = Literal[
    "check", "predicate", "distance", "score", "equality", "difference", "signed", "product"
]
#: What the test wants: that the comparison holds in every element, that the sides are near each
#: other by a rule of its own, or that they differ.
Claim = Literal["holds", "near", "differs"]

#: Names by which a function says that it compares, which is all that a builtin can show.
SAYS_IT_COMPARES = re.compile(
    r"(assert|check|all|is)\w*close|^(array_)?(equal|eq)$|^_*assert(?!\w*not)\w*equal", re.I
)
_LONGEST_ARGUMENT = 40


class Mark(NamedTuple):
    """`label` is the operation's text, which names the assertion."""

    kind: Kind
    claim: Claim
    label: str

    def __str__(self) -> str:
        return " ".join(self)


@cache
def parse_mark(text: str) -> Mark:
    kind, claim, label = text.split(" ", 2)
    return Mark(cast(Kind, kind), cast(Claim, claim), label)


def callee_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """All but the tolerances."""
    return [*call.args, *(k.value for k in call.keywords if "tol" not in (k.arg or ""))]


def label_of_call(call: ast.Call, unnamed: str = "") -> str:
    """The function's name and its first two arguments."""
    callee, arguments = callee_of(call) or unnamed, arguments_of(call)
    is_method = isinstance(call.func, ast.Attribute) and re.search("close|^eq|^sub|dist", callee)
    if len(arguments) == 1 and is_method:  # As in `out.allclose(expected)`.
        arguments.insert(0, cast(ast.Attribute, call.func).value)
    return f"{callee}({', '.join(map(short, arguments[:2]))})"


def short(node: ast.expr) -> str:
    text = node.id if isinstance(node, ast.Name) else ast.unparse(node)
    return text if len(text) <= _LONGEST_ARGUMENT else text[: _LONGEST_ARGUMENT - 1] + "…"
