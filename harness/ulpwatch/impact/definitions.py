"""Splits a Python file into its definitions, and into what else importing it does."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ulpwatch.impact.syntax import Reading, digest_of, dotted, imported_by, is_docstring
from ulpwatch.reach import Definition, DefinitionKind, Module

#: It stands among the uses of a test that reads docstrings or source, which no digest covers.
ANY_TEXT = "<any text>"

#: A function with only these decorators is seen to run whenever it is used.
_TRANSPARENT = re.compile(
    r"(.*\.)?(staticmethod|classmethod|property|setter|abstractmethod|overload|override|final|wraps"
    r"|no_grad|inference_mode|custom_fwd|custom_bwd|once_differentiable|custom_op|triton_op"
    r"|register_(fake|kernel|vmap)|impl|check|benchmark|fixture|parametrize|given|settings|mark\.\w+)"
)
#: These decorators change nothing but what they decorate.
_CONTAINED = re.compile(
    r"(pytest\.)?mark\..*|(.*\.)?(check|benchmark|parametrize|given|settings|skip\w*|jit|\w*autotune"
    r"|disable|compile|script|heuristics|cache|lru_cache|cached_property|contextmanager|dataclass|staticmethod|classmethod"
    r"|property|setter|abstractmethod|overload|override|final|wraps|no_grad|inference_mode"
    r"|custom_fwd|custom_bwd|once_differentiable)"
)
#: Calls that only make a value.
_PURE = re.compile(
    r"(math|operator|itertools|typing|os\.path|(pytest\.)?mark)\..*|re\.compile"
    r"|bool|dict|float|frozenset|int|len|list|max|min|range|set|sorted|str|tuple|zip"
    r"|(.*\.)?(TypeVar|ParamSpec|namedtuple|partial|field|auto|getLogger|Path|Config|constexpr)"
    r"|pytest\.param|torch\.(device|tensor|finfo|iinfo|arange|zeros|ones)"
)
#: A draw moves all later ones, unless it is in a file of tests, which each start from a seed.
_DRAWS = re.compile(r"torch\.rand(n|int|perm)?")
_COLLECTING = frozenset({"dict", "list", "tuple", "set", "sorted", "range"})
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Container = ast.Dict | ast.List | ast.Tuple | ast.Set | ast.DictComp | ast.ListComp


@dataclass
class _Binding:
    """One statement that binds a name."""

    kind: DefinitionKind
    reading: Reading
    span: tuple[int, int]
    decorators: tuple[str, ...] = ()
    uses: set[str] = field(default_factory=set)


def read_module(file: str, name: str, digest: str, source: bytes) -> Module:
    """A file that does not parse has its whole text for an effect."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are for whoever imports it.
            body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return Module(name, digest, effects=digest)
    split = _Split(is_of_tests=bool(_TEST_FILE.fullmatch(file)))
    for statement in body:
        split.add(statement)
    definitions = {key: split.definition(key) for key in split.bindings}
    effects = Reading(*split.effects)
    uses = tuple(sorted(split.known(effects.names, effects) | effects.looked_up))
    acts = effects.digest if split.effects else ""
    return Module(name, digest, definitions, acts, uses, split.exports(body))


def is_a_test(name: str) -> bool:
    """Whether pytest takes a function or a method of this name for a test, by default."""
    return name.rpartition(".")[2].startswith("test")


