"""A fresh checkout of one commit. Git never runs in it after the commit's own code has."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import ANSWER_TIMEOUT, git, git_environment
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_worker.builds.git_access import for_lfs, for_submodules
from ulpwatch_worker.commands.processes import ResourceLimits, run_command
from ulpwatch_worker.errors import CommitFault, WorkerFault
from ulpwatch_worker.job_log import JobLog

#: Git's words for a submodule that no host could supply. Any other failure is not the commit's.
_BROKEN_SUBMODULE = re.compile(
    r"No url found for submodule|no submodule mapping|bad config line|transport '\w+' not allowed"
    r"|not our ref|unadvertised object"
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def check_out(
    mirror: Mirror, sha: str, source: Path, fork: bool, limits: ResourceLimits, log: JobLog
) -> None:
    def run(*arguments: str, env: Mapping[str, str]) -> None:
        exit = run_command(["git", *arguments], source, env, limits, log)
        if not exit.succeeded:
            raise WorkerFault(f"git {arguments[0]} {exit}: {exit.ending[-300:]}")

    try:
        mirror.obtain(sha)
    except Refusal as refusal:
        raise WorkerFault(f"The worker could not get the commit: {refusal}") from None
    source.mkdir()
    # Through hard links, a build could rewrite the mirror's objects.
    clone = ("clone", "--quiet", "--no-checkout", "--no-hardlinks", "--template=")
    for arguments in (
        (*clone, "--", str(mirror.path), "."),
        ("fetch", "--quiet", "--update-shallow", "origin", sha),
        ("remote", "set-url", "--", "origin", mirror.url),  # Submodules' URLs may be relative.
    ):
        run(*arguments, env=git_environment())
    run("checkout", "--quiet", "--detach", sha, env=for_lfs(mirror, source, sha, fork))
    if pointers := _lfs_pointers(source):
        more = f" and {len(pointers) - 1} more" if len(pointers) > 1 else ""
        log.write(
            f"Git LFS is not set up on this worker, so only a pointer was checked out for "
            f"{pointers[0]}{more}. Install git-lfs there, and run `git lfs install`\n"
        )


def _lfs_pointers(source: Path) -> list[str]:
    tracked = git("-c", "core.quotePath=false", "ls-files", ":(attr:filter=lfs)", cwd=source)
    files = ((name, source / name) for name in tracked.split("\n"))
    return [
        name
        for name, path in files
        if path.is_file() and not path.is_symlink() and path.stat().st_size < 1024
        if path.read_bytes().startswith(_LFS_POINTER)
    ]


def check_out_submodules(
    mirror: Mirror, source: Path, fork: bool, limits: ResourceLimits, log: JobLog
) -> None:
    env = for_submodules(mirror, fork)
    command = ["git", "submodule", "update", "--init", "--recursive", "--progress"]
    exit = run_command(command, source, env, replace(limits, silence=2 * ANSWER_TIMEOUT), log)
    if exit.succeeded:
        return
    if _BROKEN_SUBMODULE.search(exit.ending) and not exit.machine_faults:
        raise CommitFault(f"the submodules could not be checked out: git {exit}\n{exit.ending}")
    cause = next(iter(re.findall(r"fatal: .*", exit.ending)), f"git {exit}")
    raise WorkerFault(f"The worker could not get the submodules: {cause[:300]}")
