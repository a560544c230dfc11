"""The command line."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from .._version import __version__
from ..errors import HNDLError
from ..text import did_you_mean, printable, shorten

FORMATS = ("python", "html", "svg", "pdf", "png", "dot", "mermaid", "json", "onnx")
_FILE = "a .hndl config, a saved plan (.json) or a saved model (.safetensors)"
_EXAMPLES = """examples:
  hndl check networks/
  hndl show cnn.hndl -i B,3,32,32 -o B,10
  hndl export python cnn.hndl --to cnn.py"""


class UsageError(HNDLError):
    """The command line is wrong, rather than a file."""


def misuse(message: str, remedy: str) -> UsageError:
    return UsageError("E_ARGUMENT", message, help=remedy)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise misuse(printable(shorten(message, 200)), f"see {self.prog} --help")

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    top, commands = _parsers()
    name, rest = (argv[0], list(argv[1:])) if argv else ("--help", [])
    if name.startswith("-"):
        top.parse_args([name])  # it prints the help or the version and exits, or refuses
    if name not in commands:
        remedy = f"write hndl show {name}" if "." in name else did_you_mean(name, commands, "commands")
        raise misuse(f"there is no command {shorten(name)}", remedy)
    parser = commands[name]
    if name == "lab":  # all but a request for help is JupyterLab's
        parser.parse_args(["--help"] if rest in (["-h"], ["--help"]) else [])
        return argparse.Namespace(command=name, arguments=rest)
    options, left = parser.parse_known_intermixed_args(rest)
    if flag := next((word.partition("=")[0] for word in left if word.startswith("-")), None):
        raise misuse(f"hndl {name} has no flag {shorten(flag)}", did_you_mean(flag, parser.flags, "flags"))
    if left:
        remedy = "name one file, and put quotes around a shape or a path that has spaces"
        raise misuse(f"hndl {name} cannot place {shorten(left[0])}", remedy)
    options.command = name
    return options


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(prog="hndl", description="Check, show and export neural networks.", epilog=_EXAMPLES)
    top.add_argument("--version", action="version", version=f"hndl {__version__}")
    chooser = top.add_subparsers(title="commands", metavar="COMMAND")
    commands = {}

    def command(name: str, summary: str) -> _Parser:
        commands[name] = chooser.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        return commands[name]

    check = command("check", "report the problems in files or folders")
    check.epilog = "The exit status is 0 if all is well, 1 if a file has an error, and 2 if the command is wrong."
    check.add_argument("paths", nargs="*", metavar="PATH", help=f"a folder of configs (. by default), or {_FILE}")
    check.add_argument("--json", action="store_true", help="print the results as JSON")
    check.add_argument("--strict", action="store_true", help="let a warning fail the check too")
    check.add_argument("--quiet", action="store_true", help="print only problems")

    show = command("show", "print a network's table of shapes")
    show.add_argument("file", metavar="FILE", help=_FILE)

    export = command("export", f"write a network as {', '.join(FORMATS[:-1])} or {FORMATS[-1]}")
    export.add_argument("format", metavar="FORMAT", choices=FORMATS, help=", ".join(FORMATS))
    export.add_argument("file", metavar="FILE", help=_FILE)
    export.add_argument("--to", metavar="PATH", help="the file to write, instead of standard output")
    export.add_argument("--direction", metavar="D", help="for a figure: TB (top to bottom) or LR (left to right)")
    export.add_argument("--depth", metavar="N", help="for a figure: how many levels of blocks and loops to open")
    export.add_argument("--class-name", metavar="NAME", help="for python: the class's name (Model)")
    export.add_argument("--seed", metavar="N", help="for onnx: makes a config's random weights repeatable")
    export.add_argument("--weights", metavar="SOURCE", help="for onnx: a file, a folder or an hf:// name to load")

    for parser in (check, show, export):
        group = parser.add_argument_group("the magic's flags, which win over a file's '# hndl:' line")
        shape: dict[str, Any] = {"metavar": "SHAPE", "action": "append"}
        group.add_argument("-i", "--input", **shape, help="such as B,3,32,32 or ids=B,T:int64; repeat it for several")
        group.add_argument("-o", "--output", **shape, help="likewise")
        group.add_argument("--dtype", metavar="D", help="float32, float16 or bfloat16")
        group.add_argument("--use", metavar="NAME=VALUE", action="append", help="set a constant, such as width=128")
        group.add_argument(
            "--registry", metavar="MODULE:NAME", help="import your Registry, from a module or a .py file"
        )

    lab = command("lab", "open JupyterLab in this Python environment")
    lab.add_argument("arguments", nargs="*", metavar="ARGUMENT", help="a file, a folder, or JupyterLab's own flags")
    lsp = command("lsp", "run the language server, for an editor, on standard input and output")
    lsp.add_argument("--stdio", action="store_true", help="changes nothing; some editors always pass it")
    vscode = command("vscode", "install the extension for VS Code")
    vscode.add_argument("--editor", metavar="COMMAND", help="the editor's command, such as codium or code-server")
    vscode.add_argument("--to", metavar="PATH", help="write the .vsix file there, instead of installing it")
    doctor = command("doctor", "say what is installed, what is missing and how to get it")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON")
    return top, commands
