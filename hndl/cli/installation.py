"""How this copy of HNDL was installed, and so the command that adds to it."""

from __future__ import annotations

import importlib.metadata
import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

_ON_WINDOWS = sys.platform == "win32"
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\\[\]=+-]+")
"""A word that neither cmd nor PowerShell splits or expands."""


def install_command(extra: str = "", *flags: str) -> str:
    """Never `pip install hndl`, which is another project. It names where this came from, or the extra's packages."""
    arguments = install_arguments(extra, *flags)
    command = python_command(*arguments)
    if arguments[-1] != _with_extra(".", extra):
        return command
    if _ON_WINDOWS:  # cmd has no comments
        return f"{command}\n(in a checkout of HNDL)"
    return f"{command}  # in a checkout of HNDL"


def rebuild_command() -> str:
    """Build this same HNDL again, which compiles the extensions that it lacks."""
    return install_command("", "--force-reinstall", "--no-deps", "--no-cache-dir")


def install_arguments(extra: str = "", *flags: str) -> list[str]:
    """What follows Python's name in `install_command`."""
    targets = _installed_from(extra) or _packages_in(extra) or [_with_extra(".", extra)]
    return ["-m", "pip", "install", *flags, *targets]


def _packages_in(extra: str) -> list[str]:
    """For a copy from a wheel. Building it again from a checkout would lose its extensions where there is no Node."""
    # The build has already replaced each extra inside another by its packages.
    marker = re.compile(rf"""\s*;\s*extra == ["']{extra}["']""")
    return [marker.sub("", requirement) for requirement in _requirements() if marker.search(requirement)]


def _requirements() -> list[str]:
    return (version_of("hndl") and importlib.metadata.requires("hndl")) or []


def _installed_from(extra: str) -> list[str]:
    """What to give pip for the place that this copy came from, if that is known and still there."""
    origin = _origin()
    address = urlsplit(origin.get("url", ""))
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{address.geturl()}@{vcs['commit_id']}"
        if address.netloc:
            return [f"{_with_extra('hndl', extra)} @ {url}"]
        return [] if extra else [url]  # an older pip refuses a name before a URL with no host
    server = f"//{address.netloc}" if _ON_WINDOWS and address.netloc else ""  # of a network share
    folder = Path(server + url2pathname(address.path))
    if address.scheme == "file" and (folder / "pyproject.toml").is_file():
        editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, _with_extra(str(folder), extra)]
    return []


def _with_extra(name: str, extra: str) -> str:
    return f"{name}[{extra}]" if extra else name


def python_command(*arguments: str) -> str:
    """A command that runs this Python. On Windows, a second line may say how to paste it."""
    command = command_line(sys.executable, *arguments)
    if _ON_WINDOWS and command.startswith('"'):  # PowerShell takes that for a string, and cmd refuses its &
        return f"{command}\n(in PowerShell, put & before it)"
    return command


def command_line(*words: str) -> str:
    """The words, quoted for a POSIX shell or, on Windows, for cmd and PowerShell."""
    if not _ON_WINDOWS:
        return shlex.join(words)
    return " ".join(word if _PLAIN_ON_WINDOWS.fullmatch(word) else f'"{word}"' for word in words)


def _origin() -> dict[str, Any]:
    try:
        return json.loads(importlib.metadata.distribution("hndl").read_text("direct_url.json") or "{}")
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return {}


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def unmet_minimum(package: str, version: str) -> str | None:
    """The version that HNDL asks for, if `version` is older."""
    for requirement in _requirements():
        match = re.match(r"([\w.-]+)\s*>=\s*([\d.]+)", requirement)
        if match and match[1].lower().replace("_", "-") == package and _numbers(version) < _numbers(match[2]):
            return match[2]
    return None


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0][:3]
