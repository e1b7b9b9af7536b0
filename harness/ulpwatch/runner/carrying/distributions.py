"""What is installed beside a project, by the installers' own records."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ulpwatch.impact.syntax import digest_of
from ulpwatch.project.package import installed_as, package_names, top_level

#: A line of a RECORD, with a file and its hash. Scripts and metadata differ between like installs.
_RECORDED = re.compile(r"^(?!\.\./|[^/\n]*\.dist-info/)([^,\n]+),(\w+=[^,\n]+),", re.MULTILINE)
#: An installer writes its record within this many seconds of the files.
_INSTALLING_SECONDS = 60


class Distributions:
    """Those in some sites.

    Attributes:
        digest: A hash of all that are not the project's own.
        own_files: What the project's own have installed.
    """

    def __init__(self, root: Path, sites: list[str]) -> None:
        self._sites, self.own_files = sites, list[str]()
        self._installed_at: dict[tuple[str, str], float] = {}
        others, found = [], set[str]()
        for site in sites:
            for record in sorted(Path(site).glob("*.dist-info/RECORD")):
                name = record.parent.name.partition("-")[0].lower()
                if name in found:  # An earlier site hides it.
                    continue
                found.add(name)
                lines = _RECORDED.findall(record.read_text(errors="replace"))
                tops = set(map(top_level, {file.partition("/")[0] for file, _ in lines}))
                if _is_from(root, record.parent, tops):
                    self.own_files += _own_files(site, (file for file, _ in lines))
                else:
                    others.append((record.parent.name, digest_of(sorted(lines))))
                    time = record.stat().st_mtime
                    for top in tops:
                        self._installed_at[site, top] = max(
                            time, self._installed_at.get((site, top), 0)
                        )
        self.digest = digest_of(sorted(others))

    def vouches_for(self, file: str) -> bool:
        """Whether `digest` covers a file. One that was edited after its install is not covered."""
        installed = installed_as(file, self._sites)
        time = self._installed_at.get((file[: -len(installed) - 1], top_level(installed)))
        try:
            return time is not None and Path(file).stat().st_mtime < time + _INSTALLING_SECONDS
        except OSError:
            return False


def _is_from(root: Path, metadata: Path, tops: set[str]) -> bool:
    """An editable install has no package's files, and may be of another checkout of the project."""
    names = package_names(root)
    return metadata.name.partition("-")[0].lower() in names or not names.isdisjoint(
        tops - {"tests", "test", "setup"}
    )


def _own_files(site: str, files: Iterable[str]) -> list[str]:
    """An editable install's files only say where the checkout is."""
    kept = (x for x in files if not x.endswith((".pth", ".pyc")) and "__editable__" not in x)
    return [f"{site}/{file}" for file in kept]
