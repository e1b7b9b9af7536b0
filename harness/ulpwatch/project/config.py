"""A project's config: `ulpwatch.toml`, or `[tool.ulpwatch]` in `pyproject.toml`."""

from __future__ import annotations

import math
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any

from ulpwatch.names import DEPTHS, MODES, unknown_name
from ulpwatch.project.shards import MAX_SHARDS
from ulpwatch.verdict.acceptance import names_a_loss

CONFIG_FILES = ("ulpwatch.toml", "pyproject.toml")
DEFAULT_MODES = ("eager", "compile", "export")
DEFAULT_TIMEOUT = 300.0


class ConfigError(ValueError):
    """The config cannot be used. The message names the file and the cause."""


class MissingConfigError(ConfigError):
    """The project has no config."""


@dataclass(frozen=True)
class Config:
    """A project's settings, as its config file gives them.

    Attributes:
        suites: Glob patterns, from the config's folder.
        build: Shell commands. With none, the root goes on the import path.
        env: Variables for the build and the checks.
        modes: The modes of a case that names none.
        paths: Glob patterns for the files that results depend on. None means every file.
        submodules: Whether a checkout includes git submodules.
        timeout: Seconds that one stage of a result may take: a call, a compile or a probe.
        jobs: How many checks may run at once. By default, as many as the machine allows.
        shards: Into how many parts a server splits a run, for several workers to run at once.
        explore: How many derived inputs each case is tried on: off, quick or deep.
        dismissed: The findings that are not worth showing, by id, each with the reason.
        accepted: The losses that are meant, each with the reason. No measurement depends on them.
        pytest: Paths and arguments for pytest, whose tests are then run and recorded.
    """

    suites: tuple[str, ...] = ()
    build: tuple[str, ...] = ("pip install --no-build-isolation .",)
    env: dict[str, str] = field(default_factory=dict)
    modes: tuple[str, ...] = DEFAULT_MODES
    paths: tuple[str, ...] | None = None
    submodules: bool = False
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    shards: int = 1
    explore: str = "quick"
    dismissed: dict[str, str] = field(default_factory=dict)
    pytest: tuple[str, ...] = ()
    accepted: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


def load_config(root: Path) -> Config:
    """Reads the config of the project at `root`."""
    if (path := root / "ulpwatch.toml").exists():
        table = _read(path)
        return _parse(_tool_table(table) or table, path.name)
    if (path := root / "pyproject.toml").exists():
        tool = _tool_table(_read(path))
        if tool is not None:
            return _parse(tool, "pyproject.toml, [tool.ulpwatch]")
    raise MissingConfigError(
        "there is no ulpwatch.toml and no [tool.ulpwatch] in pyproject.toml; "
        "`ulpwatch init` writes one"
    )


def has_config(folder: Path) -> bool:
    """Whether it has one, valid or not."""
    try:
        load_config(folder)
    except ConfigError as error:
        return not isinstance(error, MissingConfigError)
    return True


def _read(path: Path) -> dict[str, Any]:
    try:
        if not path.is_file():
            raise ConfigError(f"{path.name} is not a file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{path.name} is not UTF-8 (at byte {error.start}), which TOML requires; "
            "save it as UTF-8, and not as UTF-16 or in a Windows code page"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path.name} is not valid TOML: {error}") from None
    except OSError as error:
        raise ConfigError(f"{path.name} cannot be read: {error.strerror}") from None


def _tool_table(document: dict[str, Any]) -> Any:
    tool = document.get("tool")
    return tool.get("ulpwatch") if isinstance(tool, dict) else None


def _parse(table: Any, source: str) -> Config:
    try:
        if not isinstance(table, dict):
            raise ValueError("it must be a table")
        known = [f.name for f in fields(Config)]
        for key in table:
            if key not in known:
                raise ValueError(unknown_name("key", key, known))
        if "suites" not in table and "pytest" not in table:
            raise ValueError(
                'it needs suites or tests, as in suites = ["numerics/*.py"] or pytest = ["tests/"]'
            )
        return Config(**{key: _PARSERS[key](key, value) for key, value in table.items()})
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None


