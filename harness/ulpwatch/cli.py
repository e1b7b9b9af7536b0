"""`check`, `bench`, `audit` and `init`: the commands that need no server, and nothing but torch."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ulpwatch import codec
from ulpwatch.commands.arguments import UsageError, make_parser
from ulpwatch.commands.audit import run_audit
from ulpwatch.commands.check import run_checks
from ulpwatch.output import audit, junit, summary, terminal
from ulpwatch.project.config import ConfigError, has_config
from ulpwatch.project.scaffold import add_workflow, initialise
from ulpwatch.report import Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.verdict.compare import Comparison

PASSED, FAILED, COULD_NOT_RUN = 0, 1, 2

Writer = Callable[[Comparison], str]


def main(argv: Sequence[str] | None = None, page: Writer | None = None) -> int:
    """`page` writes what `--html` asks for. It is the dashboard's, so the caller has to give it."""
    arguments = make_parser().parse_args(argv)
    try:
        return _init(arguments.workflow) if arguments.command == "init" else run(arguments, page)[0]
    except (UsageError, ConfigError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 130


def exit_code(report: Report) -> int:
    if report.errors:
        return COULD_NOT_RUN
    if any(result.fails_the_command for result in report.results):
        return FAILED
    return PASSED if any(result.status == "pass" for result in report.results) else COULD_NOT_RUN


def _exit_code_of_audit(report: Report) -> int:
    """A test that fails is no finding of the audit's."""
    if report.errors:
        return COULD_NOT_RUN
    if any(result.audit for result in report.results):
        return FAILED
    return PASSED if any(result.status == "pass" for result in report.results) else COULD_NOT_RUN


def _init(with_workflow: bool) -> int:
    root = Path.cwd()
    if not (with_workflow and has_config(root)):
        print("\n".join(initialise(root, offers_workflow=not with_workflow)))
    if with_workflow:
        print("\n".join(add_workflow(root)))
    return PASSED


def run(arguments: argparse.Namespace, page: Writer | None) -> tuple[int, Comparison]:
    """Carries out `check`, `bench` or `audit`. It gives the exit code, and what was found."""
    if not 0 <= arguments.seed < 2**63:
        raise UsageError("--seed must lie between 0 and 2^63")
    outputs = _outputs(arguments, page)
    is_audit = arguments.command == "audit"
    with _sigterm_as_interrupt() as received:
        compared = Comparison(run_audit(arguments)) if is_audit else run_checks(arguments)
    for path, write in outputs:
        path.write_text(write(compared), encoding="utf-8")
    report = compared.report
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = audit.render(report) if is_audit else terminal.render(*compared, colour=colour)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, errors="replace").decode(encoding))
    if INTERRUPTED in report.errors:
        return 128 + (signal.SIGTERM if received else signal.SIGINT), compared
    code = _exit_code_of_audit(report) if is_audit else exit_code(report)
    if code == COULD_NOT_RUN and not report.errors:
        print("error: nothing passed, since nothing could run or all of it is known to fail")
    return code, compared


def _outputs(arguments: argparse.Namespace, page: Writer | None) -> list[tuple[Path, Writer]]:
    """It finds out now whether they can be written, and not after the work is done."""
    writers: list[tuple[Path | None, Writer]] = [
        (arguments.json, lambda compared: codec.dumps(compared.report)),
        (arguments.junit, lambda compared: junit.render(compared.report)),
        (arguments.summary, summary.render),
    ]
    if page:
        writers.append((arguments.html, page))
    elif arguments.html:
        raise UsageError("--html needs the `ulpwatch` command, and not `python -m ulpwatch`")
    outputs = [(path, write) for path, write in writers if path is not None]
    for path, _ in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}")
    return outputs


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
