"""The flags of the commands that need a server. Each imports its own machinery when it runs."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from ulpwatch_service.cli.entry import HARNESS_COMMANDS
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import DEFAULT_PORT, load_settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def run(arguments: list[str]) -> int:
    try:
        app(arguments, prog_name="ulpwatch")
    except Refusal as refusal:
        print(f"ulpwatch: {refusal}", file=sys.stderr)
        return 2
    return 0


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ulpwatch {version('ulpwatch')}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Finds the commit that made a PyTorch kernel wrong, less accurate or slower."""


for _name, _summary in HARNESS_COMMANDS.items():  # Only listed: `entry` hands them to the harness.
    app.command(_name, help=_summary)(lambda: None)

DataOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The server's data folder.", show_default="./.ulpwatch"),
]


@app.command()
def serve(
    data: DataOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Register this local repository and run its HEAD."),
    ] = None,
) -> None:
    """Start the API, the dashboard and a worker."""
    from ulpwatch_service.cli.serve import serve

    serve(load_settings(data), host, port, repo)


@app.command()
def submit(
    project: Annotated[str, typer.Argument(help="The project's name.")],
    commit: Annotated[str, typer.Argument(help="A full or short SHA, a branch or a tag.")],
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Show progress, and exit 0 on pass, 1 on fail, 2 on error."),
    ] = False,
    url: Annotated[
        str | None, typer.Option(help="The server.", show_default="the data folder's server")
    ] = None,
    data: DataOption = None,
) -> None:
    """Post a commit to a server."""
    from ulpwatch_service.cli.client import connect
    from ulpwatch_service.cli.submit import submit

    raise typer.Exit(submit(connect(load_settings(data), url), project, commit, wait))
