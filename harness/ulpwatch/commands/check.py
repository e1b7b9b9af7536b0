"""`check` and `bench`, from their arguments to a report that is compared with its baseline."""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.builds.git import GitError
from ulpwatch.builds.local import BuildError
from ulpwatch.commands.arguments import UsageError
from ulpwatch.commands.measuring import Measuring
from ulpwatch.commands.rivals import Rival
from ulpwatch.commands.sides import Sides
from ulpwatch.impact.kernel_notes import with_kernel_notes
from ulpwatch.project.config import ConfigError
from ulpwatch.project.discovery import Checkout, find_checkout
from ulpwatch.report import Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.compare import Comparison


def run_checks(arguments: argparse.Namespace) -> Comparison:
    baseline = _read_baseline(arguments.baseline) if arguments.baseline else None
    if arguments.against_python and not arguments.against:
        raise UsageError("--against-python needs --against")
    if arguments.upgrades and not arguments.against:
        raise UsageError("--with needs --against, as in --against HEAD")
    try:
        checkout = find_checkout(Path.cwd(), arguments.suites)
    except ConfigError as error:
        return Comparison(Report(errors=(str(error),)))
    measuring = Measuring.of(arguments, checkout)
    if arguments.against:
        with ExitStack() as held:
            return _with_flags_of_the_sides(_against(measuring, checkout, held), arguments)
    earlier = _read_baseline(arguments.earlier_file) if arguments.earlier_file else baseline
    report = measuring.ours(checkout, earlier)
    if baseline is None:
        return Comparison(report)
    _warn_of_environments(report, baseline)
    return _compared(report, checkout, Rival(measuring, str(arguments.baseline), baseline))


def _read_baseline(path: Path) -> Report:
    try:
        return codec.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from None
    except codec.ReportError as error:
        raise UsageError(f"cannot read the baseline {path}: {error}") from None


def _against(measuring: Measuring, today: Checkout, held: ExitStack) -> Comparison:
    try:
        sides = Sides(measuring, today, held)
    except BuildError as error:
        return Comparison(Report(errors=(codec.clean_text(str(error)),)))
    except GitError as error:
        return Comparison(Report(errors=(f"git failed: {error}",)))
    except KeyboardInterrupt:
        return Comparison(Report(errors=(INTERRUPTED,)))
    report = sides.measure_ours()
    if errors := sides.obstacles(report):
        return Comparison(replace(report, errors=(*report.errors, *errors)))
    if not measuring.arguments.upgrades:
        _warn_of_environments(report, sides.rival.report)
    return _compared(report, sides.ours, sides.rival)


def _with_flags_of_the_sides(compared: Comparison, arguments: argparse.Namespace) -> Comparison:
    """Without them a rerun would use the user's own build, which may be from before the edit."""
    given = [("--against", arguments.against), ("--against-python", arguments.against_python)]
    given += [("--with", requirement) for requirement in arguments.upgrades]
    flags = tuple(f"{flag}={value}" for flag, value in given if value)
    results = tuple(replace(result, flags=flags) for result in compared.report.results)
    return compared._replace(report=replace(compared.report, results=results))


def _compared(report: Report, checkout: Checkout, rival: Rival) -> Comparison:
    if INTERRUPTED in report.errors:  # A comparison would call the other results removed.
        return Comparison(report)
    try:
        judged, baseline = rival.judge(report, checkout)
    except KeyboardInterrupt:
        return Comparison(replace(report, errors=(*report.errors, INTERRUPTED)))
    is_whole = rival.takes_all_checks
    judged = with_kernel_notes(judged, baseline, is_whole=is_whole)
    return Comparison(accept(judged, rival.report.acceptances), baseline, rival.name)


def _warn_of_environments(report: Report, baseline: Report) -> None:
    ours, theirs = report.environment, baseline.environment
    differing = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
    if differing and INTERRUPTED not in report.errors:
        print(
            f"warning: the baseline's environment differs ({', '.join(differing)}), "
            "so a change may not be the code's doing",
            file=sys.stderr,
        )