def _strings(key: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be a list of strings, not {value!r}")
    if any(not item.strip() or "\0" in item for item in items):
        raise ValueError(f"{key} holds an empty string or a NUL")
    return tuple(items)


def _patterns(key: str, value: Any) -> tuple[str, ...]:
    """Only `paths` may lead upwards, to what a package shares with the rest of its repository."""
    patterns = tuple(item.strip().replace("\\", "/") for item in _strings(key, value))
    if not patterns:
        raise ValueError(f"{key} is empty")
    for pattern in patterns:
        if pattern.startswith("/") or (key != "paths" and ".." in PurePosixPath(pattern).parts):
            raise ValueError(f"{key}: {pattern!r} must lie inside the repository")
    return patterns


def _arguments(key: str, value: Any) -> tuple[str, ...]:
    """One string is split as a shell would split it."""
    arguments = _strings(key, value)
    if isinstance(value, str):
        try:
            arguments = tuple(shlex.split(value))
        except ValueError as error:
            raise ValueError(f"{key} cannot be split into arguments: {error}") from None
    if not arguments:
        raise ValueError(f'{key} is empty; name the tests, as in {key} = ["tests/"]')
    return tuple(argument.strip() for argument in arguments)


def _modes(key: str, value: Any) -> tuple[str, ...]:
    modes = tuple(dict.fromkeys(_strings(key, value)))
    if not modes:
        raise ValueError("modes is empty, so nothing would run")
    for mode in modes:
        if mode not in MODES:
            raise ValueError(unknown_name("mode", mode, MODES))
    return modes


def _env(key: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f'env must be a table, as in env = {{ MAX_JOBS = "4" }}, not {value!r}')
    for name, item in value.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"env: {name!r} is not a variable's name")
        if type(item) not in (str, int) or "\0" in str(item):
            raise ValueError(f"env: {name} must be a string or an integer, not {item!r}")
    return {name: str(item) for name, item in value.items()}


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false, not {value!r}")
    return value


def _seconds(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"{key} must be a positive number of seconds, not {value!r}")
    return float(value)


def _count(key: str, value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{key} must be a whole number, 1 or more, not {value!r}")
    return value


def _shards(key: str, value: Any) -> int:
    if (count := _count(key, value)) > MAX_SHARDS:
        raise ValueError(f"{key} must be at most {MAX_SHARDS}, not {count}")
    return count


def _depth(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f'{key} must be "off", "quick" or "deep", not {value!r}')
    if value not in DEPTHS:
        raise ValueError(unknown_name(f"value for {key}", value, DEPTHS))
    return value


def _dismissals(key: str, value: Any) -> dict[str, str]:
    return _reasons(key, value, "finding's id", "softmax: size x[1]", lambda id: ": " in id)


def _acceptances(key: str, value: Any) -> dict[str, str]:
    return _reasons(key, value, "loss", "softmax: error up to 3x", names_a_loss)


def _reasons(
    key: str, value: Any, noun: str, example: str, is_one: Callable[[str], bool]
) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f"{key} must be a table from each {noun} to a reason, not {value!r}")
    for id, reason in value.items():
        if not is_one(id):
            raise ValueError(
                f"{key}: {id!r} is not a {noun}, such as {example!r}; "
                "other keys must stand above this table"
            )
        if not isinstance(reason, str) or not reason.strip():
            raise ValueError(f"{key}: {id!r} needs a reason in words")
    return {id.strip(): reason.strip() for id, reason in value.items()}


_PARSERS: dict[str, Any] = {
    "suites": _patterns,
    "build": _strings,
    "env": _env,
    "modes": _modes,
    "paths": _patterns,
    "submodules": _flag,
    "timeout": _seconds,
    "jobs": _count,
    "shards": _shards,
    "explore": _depth,
    "dismissed": _dismissals,
    "accepted": _acceptances,
    "pytest": _arguments,
}
