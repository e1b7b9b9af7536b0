"""The queue's calls, for workers that come over HTTP. `queue.http_queue` is the other end.

The token decides the project, and the lease the job. No body is read before the token is checked.
"""

import gzip
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from ulpwatch.codec import ReportError, from_data, loads, parse, to_data
from ulpwatch.report import Report
from ulpwatch_service.access.tokens import digest_of
from ulpwatch_service.api.access import known_worker
from ulpwatch_service.api.dependencies import context_of
from ulpwatch_service.api.turns import Lane, in_lane
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.errors import NotFound, Refusal
from ulpwatch_service.queue.database_queue import DatabaseQueue
from ulpwatch_service.queue.interface import Claimant, Hold, LeaseLost, Progress, QueueUnavailable
from ulpwatch_service.queue.messages import (
    ENDINGS,
    LEASE_HEADER,
    LEASE_LOST,
    LEASE_OR_NONE,
    LEASES_PATH,
    WORKERS_PATH,
    Activity,
    Claim,
    LogText,
    Poll,
    PollAnswer,
    Receipt,
)
from ulpwatch_service.queue.uploads import Piece, Uploads, unpack
from ulpwatch_service.runs.pools import is_live_for, mark_alive, mark_gone
from ulpwatch_service.settings import POOL_PATTERN

router = APIRouter()

T = TypeVar("T")
JobId = Annotated[int, Path(gt=0, le=MAX_ID)]

#: One that waits to exit is holding a borrowed GPU, so it asks more often.
_POLLS_PER_LEASE, _POLLS_UNTIL_IDLE = 3, 6
_MAX_STAGE = 200


@router.post(f"{WORKERS_PATH}/poll")
async def poll(request: Request) -> PollAnswer:
    """Most polls only read."""
    queue, body = await _queue(request), _decoded(Poll, await body_of(request))
    name, seconds = _name(request, body), context_of(request).lease_timeout

    def look() -> tuple[Activity, bool]:
        with queue.database.read() as session:
            return queue.activity(session, body.pool), is_live_for(session, name, seconds / 2)

    activity, is_listed = await _call(request, "reading", look)
    if not is_listed:
        alive = partial(mark_alive, remote=True, project_id=queue.project_id)
        await _call(request, "renewing", lambda: alive(queue.database, name, body.pool, seconds))
    if activity == "idle" and body.until_idle:
        activity = await _call(request, "judging", lambda: queue.activity_once_settled(body.pool))
    return PollAnswer(
        activity, seconds / (_POLLS_UNTIL_IDLE if body.until_idle else _POLLS_PER_LEASE)
    )


@router.post(f"{WORKERS_PATH}/claim")
async def claim(request: Request) -> Response:
    queue, body = await _queue(request), _decoded(Claim, await body_of(request))
    name, seconds = _name(request, body), context_of(request).lease_timeout
    if len(body.key) < 32:
        raise Refusal("a claim's key must have at least 32 characters")
    claimant = Claimant(name, body.pool, seconds, digest_of(f"{name} {body.key}"))
    lease = await _call(
        request, "claiming", lambda: queue.claim(claimant, lambda: body.base_digest)
    )
    return Response(LEASE_OR_NONE.dump_json(lease), media_type="application/json")


@router.post(f"{WORKERS_PATH}/leave", status_code=204)
async def leave(request: Request) -> None:
    queue, body = await _queue(request), _decoded(Poll, await body_of(request))
    await _call(request, "renewing", partial(mark_gone, queue.database, _name(request, body)))


@router.post(f"{LEASES_PATH}/{{id}}/earlier")
async def earlier_report(request: Request, id: JobId) -> Response:
    queue, hold = await _queue(request), hold_of(request, id)
    body = await _call(request, "sending", lambda: gzip.compress(queue.earlier_report(hold), 1))
    return Response(body, headers={"Content-Encoding": "gzip"}, media_type="application/json")


