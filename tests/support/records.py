"""Records made to order, from the text of a package's files."""

from dataclasses import replace
from textwrap import dedent

from support.reports import report
from ulpwatch.impact.definitions import read_module
from ulpwatch.reach import INSTALLED, Reach, Record


def record_of(texts, **fields):
    modules = {}
    for file, text in texts.items():
        name = file.removeprefix(INSTALLED).removesuffix(".py").replace("/", ".")
        modules[file] = read_module(file, name, text, dedent(text).encode())
    return Record(modules=modules, **fields)


def calling(*kernels, code=(), **fields):
    """The reach of a result that calls these. A Triton kernel counts as code too."""
    return Reach((*code, *(name for name in kernels if "::" in name)), kernels=kernels, **fields)


def reaching(record, *pairs):
    """A report of results, each paired with its reach."""
    results = [replace(result, reach=repr(reach)) for result, reach in pairs]
    reaches = {repr(reach): reach for _, reach in pairs}
    return replace(report(*results), record=replace(record, reaches=reaches))
