"""A fresh checkout of one commit. Git never runs in it after the commit's own code has."""

from pathlib import Path

from ulpwatch_service.git.command import NETWORK_PROTOCOLS, git_environment
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.git.remote import is_local
from ulpwatch_worker.errors import CommitFault, WorkerFault
from ulpwatch_worker.journal import Journal
from ulpwatch_worker.processes import Limits, run_command


def check_out(mirror: Mirror, sha: str, source: Path, limits: Limits, journal: Journal) -> None:
    source.mkdir()
    for arguments in (
        ("clone", "--quiet", "--no-checkout", "--template=", "--", str(mirror.path), "."),
        ("fetch", "--quiet", "--update-shallow", "origin", sha),
        ("remote", "set-url", "--", "origin", mirror.url),  # Submodules' URLs may be relative.
        ("checkout", "--quiet", "--detach", sha),
    ):
        exit = run_command(["git", *arguments], source, git_environment(), limits, journal)
        if not exit.succeeded:
            raise WorkerFault(f"git {arguments[0]} {exit}: {exit.ending[-300:]}")


def check_out_submodules(url: str, source: Path, limits: Limits, journal: Journal) -> None:
    env = git_environment()
    if not is_local(url):  # A remote repository has no business with the worker's own files.
        env["GIT_ALLOW_PROTOCOL"] = NETWORK_PROTOCOLS
    command = ["git", "submodule", "update", "--init", "--recursive"]
    exit = run_command(command, source, env, limits, journal)
    if not exit.succeeded:
        raise CommitFault(f"the submodules could not be checked out: git {exit}\n{exit.ending}")
