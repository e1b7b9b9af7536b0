"""`ulpwatch reproduce`."""

import os
import shlex
import traceback
from collections.abc import Iterator, Mapping

from ulpwatch.output import terminal
from ulpwatch.output.text import printable
from ulpwatch_cli.client import connect_to_link
from ulpwatch_cli.reproduce.address import parse_address
from ulpwatch_cli.reproduce.attempt import Attempt
from ulpwatch_cli.reproduce.checkouts import RUNNER, KeepingBuilder
from ulpwatch_cli.reproduce.faults import Target
from ulpwatch_cli.reproduce.lookup import look_up
from ulpwatch_cli.reproduce.machine import LOG_FILE, open_builder, set_up
from ulpwatch_cli.reproduce.showing import Showing, exit_status
from ulpwatch_cli.terminal import say
from ulpwatch_service.errors import Refusal
from ulpwatch_service.facts import is_a_detail
from ulpwatch_service.settings import load_settings
from ulpwatch_worker.errors import WorkerFault
from ulpwatch_worker.machine.devices import WorkerSetup

_LISTED = 10
_STATES = {"shows": "It shows", "absent": "It does not show", "unclear": "It cannot be told"}
_VERDICTS = (
    "The fault does not show here.",
    "The fault shows here.",
    "Whether the fault shows here could not be told.",
)

_MOST_DIFFERENCES = 20


def reproduce(address: str) -> int:
    """Returns 1 if the fault shows, and 0 if it does not. Otherwise it returns 2, or refuses."""
    try:
        return _reproduce(address)
    except (Refusal, WorkerFault, OSError) as error:  # Its words may be a server's or a build's.
        raise Refusal(printable(str(error))) from None
    except KeyboardInterrupt:
        raise Refusal("it was interrupted") from None
    except Exception:  # Python would exit 1, which says that the fault shows.
        traceback.print_exc()
        return 2


def _reproduce(text: str) -> int:
    address, settings = parse_address(text), load_settings()
    client = connect_to_link(settings, address.server)
    with client.http:
        target = look_up(client, address)
    say("\n".join(_introduction(target)))
    setup = set_up(settings, target)
    if warning := _warning(target, setup):
        say(warning)
    with open_builder(setup, target) as builder:
        attempt, showings = Attempt(target, builder), list[tuple[str, Showing]]()
        try:
            if target.errors:
                showings.append(("The build", attempt.try_build()))
            showings += [(" in ".join(f.seen.key), showing) for f, showing in attempt.try_faults()]
            if attempt.results or attempt.errors:
                say(f"\n{terminal.render(attempt.report)}")
            say("\n" + "\n".join(_differences(target.environment, attempt.environment)))
        finally:
            say("\n" + "\n".join(_places(target, builder)))
    say("")
    for name, showing in showings:
        say(f"{name}\n  {_STATES[showing.state]}: {showing.why}")
    status = exit_status([showing for _, showing in showings])
    edited = any(builder.is_checked_out(s) and builder.edited_files(s) for s in target.sources)
    say(f"\n{_VERDICTS[status]}{' That is with your edits.' * edited}")
    return status


def _introduction(target: Target) -> Iterator[str]:
    source = target.source
    yield f"{source.sha[:8]} {target.subject}"
    yield f"  of {target.repository}" + (f", in {source.subfolder}/" if source.subfolder else "")
    if source.suite_sha:
        yield f"  with the config and the suites of {source.suite_sha[:8]}"
    seen = [error.partition("\n")[0] for error in target.errors]
    seen += dict.fromkeys(
        f"{' in '.join(fault.seen.key)}: {fault.seen.reason or fault.seen.status}"
        for fault in target.faults
    )
    yield "On the worker:"
    yield from (f"  {line}" for line in seen[:_LISTED])
    if seen[_LISTED:]:
        yield f"  and {len(seen) - _LISTED} more"
    yield from target.remarks
    if any(fault.needs_comparing and not fault.baseline for fault in target.faults):
        yield (
            "No commit can be built here as its baseline, so it is judged against the good result "
            "that the server stored, which another environment gave."
        )


def _warning(target: Target, setup: WorkerSetup) -> str:
    if not any(source.fork for source in target.sources):
        return ""
    if setup.sandbox:
        return "This is a fork's code. It runs in a sandbox, with no network."
    return f"This is a fork's code, and it runs with NO sandbox, as {setup.no_sandbox}."


def _differences(worker: Mapping[str, str], here: Mapping[str, str]) -> Iterator[str]:
    if not (worker and here):
        where = "here" if worker else "on the worker"
        yield f"Nothing ran {where}, so the two environments cannot be compared."
    elif worker == here:
        yield "The device and the versions here are the worker's."
    else:
        yield "The environment here differs from the worker's:"
        names = sorted(worker.keys() | here.keys(), key=lambda name: (is_a_detail(name), name))
        differing = [name for name in names if here.get(name) != worker.get(name)]
        for name in differing[:_MOST_DIFFERENCES]:
            ours, theirs = here.get(name, "none"), worker.get(name, "none")
            yield f"  {name.rpartition(':')[2]}: {ours} here, {theirs} on the worker"
        if more := differing[_MOST_DIFFERENCES:]:
            yield f"  and {len(more)} more"


def _places(target: Target, builder: KeepingBuilder) -> Iterator[str]:
    for source in filter(builder.is_checked_out, target.sources):
        workspace = builder.workspace(source)
        yield f"{'The commit' if source == target.source else 'Its baseline'}, {source.sha[:8]}:"
        yield f"  cd {shlex.quote(str(workspace.package))}"
        if (runner := workspace.root / RUNNER).exists():
            run = os.path.relpath(runner, workspace.package)
            yield f"  {run} COMMAND runs `ulpwatch check`, `python` or `pip` in its environment"
        if edited := builder.edited_files(source):
            more = f" and {len(edited) - 3} more" if edited[3:] else ""
            yield f"  It has been edited: {', '.join(edited[:3])}{more}"
        for other in builder.other_checkouts(source):
            yield f"  An earlier checkout of it was not used, as it is for another set-up: {other}"
        if source.fork:
            yield "  The fork's code could write there. What you run there is unconfined, git too."
    yield f"The whole log is in {builder.folder / LOG_FILE}"
