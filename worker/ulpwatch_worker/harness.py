"""Running the harness in a job's environment, and reading what it leaves."""

import os
import stat
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ulpwatch.codec import ReportError, loads
from ulpwatch.report import Report
from ulpwatch_service.settings import Settings
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.journal import Journal
from ulpwatch_worker.processes import Limits, run_command
from ulpwatch_worker.venv import Venv

MAX_REPORT_BYTES = 256 * 2**20

# A case gets less than the whole job, so that a greedy one costs one result and not the report.
_CASE_SHARE_OF_MEMORY = 0.8

# Naming more could overflow a command line, and running them all only takes longer.
_MAX_NAMED_CASES = 2000


def selection_flags(selection: Collection[tuple[str, str]], modes: Sequence[str]) -> list[str]:
    """The flags that get these results, and none that a whole run of the commit would not."""
    cases, wanted = {case for case, _ in selection}, {mode for _, mode in selection}
    flags = [f"--case={case}" for case in sorted(cases)] if len(cases) <= _MAX_NAMED_CASES else []
    if wanted <= set(modes):  # `--mode` would force one that this commit's config leaves out.
        flags += [f"--mode={mode}" for mode in sorted(wanted)]
    return flags


def run_harness(
    venv: Venv, flags: Sequence[str], env: Mapping[str, str], settings: Settings, journal: Journal
) -> Report:
    workspace = venv.workspace
    command = [
        *(str(venv.python), "-P", "-m", "ulpwatch", "check", "--with-benchmarks"),
        *("--json", str(workspace.report), "--device", settings.device),
        *("--memory-limit", f"{settings.memory_limit * _CASE_SHARE_OF_MEMORY:g}"),
        *flags,
    ]
    limits = Limits(settings.check_timeout, settings.memory_limit)
    exit = run_command(command, workspace.source, env, limits, journal)
    if exit.breach or exit.status not in (0, 1, 2):
        raise CommitFault(f"the harness {exit}\n{exit.ending}")
    try:
        return read_report(workspace.report)
    except FileNotFoundError:
        raise CommitFault(f"the harness {exit} and left no report\n{exit.ending}") from None
    except (OSError, ReportError) as error:
        raise CommitFault(f"the harness's report cannot be read: {error}") from None


def read_report(path: Path) -> Report:
    """The commit's code could write here, so a link, a pipe or a huge file is refused."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ReportError("it is not a regular file")
        if status.st_size > MAX_REPORT_BYTES:
            raise ReportError(f"it is larger than {MAX_REPORT_BYTES // 2**20} MiB")
        return loads(file.read())
