"""Tells the suites' own code from the package's, and gives each check a hash of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ulpwatch.project.config import ConfigError
from ulpwatch.project.discovery import Checkout, find_checkout
from ulpwatch.project.sources import Sources


class SuiteCode:
    """The code of a checkout's checks and benchmarks.

    Attributes:
        files: The suites, and their helper modules.
    """

    def __init__(self, checkout: Checkout) -> None:
        self._root = checkout.root
        self.files = frozenset(file.resolve() for file in _own_files(checkout))
        self._sources = Sources(checkout.root.resolve(), (), self.files)
        self._definitions: dict[tuple[str, str], str] = {}

    def definition(self, suite: str, check: str) -> str:
        """A check that a loop or a factory makes has no code by its name, so its suite counts."""
        if (suite, check) not in self._definitions:
            file = (self._root / suite).resolve()
            names = self._sources.names(file)
            roots = [(file, name) for name in ([check] if check in names else names)]
            self._definitions[suite, check] = self._sources.digest(roots, "everything")
        return self._definitions[suite, check]


def _own_files(checkout: Checkout) -> Iterator[Path]:
    """A module beside a suite may be the package's, unless its folder holds only suites."""
    suites = {checkout.root / suite for suite in checkout.suites}
    with suppress(ConfigError):  # Naming one suite on the command line must not change the hashes.
        configured = find_checkout(checkout.root)
        suites |= {configured.root / suite for suite in configured.suites}
    yield from suites
    for folder in {suite.parent for suite in suites} - {checkout.root}:
        others = set(folder.glob("*.py")) - suites
        if all(map(_is_helper, others)):
            yield from others


def _is_helper(file: Path) -> bool:
    if file.name == "__init__.py":  # One that holds code makes its folder a part of the package.
        return not file.read_bytes().strip()
    return file.name.startswith("_") or file.name == "conftest.py"
