"""`check`, `bench`, `audit` and `init`: the commands that need no server, and nothing but torch."""

from __future__ import annotations

import argparse
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.names import DEPTHS, MODES, PYTEST
from ulpwatch.output import audit, junit, terminal
from ulpwatch.output.progress import Progress
from ulpwatch.project.config import ConfigError
from ulpwatch.project.discovery import Checkout, find_checkout, find_rival
from ulpwatch.project.scaffold import initialise
from ulpwatch.project.selection import Selection
from ulpwatch.project.shards import Shard
from ulpwatch.report import FAILING, Kind, Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options
from ulpwatch.trial import input_name, is_of_a_probe, parse_input
from ulpwatch.verdict.compare import results_by_key
from ulpwatch.verdict.confirm import conclude, further_retries, request_for
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch.verdict.retries import inputs_to_retry, spares_an_input

PASSED, FAILED, COULD_NOT_RUN = 0, 1, 2


class _UsageError(Exception):
    """The command was given arguments that it cannot use. The message says which."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return _init() if arguments.command == "init" else _run(arguments)
    except (_UsageError, ConfigError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 130


def exit_code(report: Report) -> int:
    if report.errors:
        return COULD_NOT_RUN
    if any(result.status in FAILING or result.newly_wrong for result in report.results):
        return FAILED
    return PASSED if any(result.status == "pass" for result in report.results) else COULD_NOT_RUN


def _exit_code_of_audit(report: Report) -> int:
    """A test that fails is no finding of the audit's."""
    if report.errors:
        return COULD_NOT_RUN
    if any(result.audit for result in report.results):
        return FAILED
    return PASSED if any(result.status == "pass" for result in report.results) else COULD_NOT_RUN


def _positive(text: str) -> float:
    try:
        if 0 < (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _count(text: str) -> int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")


def _input(text: str) -> str:
    try:
        return text if is_of_a_probe(text) else input_name(parse_input(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ulpwatch")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, what in [("check", "checks"), ("bench", "benchmarks")]:
        command = commands.add_parser(
            name,
            help=f"run {what} with no server",
            description=f"Runs {what}. Exit 0: passed. 1: something failed or regressed. "
            "2: could not run.",
            allow_abbrev=False,
        )
        add = command.add_argument
        add("suites", nargs="*", metavar="SUITE", help="files or folders (default: the config's)")
        _add_running_flags(command)
        add(
            "--case", action="append", default=[], metavar="NAME", help="only this case; repeatable"
        )
        modes = (*MODES, PYTEST) if name == "check" else MODES
        add("--mode", action="append", default=[], choices=modes, help="only this mode; repeatable")
        add("--junit", type=Path, metavar="FILE", help="write JUnit XML here")
        versus = command.add_mutually_exclusive_group().add_argument
        versus("--baseline", type=Path, metavar="FILE", help="compare with this earlier report")
        versus("--against", type=Path, metavar="DIR", help="compare with this checkout, times too")
        add("--against-python", metavar="PYTHON", help="of the environment that DIR is built in")
        # Through these, a worker follows a job, and says what to start with and which shard to run.
        for flag in ("--progress-file", "--failures-file", "--first-file", "--shard-file"):
            add(flag, type=Path, help=argparse.SUPPRESS)
        if name == "check":
            add("--with-benchmarks", action="store_true", help="run the benchmarks too")
            add("-j", "--jobs", type=_count, metavar="N", help="how many checks run at once")
            add("--explore", choices=DEPTHS, help="how many derived inputs (default: the config's)")
            add(
                "--input",
                type=_input,
                metavar="NAME",
                help="fail unless right on this derived input",
            )
    command = commands.add_parser(
        "audit",
        help="name the tests that cannot fail or will flake",
        description="Audits the config's pytest tests. Exit 0: found nothing. 1: found something. "
        "2: could not run.",
        allow_abbrev=False,
    )
    _add_running_flags(command)
    command.add_argument("-j", "--jobs", type=_count, metavar="N", help="how many run at once")
    command.set_defaults(baseline=None, against_python=None, junit=None)
    commands.add_parser("init", help="write a config with your tests, and a first suite")
    return parser


def _add_running_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-k", default="", metavar="TEXT", help="only cases whose name holds TEXT")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--json", type=Path, metavar="FILE", help="write the report here")
    add("--seed", type=int, default=0, help="draw other inputs")
    add("--timeout", type=_positive, metavar="SECONDS", help="for one call, compile or probe")
    add("--memory-limit", type=_positive, metavar="GIB", help="default: 80%% of the machine's")
    add("-v", "--verbose", action="store_true", help="show all that the kernels print")


def _init() -> int:
    print("\n".join(initialise(Path.cwd())))
    return PASSED


def _run(arguments: argparse.Namespace) -> int:
    baseline = _read_baseline(arguments.baseline) if arguments.baseline else None
    if arguments.against_python and not arguments.against:
        raise _UsageError("--against-python needs --against")
    if not 0 <= arguments.seed < 2**63:
        raise _UsageError("--seed must lie between 0 and 2^63")
    outputs = [(arguments.json, codec.dumps), (arguments.junit, junit.render)]
    outputs = [(path, write) for path, write in outputs if path is not None]
    for path, _ in outputs:  # Find out now, and not after the work is done.
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise _UsageError(f"cannot write {path}")

    is_audit = arguments.command == "audit"
    with _sigterm_as_interrupt() as received:
        report = _audit(arguments) if is_audit else _report(arguments, baseline)
    for path, write in outputs:
        path.write_text(write(report), encoding="utf-8")
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = audit.render(report) if is_audit else terminal.render(report, colour=colour)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, errors="replace").decode(encoding))
    if INTERRUPTED in report.errors:
        return 128 + (signal.SIGTERM if received else signal.SIGINT)
    code = _exit_code_of_audit(report) if is_audit else exit_code(report)
    if code == COULD_NOT_RUN and not report.errors:
        print("error: nothing passed, since nothing could run or all of it is known to fail")
    return code


