"""The flags of the commands that need a server. Each imports its own machinery when it runs."""

import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ulpwatch_cli.harness_commands import HARNESS_COMMANDS
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import DEFAULT_PORT, MAX_POLL_SECONDS, load_settings

if TYPE_CHECKING:
    from ulpwatch_cli.client import Client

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
HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
UrlOption = Annotated[
    str | None, typer.Option(help="The server.", show_default="the data folder's server")
]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="Show progress, and exit 0 on pass, 1 on fail, 2 otherwise.")
]
WhyOption = Annotated[str, typer.Option(metavar="TEXT", help="The reason, for the record.")]
ByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decided.", show_default="your login")
]
ProjectArgument = Annotated[str, typer.Argument(help="The project's name.")]
CommitArgument = Annotated[str, typer.Argument(help="A full or short SHA, a branch or a tag.")]
RunArgument = Annotated[int, typer.Argument(help="The run's number.")]


class Decision(StrEnum):
    """The states that `ulpwatch triage` can give a regression."""

    open = "open"
    acknowledged = "acknowledged"
    accepted = "accepted"


def _connect(data: Path | None, url: str | None, *, writes: bool = True) -> "Client":
    from ulpwatch_cli.client import connect

    return connect(load_settings(data), url, writes=writes)


@app.command()
def serve(
    data: DataOption = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Register this local repository and run its HEAD."),
    ] = None,
    poll: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=MAX_POLL_SECONDS,
            help="Look so often for a new commit on its default branch. 0 stops that.",
        ),
    ] = None,
    public: Annotated[
        bool | None,
        typer.Option(help="Whether anyone who reaches the server may read its project."),
    ] = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave all jobs to `ulpwatch worker --url`.")
    ] = False,
) -> None:
    """Start the API, the dashboard and a worker."""
    from ulpwatch_cli.serve import serve, serve_repo

    settings = load_settings(data, no_worker=no_worker)
    flags = {"poll_seconds": poll, "public": public}
    changes = {name: value for name, value in flags.items() if value is not None}
    if repo:
        serve_repo(settings, host, port, repo, changes)
    elif changes:
        raise Refusal("--poll and --public need --repo; change other projects on the settings page")
    else:
        serve(settings, host, port)


@app.command()
def worker(
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pool to serve.", show_default="default")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where its caches go.", show_default="./.ulpwatch"),
    ] = None,
    health: Annotated[
        bool, typer.Option("--health", help="Only exit 0 if a worker of this machine is live.")
    ] = False,
    url: Annotated[
        str | None, typer.Option(help="The server, to be reached with ULPWATCH_TOKEN alone.")
    ] = None,
    until_idle: Annotated[
        bool,
        typer.Option("--until-idle", help="With --url: exit 0 once the pool has no work left."),
    ] = False,
) -> None:
    """Take a server's jobs, over HTTP or through its broker: one at a time for each GPU."""
    settings = load_settings(data, pool)
    if health and (url or until_idle):
        raise Refusal("--health asks the database, so it takes neither --url nor --until-idle")
    if url := url or (None if settings.broker_url or health else settings.url):
        from ulpwatch_cli.work_remotely import work_remotely

        work_remotely(settings, url, until_idle)
    elif until_idle:
        raise Refusal("--until-idle needs --url")
    else:
        from ulpwatch_cli.work import check_health, work

        (check_health if health else work)(settings)


@app.command()
def demo(
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep its data here.", show_default="a temporary folder"),
    ] = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    then_exit: Annotated[
        bool, typer.Option("--exit", help="Stop when done: 0 if the blame is right, else 1.")
    ] = False,
) -> None:
    """Make a small kernel package's history, with planted faults, and run it for real."""
    from ulpwatch_cli.demo.command import demo

    raise typer.Exit(demo(data, host, port, then_exit))


