"""A home folder for each build. In a shared one, two commits would load one library."""

import os
from pathlib import Path

#: These hold downloads, which are the same for every commit and slow to fetch again.
_SHARED_CACHES = ("huggingface", "pip", "torch", "uv")


def make_home(home: Path, links_to_ours: bool) -> None:
    """With no sandbox, a build expects what the worker's home has, such as `.cargo` or `.netrc`."""
    (home / ".cache").mkdir(parents=True)
    if not (links_to_ours and Path.home().is_dir()):
        return
    for entry in Path.home().iterdir():
        if entry.name != ".cache":
            (home / entry.name).symlink_to(entry)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    for name in _SHARED_CACHES:
        if (cache / name).is_dir():
            (home / ".cache" / name).symlink_to(cache / name)


def home_variables(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
