"""Requests wait their turn here, in the event loop, where they hold no thread and no connection."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter
from anyio.to_thread import current_default_thread_limiter, run_sync
from fastapi import Depends, HTTPException, Request

from ulpwatch_service.queue.messages import LEASES_PATH, WORKERS_PATH

#: How many requests of one method may hold a session. A request keeps its connection between its
#: steps, each of which needs a thread. If all connections could be held so, and all threads were
#: waiting for one, neither would come free.
SESSIONS = 8
#: How many requests to one address may be at work, if they may have to wait for a host.
_PER_ADDRESS = 4

#: The kinds of workers' calls. Each has threads of its own, so that however many workers call, no
#: page waits for them, and no heartbeat waits for a report to be judged.
Lane = Literal["reading", "renewing", "claiming", "judging", "sending"]
#: Claims go one by one, so that a claim which is repeated finds the job that the first one took.
_THREADS: dict[Lane, int] = {"reading": 2, "renewing": 4, "claiming": 1, "judging": 2, "sending": 2}

T = TypeVar("T")


@dataclass(frozen=True)
class Turns:
    """The queues of one application."""

    sessions: defaultdict[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: asyncio.Semaphore(SESSIONS))
    )
    addresses: WeakValueDictionary[str, asyncio.Semaphore] = field(
        default_factory=WeakValueDictionary
    )
    lanes: dict[Lane, CapacityLimiter] = field(
        default_factory=lambda: {lane: CapacityLimiter(n) for lane, n in _THREADS.items()}
    )


async def in_lane(request: Request, lane: Lane, call: Callable[[], T]) -> T:
    turns: Turns = request.app.state.turns
    return await run_sync(call, limiter=turns.lanes[lane])


async def session_turn(request: Request) -> AsyncIterator[None]:
    turns: Turns = request.app.state.turns
    async with turns.sessions[request.method]:
        yield


async def _own_thread(request: Request) -> AsyncIterator[None]:
    """Adds a thread for a request that may wait for a git host, so that it takes no other's."""
    turns: Turns = request.app.state.turns
    queue = turns.addresses.setdefault(request.url.path, asyncio.Semaphore(_PER_ADDRESS))
    has_to_wait, threads = queue.locked(), current_default_thread_limiter()
    async with queue:
        if has_to_wait and await request.is_disconnected():
            raise HTTPException(408, "the client left before its turn came")
        threads.total_tokens += 1
        try:
            yield
        finally:
            threads.total_tokens -= 1


async def _own_thread_for_a_write(request: Request) -> AsyncIterator[None]:
    # Deliveries and workers call no host, and many come at once.
    exempt = ("/webhooks/", WORKERS_PATH, LEASES_PATH)
    is_exempt = request.method == "GET" or request.scope["path"].startswith(exempt)
    async with nullcontext() if is_exempt else asynccontextmanager(_own_thread)(request):
        yield


#: For a route that reads, and may have to fetch.
MAY_FETCH = [Depends(_own_thread, scope="function")]
#: For the application, as any write may have to.
WRITES_MAY_FETCH = [Depends(_own_thread_for_a_write, scope="function")]
