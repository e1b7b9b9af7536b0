"""Sending each hook's events, in order and once each, through outages and rate limits."""

import hashlib
import hmac
import html
import json
import logging
from datetime import timedelta
from typing import Any

import httpx
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import joinedload

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.hooks import Hook, HookMessage
from ulpwatch_service.hooks.registry import destination_of
from ulpwatch_service.projects.github_client import GitHub, GitHubError
from ulpwatch_service.retrying import GIVE_UP_AFTER, backoff, retry_after

logger = logging.getLogger(__name__)

_TIMEOUT = 5  # Seconds. The server waits so long for a send when it is stopped.
#: An event that is refused is dropped after so many tries. One that meets an outage lasts longer.
_TRIES_IF_REFUSED = 4
_SLACK_CHARACTERS = 2900


class _NotSent(Exception):
    """`status` is 0 if there was no answer, and `pause` the seconds that a rate limit asks for."""

    def __init__(self, message: str, status: int = 0, pause: float | None = None) -> None:
        super().__init__(message)
        self.status, self.pause = status, pause


def send_next_event(database: Database, github: GitHub) -> bool:
    """Sends the event that has been due longest, of those that are next for their hooks."""
    firsts = select(func.min(HookMessage.id)).group_by(HookMessage.hook_id)
    query = select(HookMessage).where(HookMessage.id.in_(firsts), HookMessage.due_at <= now())
    query = query.options(joinedload(HookMessage.hook).joinedload(Hook.project))
    with database.read() as session:
        if (message := session.scalar(query.order_by(HookMessage.due_at).limit(1))) is None:
            return False
    wait, error = None, ""
    try:
        _send(github, message.hook, message.event)
    except _NotSent as failure:
        wait, error = _wait_after(message, failure), str(failure)
    outcome: dict[str, object] = {"error": error}
    if not error:
        outcome["sent_at"] = now()
    elif wait is None:
        text = message.event["text"].partition("\n")[0]
        outcome |= {"dropped": Hook.dropped + 1, "dropped_at": now(), "dropped_text": text}
        logger.warning("An event of %s was dropped, as %s", message.hook.project.name, error)
    with database.write() as session:
        session.execute(update(Hook).filter_by(id=message.hook_id).values(outcome))
        if wait is None:
            session.execute(delete(HookMessage).filter_by(id=message.id))
        else:
            again = {"due_at": now() + timedelta(seconds=wait), "attempts": message.attempts + 1}
            session.execute(update(HookMessage).filter_by(id=message.id).values(again))
    return True


def _wait_after(message: HookMessage, failure: _NotSent) -> float | None:
    """None when there is no use in trying again."""
    if now() - message.created_at > GIVE_UP_AFTER:
        return None
    if failure.pause is not None:
        return failure.pause
    if 0 < failure.status < 500 and message.attempts + 1 >= _TRIES_IF_REFUSED:
        return None
    return backoff(message.attempts)


def _send(github: GitHub, hook: Hook, event: dict[str, Any]) -> None:
    if hook.kind == "start_workflow":
        path, project = f"/actions/workflows/{hook.address}/dispatches", hook.project
        try:
            github.call(project.github or "", "POST", path, {"ref": project.default_branch})
        except GitHubError as error:
            raise _NotSent(str(error), error.status, error.pause) from None
        return
    content = json.dumps(_for_slack(event) if hook.kind == "slack" else event).encode()
    signature = hmac.new(hook.secret.encode(), content, hashlib.sha256).hexdigest()
    headers = {"Content-Type": "application/json", "X-Ulpwatch-Signature": f"sha256={signature}"}
    try:
        # The answer's body is never read, so it can be neither endless nor shown to anyone.
        with httpx.stream(
            "POST", hook.address, content=content, headers=headers, timeout=_TIMEOUT
        ) as r:
            status, after = r.status_code, retry_after(r)
    except (httpx.HTTPError, UnicodeError) as error:
        raise _NotSent(f"{destination_of(hook)} did not answer: {type(error).__name__}") from None
    if not 200 <= status < 300:
        pause = (60 if after is None else after) if status == 429 else None
        raise _NotSent(f"{destination_of(hook)} answered with {status}", status, pause)


def _for_slack(event: dict[str, Any]) -> dict[str, Any]:
    """What people wrote goes in plain text, where nothing becomes a mention or a link."""
    text = f"{event['project']}: {event['text']}"[:_SLACK_CHARACTERS]
    blocks: list[object] = [
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    ]
    if url := event.get("url"):
        link = {"type": "mrkdwn", "text": f"<{url}|Open it in ulpwatch>"}
        blocks.append({"type": "context", "elements": [link]})
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "blocks": blocks}
