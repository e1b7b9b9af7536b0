"""The queue as a worker reaches it that has only the server's address and a token."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import httpx

from ulpwatch.codec import clean_text, from_data, parse, to_data
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.mirror import Mirror, Relay
from ulpwatch_service.http_client import client_for, is_loopback
from ulpwatch_service.projects.mirrors import HasRepository
from ulpwatch_service.queue.interface import (
    Claimant,
    Ending,
    Lease,
    LeaseLost,
    Progress,
    QueueUnavailable,
)
from ulpwatch_service.queue.messages import (
    ENDINGS,
    LEASE_HEADER,
    LEASE_LOST,
    LEASE_OR_NONE,
    LEASES_PATH,
    WORKERS_PATH,
    Claim,
    LogText,
    Poll,
    PollAnswer,
)

#: Seconds of silence after which a call is given up. The longer is for those that judge.
_TIMEOUT, _LONG_TIMEOUT = 10, 120
#: Characters. A log that piled up in an outage must not be too long for a proxy.
_LOG_PIECE = 100_000


class Denied(Refusal):
    """The server does not take the token."""


class HttpQueue:
    """A `JobQueue` for one worker. The server decides how long a lease lasts.

    Attributes:
        is_idle: Whether the last claim found nothing queued or running in the pool.
        rest: The seconds that the server asks for between claims that find nothing.
        answered_at: When the server last answered, by `time.monotonic`.
        trouble: Why the last call that had no answer had none.
    """

    def __init__(self, url: str, token: str, *, until_idle: bool = False) -> None:
        self.url, self._until_idle = url, until_idle
        self.is_idle, self.rest, self.trouble = False, 0.0, ""
        self.answered_at: float | None = None
        self._http = client_for(
            url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            limits=httpx.Limits(keepalive_expiry=15),
        )
        self._unanswered_key: str | None = None
        self._lease: Lease | None = None
        self._logged = 0

    def claim(self, claimant: Claimant, base_digest: Callable[[], str]) -> Lease | None:
        name, pool, self.is_idle = claimant.name, claimant.pool, False
        if self._unanswered_key is None:
            poll = Poll(name, pool, self._until_idle)
            timeout = _LONG_TIMEOUT if self._until_idle else _TIMEOUT
            answer = from_data(PollAnswer, parse(self._call(f"{WORKERS_PATH}/poll", poll, timeout)))
            self.is_idle, self.rest = answer.activity == "idle", answer.rest
            if answer.activity != "queued":
                return None
            self._unanswered_key = secrets.token_hex(16)
        claim = Claim(name, pool, base_digest(), self._unanswered_key)
        self._lease = LEASE_OR_NONE.validate_json(self._call(f"{WORKERS_PATH}/claim", claim))
        self._unanswered_key, self._logged = None, 0
        return self._lease

    def heartbeat(self, lease: Lease, progress: Progress) -> None:
        self._call_on(lease, "heartbeat", progress)

    def log(self, lease: Lease, text: str) -> None:
        for start in range(0, len(text), _LOG_PIECE):
            piece = clean_text(text[start : start + _LOG_PIECE])
            self._call_on(lease, "log", LogText(self._logged + start, piece))
        self._logged += len(text)

    def finish(self, lease: Lease, ending: Ending) -> None:
        kind = next(name for name, kind in ENDINGS.items() if isinstance(ending, kind))
        self._call_on(lease, f"finish/{kind}", ending, _LONG_TIMEOUT)

    def leave(self, name: str, pool: str) -> None:
        """Stops counting as live. If the server does not hear it, that takes a lease's length."""
        with closing(self._http), suppress(QueueUnavailable, Refusal):
            self._call(f"{WORKERS_PATH}/leave", Poll(name, pool), timeout=3)

    def relay(self) -> Relay:
        """Where git finds the last lease's repository. It gets the lease, and not the token."""
        assert self._lease, "a job has been claimed"
        url = f"{self.url}{LEASES_PATH}/{self._lease.job_id}/git"
        config = {"http.extraHeader": f"{LEASE_HEADER}: {self._lease.token}"}
        config |= {"http.proxy": ""} if is_loopback(url) else {}
        variables = {"GIT_CONFIG_COUNT": str(len(config))}
        for place, (key, value) in enumerate(config.items()):
            variables |= {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
        return Relay(url, variables)

    def _call_on(self, lease: Lease, what: str, body: object, timeout: float = _TIMEOUT) -> None:
        try:
            self._call(f"{LEASES_PATH}/{lease.job_id}/{what}", body, timeout, lease.token)
        except Denied as denied:
            raise LeaseLost(str(denied)) from None

    def _call(self, path: str, body: object, timeout: float = _TIMEOUT, lease: str = "") -> bytes:
        content, headers = json.dumps(to_data(body)), {LEASE_HEADER: lease} if lease else None
        try:
            response = self._http.post(
                self.url + path, content=content, headers=headers, timeout=timeout
            )
        except httpx.RequestError as error:
            raise self._unavailable(str(error) or type(error).__name__) from None
        status = response.status_code
        if status == 413:
            raise Refusal(f"{len(content):,} bytes are more than {self.url} or its proxy takes")
        if status != 204 and response.headers.get("content-type") != "application/json":
            raise self._unavailable(f"it does not answer as ulpwatch does (status {status})")
        if response.is_success:
            self.answered_at = time.monotonic()
            return response.content
        detail = f"status {status}"
        with suppress(ValueError, LookupError, TypeError):
            detail = str(response.json()["detail"])
        if response.is_server_error or status in (408, 429):
            raise self._unavailable(detail)
        if status == LEASE_LOST:
            raise LeaseLost(detail)
        raise (Denied if status in (401, 403) else Refusal)(f"{self.url} refuses: {detail}")

    def _unavailable(self, cause: str) -> QueueUnavailable:
        self.trouble = cause
        return QueueUnavailable(cause)


@dataclass(frozen=True)
class RelayedMirrors:
    """A worker's mirrors, which it fetches from the server's."""

    folder: DataFolder
    queue: HttpQueue

    def mirror(self, project: HasRepository) -> Mirror:
        return Mirror(self.folder.mirror(project.folder), project.url, relay=self.queue.relay())
