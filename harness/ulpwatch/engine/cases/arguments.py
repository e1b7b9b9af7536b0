"""The names of a case's arguments, and which of them a declaration means."""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection, Iterable
from typing import Any

import torch

from ulpwatch.engine.errors import Fault
from ulpwatch.names import unknown_name
from ulpwatch.suite import Case

#: Before an output's name, this names the gradient that backward is given for it.
UPSTREAM = "grad of "


def argument_names(case: Case) -> list[str]:
    """The reference's names come first, as they change less often than the op's."""
    names: list[str] = []
    for function in (case.reference, case.op):
        found = parameter_names(function)
        names += [name for name in found[len(names) :] if name not in names]
    names += [f"args[{i}]" for i in range(len(names), len(case.args))]
    return [f"args[{i}]" if name == "output" else name for i, name in enumerate(names)]


def parameter_names(function: Any) -> list[str]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return [name for name in parameter_names(owner.forward) if name != "ctx"]
    if isinstance(function, torch.nn.Module):
        function = function.forward
    elif hasattr(function, "_opoverload"):  # What `torch.library.custom_op` returns.
        function = function._opoverload
    elif isinstance(function, torch._ops.OpOverloadPacket):
        function = getattr(function, "default", function)
    if isinstance(function, torch._ops.OpOverload):
        return [x.name for x in function._schema.arguments if not x.kwarg_only]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def covers(declared: Collection[str], name: str) -> bool:
    """Whether a value is one of those declared, or lies inside one, as `x[0]` does in `x`."""
    return any(name == one or name.startswith(f"{one}[") for one in declared)


def resolve(case: Case, option: str) -> set[str]:
    """The entries of `overwrites` or `structured`, under the names that a sample uses."""
    if not getattr(case, option):
        return set()
    meanings = _meanings(case)
    if option == "overwrites":
        meanings = {name: name for name in ("output", f"{UPSTREAM}output")} | meanings
    found = set()
    for entry in getattr(case, option):
        if isinstance(entry, int):
            if entry not in meanings:
                raise Fault("suite", f"{option} names position {entry}, which has no argument")
            found.add(meanings[entry])
            continue
        names = [name for name in meanings if isinstance(name, str)]
        if (name := next((name for name in names if covers([name], entry)), None)) is None:
            raise Fault("suite", f"{option} names an {unknown_name('argument', entry, names)}")
        found.add(meanings[name] + entry.removeprefix(name))
    return found


def line_to_add(case: Case, option: str, names: Iterable[str]) -> str:
    """The declaration with these values added, under the op's own names for them."""
    ours = dict(zip(argument_names(case)[: len(case.args)], parameter_names(case.op), strict=False))
    entries: list[str | int] = list(getattr(case, option))
    for name in names:
        root = next((root for root in ours if covers([root], name)), None)
        entry = name if root is None else ours[root] + name.removeprefix(root)
        position = entry.removeprefix("args[").removesuffix("]")
        entries.append(int(position) if position.isdecimal() else entry)
    return f"{option}={json.dumps(list(dict.fromkeys(entries)), ensure_ascii=False)}"


def declarations(case: Case) -> tuple[str, ...]:
    """What the case declares of its op's contract, so that a reviewer sees an addition."""
    lines = [
        f"{option}={json.dumps([entry], ensure_ascii=False)}"
        for option in ("overwrites", "structured", "skip_probes")
        for entry in getattr(case, option)
    ]
    lines += [
        name for name in ("compare", "legal", "nondeterministic", "random") if getattr(case, name)
    ]
    lines += [f"approximate={case.approximate:g}"] if case.approximate else []
    return (*lines, *([f'computes_in="{case.computes_in}"'] if case.computes_in else []))


def _meanings(case: Case) -> dict[str | int, str]:
    """Each way to name an argument. Where two clash, the op's signature decides."""
    given = argument_names(case)[: len(case.args)]
    found: dict[str | int, str] = {name: name for name in (*given, *case.kwargs)}
    for function in (case.reference, case.op):
        for position, name in enumerate(parameter_names(function)):
            found[name] = found[position] = given[position] if position < len(given) else name
    return found | dict(enumerate(given)) | dict(enumerate(given, -len(given)))