@router.post(f"{LEASES_PATH}/{{id}}/heartbeat")
async def heartbeat(request: Request, id: JobId) -> Response:
    def renew(queue: DatabaseQueue, hold: Hold, body: bytes) -> None:
        progress = _decoded(Progress, body)
        counts = (progress.done or 0, progress.total or 0)
        if len(progress.stage) > _MAX_STAGE or not all(0 <= n <= MAX_ID for n in counts):
            raise Refusal("the progress has too long a stage, or a count that is out of range")
        queue.heartbeat(hold, progress)

    return await _with_lease(request, id, "renewing", renew)


@router.post(f"{LEASES_PATH}/{{id}}/log")
async def log(request: Request, id: JobId) -> Response:
    def add(queue: DatabaseQueue, hold: Hold, body: bytes) -> None:
        piece = _decoded(LogText, body)
        queue.log(hold, piece.text, piece.offset)

    return await _with_lease(request, id, "renewing", add)


@router.post(f"{LEASES_PATH}/{{id}}/finish/{{kind}}")
async def finish(request: Request, id: JobId, kind: str) -> Response:
    if kind not in ENDINGS:
        raise NotFound(f"a job ends with one of {', '.join(ENDINGS)}")

    def end(queue: DatabaseQueue, hold: Hold, body: bytes) -> None:
        queue.finish(hold, _decoded(ENDINGS[kind], body))

    return await _with_lease(request, id, "judging", end)


def hold_of(request: Request, job_id: int) -> Hold:
    return Hold(job_id, request.headers.get(LEASE_HEADER, ""), context_of(request).lease_timeout)


async def body_of(request: Request) -> bytes:
    try:
        return await request.body()
    except ClientDisconnect:
        raise HTTPException(408, "the worker left before it had sent the body") from None


async def _with_lease(
    request: Request, id: int, lane: Lane, call: Callable[[DatabaseQueue, Hold, bytes], None]
) -> Response:
    """Takes a piece of the call's body, and makes the call if that was the last."""
    queue, hold = await _queue(request), hold_of(request, id)
    piece = await _piece(request)
    uploads: Uploads = request.app.state.uploads

    def store() -> bytes | int:
        with queue.database.read() as session:
            queue.held_job(session, hold, lock=False)
        return uploads.add(f"{hold.token} {lane}", piece)

    packed = await _call(request, "reading", store)
    if isinstance(packed, int):
        return JSONResponse(to_data(Receipt(packed)), 202)
    await _call(request, lane, lambda: call(queue, hold, unpack(packed)))
    return Response(status_code=204)


async def _piece(request: Request) -> Piece:
    query = request.query_params
    try:
        digest, size, offset = query["digest"], int(query["size"]), int(query["offset"])
    except (KeyError, ValueError):
        raise Refusal("the call is not in pieces; run the server's release on the worker") from None
    return Piece(digest, size, offset, await body_of(request))


async def _queue(request: Request) -> DatabaseQueue:
    """As much of the queue as the token may reach."""
    caller = await _call(request, "reading", partial(known_worker, request))
    return DatabaseQueue(context_of(request).database, caller.project_id)


async def _call(request: Request, lane: Lane, call: Callable[[], T]) -> T:
    try:
        return await in_lane(request, lane, call)
    except LeaseLost as lost:
        raise HTTPException(LEASE_LOST, str(lost)) from None
    except QueueUnavailable:
        raise HTTPException(503, "the database does not answer") from None


def _decoded(kind: type[T], body: bytes) -> T:
    """As strictly as a worker reads a report, since it may not be one of ours."""
    try:
        return loads(body) if kind is Report else from_data(kind, parse(body))  # type: ignore[return-value]
    except ReportError as error:
        raise Refusal(f"the body cannot be read: {error}") from None


def _name(request: Request, body: Poll | Claim) -> str:
    """With its token's name in front, so that no worker can pass for another token's."""
    if not re.fullmatch(POOL_PATTERN, body.pool):
        raise Refusal(f"{body.pool[:50]!r} is not a pool's name")
    if not re.fullmatch(r"[\w.-]{1,100}", body.name):
        raise Refusal("a worker's name has at most 100 letters, digits, dots and dashes")
    return f"{known_worker(request).name}/{body.name}"
