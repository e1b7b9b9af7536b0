"""A hash of the code that one test or check is made of.

It covers the function, its class, its fixtures, and whatever they name in the tests' own files. It
never covers the package, nor layout, comments, messages or the other tests.
"""

from __future__ import annotations

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Literal

TOLERANCE = re.compile(r"(^|_)([ar]tols?|tolerances?)($|_)", re.IGNORECASE)

TEST_FOLDER = re.compile(r"(.*[_-])?(unit)?test(s|ing)?([_-].*)?", re.IGNORECASE)
_DATA_FILE = re.compile(r"\S+\.(pth?|np[yz]|safetensors|json|csv|txt|pkl|bin|h5|png|jpe?g|wav)")
_IGNORED_FIELDS = {"ctx", "annotation", "returns", "type_comment", "kind", "msg", "decorator_list"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef
#: A file, and the qualified name of something that it defines. An empty name is the file itself.
Definition = tuple[Path, str]
#: What a hash covers. "code" leaves out tolerances and pytest's decorators, as neither changes a
#: test's inputs. "decorators" leaves out only tolerances.
Scope = Literal["code", "decorators", "everything"]


@dataclass
class _Piece:
    """Some statements, as their tokens and all that they refer to.

    Attributes:
        imports: The level, the module and the name of each import.
    """

    scope: Scope
    tokens: list[object] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: list[tuple[int, str, str]] = field(default_factory=list)
    files: set[str] = field(default_factory=set)

    def read(self, node: object) -> None:
        if type(node) is ast.Name:
            self.names.add(node.id)
            self.tokens.append(node.id)
        elif type(node) is ast.Constant:
            self.tokens.append((node.value,))
            if type(node.value) is str and _DATA_FILE.fullmatch(node.value):
                self.files.add(node.value.rpartition("/")[2])
        elif type(node) is list:
            for item in node:
                self.read(item)
            self.tokens.append(None)
        elif not isinstance(node, ast.AST):
            self.tokens.append(node)
        elif type(node) is ast.Attribute:
            self.attributes.add(node.attr)
            self.tokens += (".", node.attr)
            self.read(node.value)
        elif not _is_incidental(node, self.scope):
            self._read_fields(node)

    def _read_fields(self, node: ast.AST) -> None:
        self.tokens.append(type(node).__name__)
        if isinstance(node, ast.ImportFrom):
            self.imports += [(node.level, node.module or "", one.name) for one in node.names]
        elif isinstance(node, ast.Import):
            self.imports += [(0, one.name, "") for one in node.names]
        elif isinstance(node, _Function | ast.ClassDef):
            marks = self.scope != "code"
            self.read([one for one in node.decorator_list if marks or not _is_pytests(one)])
        for name in filterfalse(_IGNORED_FIELDS.__contains__, node._fields):
            value = getattr(node, name)
            if name == "body" and isinstance(node, ast.ClassDef):
                value = [one for one in value if not _is_test(one)]
            self.read(value)


class Sources:
    """The tests' own code under a project's root."""

    def __init__(self, root: Path, patterns: Iterable[str], files: Collection[Path] = ()) -> None:
        """`patterns` are pytest's `python_files`. `files` count wherever they lie."""
        self._root, self._patterns, self._files = root, ["conftest.py", *patterns], files
        self._collected: set[str] = set()
        self._links = cache(self._read_links)
        self._syntax = cache(_parse)
        self._definitions = cache(lambda file, scope: _definitions(self._syntax(file), scope))
        self._data = cache(_data_files)
        self._module = cache(self._find_module)
        self._is_test_path = cache(self._judge_path)

    def __reduce__(self) -> tuple[object, ...]:
        return Sources, (self._root, self._patterns, self._files), {"_collected": self._collected}

    def add(self, file: Path) -> None:
        """Counts a file that holds tests, whatever its name."""
        self._collected.add(str(file))

    def is_test_code(self, file: str) -> bool:
        return file in self._collected or self._is_test_path(file)

    def names(self, file: Path) -> list[str]:
        """All that a file defines."""
        return list(self._definitions(file, "everything"))

    def digest(self, roots: Iterable[Definition], scope: Scope) -> str:
        """Of these definitions and all that they lead to."""
        waiting, seen, hashes = list(roots), set[Definition](), set[bytes]()
        while waiting:
            if (one := waiting.pop()) not in seen:
                seen.add(one)
                own, links = self._links(one, scope)
                hashes.add(own)
                waiting += links
        return hashlib.blake2b(b"".join(sorted(hashes)), digest_size=8).hexdigest()

    def _judge_path(self, file: str) -> bool:
        path = Path(file)
        if path in self._files:
            return True
        if not path.is_relative_to(self._root) or "site-packages" in path.parts:
            return False
        return path.suffix == ".py" and (
            self._test_folder(path) is not None
            or any(fnmatch(path.name, pattern) for pattern in self._patterns)
        )

    def _test_folder(self, file: Path) -> Path | None:
        """The outermost folder of tests that holds a file."""
        inside = (one for one in reversed(file.parents) if self._root in one.parents)
        return next((one for one in inside if TEST_FOLDER.fullmatch(one.name)), None)

    def _read_links(self, definition: Definition, scope: Scope) -> tuple[bytes, list[Definition]]:
        """The hash of one definition alone, and the definitions that it refers to."""
        file, name = definition
        defined = self._definitions(file, scope)
        piece, links = _Piece(scope), [(file, "")]
        if name not in defined:  # It may come from `import *`.
            for star in defined.get("*", ()) if name else ():
                assert isinstance(star, ast.ImportFrom)
                if found := self._module(file.parent, star.level, star.module or ""):
                    links.append((found, name))
            return b"", links
        piece.read(defined[name])
        used = piece.names if "*" in defined else piece.names & defined.keys()
        links += [(file, one) for one in used]
        # What is used as `helpers.make_input` is looked for in each module that is named.
        named = _Piece(scope, imports=list(piece.imports))
        named.read([s for one in used for s in defined.get(one, ()) if _is_import(s)])
        for place, (level, module, member) in enumerate(named.imports):
            if found := self._module(file.parent, level, f"{module}.{member}".strip(".")):
                links += [(found, one) for one in piece.attributes]
            elif place < len(piece.imports) and (found := self._module(file.parent, level, module)):
                links.append((found, member))
        if piece.files and (folder := self._test_folder(file)):
            data = self._data(folder)
            piece.tokens += [_hash_file(x) for one in sorted(piece.files) for x in data[one]]
        return hashlib.blake2b(ascii(piece.tokens).encode(), digest_size=8).digest(), links

    def _find_module(self, folder: Path, level: int, module: str) -> Path | None:
        """By the files alone, since what has been imported depends on which tests have run."""
        above = [folder, *folder.parents]
        for base in above[level - 1 : level] if level else above:
            stem = base.joinpath(*module.split("."))
            for file in (
                (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if stem.name else ()
            ):
                if self._is_test_path(str(file)) and file.is_file():
                    return file
        return None


def _parse(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []


def _definitions(body: list[ast.stmt], scope: Scope) -> dict[str, list[ast.stmt]]:
    """A file's statements, under the names that they bind. Those that bind none are under ""."""
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in body:
        bindings = list(_bindings(statement, ""))
        if not bindings or (scope == "everything" and _has_effects(statement)):
            bindings.append(("", statement))
        for name, node in bindings:
            if not _is_incidental(node, scope):
                found[name].append(node)
    return dict(found)


def _has_effects(node: ast.AST) -> bool:
    """Whether it does more than bind names, as a loop that fills a table of tolerances does."""
    if isinstance(node, ast.Subscript | ast.Attribute):
        return isinstance(node.ctx, ast.Store)
    if isinstance(node, _Function | ast.ClassDef):
        return False
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "importorskip":
        return True
    return isinstance(node, ast.Expr) or any(map(_has_effects, ast.iter_child_nodes(node)))


def _bindings(statement: ast.stmt, prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    if isinstance(statement, _Function | ast.ClassDef):
        yield prefix + statement.name, statement
        for member in statement.body if isinstance(statement, ast.ClassDef) else ():
            if isinstance(member, _Function | ast.ClassDef):
                yield from _bindings(member, f"{prefix}{statement.name}.")
    elif isinstance(statement, ast.Import):
        for one in statement.names:
            yield one.asname or one.name.partition(".")[0], ast.Import([one])
    elif isinstance(statement, ast.ImportFrom):
        for one in statement.names:
            yield one.asname or one.name, ast.ImportFrom(statement.module, [one], statement.level)
    else:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, statement
            elif isinstance(node, _Function | ast.ClassDef) or _is_import(node):
                yield from _bindings(node, prefix)  # type: ignore[arg-type]


def _is_incidental(node: ast.AST, scope: Scope) -> bool:
    """A docstring, a message, or a tolerance that the scope leaves out."""
    if type(node) is ast.Expr:
        return type(node.value) is ast.Constant
    if type(node) is ast.keyword and node.arg in ("msg", "err_msg"):
        return True
    return scope != "everything" and _is_tolerance(node)


def _is_tolerance(node: ast.AST) -> bool:
    if type(node) is ast.Assign:
        target = node.targets[0]
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        return all(TOLERANCE.search(getattr(name, "id", "")) for name in names)
    return type(node) is ast.keyword and bool(TOLERANCE.search(node.arg or ""))


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, _Function | ast.ClassDef) and node.name.lower().startswith("test")


def _is_pytests(node: ast.expr) -> bool:
    while isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return isinstance(node, ast.Name) and node.id in ("pytest", "mark", "fixture")


def _data_files(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if _DATA_FILE.fullmatch(path.name) and path.is_file():
            found[path.name].append(path)
    return found


@cache
def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()
