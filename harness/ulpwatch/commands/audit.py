"""`audit`, from its arguments to its report."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from ulpwatch.commands.arguments import UsageError, options_from
from ulpwatch.names import PYTEST
from ulpwatch.output.progress import Progress
from ulpwatch.project.discovery import find_checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.runner.session import run_session


def run_audit(arguments: argparse.Namespace) -> Report:
    checkout = find_checkout(Path.cwd())
    if not checkout.config.pytest:
        raise UsageError(
            'there are no tests to audit; name them in the config: pytest = ["tests/"]'
        )
    options = replace(options_from(arguments), jobs=arguments.jobs, explore="off", audit=True)
    selection = Selection(keyword=arguments.k, modes=(PYTEST,))
    report = run_session(checkout, selection, options, Progress(None, None).show)
    # Tests that had run but were not yet audited would count as sound.
    return replace(report, results=()) if INTERRUPTED in report.errors else report
