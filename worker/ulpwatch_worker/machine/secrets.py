"""Finding the secrets that a job may print: in the worker's variables, and in the files of pip."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from ulpwatch.builds.base_environment import BaseEnvironment
from ulpwatch.project.variables import SECRET_NAME, names_a_secret
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.settings import Settings
from ulpwatch_worker.commands.variables import inherited_variables
from ulpwatch_worker.machine.devices import WorkerSetup
from ulpwatch_worker.masking import Secret

#: A shorter value, such as "1" or "false", is all over ordinary output.
_SHORTEST = 6
_LARGEST_FILE = 2**16

_ASSIGNED = re.compile(rf"{SECRET_NAME} ?= ?[\"']?([^\s\"'&|;,]+)", re.IGNORECASE)
_NETRC_PASSWORD = re.compile(r"\bpassword\s+(\S+)")
# A proxy's address may lack its scheme.
_USER_INFO = re.compile(r"(?:://|^(?=[^\s/:]+:[^/]))([^\s/]+)@")
_URL_PATH = re.compile(r"://[^\s/]+(/\S+)")
#: Such as "bfloat16", "max-autotune", "WARNING" or "8.0;9.0".
_SETTING = re.compile(r"(?=.{,15}$)([a-z]+|[A-Z]+)\d*([._-]([a-z]+|[A-Z]+)\d*)?|[\d.,;+ -]{,11}")
#: Twelve letters and digits in a row, with some of each.
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}", re.IGNORECASE)


def find_secrets(setup: WorkerSetup, fork: bool) -> list[Secret]:
    """Those that jobs are given, and the worker's own, which git and an unconfined job can read."""
    settings = setup.settings
    variables = inherited_variables(os.environ, settings.pass_env)
    passed_on = variables.keys() - inherited_variables(os.environ, "").keys()
    found: list[Secret] = []

    def add(texts: Iterable[str], origin: str, path: Path | None = None) -> None:
        is_hidden = path and setup.sandbox and not setup.sandbox.shows(path)
        is_given = not (fork or is_hidden)
        found.extend(Secret(text, origin, is_given, _is_a_setting(text)) for text in texts)

    for name, value in sorted(variables.items()):
        if names_a_secret(name) and _is_a_path(value):
            add(_all_of(_read(Path(value))), name, Path(value))
        else:
            add(_in_variable(name, value, name in passed_on), name)
    for path in _index_files(setup.base):
        add(_in_settings(_read(path)), path.name, path)
    # A word such as "ulpwatch" or "postgres" is not masked for a password that no job is given.
    found += [
        Secret(text, name) for text, name in _workers_own(settings) if not _is_a_setting(text)
    ]
    return [secret for secret in found if len(secret.text) >= _SHORTEST]


def _is_a_setting(value: str) -> bool:
    return bool(_SETTING.fullmatch(value))


def _in_variable(name: str, value: str, is_passed_on: bool) -> Iterator[str]:
    """A variable that is passed on may have any name, so it is secret unless it is a setting."""
    if names_a_secret(name):
        yield from _all_of(value)
    elif is_passed_on and not value.startswith("/") and "://" not in value:
        if re.fullmatch(r"[^\s/,-][^\s/,]*", value) and not _is_a_setting(value):
            yield value
        yield from _random_words(value)
    yield from _in_settings(value)


def _workers_own(settings: Settings) -> Iterator[tuple[str, str]]:
    for name, value in sorted(os.environ.items()):
        if names_a_secret(name) and not _is_a_path(value):
            yield from ((text, name) for text in _all_of(value))
        yield from ((text, name) for text in _url_credentials(value))
    if settings.token:  # It has been erased from the variables.
        yield settings.token.get_secret_value(), "ULPWATCH_TOKEN"
    netrc = Path.home() / ".netrc"
    for path in filter(
        None, (DataFolder(settings.data).token_file, settings.github_key_file, netrc)
    ):
        yield from ((text, path.name) for text in _all_of(_read(path)))


def _index_files(base: BaseEnvironment) -> list[Path]:
    """Those in which pip or uv may find the address of a package index."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folders = (Path("/etc"), Path("/etc/xdg/pip"), config / "pip", Path.home() / ".pip")
    names = ("PIP_CONFIG_FILE", "PIP_CONSTRAINT", "PIP_REQUIREMENT", "UV_CONFIG_FILE")
    return [
        *(folder / "pip.conf" for folder in (*folders, Path(base.scripts).parent)),
        *(folder / "uv/uv.toml" for folder in (Path("/etc"), config)),
        *(Path(path) for name in names for path in os.environ.get(name, "").split()),
    ]


def _all_of(secret: str) -> Iterator[str]:
    """A key of many lines is masked line by line, and a tool may print one field of JSON."""
    lines = [line.strip() for line in secret.strip().splitlines()]
    if len(lines) == 1:
        yield lines[0]
    else:
        yield from (line for line in lines if _RANDOM.search(line))
    yield from _random_words(secret.replace("\\n", "\n"))
    yield from _NETRC_PASSWORD.findall(secret)


def _in_settings(text: str) -> Iterator[str]:
    """The secrets among addresses and options. Some indexes put their token in the path."""
    yield from _url_credentials(text)
    for path in _URL_PATH.findall(text):
        yield from filter(_RANDOM.search, re.split(r"[/?&=#\"']", path))
    for value in _ASSIGNED.findall(text):
        if not value.startswith("/"):
            yield from (value, unquote(value))


def _url_credentials(text: str) -> Iterator[str]:
    for user_info in _USER_INFO.findall(text):
        user, _, password = user_info.partition(":")
        if _RANDOM.search(user) or not (password or _is_a_setting(user)):  # It is a token.
            yield from (user, unquote(user))
        yield from (password, unquote(password))
        if password:  # The second is what HTTP's basic authentication sends.
            yield from (user_info, base64.b64encode(os.fsencode(unquote(user_info))).decode())


def _random_words(text: str) -> Iterator[str]:
    return filter(_RANDOM.search, re.findall(r"[\w+/-]+", text))


def _is_a_path(value: str) -> bool:
    with suppress(OSError):  # A key may be too long for a file's name.
        return Path(value).exists()
    return False


def _read(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                return file.read(_LARGEST_FILE)
    return ""
