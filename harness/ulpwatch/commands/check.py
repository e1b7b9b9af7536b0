"""`check` and `bench`, from their arguments to a report that is compared with its baseline."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ulpwatch import codec
from ulpwatch.commands.arguments import UsageError, options_from
from ulpwatch.output.progress import Progress
from ulpwatch.project.config import ConfigError
from ulpwatch.project.discovery import Checkout, find_checkout, find_rival
from ulpwatch.project.selection import Selection
from ulpwatch.project.shards import Shard
from ulpwatch.report import FAILING, Kind, Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.compare import Comparison, results_by_key
from ulpwatch.verdict.confirm import conclude, further_retries, request_for
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch.verdict.retries import inputs_to_retry, spares_an_input


def run_checks(arguments: argparse.Namespace, baseline: Report | None) -> Comparison:
    try:
        checkout = find_checkout(Path.cwd(), arguments.suites)
    except ConfigError as error:
        return Comparison(Report(errors=(str(error),)))
    kinds: tuple[Kind, ...] = ("benchmark",)
    if arguments.command == "check":
        kinds = ("check", "benchmark") if arguments.with_benchmarks else ("check",)
    selection = Selection(
        kinds,
        arguments.k,
        tuple(arguments.case),
        tuple(dict.fromkeys(arguments.mode)),
        checkout.suites if arguments.suites else (),
        _first(arguments.first_file, baseline),
    )
    if arguments.shard_file:
        shard = codec.from_data(Shard, codec.parse(arguments.shard_file.read_bytes()))
        selection = replace(selection, shard=shard)
    options = options_from(arguments)
    if arguments.command == "check":
        options = replace(
            options, jobs=arguments.jobs, explore=arguments.explore, input=arguments.input
        )
    rival = _find_rival(arguments) if arguments.against else None
    show_progress = Progress(arguments.progress_file, arguments.failures_file).show
    earlier = read_baseline(arguments.earlier_file) if arguments.earlier_file else baseline
    earlier = None if arguments.all else earlier
    report = run_session(checkout, selection, options, show_progress, earlier)
    report = replace(report, acceptances=checkout.config.accepted)
    if INTERRUPTED in report.errors:  # A comparison would call the other results removed.
        return Comparison(report)
    ran = {result.case for result in report.results}
    for name in (name for name in selection.cases if name not in ran and not report.errors):
        print(f"warning: nothing ran for --case {name!r}", file=sys.stderr)
    if rival:
        baseline = run_session(rival, selection, options, show_progress)
        if INTERRUPTED in baseline.errors:
            return _interrupted(report)
        baseline = replace(baseline, acceptances=rival.config.accepted)
        if baseline.errors:
            errors = (f"in {rival.root}, {error}" for error in baseline.errors)
            return Comparison(replace(report, errors=(*report.errors, *errors)))
    if baseline is None:
        return Comparison(report)
    keys = sorted(baseline.environment | report.environment)
    if differing := [k for k in keys if baseline.environment.get(k) != report.environment.get(k)]:
        print(
            f"warning: the baseline's environment differs ({', '.join(differing)}), "
            "so a change may not be the code's doing",
            file=sys.stderr,
        )
    narrowed = selection.narrow(baseline, report)
    try:
        if rival is None:
            report = _beside_a_report(report, narrowed, checkout, options)
        else:
            rematch = partial(run_rematch, checkout, rival, options=options)
            report = _confirmed(report, narrowed, rematch)
    except KeyboardInterrupt:
        return _interrupted(report)
    name = str(arguments.against or arguments.baseline)
    return Comparison(accept(report, baseline.acceptances), narrowed, name)


def _beside_a_report(
    report: Report, baseline: Report, checkout: Checkout, options: Options
) -> Report:
    """With no second checkout, only the inputs that the baseline could afford are made up for."""
    before = results_by_key(baseline)
    retries = tuple(
        Retry(*new.key, 1, new.status in FAILING, inputs_to_retry(new, old))
        for new in report.results
        if (old := before.get(new.key)) and spares_an_input(new, old)
    )
    return conclude(report, baseline, run_rematch(checkout, None, Request(retries), options))


def _confirmed(report: Report, baseline: Report, rematch: Callable[[Request], Answer]) -> Report:
    request = request_for(report, baseline)
    answer, retried = rematch(request), request.retries
    while request := further_retries(conclude(report, baseline, answer), retried):
        answer, retried = answer + rematch(request), retried + request.retries
    return conclude(replace(report, errors=(*report.errors, *answer.problems)), baseline, answer)


def _interrupted(report: Report) -> Comparison:
    return Comparison(replace(report, errors=(*report.errors, INTERRUPTED)))


def _first(file: Path | None, baseline: Report | None) -> tuple[str, ...]:
    if file:
        return tuple(json.loads(file.read_text()))
    results = baseline.results if baseline else ()
    return tuple(r.case for r in results if r.status in FAILING or r.newly_wrong)


def _find_rival(arguments: argparse.Namespace) -> Checkout:
    try:
        return find_rival(arguments.against, arguments.against_python, arguments.suites)
    except ConfigError as error:
        raise UsageError(f"--against {arguments.against}: {error}") from None


def read_baseline(path: Path) -> Report:
    try:
        return codec.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from None
    except codec.ReportError as error:
        raise UsageError(f"cannot read the baseline {path}: {error}") from None
