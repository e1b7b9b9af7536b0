"""The settings, read from `ULPWATCH_*` variables once, at the entry point."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import make_url

from ulpwatch.runner.memory import default_memory_limit
from ulpwatch_service.errors import Refusal

DEFAULT_DATA = Path(".ulpwatch")
DEFAULT_PORT = 8000
#: The pool of a project, or of a worker, that names none.
DEFAULT_POOL = "default"
DEFAULT_LEASE_TIMEOUT = 30
MAX_POLL_SECONDS = 7 * 86400
POOL_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,39}$"
GIB = 2**30
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

Positive = Annotated[float, Field(gt=0, le=1e9)]


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", text, re.ASCII):
        raise ValueError("it must be an address with no path, such as https://example.com")
    return text.rstrip("/")


Address = Annotated[str, AfterValidator(_address)]


def server_address(url: str) -> str:
    try:
        _ = urlsplit(url).port  # It raises for one that is no number.
        return _address(url)
    except ValueError:
        raise Refusal(
            f"{url!r} is not an address with no path, such as https://example.com"
        ) from None


def _most_of_memory() -> float:
    return round(default_memory_limit() / GIB, 2)


class Settings(BaseSettings):
    """The server's and the worker's settings, which `docs/reference.md` describes.

    Times are in seconds and sizes are in GiB.
    """

    model_config = SettingsConfigDict(env_prefix="ULPWATCH_", env_ignore_empty=True, frozen=True)

    data: Path = DEFAULT_DATA
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    admin_token: SecretStr | None = None
    token: SecretStr | None = None
    private: bool = False
    no_worker: bool = False
    url: str | None = None
    public_url: Address | None = None
    keep_days: Annotated[float, Field(gt=0, le=36500)] = 90
    unserved_after: Annotated[float, Field(ge=0, le=1e7)] = 3600
    github_url: Address = "https://github.com"
    github_webhook_secret: SecretStr | None = None
    github_token: SecretStr | None = None
    github_app_id: str | None = None
    github_key_file: Path | None = None
    pool: Annotated[str, Field(pattern=POOL_PATTERN)] = DEFAULT_POOL
    sandbox: Literal["auto", "required", "off"] = "auto"
    sandbox_paths: str = ""
    python: str = sys.executable
    device: Literal["auto", "cpu", "cuda"] = "auto"
    pass_env: str = ""
    build_timeout: Positive = 4 * 3600
    check_timeout: Positive = 4 * 3600
    memory_limit: Positive = Field(default_factory=_most_of_memory)
    cache_size: Annotated[float, Field(ge=0, le=1e9)] = 20
    lease_timeout: Annotated[float, Field(ge=2, le=86400)] = DEFAULT_LEASE_TIMEOUT

    @field_validator("data")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("admin_token", "token", "github_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("it must be printable ASCII")
        return SecretStr(text)

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{str(self.data / 'ulpwatch.db').replace('%', '%25').replace('?', '%3F')}"

    @property
    def database_files(self) -> list[Path]:
        """The files that hold the database, if it is SQLite."""
        url = make_url(self.database)
        stem = url.database if url.get_backend_name() == "sqlite" else None
        return [Path(f"{stem}{end}") for end in ("", "-wal", "-shm") if stem]


def load_settings(
    data: Path | None = None, pool: str | None = None, *, no_worker: bool = False
) -> Settings:
    """The settings in the environment. The arguments are flags, which win over their variables."""
    flags: dict[str, Any] = {"data": data, "pool": pool, "no_worker": no_worker or None}
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        causes = (f"ULPWATCH_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise Refusal("; ".join(causes)) from None
