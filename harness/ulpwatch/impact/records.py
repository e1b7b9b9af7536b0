"""Joins records of one commit."""

from __future__ import annotations

from collections.abc import Iterable

from ulpwatch.reach import Imports, Record


def merged(records: Iterable[Record]) -> Record | None:
    """The record of a run whose shards have these. None if they did not run the same code alike."""
    whole: Record | None = None
    for one in records:
        if whole is None:
            whole = Record(one.circumstances)
        modules = whole.modules
        if one.circumstances != whole.circumstances or any(
            modules.setdefault(file, module).digest != module.digest
            for file, module in one.modules.items()
        ):
            return None
        for file, digest in one.files.items():
            whole.files[file] = digest if whole.files.get(file, digest) == digest else ""
        for kind, imports in one.imports.items():
            whole.imports[kind] = joined(whole.imports.get(kind, imports), imports)
        for name, files in one.reads.items():
            whole.reads[name] = _union(whole.reads.get(name, ()), files)
        whole.reaches.update(one.reaches)
        whole.ops.update(one.ops)
        whole.registers.update(one.registers)
    return whole


def joined(first: Imports, other: Imports) -> Imports:
    """`first` says how an engine starts. Whatever else `other` imported comes later."""
    later = {*first.later, *other.modules, *other.later}.difference(first.modules)
    return Imports(
        first.modules,
        tuple(sorted(later)),
        first.others,
        _union(first.code, other.code),
        _union(first.files, other.files),
    )


def _union(one: Iterable[str], other: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*one, *other}))
