"""Running git so that it never prompts, never hangs and never takes a name for an option."""

import os
import re
import selectors
import signal
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from ulpwatch.codec import clean_text
from ulpwatch_service.errors import Refusal

TIMEOUT = 900.0
#: The seconds that a repository's host has to begin its answer.
ANSWER_TIMEOUT = 60.0
NETWORK_PROTOCOLS = "git:http:https:ssh"

# Set inside a hook, these would point git at the hook's repository.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
)

# Runs git, and kills it and its helpers when standard input ends. That is a pipe from this process,
# so it ends even if this process is killed.
_UNTIL_INPUT_ENDS = """
exec 3<&0
{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
"$@" </dev/null 3<&-
status=$?
{ kill $!; wait; } 2>/dev/null
exit $status
"""
_PROGRESS = re.compile(rb"(remote: )?(Total \d|\w+ (objects|deltas): )")

_stopped = threading.Event()
_lifeline, _lifeline_holder = os.pipe()


class GitError(Refusal):
    """Git failed. The message is git's own."""


class Stopped(Exception):
    """This process is shutting down, so git was ended. That says nothing of the repository."""


def stop_remote_calls(when: threading.Event) -> None:
    """Waits for the event, and then ends all of this process's calls to a host, for good."""
    when.wait()
    if not _stopped.is_set():
        _stopped.set()
        os.close(_lifeline_holder)


def git_environment() -> dict[str, str]:
    """The server's variables, which hold git's credentials, without those of ulpwatch."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in _REPOSITORY_VARIABLES and not name.startswith("ULPWATCH_")
    }
    return inherited | {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": f"file:{NETWORK_PROTOCOLS}",
        "LC_ALL": "C",
    }


def git(
    *arguments: str,
    cwd: Path | None = None,
    timeout: float = TIMEOUT,
    env: Mapping[str, str] | None = None,
    remote: bool = False,
) -> str:
    """What git prints, without the last newline. `remote` says that it calls a host."""
    command = ["git", *(["-C", str(cwd)] if cwd else []), *arguments]
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command] if remote else command,
            env={**git_environment(), **(env or {})},
            stdin=_lifeline if remote else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # With no terminal, ssh cannot ask for a password.
        )
    except FileNotFoundError:
        raise GitError("git is not installed on the server") from None
    with process:
        try:
            if remote:
                _await_answer(process)
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise GitError(f"git did not finish in {timeout:g} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        if remote and _stopped.is_set():
            raise Stopped
        message = " ".join(_decode(_without_progress(errors)).split())[:500]
        raise GitError(message or f"git exited with status {process.returncode}")
    return _decode(output).removesuffix("\n")


def _await_answer(process: subprocess.Popen[bytes]) -> None:
    """Waits for git's first output. A fetch prints its progress, so a long one is not cut off."""
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (process.stdout, process.stderr)):
            selector.register(pipe, selectors.EVENT_READ)
        if not selector.select(ANSWER_TIMEOUT):
            raise GitError(f"its host said nothing for {ANSWER_TIMEOUT:g} s")


def _without_progress(errors: bytes) -> bytes:
    lines = (line.rstrip().rpartition(b"\r")[2] for line in errors.split(b"\n"))
    return b"\n".join(line for line in lines if not _PROGRESS.match(line))


def _decode(raw: bytes) -> str:
    return clean_text(raw.decode(errors="replace"))