@app.command()
def submit(
    project: ProjectArgument,
    commit: CommitArgument,
    wait: WaitOption = False,
    url: UrlOption = None,
    data: DataOption = None,
    run_all: Annotated[
        bool, typer.Option("--all", help="Run everything, and carry over no earlier result.")
    ] = False,
) -> None:
    """Post a commit to a server."""
    from ulpwatch_cli.submit import submit

    raise typer.Exit(submit(_connect(data, url), project, commit, wait, run_all))


@app.command()
def backfill(
    project: ProjectArgument,
    since: Annotated[str | None, typer.Option(metavar="COMMIT", help="The oldest to run.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="The newest.", show_default="the tip")
    ] = None,
    count: Annotated[
        int | None, typer.Option(help="How many to run, in place of --since.", show_default="20")
    ] = None,
    every: Annotated[int, typer.Option(help="Run only every so many commits.")] = 1,
    suite_from: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="Use its config and suites for them all.")
    ] = None,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """Run old commits of the default branch, behind all other work."""
    from ulpwatch_cli.submit import backfill

    names = {"since": since, "until": until, "suite_from": suite_from}
    backfill(_connect(data, url), project, names, count, every)


@app.command()
def rerun(
    run: RunArgument, wait: WaitOption = False, url: UrlOption = None, data: DataOption = None
) -> None:
    """Run a run's commit again."""
    from ulpwatch_cli.submit import rerun

    raise typer.Exit(rerun(_connect(data, url), run, wait))


@app.command()
def cancel(run: RunArgument, url: UrlOption = None, data: DataOption = None) -> None:
    """Stop a run that has not finished."""
    from ulpwatch_cli.submit import cancel

    cancel(_connect(data, url), run)


@app.command()
def compare(
    project: ProjectArgument,
    base: CommitArgument,
    head: CommitArgument,
    pool: Annotated[str | None, typer.Option(metavar="NAME", show_default="its first")] = None,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """Judge HEAD's stored results against BASE's. Exit 0 on pass, 1 on fail."""
    from ulpwatch_cli.compare import compare

    raise typer.Exit(compare(_connect(data, url, writes=False), project, base, head, pool))


@app.command()
def regressions(
    project: ProjectArgument,
    everything: Annotated[bool, typer.Option("--all", help="Accepted and fixed ones too.")] = False,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """List a project's open and acknowledged regressions."""
    from ulpwatch_cli.regressions import list_regressions

    list_regressions(_connect(data, url, writes=False), project, everything)


@app.command()
def triage(
    regression: Annotated[int, typer.Argument(help="The regression's number.")],
    state: Annotated[Decision, typer.Argument(help="Its new state.")],
    why: WhyOption,
    by: ByOption = None,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """Acknowledge, accept or reopen a regression."""
    from ulpwatch_cli.regressions import triage

    triage(_connect(data, url), regression, state.value, by, why)


@app.command()
def accept(
    run: RunArgument,
    why: WhyOption,
    by: ByOption = None,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """Accept what a failed run shows to be newly wrong, so that its check passes."""
    from ulpwatch_cli.regressions import accept

    accept(_connect(data, url), run, by, why)


@app.command()
def approve(
    project: ProjectArgument,
    sha: Annotated[str, typer.Argument(help="The full SHA.")],
    by: ByOption = None,
    wait: WaitOption = False,
    url: UrlOption = None,
    data: DataOption = None,
) -> None:
    """Let one commit of a fork run, in a sandbox."""
    from ulpwatch_cli.submit import approve

    raise typer.Exit(approve(_connect(data, url), project, sha, by, wait))


@app.command()
def reproduce(
    address: Annotated[str, typer.Argument(help="The address of a regression or of a result.")],
) -> None:
    """Fetch, build and run just that case. Exit 1 if the fault shows, 0 if not, and else 2."""
    from ulpwatch_cli.reproduce.command import reproduce

    raise typer.Exit(reproduce(address))
