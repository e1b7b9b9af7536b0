"""Collects suites as pytest tests: one for each case and mode.

A file is a suite when the project's config lists it, or when it is named on the command line and
declares a check. It is imported in the engine's process, never in pytest's.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from ulpwatch.names import MODES
from ulpwatch.output import findings, terminal
from ulpwatch.project.config import ConfigError, MissingConfigError
from ulpwatch.project.discovery import Checkout, find_checkout
from ulpwatch.report import FAILING, CaseInfo, Result
from ulpwatch.runner.supervisor import Options, Supervisor

_IMPORTS_THE_API = re.compile(rb"^\s*(from ulpwatch import|import ulpwatch\b)", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ulpwatch")
    group.addoption(
        "--ulpwatch-mode",
        action="append",
        default=[],
        choices=MODES,
        help="run ulpwatch suites only in this mode; repeatable",
    )
    group.addoption("--ulpwatch-device", default="auto", help="cpu, cuda or cuda:N")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
    if file_path.suffix != ".py":
        return None
    source = file_path.read_bytes()
    if not _IMPORTS_THE_API.search(source):
        return None
    if parent.session.isinitpath(file_path) and _declares_a_check(source):
        return SuiteFile.from_parent(parent, path=file_path)
    try:
        with suppress(MissingConfigError):
            checkout = find_checkout(parent.config.invocation_params.dir)
            if file_path in (checkout.root / suite for suite in checkout.suites):
                return SuiteFile.from_parent(parent, path=file_path)
    except ConfigError as error:
        raise pytest.UsageError(f"ulpwatch: {error}") from None
    return None


def _declares_a_check(source: bytes) -> bool:
    """In its code, and not only in a string, as a test that writes a suite does."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return False  # Pytest will say what is wrong with it.
    decorators = (d for node in nodes for d in getattr(node, "decorator_list", ()))
    return any(re.match(r"(ulpwatch\.)?check\b", ast.unparse(d)) for d in decorators)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> Any:
    """Keeps pytest from importing a suite that was named on its command line."""
    is_named_for_pytest = any(map(module_path.match, parent.config.getini("python_files")))
    if is_named_for_pytest or pytest_collect_file(module_path, parent) is None:
        return None
    return _NoTests.from_parent(parent, path=module_path)


class _NoTests(pytest.File):
    """Takes the place of a suite's module, so that pytest does not import it."""

    def collect(self) -> list[pytest.Item]:
        return []


class SuiteFile(pytest.File):
    """A suite as pytest sees it. An engine runs while it is collected, and again for its tests."""

    supervisor: Supervisor

    def _open(self) -> Supervisor:
        checkout: Checkout = find_checkout(self.config.invocation_params.dir, [str(self.path)])
        supervisor = Supervisor(checkout, Options(self.config.getoption("--ulpwatch-device")))
        supervisor.collect()
        return supervisor

    def collect(self) -> Iterator[pytest.Item]:
        wanted = tuple(self.config.getoption("--ulpwatch-mode"))
        with self._open() as supervisor:
            if supervisor.errors:
                raise self.CollectError("\n".join(supervisor.errors))
            for case in supervisor.cases:
                for mode in supervisor.modes(case, wanted) if case.kind == "check" else ():
                    name = f"{case.case}-{mode}"
                    yield CaseItem.from_parent(self, name=name, case=case, mode=mode)

    def setup(self) -> None:
        self.supervisor = self._open()

    def teardown(self) -> None:
        self.supervisor.close()


class CaseItem(pytest.Item):
    """One case in one mode, as a pytest test."""

    def __init__(self, *, case: CaseInfo, mode: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case, self.mode = case, mode

    def runtest(self) -> None:
        assert isinstance(self.parent, SuiteFile)
        result = Result.of(self.parent.supervisor.run(self.case, self.mode))
        if result.status in FAILING:
            pytest.fail(terminal.explain(result), pytrace=False)
        if result.status == "known":
            pytest.xfail(result.reason)
        if result.status == "unsupported":
            pytest.skip(result.reason)
        if result.reason:
            self.warn(pytest.PytestWarning(result.reason))
        for finding in result.findings:
            if not finding.is_minor:
                self.warn(pytest.PytestWarning(findings.describe(result, finding)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
