"""Runs the checks and tests of one checkout on the code of another."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ulpwatch.names import file_of_test, its_test
from ulpwatch.output.text import printable
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.overlay import overlay
from ulpwatch.project.selection import Selection
from ulpwatch.report import Measurement, Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options


def run_crossed(
    checks: Checkout, code: Checkout, keys: Sequence[Sequence[str]], options: Options
) -> tuple[Measurement, ...]:
    """What does not load on that code is left out, and is no error."""
    if not keys:
        return ()
    wanted = {(case, mode) for case, mode in keys}
    cases, modes = (tuple(dict.fromkeys(column)) for column in zip(*keys, strict=True))
    files = {file_of_test(test) for test in map(its_test, cases) if test}

    def show(one: Measurement, done: int, total: int) -> None:
        where = (
            f"the checks of {checks.name or checks.root} on the code of {code.name or code.root}"
        )
        print(printable(f"{where}: {one.status}  {one.case} {one.mode}"), file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="ulpwatch-crossed-") as scratch:
        crossed = overlay(checks, code, files, Path(scratch).resolve() / code.root.name)
        report = run_session(crossed, Selection(cases=cases, modes=modes), options, show)
        if INTERRUPTED in report.errors:
            raise KeyboardInterrupt
        if not _ran_the_code(report, code):
            return ()
    return tuple(
        replace(one, outputs=tuple(replace(output, detail=None) for output in one.outputs))
        for one in report.measurements
        if one.key in wanted
    )


def _ran_the_code(report: Report, code: Checkout) -> bool:
    """A suite that holds its op itself gives the same on any code, and would excuse any fault."""
    places = (Path(place) for place in report.modules.values())
    return bool(code.config.build) or any(_leads_into(place, code.root) for place in places)


def _leads_into(place: Path, root: Path) -> bool:
    """A package that holds its own tests is a real folder of links."""
    files = (place, place / "__init__.py")
    return not place.is_relative_to(root) and any(
        file.resolve().is_relative_to(root.resolve()) for file in files
    )
