"""The public surface as lines of text, so that two releases' can be compared as sets."""

import argparse
import inspect
import pkgutil
import typing
from dataclasses import fields
from importlib import import_module
from types import FunctionType

import typer
from fastapi import FastAPI

from ulpwatch import cli
from ulpwatch.names import MODES, PROBES
from ulpwatch.project.config import Config
from ulpwatch_cli import commands
from ulpwatch_service.api.app import create_app
from ulpwatch_service.settings import Settings
from ulpwatch_web import pages

PUBLIC_MODULES = (
    "ulpwatch",
    "ulpwatch.report",
    "ulpwatch.codec",
    "ulpwatch_service.analysis",
    "ulpwatch_kernels",
    "ulpwatch_kernels.reference",
)
_INCIDENTAL = {"annotations", "NDArray", *typing.__all__}


def public_surface():
    """A line that ends in "is required" names something that a caller has to give."""
    return {
        *(line for name in PUBLIC_MODULES for line in _module(import_module(name))),
        *_routes(create_app(None)),
        *_routes(_dashboard()),
        *_commands(),
        *(f"config key {field.name}" for field in fields(Config)),
        *(f"setting ULPWATCH_{name.upper()}" for name in Settings.model_fields),
        *(f"mode {name}" for name in MODES),
        *(f"probe {name}" for name in PROBES),
    }


def _module(module):
    for name in getattr(module, "__all__", None) or vars(module):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        is_code = inspect.isclass(value) or inspect.isfunction(value)
        is_imported = is_code and value.__module__ != module.__name__
        if name.startswith("_") or inspect.ismodule(value) or name in _INCIDENTAL:
            continue
        if hasattr(module, "__all__") or not is_imported:
            yield f"import {path}"
            yield from _callable(path, value) if is_code else ()


def _callable(path, value):
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("ulpwatch")]
        for name, member in (item for base in own for item in vars(base).items()):
            if not name.startswith("_") and isinstance(member, property | FunctionType):
                yield f"import {path}.{name}"
                yield from _callable(f"{path}.{name}", member) if callable(member) else ()
        if issubclass(value, Exception):
            return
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
                yield from [f"{route}: {name} is required"] if required else ()
            for status, response in operation["responses"].items():
                for body in response.get("content", {}).values() if status < "3" else ():
                    for name, _ in properties(body.get("schema", {})):
                        yield f"{route}: {status} gives {name}"


def _commands():
    for name, command in typer.main.get_command(commands.app).commands.items():
        yield f"command {name}"
        for parameter in command.params:
            yield from (f"command {name}: {flag}" for flag in parameter.opts)
            if parameter.required:
                yield f"command {name}: {parameter.opts[0]} is required"
    [harness] = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in harness.choices.items():
        for action in parser._actions:
            yield from (f"command {name}: {flag}" for flag in action.option_strings)
