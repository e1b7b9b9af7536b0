"""A project's kernels and ops, each with the checks that reach it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from ulpwatch.impact.graph import Graph
from ulpwatch.reach import CUSTOM_OP, INSTALLED, Definition, Module, Reach, Record
from ulpwatch.report import CaseRun

KernelKind = Literal["Triton", "custom op", "extension", "autograd", "CUDA"]

#: A helper may be reached by every file of tests, and nobody reads that list.
MOST_CHECKS = 50

_TRITON = re.compile(r"triton\b.*\bjit")
_MAKES_AN_OP = re.compile(r"(.*\.)?(custom_op|triton_op)")
#: What a profile shows of PyTorch, Inductor, NVIDIA's libraries and the driver.
_OF_A_LIBRARY = re.compile(
    r"(at|at_cuda_detail|c10|cub|thrust|pytorch_flash|cutlass::Kernel\d?)\b|Mem(cpy|set)|triton_"
    r"|cublas|cudnn|nccl|nvjet|fmha_cutlass|sm\d+_|(volta|turing|ampere)_|gem[mv]\w*(2T|2N|SN|k1)_"
    r"|splitKreduce"
)
_BEFORE_ITS_ARGUMENTS = re.compile(r"[^<(]*")


@dataclass(frozen=True)
class Covered:
    """One kernel or op.

    Attributes:
        name: Its definition, or what it is called as.
        checks: The modes in which each check reaches it, for the first `MOST_CHECKS` of them.
        more: How many further checks do.
    """

    name: str
    kind: KernelKind
    checks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    more: int = 0

    @property
    def label(self) -> str:
        return self.name.removeprefix(INSTALLED)


def coverage(record: Record, results: Iterable[CaseRun]) -> list[Covered]:
    """Those that nothing reaches come first."""
    kinds, graph = kernels_of(record), Graph(record)
    op_of = {definition: op for op, definition in record.ops.items() if definition}

    @cache
    def with_helpers(kernel: str) -> set[str]:
        return {kernel, *(x for x in graph.closure([kernel]) if kinds.get(x) == "Triton")}

    @cache
    def reached(key: str) -> set[str]:
        reach = record.reaches.get(key, Reach())
        for name in reach.kernels:  # One may be made as the code runs.
            kinds.setdefault(name, _kind_of_called(name))
        found = {op_of.get(name, name) for name in (*reach.kernels, *reach.code)} & kinds.keys()
        return found.union(*(with_helpers(name) for name in found if kinds[name] == "Triton"))

    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    modes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for result in results:
        if result.status != "unsupported":
            keys[result.check, result.mode].add(result.reach)
            for name in cuda_kernels(result, record.reaches.get(result.reach, Reach())):
                kinds.setdefault(name, "CUDA")
                modes[name][result.check].add(result.mode)
    for (check, mode), its_keys in keys.items():
        for name in set[str]().union(*map(reached, its_keys)):
            modes[name][check].add(mode)
    found = [_covered(name, kind, modes[name]) for name, kind in kinds.items()]
    return sorted(found, key=lambda one: (bool(one.checks), one.label))


def kernels_of(record: Record) -> dict[str, KernelKind]:
    """All that the files define, imported or not, and all that was registered or loaded."""
    kinds = {
        f"{file}::{name}": kind
        for file, module in record.modules.items()
        for name, kind in _defined_in(module)
    }
    for op, definition in record.ops.items():
        kinds.pop(definition, None)
        kinds[op] = _kind_of_called(op)
    return kinds


def cuda_kernels(result: CaseRun, reach: Reach) -> set[str]:
    """The package's own, in a benchmark's profile. That also has Triton's, under their names."""
    if not result.timings:
        return set()
    of_triton = {name.rpartition("::")[2] for name in reach.kernels}
    listed = (kernel.name for timing in result.timings.values() for kernel in timing.kernels)
    names = (_BEFORE_ITS_ARGUMENTS.findall(name)[0].strip() for name in listed)
    return {name for name in names if name not in of_triton and not _OF_A_LIBRARY.match(name)}


def makes_an_op(definition: Definition) -> bool:
    return any(map(_MAKES_AN_OP.fullmatch, definition.decorators))


def _kind_of_called(name: str) -> KernelKind:
    if name.startswith(CUSTOM_OP):
        return "custom op"
    return "Triton" if "::" in name else "extension"


def _defined_in(module: Module) -> Iterator[tuple[str, KernelKind]]:
    for name, definition in module.definitions.items():
        owner, _, method = name.rpartition(".")
        if any(_TRITON.fullmatch(_as_imported(module, one)) for one in definition.decorators):
            yield name, "Triton"
        elif makes_an_op(definition):
            yield name, "custom op"
        elif owner and method in ("forward", "backward") and _is_autograd(module, owner):
            yield name, "autograd"


def _as_imported(module: Module, dotted: str) -> str:
    """Such as `triton:jit` for `jit`, which may as well be Numba's."""
    first, dot, rest = dotted.partition(".")
    bound = module.definitions.get(first)
    if first != "triton" and bound and bound.kind == "import" and bound.uses:
        return f"{bound.uses[0]}{dot}{rest}"
    return dotted


def _is_autograd(module: Module, owner: str) -> bool:
    """A base class may have any name, but only autograd wants a static `backward`."""
    whole, backward = (module.definitions.get(name) for name in (owner, f"{owner}.backward"))
    if backward and "staticmethod" in backward.decorators:
        return True
    return bool(whole and any(use.endswith("autograd.Function") for use in whole.uses))


def _covered(name: str, kind: KernelKind, modes: dict[str, set[str]]) -> Covered:
    checks = {check: tuple(sorted(modes[check])) for check in sorted(modes)[:MOST_CHECKS]}
    return Covered(name, kind, checks, len(modes) - len(checks))
