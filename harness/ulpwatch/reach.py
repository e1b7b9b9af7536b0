"""The record of which code each result reached, and of what that code was at the time.

A file is named by its path from the project's root. One that a build installed is named by
`INSTALLED` and its path from there, and one in the environment or the home folder from
there. Any other has its absolute path. A definition is named
`FILE::NAME`, or `FILE::CLASS.NAME` for a method.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

INSTALLED = "<installed>/"
#: The name of a custom op starts with this.
CUSTOM_OP = "torch.ops."
#: It stands among the files for whatever a child process or a connection may have read.
UNSEEN = "<unseen>"
#: It stands among the files for all the C, C++ and CUDA that a compiler may have read.
NATIVE_SOURCES = "<native sources>"

#: A `wrapped` function has a decorator that may compile it or keep its results, so that it can be
#: used without being seen to run. A `value` is made by a call, a `table` is a literal container,
#: and an `alias` is any other assignment. A `statement` binds no name.
DefinitionKind = Literal[
    "function", "wrapped", "class", "value", "table", "alias", "import", "statement"
]
#: The two kinds of engine import different modules.
EngineKind = Literal["suites", "tests"]


@dataclass(frozen=True)
class Definition:
    """All the statements that bind one name in a module. A class's methods are apart from it.

    Attributes:
        digest: A hash of its syntax, without layout, comments or docstrings.
        spans: The first and the last line of each statement, in turn.
        uses: The dotted names that it reads. What it imports is written `MODULE:NAME`.
        writes: The names whose objects it changes.
        decorators: Their dotted names, such as `triton.jit`.
    """

    kind: DefinitionKind
    digest: str
    spans: tuple[int, ...] = ()
    uses: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    decorators: tuple[str, ...] = ()


@dataclass(frozen=True)
class Module:
    """What one Python file defines.

    Attributes:
        name: What it is imported as.
        digest: A hash of its bytes.
        effects: A hash of what importing it does besides binding names, or "" if nothing.
        effects_use: The names that those effects read.
        exports: Its `__all__`, if that is a plain list.
    """

    name: str
    digest: str
    definitions: dict[str, Definition] = field(default_factory=dict)
    effects: str = ""
    effects_use: tuple[str, ...] = ()
    exports: tuple[str, ...] | None = None


@dataclass(frozen=True)
class OpCalls:
    """A test's calls of one op.

    Attributes:
        elements: In the tensors that the op's kernels were given.
        traits: The kernels with their dtypes, and "gradient" if one was wanted. A kernel that was
            given hardly any elements adds none.
        traces: Whether the test also compiles or exports a kernel, which takes seconds.
    """

    elements: int
    traits: tuple[str, ...]
    traces: bool = False


@dataclass(frozen=True, order=True)
class Registers:
    """What one thread of a compiled kernel takes. The greater of two is the worse.

    Attributes:
        spilled: Its bytes of local memory, which holds what does not fit in registers.
    """

    spilled: int
    used: int


@dataclass(frozen=True)
class Reach:
    """What was seen to run, or to be read, for one result.

    Attributes:
        code: The definitions that ran or were traced.
        kernels: The project's custom ops, extension functions and Triton kernels that it called.
            A benchmark's timings have its CUDA kernels.
        ops: For a test, the ops that it called itself.
        registers: Of each Triton kernel that was compiled, and each choice of its autotuner.
    """

    code: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    ops: dict[str, OpCalls] = field(default_factory=dict)
    registers: dict[str, Registers] = field(default_factory=dict)


@dataclass(frozen=True)
class Imports:
    """What an engine did as it imported modules, which counts for all of its results.

    Attributes:
        modules: The project's files that were imported before the first result, in order.
        later: Those that were imported after that.
        others: The top-level modules of other distributions, before the first result.
        code: The definitions that ran during an import.
        files: The files that were read during one, or by native code. Libraries are among them.
    """

    modules: tuple[str, ...] = ()
    later: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """All that a later run needs in order to tell which results a change can affect.

    Attributes:
        circumstances: A hash of each thing that all results rest on, such as the config.
        modules: Every Python file of the package, imported or not, and the tests' and suites' own.
        files: A hash of each other file that was read. It is "" if that could not be told.
        reaches: Under the keys that results have as their `reach`. Many results share one.
        reads: The files that were read while each definition ran, and the modules that it asked for
            by name. It may keep what it got.
        ops: The custom ops and extension functions that the project registered or loaded. Each has
            the definition that a decorator made it from, or "".
        registers: Of the CUDA kernels in each library.
    """

    circumstances: dict[str, str] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    imports: dict[str, Imports] = field(default_factory=dict)
    reaches: dict[str, Reach] = field(default_factory=dict)
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ops: dict[str, str] = field(default_factory=dict)
    registers: dict[str, dict[str, Registers]] = field(default_factory=dict)


def is_library(file: str) -> bool:
    return bool(re.search(r"\.so(\.[\d.]+)?$", file))
