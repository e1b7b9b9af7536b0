"""Running the harness in a job's environment, and reading what it leaves."""

import json
import os
import secrets
import stat
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ulpwatch.builds.home import home_variables
from ulpwatch.codec import ReportError, from_data, loads, parse, to_data
from ulpwatch.output.progress import MAX_TOLD_FAILURES
from ulpwatch.project.shards import Shard
from ulpwatch.report import Key, Measurement, Report, Result
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch.verdict.steps import StepInputs
from ulpwatch_service.queue.interface import MAX_RESULTS
from ulpwatch_service.settings import GIB
from ulpwatch_worker.blame import blame_machine, fault_named_by, try_the_base
from ulpwatch_worker.builds.builder import Build, Builder
from ulpwatch_worker.commands.machine_faults import machine_faults
from ulpwatch_worker.commands.processes import ResourceLimits
from ulpwatch_worker.errors import CommitFault

T = TypeVar("T")

MAX_REPORT_BYTES = 512 * 2**20
PROGRESS_FILE, FAILURES_FILE = "progress.json", "failures.jsonl"

# A fault of the machine may fail every case, and a few of them show whether it has passed.
_MAX_TRIED_AGAIN = 10

# A case gets less than the whole job, so that a greedy one costs one result and not the report.
_CASE_SHARE_OF_MEMORY = 0.8

# Naming more could overflow a command line, and running them all only takes longer.
_MAX_NAMED_CASES, _MAX_NAMED_BYTES = 2000, 2**19


def selection_flags(selection: Collection[Key], modes: Sequence[str]) -> list[str]:
    """The flags that get these results, and none that a whole run of the commit would not."""
    cases, wanted = {case for case, _ in selection}, {mode for _, mode in selection}
    flags = [f"--case={case}" for case in sorted(cases)]
    if len(flags) > _MAX_NAMED_CASES or len("".join(flags).encode()) > _MAX_NAMED_BYTES:
        flags = []
    if wanted <= set(modes):  # `--mode` would force one that this commit's config leaves out.
        flags += [f"--mode={mode}" for mode in sorted(wanted)]
    return flags


def run_harness(
    build: Build,
    flags: Sequence[str],
    builder: Builder,
    first: Sequence[str] = (),
    shard: Shard | None = None,
    earlier: bytes | None = None,
    steps: Sequence[StepInputs] = (),
) -> Report:
    """`first` names the cases and the suites to start with. `earlier` is a report, as JSON."""
    scratch = build.confinement.scratch
    watched = (
        *("--progress-file", str(scratch / PROGRESS_FILE)),
        *("--failures-file", str(scratch / FAILURES_FILE)),
        *("--first-file", str(_write_input(scratch, list(first)))),
    )
    if shard:
        flags = [*flags, "--shard-file", str(_write_input(scratch, to_data(shard)))]
    if earlier:
        flags = [*flags, "--earlier-file", str(_write_input(scratch, earlier))]
    if steps:
        flags = [*flags, "--steps-file", str(_write_input(scratch, to_data(steps)))]
    report = _check(build, [*watched, *flags], builder, scratch / "report.json")
    if len(report.results) > MAX_RESULTS:
        raise CommitFault(
            f"the report has {len(report.results):,} results, and the limit is {MAX_RESULTS:,}"
        )
    if any(error.startswith("the harness cannot start") for error in report.errors):
        try_the_base(build, builder)
    if report.errors:
        build.confinement.blame_worker(machine_faults("\n".join(report.errors)).values())
    blame_machine(build, builder, (*report.results, *_second_tries(build, report, builder)))
    return report


def _check(build: Build, flags: Sequence[str], builder: Builder, output: Path) -> Report:
    settings = builder.setup.settings
    arguments = [
        *("ulpwatch", "check", "--with-benchmarks"),
        *("--json", str(output), "--device", settings.device),
        *("--memory-limit", f"{settings.memory_limit * _CASE_SHARE_OF_MEMORY:g}"),
        *flags,
    ]
    return _run(build, None, arguments, builder, output, loads)


