"""A user's environment, which has none of the server's libraries."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement


def bare_python(folder, *names):
    """A virtual environment of links to these distributions, and to what they require."""
    venv.create(folder, symlinks=True)
    site = site_of(folder)
    for distribution in _with_their_needs(names):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    return folder / "bin/python"


def site_of(folder):
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))


def _with_their_needs(names):
    found, pending = {}, list(names)
    while pending:
        distribution = importlib.metadata.distribution(pending.pop())
        found[distribution.name] = distribution
        needs = map(Requirement, distribution.requires or [])
        pending += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
    return found.values()
