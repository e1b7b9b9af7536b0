"""Calls to GitHub's REST API, as an App or with a token."""

import base64
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx
import jwt
from jwt.algorithms import RSAAlgorithm
from sqlalchemy import select

from ulpwatch.codec import clean_text
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.github import App
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.remote import lfs_url
from ulpwatch_service.retrying import LONGEST_PAUSE, retry_after
from ulpwatch_service.settings import Settings

_TOKEN_SECONDS = 45 * 60  # It lasts an hour, and a fetch may take a quarter of that.
LFS_TYPE = "application/vnd.git-lfs+json"
_HEADERS = {"Accept": "application/vnd.github+json", "User-Agent": "ulpwatch"}


class GitHubError(Refusal):
    """GitHub refused a call, or did not answer it.

    Attributes:
        status: 0 when there was no answer.
        pause: For how many seconds GitHub wants no more calls, if it is a rate limit.
    """

    def __init__(self, message: str, status: int = 0, pause: float | None = None) -> None:
        super().__init__(clean_text(message))
        self.status, self.pause = status, pause


@dataclass(frozen=True)
class AppKey:
    """The id and the private key of a GitHub App."""

    id: str
    pem: str = field(repr=False)

    def sign(self) -> str:
        issued = int(time.time()) - 60  # Our clock may be ahead of GitHub's.
        claims = {"iat": issued, "exp": issued + 540, "iss": self.id}
        return jwt.encode(claims, _parsed_key(self.pem), "RS256")


@lru_cache(maxsize=4)
def _parsed_key(pem: str) -> Any:
    """Parsing validates the key, which takes far longer than signing with it."""
    return RSAAlgorithm(RSAAlgorithm.SHA256).prepare_key(pem)


@cache
def _authorities() -> ssl.SSLContext:
    """Reading all the certificates is most of the cost of making a client."""
    return httpx.create_ssl_context()


def api_url(site: str) -> str:
    """GitHub's own hosts have their API on a host apart, and an Enterprise Server under a path."""
    if re.fullmatch(r"https://(github\.com|[\w-]+\.ghe\.com)", site, re.IGNORECASE):
        return site.replace("://", "://api.")
    return f"{site}/api/v3"


