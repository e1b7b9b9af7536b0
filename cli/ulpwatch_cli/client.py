"""Finding a server and its token, and talking to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from ulpwatch.codec import clean_text
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import TIMEOUT
from ulpwatch_service.http_client import client_for, is_loopback
from ulpwatch_service.settings import DEFAULT_DATA, DEFAULT_PORT, Settings


class Unreachable(Refusal):
    """The server did not answer. It may be restarting."""


@dataclass(frozen=True)
class Client:
    """Makes the command line's calls to a server's REST API.

    Attributes:
        if_away: What to add to the error when the server does not answer.
        if_private: What to say, in place of the server's words, when it wants a token.
    """

    http: httpx.Client
    url: str
    if_away: str = "; start one with `ulpwatch serve`, or name it with --url"
    if_private: str = ""

    def call(self, method: str, path: str, body: object = None) -> Any:
        try:
            response = self.http.request(method, f"{self.url}/api/v1{path}", json=body)
        except httpx.TransportError as error:
            raise Unreachable(f"no server answers at {self.url} ({error}){self.if_away}") from None
        if response.status_code == httpx.codes.UNAUTHORIZED and self.if_private:
            raise Refusal(self.if_private)
        if response.is_server_error:
            raise Unreachable(f"{self.url} answered with status {response.status_code}")
        try:
            if response.is_success:
                return response.json()
            raise Refusal(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            raise Refusal(
                f"{self.url} does not answer as ulpwatch does (status {response.status_code})"
            ) from None

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        """Yields each page of a list. It follows only the query of `next`, whose host a proxy may
        alter.
        """
        yield (page := self.call("GET", f"{path}?{urlencode(query)}"))
        while page["next"]:
            yield (page := self.call("GET", f"{path}?{page['next'].partition('?')[2]}"))


def project_path(name: str) -> str:
    return f"/projects/{quote(clean_text(name), safe='')}"


def connect(settings: Settings, url: str | None, *, writes: bool = True) -> Client:
    """A client that only reads may do without a token, as a public project needs none."""
    folder = _find_folder(settings)
    own_url = folder.read_url()
    url = (url or settings.url or own_url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise Refusal(f"{url!r} is not an address such as http://127.0.0.1:{DEFAULT_PORT}")
    try:
        token = _find_token(settings, folder, url, is_loopback(url) or url == own_url)
    except Refusal as refusal:
        if writes:
            raise
        return Client(_http(url, None), url, if_private=f"{url} needs a token; {refusal}")
    return Client(_http(url, token), url)


def connect_to_link(settings: Settings, url: str) -> Client:
    """For a server that a link names. Anyone can write a link, so it gets only its own token.

    A token in a variable is that of `ULPWATCH_URL`, or if that is unset, of a server on this
    machine. A data folder's token is that of the server that uses the folder.
    """
    folder, local = _find_folder(settings), is_loopback(url)
    given, is_own = settings.token or settings.admin_token, _is_same_server(folder.read_url(), url)
    token, advice = None, f"set ULPWATCH_TOKEN to one of its tokens, and ULPWATCH_URL to {url}"
    if given and (_is_same_server(settings.url, url) if settings.url else local):
        token = given.get_secret_value()
    elif is_own and local:
        token = folder.read_token()
    elif given:
        advice = f"yours was not sent. If it is a token of that server, set ULPWATCH_URL to {url}"
    return Client(_http(url, token), url, "", "" if token else f"{url} needs a token; {advice}")


def _is_same_server(one: str | None, other: str) -> bool:
    try:
        ours, theirs = httpx.URL(one or ""), httpx.URL(other)
    except httpx.InvalidURL:
        return False
    return (ours.scheme, ours.netloc) == (theirs.scheme, theirs.netloc)


def _http(url: str, token: str | None) -> httpx.Client:
    return client_for(
        url,
        headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
        timeout=httpx.Timeout(TIMEOUT, connect=10),  # The first post waits for a clone.
    )


def _find_token(settings: Settings, folder: DataFolder, url: str, local: bool) -> str:
    if given := settings.token or settings.admin_token:
        return given.get_secret_value()
    if not local:  # The local token is never sent to another machine.
        raise Refusal(f"set ULPWATCH_TOKEN or ULPWATCH_ADMIN_TOKEN to a token of {url}")
    if token := folder.read_token():
        return token
    raise Refusal(
        f"there is no token in {folder.token_file}; name the server's data folder "
        "with --data, or set ULPWATCH_ADMIN_TOKEN"
    )


def _find_folder(settings: Settings) -> DataFolder:
    """The folder that was named, or else the nearest default one at or above here."""
    if "data" not in settings.model_fields_set:
        for parent in (Path.cwd(), *Path.cwd().parents):
            if (parent / DEFAULT_DATA).is_dir():
                return DataFolder(parent / DEFAULT_DATA)
    return DataFolder(settings.data)
