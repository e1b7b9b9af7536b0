"""The route that GitHub posts to. It stores a delivery, and calls neither git nor GitHub."""

import hashlib
import hmac
import json
from urllib.parse import parse_qs

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request

from ulpwatch_service.api.dependencies import Context, context_of
from ulpwatch_service.api.problems import Problem
from ulpwatch_service.github.events import read_event
from ulpwatch_service.github.inbox import receive

PATH = "/webhooks/github"

router = APIRouter(tags=["github"])


def is_signed(secret: str, body: bytes, signature: str) -> bool:
    expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return hmac.compare_digest(expected.encode(), signature.encode(errors="replace"))


@router.post(PATH, status_code=202, responses={"4XX": {"model": Problem}})
async def github_webhook(request: Request) -> dict[str, str]:
    """Takes JSON or a form with a `payload`, signed in `X-Hub-Signature-256`."""
    if "x-hub-signature-256" not in request.headers:  # Before up to 25 MB are read.
        raise HTTPException(401, "the delivery has no X-Hub-Signature-256")
    body, state = await request.body(), request.app.state
    # In a burst, writers that fought over SQLite's lock would starve some. So they stand in line.
    state.deliveries = getattr(state, "deliveries", None) or CapacityLimiter(1)
    arguments = context_of(request), dict(request.headers), body
    return {"status": await to_thread.run_sync(_take, *arguments, limiter=state.deliveries)}


def _take(context: Context, headers: dict[str, str], body: bytes) -> str:
    if not (secrets := context.repositories.github.webhook_secrets()):
        raise HTTPException(401, "this server has no webhook secret, so it takes no delivery")
    if not any(is_signed(secret, body, headers["x-hub-signature-256"]) for secret in secrets):
        raise HTTPException(401, "the signature is wrong")
    try:
        text = body.decode()
        payload = json.loads(parse_qs(text)["payload"][0] if text.startswith("payload=") else text)
    except (ValueError, KeyError, RecursionError):
        raise HTTPException(400, "the body is neither JSON nor a form with a payload") from None
    if (event := read_event(headers.get("x-github-event", ""), payload)) is None:
        return "ignored"
    guid = headers.get("x-github-delivery", "")[:100] or hashlib.sha256(body).hexdigest()
    return "queued" if receive(context.database, guid, event) else "seen before"
