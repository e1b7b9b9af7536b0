"""Imports suites and gathers their cases."""

from __future__ import annotations

import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ulpwatch.engine.cases.grid import CaseSpec, expand
from ulpwatch.engine.errors import summary, trace
from ulpwatch.engine.settings import Settings, read_settings, restore_settings
from ulpwatch.report import MAX_CASES
from ulpwatch.suite import Declaration, recording


@dataclass
class Collection:
    """The cases that the suites declare, by name, and why any suite could not be loaded.

    Attributes:
        settings: Torch's settings as each suite left them, which its cases start from.
    """

    specs: dict[str, CaseSpec] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    settings: dict[str, Settings] = field(default_factory=dict)


def collect(suites: Sequence[str], importing: Callable[[str], None]) -> Collection:
    """`suites` are paths from the working directory. `importing` is told of each in turn."""
    found, origins = Collection(), dict[str, str]()
    by_file = {Path(suite).resolve(): suite for suite in suites}
    folders: set[Path] = set()
    shared = read_settings()
    for path, suite in by_file.items():
        importing(suite)
        restore_settings(shared)
        try:
            with recording() as declarations, _noting_what_imports_set(path, shared):
                _import(path, folders)
        except BaseException as error:  # A suite may even call sys.exit.
            found.errors.append(f"{suite} does not import: {summary(error)}\n{trace(error)}")
            continue
        finally:
            found.settings[suite] = read_settings()
        for declaration in declarations:
            origin = by_file.get(_file(declaration), suite)  # One suite may import another.
            name = getattr(declaration.build, "__name__", None)
            try:
                if name is None or name == "<lambda>":
                    raise ValueError("a check needs a function with a name")
                if name in origins:
                    raise ValueError(f"a duplicate name; {origins[name]} already declares it")
                origins[name] = origin
                found.specs |= {spec.name: spec for spec in expand(declaration, origin)}
            except ValueError as error:
                found.errors.append(f"{origin}: {declaration.kind} {name}: {error}")
            if len(found.specs) > MAX_CASES:
                return Collection(
                    errors=[f"the suites hold over {MAX_CASES:,} cases, which is the limit"]
                )
    return found


def loaded_modules() -> dict[str, str]:
    """Where each top-level module came from, apart from the standard library's."""
    modules = {}
    for name, module in list(sys.modules.items()):
        if "." in name or name in sys.stdlib_module_names or name == "__main__":
            continue
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is not None:
            folders = list(spec.submodule_search_locations or ())
            if folders or spec.has_location:
                modules[name] = str(folders[0] if folders else spec.origin)
    return modules


def _file(declaration: Declaration) -> Path:
    code = getattr(declaration.build, "__code__", None)
    return Path(code.co_filename if code else "").resolve()


@contextmanager
def _noting_what_imports_set(suite: Path, shared: Settings) -> Iterator[None]:
    """Adds to `shared` the settings that are changed by the modules which the suite imports.

    Such a module runs only once, and a later suite may import it too.
    """
    plain = builtins.__import__

    def noting(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_the_suites = globals and globals.get("__file__") == str(suite)
        if not is_the_suites or (level == 0 and _is_imported(name, fromlist or ())):
            return plain(name, globals, locals, fromlist, level)
        before = read_settings()
        module = plain(name, globals, locals, fromlist, level)
        after = read_settings()
        shared.update({k: x for k, x in after.items() if k not in before or before[k] != x})
        return module

    builtins.__import__ = noting
    try:
        yield
    finally:
        builtins.__import__ = plain


def _is_imported(name: str, members: Sequence[str]) -> bool:
    """Whether importing them would run no code."""
    held = getattr(sys.modules.get(name), "__dict__", None)
    return held is not None and all(member in held for member in members)


def _import(path: Path, folders: set[Path]) -> None:
    """Imports a file with its own folder first on the path, as pytest does."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or "." in name:
            continue
        if Path(file) == path:
            return
        # Another suite's helper must not stand in for this suite's helper of the same name.
        if Path(file).parent in folders - {path.parent} and (path.parent / f"{name}.py").exists():
            del sys.modules[name]
    folders.add(path.parent)
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    stem = path.stem.replace(".", "_")
    names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
    name = next(name for name in names if name not in sys.modules)
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
