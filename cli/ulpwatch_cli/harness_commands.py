"""The commands that the harness carries out itself, with no server."""

from ulpwatch.verdict.compare import Comparison

#: Each command, with its line in `ulpwatch --help`.
HARNESS_COMMANDS = {
    "check": "Run a project's checks here, with no server.",
    "bench": "Run a project's benchmarks here, with no server.",
    "audit": "Name a project's tests that cannot fail or will flake.",
    "init": "Write a starting config for a project.",
}


def page(comparison: Comparison) -> str:
    """For `--html`. A command without that flag should not wait for Jinja to be imported."""
    from ulpwatch_web.report_page import render

    return render(comparison)
