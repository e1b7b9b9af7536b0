"""The public surface as lines of text, so that two releases' can be compared as sets."""

import argparse
import inspect
import pkgutil
from dataclasses import fields
from importlib import import_module
from operator import attrgetter
from unittest.mock import Mock

import typer
from fastapi import FastAPI

from ulpwatch import cli
from ulpwatch.names import MODES, PROBES
from ulpwatch.project.config import Config
from ulpwatch_cli import commands
from ulpwatch_service.api.app import create_app
from ulpwatch_service.settings import Settings
from ulpwatch_web import pages

_OPERATORS = (
    "TableBatchedEmbedding",
    "TableBatchedEmbedding.forward",
    "batch_index_select_dim0",
    "complete_cumsum",
    "permute_1d_sparse_data",
    "permute_2d_sparse_data",
    "permute_pooled_embs",
)
_JAGGED = ("lengths", "offsets", "to", "values", "weights", "weights_or_none")
_KEYED = ("keys", "length_per_key", "offset_per_key", "permute", "split", "stride", "to_dict")
#: The Python names that the docs and the examples show, by module. Any other is free to change.
DOCUMENTED = {
    "ulpwatch": ("Case", "Case.at", "Dynamic", "benchmark", "check"),
    "ulpwatch.codec": ("loads",),
    "ulpwatch_service.analysis": ("Step", "find_steps"),
    "ulpwatch_kernels": (
        *_OPERATORS,
        "JaggedTensor",
        "KeyedJaggedTensor",
        "TableBatchedEmbedding.lr",
        "TableBatchedEmbedding.table_weights",
        "non_blocking",
        "raise_if_faulted",
        *(f"JaggedTensor.{name}" for name in _JAGGED),
        *(f"KeyedJaggedTensor.{name}" for name in (*_JAGGED, *_KEYED)),
    ),
    "ulpwatch_kernels.reference": _OPERATORS,
}


def public_surface():
    """A line that ends in "is required" names something that a caller has to give."""
    return {
        *_imports(),
        *_routes(create_app(Mock())),
        *_routes(_dashboard()),
        *_commands(),
        *(f"config key {field.name}" for field in fields(Config)),
        *(f"setting ULPWATCH_{name.upper()}" for name in Settings.model_fields),
        *(f"mode {name}" for name in MODES),
        *(f"probe {name}" for name in PROBES),
    }


def _imports():
    for module, names in DOCUMENTED.items():
        for name in names:
            value, path = attrgetter(name)(import_module(module)), f"{module}.{name}"
            yield f"import {path}"
            if callable(value):
                yield from _arguments(path, value)


def _arguments(path, value):
    for place, (name, parameter) in enumerate(inspect.signature(value).parameters.items()):
        yield f"import {path}: argument {name}"
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            yield f"import {path}: argument {name} is at {place}"
        if parameter.default is parameter.empty:
            yield f"import {path}: argument {name} is required"


def _dashboard():
    app = FastAPI()
    for module in pkgutil.iter_modules(pages.__path__):
        app.include_router(import_module(f"{pages.__name__}.{module.name}").router)
    return app


def _routes(app):
    document = app.openapi()

    def properties(schema, prefix=""):
        """Each field's path, and whether it is required."""
        if reference := schema.get("$ref"):
            schema = document["components"]["schemas"][reference.rpartition("/")[2]]
        for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
            yield from properties(inner, prefix)
        for name, inner in schema.get("properties", {}).items():
            yield prefix + name, name in schema.get("required", ())
            yield from properties(inner, f"{prefix}{name}.")

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            inputs = [(p["name"], p["required"]) for p in operation.get("parameters", ())]
            for body in operation.get("requestBody", {}).get("content", {}).values():
                inputs += properties(body["schema"])
            for name, required in inputs:
                yield f"{route}: takes {name}"
                if required:
                    yield f"{route}: {name} is required"
            for status, response in operation["responses"].items():
                if not status.startswith("2"):
                    continue
                for body in response.get("content", {}).values():
                    for name, _ in properties(body.get("schema", {})):
                        yield f"{route}: {status} gives {name}"


def _commands():
    for name, command in typer.main.get_command(commands.app).commands.items():
        yield f"command {name}"
        for parameter in command.params:
            yield from (f"command {name}: {flag}" for flag in parameter.opts)
            if parameter.required:
                yield f"command {name}: {parameter.opts[0]} is required"
    [harness] = (a for a in cli.make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in harness.choices.items():
        for action in parser._actions:
            yield from (f"command {name}: {flag}" for flag in action.option_strings)
