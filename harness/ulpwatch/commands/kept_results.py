"""The reports of earlier runs, which lie beside a commit's build."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.builds.cache import digest_of
from ulpwatch.builds.commit import BuiltCommit
from ulpwatch.builds.files import digests_of, write_whole
from ulpwatch.commands.measuring import Measuring
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.variables import that_count
from ulpwatch.reach import INSTALLED
from ulpwatch.report import Report
from ulpwatch.runner.carrying.circumstances import harness_digest

#: A few selections and sets of tests can take turns without displacing one another.
_MOST_KEPT = 8
#: These choose among devices and copies of a package, which only an engine can then describe.
_CHOOSING = ("PYTHONPATH", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def kept_or_measured(commit: BuiltCommit, checkout: Checkout, measuring: Measuring) -> Report:
    """Nothing starts if all is as it was. Otherwise only what a difference can affect runs."""
    folder = commit.build.workspace.root / "reports"
    folder.mkdir(exist_ok=True)
    file = folder / f"{_key(commit, checkout, measuring)}.json"
    others = sorted(set(folder.glob("*.json")) - {file}, key=lambda x: -x.stat().st_mtime_ns)
    report = None if measuring.arguments.all else _read(file)
    if report and _still_holds(report, file, commit):
        commit.build.say(f"using the {len(report.results):,} results that were kept")
        file.touch()
        return report
    report = measuring.theirs(checkout, report or next(filter(None, map(_read, others)), None))
    file.with_suffix(".outside").unlink(missing_ok=True)
    write_whole(file, codec.dumps(report))
    write_whole(file.with_suffix(".outside"), _outside(report, commit))
    for old in others[_MOST_KEPT - 1 :]:
        old.with_suffix(".outside").unlink(missing_ok=True)
        old.unlink()
    return report


class LastRun:
    """The working tree's latest report beside a commit.

    It usually differs from the next run in one edit, where the commit's differs in all of them.
    """

    def __init__(self, commit: BuiltCommit, measuring: Measuring) -> None:
        key = digest_of(commit.build.top, measuring.selection, measuring.options)
        self._file = commit.build.workspace.root / f"last-run-{key}.json"

    def read(self) -> Report | None:
        return _read(self._file)

    def keep(self, report: Report) -> None:
        for other in self._file.parent.glob("last-run-*"):
            other.unlink()
        write_whole(self._file, codec.dumps(report))


def _key(commit: BuiltCommit, checkout: Checkout, measuring: Measuring) -> str:
    """The build's own key covers the commit, the installed packages and the machine."""
    return digest_of(
        commit.files,
        checkout.config,
        digests_of(checkout.root, checkout.suites),
        replace(measuring.selection, first=()),
        replace(measuring.options, verbose=False),
        that_count(os.environ),
        [os.environ.get(name) for name in _CHOOSING],
        harness_digest(),
    )


def _read(file: Path) -> Report | None:
    with suppress(OSError, codec.ReportError):
        return codec.loads(file.read_bytes())
    return None


def _still_holds(report: Report, file: Path, commit: BuiltCommit) -> bool:
    """What a busy machine may have caused is tried again, or it would excuse a later failure."""
    is_steady = not any(r.status in ("crash", "timeout") or r.flaky for r in report.results)
    is_whole = bool(report.results or report.error_code)
    with suppress(OSError):
        is_alike = file.with_suffix(".outside").read_text() == _outside(report, commit)
        return is_steady and is_whole and is_alike
    return False


def _outside(report: Report, commit: BuiltCommit) -> str:
    """The state of the files that it read and that are not the commit's, such as a data set."""
    names = sorted({*report.record.files, *report.record.modules}) if report.record else []
    paths = []
    for name in names:
        if name.startswith(INSTALLED):
            paths += [Path(site, name.removeprefix(INSTALLED)) for site in commit.build.base.sites]
        elif name.startswith(("/", "~/")):
            paths.append(Path(name).expanduser())
    facts = []
    for path in paths:
        with suppress(OSError):
            if not path.is_relative_to(commit.build.workspace.root):
                facts.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
    return json.dumps(facts)
