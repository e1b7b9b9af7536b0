"""Running git so that it never prompts, never hangs and never takes a name for an option."""

import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ulpwatch.codec import clean_text
from ulpwatch_service.errors import Refusal

TIMEOUT = 900.0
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


class GitError(Refusal):
    """Git failed. The message is git's own."""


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
) -> str:
    """What git prints, without the last newline."""
    try:
        process = subprocess.Popen(
            ["git", *(["-C", str(cwd)] if cwd else []), *arguments],
            env={**git_environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # With no terminal, ssh cannot ask for a password.
        )
    except FileNotFoundError:
        raise GitError("git is not installed on the server") from None
    with process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise GitError(f"git did not finish in {timeout:g} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        message = " ".join(_decode(errors).split())[:500]
        raise GitError(message or f"git exited with status {process.returncode}")
    return _decode(output).removesuffix("\n")


def _decode(raw: bytes) -> str:
    return clean_text(raw.decode(errors="replace"))
