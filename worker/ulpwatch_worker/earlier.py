"""The earlier report from which a job's harness may carry results over."""

from collections.abc import Callable
from typing import NamedTuple

from ulpwatch.codec import dumps, loads
from ulpwatch_worker.masking import MARK, Masker


class Earlier(NamedTuple):
    """A report as JSON, or else why none can be used."""

    report: bytes | None = None
    not_carried: str = ""


#: Asked only once the commit has been built, since the report may be large.
FetchEarlier = Callable[[], Earlier]


def unmasked(stored: bytes, masker: Masker) -> Earlier:
    """Gives cases and files the names by which the harness knows them.

    A file whose name stays masked would seem to be absent at every commit, and so never to change.
    """
    if MARK.encode() not in stored:
        return Earlier(stored)
    report = masker.unmask_record(loads(stored))
    if MARK in repr(report.record):
        return Earlier(not_carried="a name in the earlier run's record is masked as a secret")
    return Earlier(dumps(report).encode())