class _Split:
    """A module's statements, sorted into bindings and effects. Some are both."""

    def __init__(self, is_of_tests: bool) -> None:
        self.bindings: dict[str, list[_Binding]] = {}
        self.effects: list[object] = []
        self._is_of_tests = is_of_tests

    @property
    def postpones_annotations(self) -> bool:
        return any("__future__:annotations" in x.uses for x in self.bindings.get("annotations", ()))

    def add(self, node: ast.stmt, is_conditional: bool = False) -> None:
        match node:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()]), _, []):
                pass
            case ast.If(test, _, []) if dotted(test).endswith("TYPE_CHECKING"):
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._add_function(node, "")
            case ast.ClassDef():
                self._add_class(node)
            case ast.Import() | ast.ImportFrom():
                for name, origin in imported_by(node):
                    self._bind(name, _Binding("import", Reading(origin), (0, 0), uses={origin}))
                if is_conditional:
                    self.effects.append(node)
            case _ if hasattr(node, "body") or isinstance(node, ast.Match):
                self._add_compound(node)
            case _ if not is_docstring(node):
                self._add_simple(node, is_conditional)

    def definition(self, name: str) -> Definition:
        bindings = self.bindings[name]
        kinds = {one.kind for one in bindings}
        kind = bindings[0].kind if len(kinds) == 1 else "class" if "class" in kinds else "value"
        digests = [one.reading.digest for one in bindings]
        if kind == "import" and name != "*" and len(set(digests)) > 1:
            kind = "alias"  # Its digest says which of them comes last.
        uses, writes = set[str](), set[str]()
        for one in bindings:
            reading = one.reading
            uses |= one.uses | reading.looked_up | self.known(reading.names, reading)
            writes |= self.known(reading.written - {""}, reading)
            is_stored_on_self = any(x.startswith(("self.", "cls.")) for x in reading.written)
            if is_stored_on_self and not (name.endswith("__init__") or is_a_test(name)):
                writes.add("self")
            reads_text = any(x.endswith(("getdoc", "getsource")) for x in reading.names)
            if is_a_test(name) and (reading.reads_docs or reads_text):
                uses.add(ANY_TEXT)
        return Definition(
            kind,
            digest_of((digests, self.postpones_annotations)),
            tuple(line for one in bindings if one.span[0] for line in one.span),
            tuple(sorted(uses)),
            tuple(sorted(writes)),
            tuple(dict.fromkeys(x for one in bindings for x in one.decorators)),
        )

    def known(self, names: Iterable[str], reading: Reading) -> set[str]:
        """Those of the names that may be more than a local variable or a builtin."""
        found, has_star = set[str](), "*" in self.bindings
        for name in names:
            first, dot, rest = name.partition(".")
            if first in self.bindings or (has_star and first not in reading.bound):
                found.add(name)
            for origin in reading.imports.get(first, ()):
                found.add(origin + (rest if origin.endswith(":") else dot + rest))
        return found

    def _bind(self, name: str, binding: _Binding) -> None:
        self.bindings.setdefault(name, []).append(binding)

    def _add_function(self, node: _Function, prefix: str) -> None:
        decorators, name = _decorators(node), prefix + node.name
        if node.name == "_" and decorators:  # Every fake kernel of a file may have this name.
            name += f" ({ast.unparse(node.decorator_list[0])})"
        reading = Reading(node)
        reading.written |= self._owners(decorators)
        if "doctest_namespace" in reading.written:  # Only doctests read it, and they always run.
            reading.names -= set(_given_to_doctests(node))
        kind: DefinitionKind = (
            "function" if all(map(_TRANSPARENT.fullmatch, decorators)) else "wrapped"
        )
        self._bind(name, _Binding(kind, reading, _span(node), decorators))
        if name.startswith("pytest_") or not self._are_contained(name, decorators):
            self.effects += [name, node.decorator_list]

    def _add_class(self, node: ast.ClassDef) -> None:
        methods = [one for one in node.body if isinstance(one, _Function)]
        rest = [one for one in node.body if not isinstance(one, _Function)]
        header: list[object] = [node.bases, node.keywords, node.decorator_list]
        # A new method may take the place of an inherited one.
        names = sorted({one.name for one in methods if not is_a_test(one.name)})
        decorators = _decorators(node)
        reading = Reading(*header, rest, names)
        reading.written |= self._owners(decorators)
        self._bind(node.name, _Binding("class", reading, _span(node), decorators))
        for method in methods:
            self._add_function(method, f"{node.name}.")
        if node.keywords or not self._are_contained(node.name, decorators):
            self.effects += [node.name, *header]
        self.effects += [one for one in rest if _acts(one, self._is_of_tests)]

    def _owners(self, decorators: Iterable[str]) -> set[str]:
        """Whoever calls `op` also runs what `@op.register_fake` decorates."""
        owners = {one.rpartition(".")[0] for one in decorators}
        return {one for one in owners if one.partition(".")[0] not in ("pytest", "torch", "triton")}

    def _are_contained(self, name: str, decorators: Iterable[str]) -> bool:
        """In a file of tests, whatever decorates a test or a fixture matters to that file alone."""
        others = [one for one in decorators if not _CONTAINED.fullmatch(one)]
        if self._is_of_tests:
            return is_a_test(name.lower()) or all(one.endswith("fixture") for one in others)
        return not others

    def _add_compound(self, node: ast.AST) -> None:
        """Which branch is taken can change any name that it binds, so its outline is an effect."""
        self.effects.append(type(node).__name__)
        for _, value in ast.iter_fields(node):
            parts = value if isinstance(value, list) else [value]
            self.effects.append(len(parts))
            for part in parts:
                if isinstance(part, ast.stmt):
                    self.effects.append(getattr(part, "name", None))
                    self.add(part, is_conditional=True)
                elif isinstance(part, ast.ExceptHandler | ast.match_case):
                    self._add_compound(part)
                else:
                    self.effects.append(part)
        if isinstance(node, ast.For):
            for name in Reading(node.target).bound:
                self._bind(name, _Binding("value", Reading(node.iter), _span(node.iter)))

    def _add_simple(self, node: ast.stmt, is_conditional: bool) -> None:
        reading, value = Reading(node), getattr(node, "value", None)
        names = list(_assigned(node))
        if is_conditional or not names or _acts(node, self._is_of_tests):
            self.effects.append(node)
        if isinstance(node, ast.Expr):  # Such as `op.register_autograd(backward)`.
            reading.written |= {_callee(call).rpartition(".")[0] for call in _calls(node)}
        kind: DefinitionKind = "table" if isinstance(value, _Container) else "alias"
        if not names:
            kind, names = "statement", [f"<statement {reading.digest}>"]
        elif any(_callee(call) not in _COLLECTING for call in _calls(node)):
            kind = "value"
        for name in names:
            self._bind(name, _Binding(kind, reading, _span(node)))

    def exports(self, body: Iterable[ast.stmt]) -> tuple[str, ...] | None:
        """The names in `__all__`, if it is a plain list that nothing else adds to."""
        everything = (one for ones in self.bindings.values() for one in ones)
        is_changed = any("__all__" in one.reading.written for one in everything)
        if is_changed or len(self.bindings.get("__all__", ())) != 1:
            return None
        for node in body:
            value = getattr(node, "value", None)
            if list(_assigned(node)) == ["__all__"] and isinstance(value, ast.List | ast.Tuple):
                listed = [str(one.value) for one in value.elts if isinstance(one, ast.Constant)]
                return tuple(listed) if len(listed) == len(value.elts) else None
        return None


