"""The `ulpwatch` command. It imports nothing at the top that `pip install --no-deps` leaves out."""

import sys

#: The harness's own commands, each with its line in `ulpwatch --help`.
HARNESS_COMMANDS = {
    "check": "Run a project's checks here, with no server.",
    "bench": "Run a project's benchmarks here, with no server.",
    "init": "Write a starting config and suite for a project.",
}


def main() -> int:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in HARNESS_COMMANDS:
        from ulpwatch.cli import main as run_harness

        return run_harness(arguments)
    try:
        from ulpwatch_cli.commands import run

        return run(arguments)
    except ModuleNotFoundError as error:
        print(
            f"ulpwatch: {error.name} is not installed, so only these commands work: "
            f"{', '.join(HARNESS_COMMANDS)}. For the others, install ulpwatch without --no-deps.",
            file=sys.stderr,
        )
        return 2