class GitHub:
    """A client for GitHub's REST API.

    It uses the first of these that exists: the App in the settings, the App that the settings page
    made, and a token.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self.url = settings.github_url
        self._api = api_url(self.url)
        self._settings, self._database = settings, database
        self._own_key = _key_from(settings)
        self._http = httpx.Client(
            headers=_HEADERS, timeout=20, follow_redirects=True, verify=_authorities()
        )
        #: By repository: a token, its expiry, and the id of the App that it is from.
        self._tokens: dict[str, tuple[str, float, str]] = {}

    def close(self) -> None:
        self._http.close()

    def stored_app(self) -> App | None:
        with self._database.read() as session:
            return session.scalar(select(App))

    def app(self) -> AppKey | None:
        if self._own_key or not (stored := self.stored_app()):
            return self._own_key
        return AppKey(str(stored.id), stored.private_key)

    def can_publish(self) -> bool:
        return bool(self._settings.github_token or self.app())

    def webhook_secrets(self) -> list[str]:
        own, stored = self._settings.github_webhook_secret, self.stored_app()
        found = (own and own.get_secret_value(), stored and stored.webhook_secret)
        return [secret for secret in found if isinstance(secret, str) and secret]

    def call(self, repo: str, method: str, path: str, body: object = None) -> Any:
        """`path` is below the repository's own."""
        return self._as_installed(repo, method, f"/repos/{repo}{path}", body)[0]

    def repository(self, repo: str, id: int | None) -> Any:
        """The repository that has this id, whatever it is called by now, or else this name."""
        if id:
            try:
                app = self.app()
                token = (
                    self._mint(app, repo, {"repository_ids": [id]}) if app else self._token(repo)
                )
                return self._send(token, "GET", f"/repositories/{id}", None)[0]
            except GitHubError as error:
                if error.status not in (404, 422):  # Or else it was deleted, and may be made anew.
                    raise
        return self.call(repo, "GET", "")

    def pages(self, repo: str, path: str, **filters: str) -> Iterator[Any]:
        """Only the query of the next page's link is used, so the token goes to no other host."""
        query = urlencode({"per_page": 100, **filters})
        while query:
            items, response = self._as_installed(repo, "GET", f"/repos/{repo}{path}?{query}", None)
            yield from items
            query = urlsplit(response.links.get("next", {}).get("url", "")).query

    def is_ours(self, repo: str, comment: Any) -> bool:
        if app := self.app():
            by = comment.get("performed_via_github_app") or {}
            return app.id in (str(by.get("id")), by.get("client_id"))
        return bool(
            comment["user"]["id"] == self._as_installed(repo, "GET", "/user", None)[0]["id"]
        )

    def convert_manifest(self, code: str) -> Any:
        return self._send(None, "POST", f"/app-manifests/{code}/conversions", None)[0]

    def git_variables(self, repo: str | None, url: str) -> dict[str, str]:
        """What lets git read a private repository."""
        if not (authorization := self._git_authorization(repo, url)):
            return {}
        return {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"http.{self.url}/.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: {authorization}",
        }

    def lfs_downloads(self, repo: str | None, url: str, objects: object) -> httpx.Response | None:
        """Asks where files of Git LFS can be downloaded. None if there is no token to ask with."""
        if not (authorization := self._git_authorization(repo, url)):
            return None
        headers = {"Authorization": authorization, "Accept": LFS_TYPE, "Content-Type": LFS_TYPE}
        body = {"operation": "download", "objects": objects}
        try:
            return self._http.post(f"{lfs_url(url)}/objects/batch", json=body, headers=headers)
        except httpx.HTTPError as error:
            raise GitHubError(f"GitHub did not answer Git LFS: {type(error).__name__}") from None

    def _git_authorization(self, repo: str | None, url: str) -> str | None:
        """The token goes to GitHub's own host only."""
        if not (repo and url.startswith(f"{self.url}/") and self.can_publish()):
            return None
        try:
            secret = base64.b64encode(f"x-access-token:{self._token(repo)}".encode()).decode()
        except GitHubError:
            return None  # A public repository needs none, and git will say so if it does.
        return f"Basic {secret}"

    def _as_installed(
        self, repo: str, method: str, path: str, body: object
    ) -> tuple[Any, httpx.Response]:
        try:
            return self._send(self._token(repo), method, path, body)
        except GitHubError as error:
            if error.status in (401, 403, 404) and error.pause is None:
                self._tokens.pop(repo, None)  # The installation may have changed.
            raise

    def _token(self, repo: str) -> str:
        if (app := self.app()) is None:
            if self._settings.github_token is None:
                raise GitHubError("neither a GitHub App nor ULPWATCH_GITHUB_TOKEN is set up")
            return self._settings.github_token.get_secret_value()
        token, expiry, app_id = self._tokens.get(repo, ("", 0.0, ""))
        if expiry <= time.time() or app_id != app.id:
            token = self._mint(app, repo, {"repositories": [repo.partition("/")[2]]})
            self._tokens[repo] = token, time.time() + _TOKEN_SECONDS, app.id
        return token

    def _mint(self, app: AppKey, repo: str, only: object) -> str:
        installation = self._send(app.sign(), "GET", f"/repos/{repo}/installation", None)[0]
        path = f"/app/installations/{installation['id']}/access_tokens"
        return str(self._send(app.sign(), "POST", path, only)[0]["token"])

    def _send(
        self, token: str | None, method: str, path: str, body: object
    ) -> tuple[Any, httpx.Response]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        call = f"{method} {path}" if token else "the App's creation"  # That path holds a secret.
        try:
            response = self._http.request(method, self._api + path, json=body, headers=headers)
        except httpx.HTTPError as error:
            raise GitHubError(f"GitHub did not answer {call}: {type(error).__name__}") from None
        status, message = response.status_code, "its answer is not JSON"
        with suppress(ValueError, LookupError, TypeError):
            if response.is_success:
                return (None if status == 204 else response.json()), response
            message = str(response.json()["message"])[:200]
            message += f" ({response.json()['errors']})"[:300]
        pause = _pause(response, message) if status in (403, 429) else None
        raise GitHubError(f"GitHub answered {call} with {status}: {message}", status, pause)


def _pause(response: httpx.Response, message: str) -> float | None:
    """The seconds that a rate limit asks us to wait, or None if the refusal is no rate limit."""
    headers = response.headers
    spent = headers.get("x-ratelimit-remaining") == "0"
    if (asked := retry_after(response)) is not None:
        return asked
    if spent and headers.get("x-ratelimit-reset", "").isdecimal():
        return min(max(float(headers["x-ratelimit-reset"]) - time.time(), 1), LONGEST_PAUSE)
    return 60 if spent or response.status_code == 429 or "rate limit" in message.lower() else None


def _key_from(settings: Settings) -> AppKey | None:
    app_id, path = settings.github_app_id, settings.github_key_file
    if not (app_id and path):
        if app_id or path:
            raise Refusal(
                "set both ULPWATCH_GITHUB_APP_ID and ULPWATCH_GITHUB_KEY_FILE, or neither"
            )
        return None
    try:
        key = AppKey(app_id, path.read_text(encoding="utf-8-sig"))
        key.sign()
    except OSError as error:
        raise Refusal(f"ULPWATCH_GITHUB_KEY_FILE: cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, jwt.PyJWTError):
        raise Refusal(f"ULPWATCH_GITHUB_KEY_FILE: {path} is not an RSA private key") from None
    return key