def _second_tries(build: Build, report: Report, builder: Builder) -> list[Result]:
    """Runs the cases again whose failures speak of a fault of the machine."""
    if not (keys := [one.key for one in report.results if fault_named_by(one)][:_MAX_TRIED_AGAIN]):
        return []
    builder.log.step("Checking", "Trying again the cases that speak of a fault of the machine")
    flags = selection_flags(keys, [mode for _, mode in keys])
    again = _check(build, flags, builder, build.confinement.scratch / "second-tries.json")
    return [one for one in again.results if one.key in keys]


class HarnessWatch:
    """Follows the files in which a running harness tells its progress and its failures."""

    def __init__(self, scratch: Path, on_failure: Callable[[Measurement], None]) -> None:
        self._scratch, self._on_failure = scratch, on_failure
        self._offset, self._left = 0, MAX_TOLD_FAILURES

    def look(self, _output: str) -> tuple[int, int] | None:
        """Passes on the failures that are new, and gives the progress."""
        with suppress(OSError, ReportError):
            unread = read_output(self._scratch / FAILURES_FILE, self._offset) if self._left else b""
            for line in unread.split(b"\n", self._left)[:-1]:  # The last may be half written.
                self._offset, self._left = self._offset + len(line) + 1, self._left - 1
                self._on_failure(from_data(Measurement, parse(line)))
        return harness_progress(self._scratch)


def harness_progress(scratch: Path) -> tuple[int, int] | None:
    """How many results are done, and of how many. None if the file is absent or half written."""
    with suppress(OSError, ReportError):
        counts = from_data(dict[str, int], parse(read_output(scratch / PROGRESS_FILE)))
        done, total = counts.get("done", 0), counts.get("total", 0)
        if 0 < done <= total <= MAX_RESULTS:
            return done, total
    return None


def run_rematch(build: Build, rival: Build | None, request: Request, builder: Builder) -> Answer:
    settings, scratch = builder.setup.settings, build.confinement.scratch
    output = scratch / "answer.json"
    memory = int(settings.memory_limit * _CASE_SHARE_OF_MEMORY * GIB)
    place = rival and {
        "root": str(rival.venv.workspace.package),
        "python": str(rival.venv.python),
        "env": home_variables(build.confinement.home_for(rival.confinement)),
    }
    options = {"device": settings.device, "memory_limit": memory}
    request_file = _write_input(
        scratch, {"rival": place, "request": to_data(request), "options": options}
    )
    arguments = ["ulpwatch.runner.rematch", str(request_file), str(output)]
    answer = _run(build, rival, arguments, builder, output, lambda b: from_data(Answer, parse(b)))
    if answer.problems:
        build.confinement.blame_worker(())  # It looks at the disk.
    blame_machine(build, builder, answer.ours, answer.theirs)
    return answer


def _write_input(scratch: Path, data: object) -> Path:
    """As JSON, which bytes are already."""
    path = scratch / f"input-{secrets.token_hex(8)}.json"
    with path.open("xb") as file:  # The commit's build has run here, and may have left a link.
        file.write(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def _run(
    build: Build,
    rival: Build | None,
    arguments: list[str],
    builder: Builder,
    output: Path,
    decode: Callable[[bytes], T],
) -> T:
    """Runs the harness and reads its output file. The harness itself applies a config's `env`."""
    command = [str(build.venv.python), "-P", "-m", *arguments]
    settings = builder.setup.settings
    limits = ResourceLimits(settings.check_timeout, settings.memory_limit)
    exit = build.confinement.run(
        command, build.variables(), limits, builder.log, rival.confinement if rival else None
    )
    try:
        if exit.breach or exit.status not in (0, 1, 2):
            cause = f"the harness {exit}\n{exit.ending}"
        else:
            return decode(read_output(output))
    except FileNotFoundError:
        cause = f"the harness {exit} and left no report\n{exit.ending}"
    except (OSError, ReportError) as error:
        cause = f"the harness's report cannot be read: {error}"
    build.confinement.blame_worker(machine_faults(exit.ending).values())
    raise CommitFault(cause)


def read_output(path: Path, offset: int = 0) -> bytes:
    """Reads a file that the commit's code may have made a link, a pipe or far too large."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ReportError("it is not a regular file")
        if status.st_size > MAX_REPORT_BYTES:
            raise ReportError(f"it is larger than {MAX_REPORT_BYTES // 2**20} MiB")
        file.seek(offset)
        return file.read()