@contextmanager
def _sigterm_as_interrupt() -> Iterator[list[int]]:
    """The list is empty until that signal comes."""
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


def _options(arguments: argparse.Namespace) -> Options:
    limit = arguments.memory_limit and int(arguments.memory_limit * 2**30)
    return Options(arguments.device, arguments.seed, arguments.timeout, limit, arguments.verbose)


def _audit(arguments: argparse.Namespace) -> Report:
    checkout = find_checkout(Path.cwd())
    if not checkout.config.pytest:
        raise _UsageError(
            'there are no tests to audit; name them in the config: pytest = ["tests/"]'
        )
    options = replace(_options(arguments), jobs=arguments.jobs, explore="off", audit=True)
    selection = Selection(keyword=arguments.k, modes=(PYTEST,))
    report = run_session(checkout, selection, options, Progress(None, None).show)
    # Tests that had run but were not yet audited would count as sound.
    return replace(report, results=()) if INTERRUPTED in report.errors else report


def _report(arguments: argparse.Namespace, baseline: Report | None) -> Report:
    try:
        checkout = find_checkout(Path.cwd(), arguments.suites)
    except ConfigError as error:
        return Report(errors=(str(error),))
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
    options = _options(arguments)
    if arguments.command == "check":
        options = replace(
            options, jobs=arguments.jobs, explore=arguments.explore, input=arguments.input
        )
    rival = _find_rival(arguments) if arguments.against else None
    show_progress = Progress(arguments.progress_file, arguments.failures_file).show
    report = run_session(checkout, selection, options, show_progress)
    if INTERRUPTED in report.errors:  # A comparison would call the other results removed.
        return report
    ran = {result.case for result in report.results}
    for name in (name for name in selection.cases if name not in ran and not report.errors):
        print(f"warning: nothing ran for --case {name!r}", file=sys.stderr)
    if rival:
        baseline = run_session(rival, selection, options, show_progress)
        if INTERRUPTED in baseline.errors:
            return _interrupted(report)
        if baseline.errors:
            errors = (f"in {rival.root}, {error}" for error in baseline.errors)
            return replace(report, errors=(*report.errors, *errors))
    if baseline is None:
        return report
    keys = sorted(baseline.environment | report.environment)
    if differing := [k for k in keys if baseline.environment.get(k) != report.environment.get(k)]:
        print(
            f"warning: the baseline's environment differs ({', '.join(differing)}), "
            "so a change may not be the code's doing",
            file=sys.stderr,
        )
    baseline = selection.narrow(baseline, report)
    try:
        if rival is None:
            return _beside_a_report(report, baseline, checkout, options)
        return _confirmed(report, baseline, lambda ask: run_rematch(checkout, rival, ask, options))
    except KeyboardInterrupt:
        return _interrupted(report)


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


def _interrupted(report: Report) -> Report:
    return replace(report, errors=(*report.errors, INTERRUPTED))


def _first(file: Path | None, baseline: Report | None) -> tuple[str, ...]:
    if file:
        return tuple(json.loads(file.read_text()))
    results = baseline.results if baseline else ()
    return tuple(r.case for r in results if r.status in FAILING or r.newly_wrong)


def _find_rival(arguments: argparse.Namespace) -> Checkout:
    try:
        return find_rival(arguments.against, arguments.against_python, arguments.suites)
    except ConfigError as error:
        raise _UsageError(f"--against {arguments.against}: {error}") from None


def _read_baseline(path: Path) -> Report:
    try:
        return codec.loads(path.read_bytes())
    except OSError as error:
        raise _UsageError(f"cannot read the baseline {path}: {error.strerror}") from None
    except codec.ReportError as error:
        raise _UsageError(f"cannot read the baseline {path}: {error}") from None
