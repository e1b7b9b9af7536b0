"""Whether a commit changes anything that results depend on."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ulpwatch.names import file_of_test
from ulpwatch.project.config import CONFIG_FILES, Config
from ulpwatch_service.git.command import GitError
from ulpwatch_service.git.mirror import LINK_MODE, SUBMODULE_MODE, Mirror, under

_PYTEST_SETUP = ("conftest.py", "*pytest.ini", "*pytest.toml", "tox.ini", "setup.cfg")
_PYTEST_FILES = (
    *(f"**/{name}" for name in _PYTEST_SETUP),
    *("**/test*", "**/test*/**", "**/*_test.py", "**/*_test*/**"),
)


def reason_to_run(
    mirror: Mirror, old: str, new: str, config: Config, subfolder: str = ""
) -> str | None:
    """Why the results of `old` cannot serve for `new`, or None if they can. In doubt, it runs."""
    if config.paths is None:
        return "the config has no paths"
    watched = [*config.paths, *CONFIG_FILES, *map(_with_helpers, config.suites)]
    watched += _read_by_pytest(config.pytest) if config.pytest else ()
    watched = [under(subfolder, pattern) for pattern in watched]
    if config.pytest:  # It also reads what lies in the folders above.
        above = (str(folder) for folder in PurePosixPath(subfolder).parents)
        watched += [
            under(folder, name) for folder in above for name in (*_PYTEST_SETUP, "pyproject.toml")
        ]
    try:
        for pattern in config.paths:  # A misspelt pattern would hide every change.
            if not mirror.files(new, [under(subfolder, pattern)]):
                return f"nothing matches {pattern!r} in the config's paths"
        if changed := mirror.changes(old, new, watched):
            return f"{next(iter(changed))} has changed"
        if SUBMODULE_MODE in mirror.changes(old, new, []).values():
            return "a submodule has changed"
        if LINK_MODE in mirror.files(new, watched).values():
            return "a symbolic link may lead out of the config's paths"
    except GitError as error:
        return f"git could not compare the commits: {error}"
    return None


def _read_by_pytest(arguments: Sequence[str]) -> Iterator[str]:
    """Any argument may be a path, and pytest's own config may name others."""
    yield from _PYTEST_FILES
    for argument in arguments:
        path = PurePosixPath(file_of_test(argument))
        if not (argument.startswith(("-", "/")) or ".." in path.parts):
            yield _with_helpers(str(path)) if path.parts else "**"


def _with_helpers(suites: str) -> str:
    """A suite can import whatever lies in its folder."""
    pattern = PurePosixPath(suites)
    if pattern.suffix != ".py" and not pattern.name.endswith("*"):
        return f"{pattern}/**"
    return f"{pattern.parent}/**" if pattern.parent.parts else "**/*.py"
