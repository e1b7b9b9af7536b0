"""A fresh checkout of one commit. Git never runs in it after the commit's own code has."""

import os
from pathlib import Path

from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import NETWORK_PROTOCOLS, git_environment
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.git.remote import is_local
from ulpwatch_worker.commands.processes import ResourceLimits, run_command
from ulpwatch_worker.errors import CommitFault, WorkerFault
from ulpwatch_worker.job_log import JobLog


def check_out(mirror: Mirror, sha: str, source: Path, limits: ResourceLimits, log: JobLog) -> None:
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
        ("checkout", "--quiet", "--detach", sha),
    ):
        exit = run_command(["git", *arguments], source, git_environment(), limits, log)
        if not exit.succeeded:
            raise WorkerFault(f"git {arguments[0]} {exit}: {exit.ending[-300:]}")


def check_out_submodules(
    mirror: Mirror, source: Path, fork: bool, limits: ResourceLimits, log: JobLog
) -> None:
    env = git_environment()
    if fork:  # It chooses the addresses, so none of the worker's credentials may be used.
        env = {name: value for name, value in env.items() if not name.startswith(("GIT_", "SSH_"))}
        env |= {
            "GIT_ALLOW_PROTOCOL": "https",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        env |= {"HOME": os.devnull, "XDG_CONFIG_HOME": os.devnull}
    elif not is_local(mirror.url):  # A remote repository has no business with the worker's files.
        env |= {"GIT_ALLOW_PROTOCOL": NETWORK_PROTOCOLS, **mirror.credentials()}
    command = ["git", "submodule", "update", "--init", "--recursive"]
    exit = run_command(command, source, env, limits, log)
    if not exit.succeeded:
        raise CommitFault(f"the submodules could not be checked out: git {exit}\n{exit.ending}")
