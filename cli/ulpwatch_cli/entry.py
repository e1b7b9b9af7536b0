"""The `ulpwatch` command. It imports nothing at the top that `pip install --no-deps` leaves out."""

import gc
import sys

from ulpwatch_cli.harness_commands import HARNESS_COMMANDS, page


def main() -> int:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in HARNESS_COMMANDS:
        from ulpwatch.cli import main as run_harness

        return run_harness(arguments, page)
    gc.set_threshold(100_000)  # Imports leave little garbage, and looking for it slows them.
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
