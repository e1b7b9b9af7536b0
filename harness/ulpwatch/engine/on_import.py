"""Wrapping a library's function without importing the library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import reduce
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def wrap_on_import(module: str, name: str, wrap: Callable[[Function], Function]) -> None:
    """`name` may be a method's, such as `Class.run`.

    Importing Triton early would make it miss the `TRITON_INTERPRET` that a conftest sets.
    """

    def patch(loaded: ModuleType) -> None:
        *path, last = name.split(".")
        owner = reduce(getattr, path, loaded)
        setattr(owner, last, wrap(getattr(owner, last)))

    if module in sys.modules:
        patch(sys.modules[module])
        return
    if not _FINDER.patches:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.patches.setdefault(module, []).append(patch)


class _Finder(MetaPathFinder):
    """Python asks no further finder once one has answered, so one holds all the patches."""

    def __init__(self) -> None:
        self.patches: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname in self.patches else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                for patch in self.patches[fullname]:
                    patch(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()
