"""The HTTP client with which a worker or the command line reaches a server."""

from typing import Any

import httpx

from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import LOOPBACK_HOSTS


def is_loopback(url: str) -> bool:
    return httpx.URL(url).host in LOOPBACK_HOSTS


def client_for(url: str, **options: Any) -> httpx.Client:
    """On loopback it uses no proxy, whose loopback is not ours, but still heeds `SSL_CERT_FILE`."""
    try:
        authorities = httpx.create_ssl_context(trust_env=httpx.URL(url).scheme == "https")
    except OSError as error:
        raise Refusal(f"SSL_CERT_FILE does not name a file of certificates: {error}") from None
    return httpx.Client(verify=authorities, trust_env=not is_loopback(url), **options)
