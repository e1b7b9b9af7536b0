"""Telling whether people on other machines may reach the server. If so, reading takes a token."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from ulpwatch_service.projects.github_client import GitHub
from ulpwatch_service.settings import Settings

#: The headers that proxies and tunnels add.
_PROXY_HEADER = re.compile(r"via|(x-)?forwarded(-.+)?|.+-ip", re.IGNORECASE)


def why_private(settings: Settings, github: GitHub, listening_on: str) -> str:
    """Why every reader needs a token. It is empty for a server that is only for its own machine."""
    if settings.private:
        return "ULPWATCH_PRIVATE is set"
    if not _is_loopback(listening_on):
        return f"the server listens on {listening_on}"
    if settings.public_url and not _names_loopback(settings.public_url):
        return "the server has a public address"
    if github.webhook_secrets():
        return "the server takes GitHub's webhooks"
    return ""


def was_relayed(headers: Mapping[str, str], http_version: str) -> bool:
    """Whether a request to a loopback port shows that it began on another machine or site.

    A proxy or a tunnel keeps the public name in `Host`, or adds a header of its own. A bare nginx
    does neither, but speaks HTTP/1.0, which no browser does. The test of `Host` also stops a web
    page that has pointed its own name at 127.0.0.1.
    """
    return (
        not _names_loopback(f"//{headers.get('host', '')}")
        or any(map(_PROXY_HEADER.fullmatch, headers))
        or http_version == "1.0"
    )


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
