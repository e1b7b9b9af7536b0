"""The commands that the harness carries out itself, with no server."""

#: Each command, with its line in `ulpwatch --help`.
HARNESS_COMMANDS = {
    "check": "Run a project's checks here, with no server.",
    "bench": "Run a project's benchmarks here, with no server.",
    "audit": "Name a project's tests that cannot fail or will flake.",
    "init": "Write a starting config and suite for a project.",
}
