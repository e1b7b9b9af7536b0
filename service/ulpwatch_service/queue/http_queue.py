"""The queue as a worker reaches it that has only the server's address and a token."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from ulpwatch.codec import clean_text, to_data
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
    Receipt,
)
from ulpwatch_service.queue.uploads import pack

T = TypeVar("T")

#: Seconds of silence after which a call is given up. The longer is for those that judge.
_TIMEOUT, _LONG_TIMEOUT = 10, 120
#: Bytes. Pieces start well under nginx's default limit, and are halved while a proxy refuses them.
_LARGEST_PIECE, _SMALLEST_PIECE = 2**18, 2**10

_POLL_ANSWER, _RECEIPT = TypeAdapter(PollAnswer), TypeAdapter(Receipt)


class Denied(Refusal):
    """The server does not take the token."""


class _TooLarge(Refusal):
    """The server or its proxy does not take a body of that size."""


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
            headers={"Authorization": f"Bearer {token}"},
            limits=httpx.Limits(keepalive_expiry=15),
        )
        self._unanswered_key: str | None = None
        self._lease: Lease | None = None
        self._logged = 0
        self._piece_size = _LARGEST_PIECE

    def claim(self, claimant: Claimant, base_digest: Callable[[], str]) -> Lease | None:
        name, pool, self.is_idle = claimant.name, claimant.pool, False
        if self._unanswered_key is None:
            poll = Poll(name, pool, self._until_idle)
            timeout = _LONG_TIMEOUT if self._until_idle else _TIMEOUT
            answer = self._read(_POLL_ANSWER, self._call("poll", poll, timeout))
            self.is_idle, self.rest = answer.activity == "idle", answer.rest
            if answer.activity != "queued":
                return None
            self._unanswered_key = secrets.token_hex(16)
        claim = Claim(name, pool, base_digest(), self._unanswered_key)
        self._lease = self._read(LEASE_OR_NONE, self._call("claim", claim))
        self._unanswered_key, self._logged = None, 0
        return self._lease

    def earlier_report(self, lease: Lease) -> bytes:
        path, headers = f"{LEASES_PATH}/{lease.job_id}/earlier", {LEASE_HEADER: lease.token}
        try:
            response = self._post(path, b"", headers, _LONG_TIMEOUT)
        except Denied as denied:
            raise LeaseLost(str(denied)) from None
        if not response.content.startswith(b'{"schema":'):
            raise self._not_ulpwatch(response)
        return response.content

    def heartbeat(self, lease: Lease, progress: Progress) -> None:
        self._call_on(lease, "heartbeat", progress)

    def log(self, lease: Lease, text: str) -> None:
        self._call_on(lease, "log", LogText(self._logged, clean_text(text)))
        self._logged += len(text)

    def finish(self, lease: Lease, ending: Ending) -> None:
        kind = next(name for name, kind in ENDINGS.items() if isinstance(ending, kind))
        self._call_on(lease, f"finish/{kind}", ending, _LONG_TIMEOUT)

    def leave(self, name: str, pool: str) -> None:
        """Stops counting as live. If the server does not hear it, that takes a lease's length."""
        with closing(self._http), suppress(QueueUnavailable, Refusal):
            self._call("leave", Poll(name, pool), timeout=3)

    def relay(self) -> Relay:
        """Where git finds the last lease's repository. It gets the lease, and not the token."""
        assert self._lease, "a job has been claimed"
        url = f"{self.url}{LEASES_PATH}/{self._lease.job_id}/git"
        config = {f"http.{url}.extraHeader": f"{LEASE_HEADER}: {self._lease.token}"}
        config |= {f"http.{url}.proxy": ""} if is_loopback(url) else {}
        variables = {"GIT_CONFIG_COUNT": str(len(config))}
        for place, (key, value) in enumerate(config.items()):
            variables |= {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
        project = self._lease.project
        has_lfs = bool(project.github) and project.url.startswith(("http://", "https://"))
        return Relay(url, variables, has_lfs)

    def _call(self, what: str, body: object, timeout: float = _TIMEOUT) -> httpx.Response:
        headers = {"Content-Type": "application/json"}
        return self._post(f"{WORKERS_PATH}/{what}", _encoded(body), headers, timeout)

    def _call_on(self, lease: Lease, what: str, body: object, timeout: float = _TIMEOUT) -> None:
        """Sends the body in pieces, each from where the server says that it has got to."""
        packed, offset = pack(_encoded(body)), 0
        path = f"{LEASES_PATH}/{lease.job_id}/{what}"
        path += f"?digest={hashlib.sha256(packed).hexdigest()}&size={len(packed)}"
        headers = {"Content-Type": "application/octet-stream", LEASE_HEADER: lease.token}
        while True:
            piece = packed[offset : offset + self._piece_size]
            try:
                response = self._post(f"{path}&offset={offset}", piece, headers, timeout)
            except Denied as denied:
                raise LeaseLost(str(denied)) from None
            except _TooLarge:
                if len(piece) <= _SMALLEST_PIECE:
                    raise
                self._piece_size = len(piece) // 2
                continue
            if response.status_code == 204:
                self.answered_at = time.monotonic()
                return
            if (arrived := self._read(_RECEIPT, response).arrived) <= offset:
                raise self._unavailable("it has lost the start of an upload")
            offset = arrived

    def _post(
        self, path: str, content: bytes, headers: dict[str, str], timeout: float
    ) -> httpx.Response:
        """Proxies rewrite headers, so only the body tells the server's answer from a proxy's."""
        try:
            response = self._http.post(
                self.url + path, content=content, headers=headers, timeout=timeout
            )
        except httpx.RequestError as error:
            raise self._unavailable(str(error) or type(error).__name__) from None
        if response.is_success:
            return response
        status = response.status_code
        if status == 413:
            raise _TooLarge(f"{len(content):,} bytes are more than {self.url} or its proxy takes")
        try:
            detail = str(response.json()["detail"])
        except (ValueError, LookupError, TypeError):
            raise self._not_ulpwatch(response) from None
        if response.is_server_error or status in (408, 429):
            raise self._unavailable(detail)
        if status == LEASE_LOST:
            raise LeaseLost(detail)
        raise (Denied if status in (401, 403) else Refusal)(f"{self.url} refuses: {detail}")

    def _read(self, kind: TypeAdapter[T], response: httpx.Response) -> T:
        try:
            answer = kind.validate_json(response.content)
        except ValidationError:
            raise self._not_ulpwatch(response) from None
        self.answered_at = time.monotonic()
        return answer

    def _not_ulpwatch(self, response: httpx.Response) -> QueueUnavailable:
        status = response.status_code
        return self._unavailable(f"it does not answer as ulpwatch does (status {status})")

    def _unavailable(self, cause: str) -> QueueUnavailable:
        self.trouble = cause
        return QueueUnavailable(cause)


def _encoded(body: object) -> bytes:
    return json.dumps(to_data(body)).encode()


@dataclass(frozen=True)
class RelayedMirrors:
    """A worker's mirrors, which it fetches from the server's."""

    folder: DataFolder
    queue: HttpQueue

    def mirror(self, project: HasRepository) -> Mirror:
        return Mirror(self.folder.mirror(project.folder), project.url, relay=self.queue.relay())
