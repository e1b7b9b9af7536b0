"""The messages of either kind of engine."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ulpwatch.reach import Registers
from ulpwatch.report import Measurement
from ulpwatch.trial import Trial

AnswerT = TypeVar("AnswerT")
#: Some functions, as the first line of each, by their file. A module's own code has line 0.
Lines = dict[str, tuple[int, ...]]


class Request(Generic[AnswerT]):
    """What the runner asks of an engine."""


class Event:
    """What an engine says before it answers. Each one restarts the time limit."""


@dataclass(frozen=True)
class Stage(Event):
    """What the engine is about to do, so that a crash or a hang can be laid to it."""

    name: str


@dataclass(frozen=True)
class SoFar(Event):
    """What there is to report should the engine die now."""

    known: Measurement | Trial


@dataclass(frozen=True)
class DeviceLost(Event):
    """The device faulted, so the engine ends without an answer."""

    fault: str


@dataclass(frozen=True)
class LackedMemory(Event):
    """An allocation failed, so the answer may depend on what else holds memory."""


@dataclass(frozen=True)
class ImportedDynamo(Event):
    """Later engines will need Dynamo too, so it is worth importing before they are forked."""


@dataclass(frozen=True)
class SetTooLate(Event):
    """Suites or tests set variables after torch had read its own. None stands for a deleted one."""

    variables: dict[str, str | None]


@dataclass(frozen=True)
class Seen(Event):
    """What the engine has seen of the project since it last said. Files have absolute paths.

    Attributes:
        code: The functions that ran or were traced.
        reads: Each file that was read, with the functions that were running then.
        kernels: With `registers` and `ops`, as `engine.kernels.called` has them.
        looked_up: Each module that was asked for by its name, with the functions that asked.
        loading: The functions that ran in an import, or had a library compiled or loaded.
        files_for_all: The libraries, and the files that were read during an import.
        executed: The project's modules that were imported, in order.
        imported: The name of every module that was imported, by its file.
        sites: The folders on the import path that distributions are installed in.
        at_start: Whether this is all that came before the first result.
    """

    code: Lines = field(default_factory=dict)
    reads: dict[str, Lines] = field(default_factory=dict)
    kernels: tuple[str, ...] = ()
    looked_up: dict[str, Lines] = field(default_factory=dict)
    loading: Lines = field(default_factory=dict)
    files_for_all: tuple[str, ...] = ()
    executed: tuple[str, ...] = ()
    imported: dict[str, str] = field(default_factory=dict)
    sites: tuple[str, ...] = ()
    at_start: bool = False
    registers: dict[str, Registers] = field(default_factory=dict)
    ops: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    """The answer to a request that could not be carried out."""

    reason: str


@dataclass(frozen=True)
class Described:
    environment: dict[str, str]


@dataclass(frozen=True)
class Describe(Request[Described | Failed]):
    device: str
