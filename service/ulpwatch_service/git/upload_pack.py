"""The server's side of a fetch over HTTP, as gitprotocol-http(5) has it. Nothing can be pushed."""

import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from ulpwatch_service.git.command import git_environment

_GREETING = b"001e# service=git-upload-pack\n0000"


async def upload_pack(mirror: Path, request: bytes | None, protocol: str) -> AsyncIterator[bytes]:
    """Git's answer to a request, or without one the opening advertisement.

    `protocol` is the client's `Git-Protocol` header.
    """
    command = ["git", "-c", "uploadpack.allowAnySHA1InWant=true", "upload-pack", "--stateless-rpc"]
    env = git_environment() | {"GIT_PROTOCOL": "version=2" if protocol == "version=2" else ""}
    if request is None:
        command.append("--advertise-refs")
        yield _GREETING
    with tempfile.TemporaryFile() as given:  # Git may answer before it has read it all.
        given.write(request or b"")
        given.seek(0)
        async with await anyio.open_process(
            [*command, str(mirror)], stdin=given, stderr=subprocess.DEVNULL, env=env
        ) as process:
            assert process.stdout
            async for chunk in process.stdout:
                yield chunk
