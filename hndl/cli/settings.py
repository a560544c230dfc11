"""What the flags say about the files: shapes, constants and the registry."""

from __future__ import annotations

import argparse
import ast
import contextlib
import importlib
import importlib.util
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import HNDLError
from ..language.flags import Flags, parse_flags
from ..operator.checks import is_name
from ..registry import Registry
from ..text import did_you_mean, shorten
from .arguments import UsageError, misuse


@dataclass(frozen=True)
class Settings:
    flags: Flags
    constants: dict[str, object]
    registry: Registry

    @classmethod
    def of(cls, options: argparse.Namespace) -> Settings:
        constants = dict(map(_constant, options.use or ()))
        flags = _flags(options)
        registry = _registry(options.registry) if options.registry else Registry.builtins()
        return cls(flags, constants, registry)

    @property
    def shape_the_network(self) -> bool:
        return bool(self.flags.inputs or self.flags.outputs or self.flags.dtype or self.constants)


def _flags(options: argparse.Namespace) -> Flags:
    """The magic's own parser reads them, so that they mean the same here."""
    given = [*(("-i", shape) for shape in options.input or ()), *(("-o", shape) for shape in options.output or ())]
    given += [(f"--{name}", value) for name in ("dtype", "seed") if (value := getattr(options, name, None)) is not None]
    for flag, value in given:
        # Elsewhere -o names a file to write: a slash, a backslash or a suffix gives that away.
        if flag == "-o" and re.search(r"(?<!/)/(?!/)|\\|\.[A-Za-z]", value):
            raise misuse(
                f"-o is the output's shape, and {shorten(value)} is not one", "hndl export writes to --to PATH"
            )
        if "#" in value:
            raise misuse(f"{flag} cannot be {shorten(value)}", "remove the #")
    try:
        return parse_flags(" ".join(f"{flag} {value}" for flag, value in given))
    except HNDLError as error:
        raise UsageError.of(replace(diagnostic, span=None) for diagnostic in error.diagnostics) from None


def _constant(setting: str) -> tuple[str, object]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not (equals and text and is_name(name)):
        raise misuse(f"--use takes NAME=VALUE, not {shorten(setting)}", "write, for example, --use width=128")
    try:
        return name, ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return name, text  # the shell has taken the quotes off a string


def _registry(address: str) -> Registry:
    """Only the command line can name code to import. A `--registry` in a file's header never does."""
    place, colon, name = address.rpartition(":")
    if not (colon and is_name(name)):  # the colon may be that of a Windows drive
        place = address
        name = "registry"
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON, or the exported file
            module = _imported(place)
    except Exception as error:
        message = f"--registry cannot import {shorten(place)} ({type(error).__name__}: {shorten(str(error), 200)})"
        raise UsageError("E_REGISTRY", message, help="name a module or a .py file, as in layers.py:registry") from error
    if not isinstance(found := getattr(module, name, None), Registry):
        choices = [key for key, value in vars(module).items() if isinstance(value, Registry)]
        message = f"{shorten(place)} has no Registry called {name}"
        raise UsageError("E_REGISTRY", message, help=did_you_mean(name, choices, "registries in it"))
    return found


def _imported(place: str) -> ModuleType:
    path = Path(place).expanduser().absolute()
    is_file = path.suffix == ".py"
    if (folder := str(path.parent) if is_file else os.getcwd()) not in sys.path:
        sys.path.append(folder)
    if not is_file:
        return importlib.import_module(place)
    name = f"hndl_registry_{path.stem}"  # under its own name, a file called random.py would replace the library's
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
