"""The flags of the commands that need no server."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from ulpwatch.names import DEPTHS, MODES, PYTEST
from ulpwatch.runner.supervisor import Options
from ulpwatch.trial import input_name, is_of_a_probe, parse_input


class UsageError(Exception):
    """The command was given arguments that it cannot use. The message says which."""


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


def _name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def _input(text: str) -> str:
    try:
        return text if is_of_a_probe(text) else input_name(parse_input(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def make_parser() -> argparse.ArgumentParser:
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
        add("--summary", type=Path, metavar="FILE", help="write a pull request's comment here")
        add("--html", type=Path, metavar="FILE", help="write a page that needs no network here")
        versus = command.add_mutually_exclusive_group().add_argument
        versus("--baseline", type=Path, metavar="FILE", help="compare with this earlier report")
        versus(
            "--against",
            type=_name,
            metavar="REF",
            help="compare with this branch, tag, commit or folder, times too",
        )
        add("--against-python", metavar="PYTHON", help="of the environment that REF runs in")
        add(
            "--with",
            action="append",
            default=[],
            type=_name,
            dest="upgrades",
            metavar="REQUIREMENT",
            help="give the working tree this package, in an environment of its own; repeatable",
        )
        add("--cache-dir", type=Path, metavar="DIR", help="for the builds of --against and --with")
        add("--all", action="store_true", help="run even what no change since the baseline affects")
        # Through these, a worker follows a job, and says what to start with, which shard to run,
        # which report to carry results over from, and which inputs a bisection's step tries.
        for flag in ("progress", "failures", "first", "shard", "earlier", "steps"):
            add(f"--{flag}-file", type=Path, help=argparse.SUPPRESS)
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
    command.set_defaults(junit=None, summary=None, html=None)
    command = commands.add_parser("init", help="write a config with your tests, or a first suite")
    command.add_argument(
        "--workflow", action="store_true", help="add a workflow that checks pull requests on GitHub"
    )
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


def options_from(arguments: argparse.Namespace) -> Options:
    limit = arguments.memory_limit and int(arguments.memory_limit * 2**30)
    return Options(arguments.device, arguments.seed, arguments.timeout, limit, arguments.verbose)
