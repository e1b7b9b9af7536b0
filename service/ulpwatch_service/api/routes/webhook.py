"""The route that GitHub posts to. It stores a delivery, and calls neither git nor GitHub."""

import asyncio
import hashlib
import hmac
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request

from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.api.problems import Problem
from ulpwatch_service.errors import Refusal
from ulpwatch_service.github.events import Event, read_event
from ulpwatch_service.github.inbox import receive

PATH = "/webhooks/github"

router = APIRouter(tags=["github"])


def is_signed(secret: str, body: bytes, signature: str) -> bool:
    expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return hmac.compare_digest(expected.encode(), signature.encode(errors="replace"))


@dataclass(eq=False)
class _Arrival:
    """A delivery that waits to be stored, and later the response to it."""

    headers: Mapping[str, str]
    body: bytes
    answer: str | Exception | None = None


@dataclass
class DeliveryBatcher:
    """Stores deliveries in batches: all that have arrived go into one transaction.

    In a burst, one writer for each would compete for SQLite's lock and for Python's, and some would
    wait too long.
    """

    context: Context
    _waiting: list[_Arrival] = field(default_factory=list)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def take(self, headers: Mapping[str, str], body: bytes) -> str:
        self._waiting.append(arrival := _Arrival(headers, body))
        async with self._turn:
            if arrival.answer is None:
                # If the database fails, the others are left without an answer, and try in turn.
                batch, self._waiting = list(dict.fromkeys([*self._waiting, arrival])), []
                await asyncio.to_thread(self._take_all, batch)
        if isinstance(arrival.answer, Exception):
            raise arrival.answer
        return str(arrival.answer)

    def _take_all(self, batch: list[_Arrival]) -> None:
        secrets, found = self.context.mirrors.github.webhook_secrets(), []
        for arrival in batch:
            try:
                if event := _read(secrets, arrival):
                    guid = arrival.headers.get("x-github-delivery", "")[:100]
                    guid = event.guid(guid or hashlib.sha256(arrival.body).hexdigest())
                    found.append((arrival, guid, event))
                else:
                    arrival.answer = "ignored"
            except (HTTPException, Refusal) as refusal:
                arrival.answer = refusal
        if not found:
            return
        new = receive(self.context.database, {guid: event for _, guid, event in found})
        for arrival, guid, _ in found:
            arrival.answer = "queued" if guid in new else "seen before"


@router.post(PATH, status_code=202, responses={"4XX": {"model": Problem}})
async def github_webhook(request: Request) -> dict[str, str]:
    """Takes JSON or a form with a `payload`, signed in `X-Hub-Signature-256`."""
    if "x-hub-signature-256" not in request.headers:  # Before up to 25 MB are read.
        raise HTTPException(401, "the delivery has no X-Hub-Signature-256")
    batcher: DeliveryBatcher = request.app.state.batcher
    return {"status": await batcher.take(request.headers, await request.body())}


def _read(secrets: list[str], arrival: _Arrival) -> Event | None:
    if not secrets:
        raise HTTPException(401, "this server has no webhook secret, so it takes no delivery")
    signature = arrival.headers["x-hub-signature-256"]
    if not any(is_signed(secret, arrival.body, signature) for secret in secrets):
        raise HTTPException(401, "the signature is wrong")
    try:
        text = arrival.body.decode()
        payload = json.loads(parse_qs(text)["payload"][0] if text.startswith("payload=") else text)
    except (ValueError, KeyError, RecursionError):
        raise HTTPException(400, "the body is neither JSON nor a form with a payload") from None
    return read_event(arrival.headers.get("x-github-event", ""), payload)
