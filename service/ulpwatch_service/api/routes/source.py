"""A project's mirror, for git to fetch from while its worker holds the lease on one of its jobs.

The lease alone admits it, so that the worker's token need not be handed to another process.
"""

import zlib
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse, StreamingResponse
from pydantic import BaseModel

from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_service.api.routes.workers import JobId, body_of, hold_of
from ulpwatch_service.api.turns import MAY_FETCH
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.remote import lfs_url
from ulpwatch_service.git.upload_pack import upload_pack
from ulpwatch_service.projects.github_client import LFS_TYPE
from ulpwatch_service.queue.assignments import commits_needed
from ulpwatch_service.queue.database_queue import DatabaseQueue
from ulpwatch_service.queue.interface import LeaseLost
from ulpwatch_service.queue.messages import LEASE_LOST, LEASES_PATH

router = APIRouter(prefix=f"{LEASES_PATH}/{{id}}/git")

_MAX_REQUEST_BYTES = 32 * 1024**2


class _LfsFile(BaseModel):
    """A file of Git LFS, as its pointer names it."""

    oid: str
    size: int


def _leased(request: Request, id: JobId, context: AppContext) -> tuple[Project, set[str]]:
    """The job's project, and the commits that it needs."""
    with context.database.read() as session:
        try:
            job = DatabaseQueue(context.database).held_job(
                session, hold_of(request, id), lock=False
            )
        except LeaseLost as lost:
            raise HTTPException(LEASE_LOST, str(lost)) from None
        return job.run.project, commits_needed(job)


_Leased = Annotated[tuple[Project, set[str]], Depends(_leased)]


@router.get("/info/refs", dependencies=MAY_FETCH)
def advertise(request: Request, leased: _Leased, context: AppContext) -> Response:
    project, needed = leased
    mirror = context.mirrors.mirror(project)
    try:
        for sha in needed:  # The mirror may have been deleted since they were posted.
            mirror.obtain(sha)
    except Refusal as refusal:
        return PlainTextResponse(str(refusal), 502)  # Git prints only a plain text.
    return _answer(request, mirror.path, None, "advertisement")


@router.post("/git-upload-pack")
async def upload(request: Request, leased: _Leased, context: AppContext) -> Response:
    body = await body_of(request)
    if request.headers.get("content-encoding") == "gzip":
        try:
            body = zlib.decompressobj(wbits=31).decompress(body, _MAX_REQUEST_BYTES)
        except zlib.error:
            raise Refusal("the body is not gzip") from None
    return _answer(request, context.mirrors.mirror(leased[0]).path, body, "result")


@router.post("/info/lfs/objects/batch", dependencies=MAY_FETCH)
def locate_lfs_files(
    leased: _Leased, context: AppContext, objects: Annotated[list[_LfsFile], Body(embed=True)]
) -> Response:
    """GitHub answers with a signed address for each file, so the worker needs no token."""
    project, wanted = leased[0], [file.model_dump() for file in objects]
    answer = context.mirrors.github.lfs_downloads(project.github, project.url, wanted)
    if answer is None:  # The worker's git may have credentials of its own.
        return RedirectResponse(f"{lfs_url(project.url)}/objects/batch")
    return Response(answer.content, answer.status_code, media_type=LFS_TYPE)


def _answer(request: Request, mirror: Path, body: bytes | None, kind: str) -> Response:
    return StreamingResponse(
        upload_pack(mirror, body, request.headers.get("git-protocol", "")),
        media_type=f"application/x-git-upload-pack-{kind}",
        # A pack is compressed already.
        headers={"Cache-Control": "no-store", "Content-Encoding": "identity"},
    )