def _span(node: ast.stmt | ast.expr) -> tuple[int, int]:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return first, node.end_lineno or first


def _decorators(node: _Function | ast.ClassDef) -> tuple[str, ...]:
    return tuple(_callee(one) for one in node.decorator_list)


def _callee(node: ast.expr) -> str:
    while isinstance(node, ast.Call):
        node = node.func
    return dotted(node) or "?"


def _given_to_doctests(function: _Function) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Subscript(ast.Name("doctest_namespace"))], ast.Name(name)):
                yield name


def _assigned(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        yield from sorted(Reading(getattr(node, "targets", None) or node.target).bound)  # type: ignore[union-attr]
    elif type(node).__name__ == "TypeAlias":
        yield node.name.id  # type: ignore[attr-defined]


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that run with it, unlike the bodies of the functions in it."""
    waiting = [node]
    while waiting:
        yield (one := waiting.pop())
        if not isinstance(one, ast.Lambda | _Function):
            waiting += ast.iter_child_nodes(one)


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (one for one in _evaluated(node) if isinstance(one, ast.Call))


def _acts(node: ast.stmt, may_draw: bool) -> bool:
    """Whether it may do more than bind a name."""
    for one in _evaluated(node):
        callee = _callee(one) if isinstance(one, ast.Call) else ""
        if callee and not (_PURE.fullmatch(callee) or (may_draw and _DRAWS.fullmatch(callee))):
            return True
        if isinstance(one, ast.Attribute | ast.Subscript) and not isinstance(one.ctx, ast.Load):
            return True
        if isinstance(one, ast.AugAssign) and dotted(one.target) != "__all__":
            return True
    return False
