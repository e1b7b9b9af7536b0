"""Reads a piece of Python for what it says, what it names, and what it changes."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterator

#: They stand among a definition's uses for names that it computes as it runs: those of its own
#: module, or of any.
OWN_MODULE, ANY_MODULE = "<own module>", "<any module>"
#: An engine sees what `import_module` finds, so that is not among these.
_FINDS_A_MODULE = frozenset({"__import__", "importorskip"})
#: Methods that change the container that they are called on.
_MUTATORS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
)
_LEFT_OUT = frozenset({"ctx", "kind", "type_comment"})


class Reading:
    """What some syntax trees hold.

    Attributes:
        tokens: All that they say, but for layout, comments and docstrings.
        names: The dotted names that they read. One that a call or an index follows ends there.
        bound: The names that they assign to, and their parameters.
        written: The dotted names whose objects they change, and those that they declare global.
        imports: What each name that they import stands for, as `MODULE:NAME`.
        looked_up: The modules that they get by a call or from `sys.modules`, each as `MODULE:`.
        reads_docs: Whether they read some object's docstring.
    """

    def __init__(self, *nodes: object) -> None:
        self.tokens: list[object] = []
        self.names: set[str] = set()
        self.bound: set[str] = set()
        self.written: set[str] = set()
        self.imports: dict[str, set[str]] = {}
        self.looked_up: set[str] = set()
        self.reads_docs = False
        self._unused: ast.expr | None = None  # The last expression that was a whole statement.
        self._read(nodes)

    @property
    def digest(self) -> str:
        return digest_of(self.tokens)

    def _read(self, nodes: tuple[object, ...]) -> None:
        """With no recursion, as a long sum would exceed Python's limit. It is the hot loop."""
        waiting, tokens = list(nodes), self.tokens
        while waiting:
            node = waiting.pop()
            if type(node) is ast.Name:
                tokens.append(node.id)
                (self.names if type(node.ctx) is ast.Load else self.bound).add(node.id)
            elif type(node) is ast.Constant:
                tokens.append((node.value,))
            elif type(node) is list:
                kept = [one for one in node if not is_docstring(one)]
                tokens.append(len(kept))
                waiting += kept
            elif not isinstance(node, ast.AST):
                tokens.append(node)
            elif type(node) is ast.Attribute and (name := dotted(node)):
                tokens.append(name)
                self.names.add(name)
                self.reads_docs |= "__doc__" in name
                if type(node.ctx) is not ast.Load:
                    self.written.add(name)
            else:
                tokens.append(type(node).__name__)
                waiting += [getattr(node, x) for x in node._fields if x not in _LEFT_OUT]
                if type(node) in _NOTED:
                    self._note(node)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Expr(value):
                self._unused = value
            case ast.Call(ast.Name("globals" | "eval" | "exec")):
                self.looked_up.add(OWN_MODULE)
            case ast.Call(ast.Attribute(_, "__subclasses__")):
                self.looked_up.add(ANY_MODULE)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [module, *_]) if (
                name in _FINDS_A_MODULE and node is not self._unused
            ):
                self.looked_up.add(_module_named(module))
            case ast.Subscript(
                ast.Attribute(ast.Name("sys"), "modules"), module, ast.Load()
            ) | ast.Call(
                ast.Attribute(ast.Attribute(ast.Name("sys"), "modules"), "get"), [module, *_]
            ):
                self.looked_up.add(_module_named(module))
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                self.written.add(_root(owner))
            case ast.Call(ast.Name("setattr"), [owner, *_]):
                self.written.add(_root(owner))
            case ast.Attribute(_, "__doc__"):
                self.reads_docs = True
            case ast.Subscript(owner, _, ast.Store() | ast.Del()) | ast.Attribute(
                owner, _, ast.Store() | ast.Del()
            ):
                self.written.add(_root(owner))
            case ast.AugAssign(ast.Name(name)):
                self.names.add(name)
            case ast.Global(names):
                self.written.update(names)
            case ast.arg(name):
                self.bound.add(name)
            case ast.Import() | ast.ImportFrom():
                for name, origin in imported_by(node):
                    self.imports.setdefault(name, set()).add(origin)


_NOTED = frozenset(
    {
        *(ast.Expr, ast.Call, ast.Attribute, ast.Subscript, ast.AugAssign),
        *(ast.Global, ast.arg, ast.Import, ast.ImportFrom),
    }
)


def digest_of(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def dotted(node: ast.AST) -> str:
    """Such as `torch.nn.Linear`. It is empty for any other kind of expression."""
    parts = []
    while type(node) is ast.Attribute:
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if type(node) is ast.Name else ""


def imported_by(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that it binds, and what that stands for. A relative module keeps its dots."""
    for one in node.names:
        if isinstance(node, ast.ImportFrom):
            yield one.asname or one.name, f"{'.' * node.level}{node.module or ''}:{one.name}"
        elif one.asname:
            yield one.asname, f"{one.name}:"
        else:
            yield (top := one.name.partition(".")[0]), f"{top}:"


def is_docstring(node: object) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant


def _module_named(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(name)) if not name.startswith("."):
            return f"{name}:"
        case ast.Name("__name__"):
            return OWN_MODULE
    return ANY_MODULE


def _root(node: ast.expr) -> str:
    """The dotted name that an expression such as `table[key].rows` starts with."""
    while not (name := dotted(node)) and isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return name
