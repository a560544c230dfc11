"""From source text to a plan."""

from __future__ import annotations

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

import lark
import torch

from hndl import ResolvedPlan, analyze, resolve
from hndl.language import builder
from hndl.language.line_parser import parse_line_cached
from hndl.solver import memo

from .measuring import Pair, Result, mean_times, python_peak, timed, timed_run_after_run, weighed
from .running import CHECKPOINT


def chain_of(nodes: int) -> str:
    """No two lines are alike, so that neither the parser nor the solver can reuse an answer."""
    return "".join(f"linear({8 + n})\n" for n in range(nodes))


def skips_of(nodes: int) -> str:
    """DenseNet's wiring, with ten layers to a block, and a skip from the input to every layer."""
    lines = ["h0 = x"]
    for block in range(nodes // 21):
        lines += [
            f"h{n + 1} = linear(concat(x, {', '.join(f'h{m}' for m in range(n + 1))}), {8 + block})" for n in range(10)
        ]
        lines.append("h0 = concat(x, h10)")
    return "\n".join(lines)


def reads_of(nodes: int) -> str:
    """Each layer is sized by the shape of the sum before it."""
    return "h = x\n" + "h = h + linear()\nh = linear(h.shape[1] + 1)\n" * (nodes // 3)


def from_scratch(source: str) -> ResolvedPlan:
    parse_line_cached.cache_clear()  # type: ignore[attr-defined]
    memo.cache.clear()
    builder.matches.clear()
    return resolve(source, ("B", 8))


@functools.cache
def _lark() -> lark.Lark:
    grammar = (resources.files("hndl.language") / "grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic")


def lark_trees(source: str) -> list[lark.Tree[lark.Token]]:
    """The grammar is that of one line."""
    return [_lark().parse(line) for line in source.splitlines()]


def chain(device: torch.device) -> Iterator[Result]:
    source = chain_of(4000)
    pair = Pair(lambda: from_scratch(source), lambda: lark_trees(source))
    ours, theirs = mean_times(pair, 7)  # taking turns, one side would meet nearly all of the full collections
    yield Result("Resolving a 4,000-line chain", "lark's parse alone", 5, ours / theirs, (ours, theirs))


def scaling(device: torch.device) -> Iterator[Result]:
    for name, write in (("a chain", chain_of), ("dense skips", skips_of), ("reading sizes", reads_of)):
        pair = Pair(*(functools.partial(from_scratch, write(nodes)) for nodes in (4200, 420)))
        yield Result(f"4,200 nodes, {name}: time", "420 nodes", 12, *timed_run_after_run(pair, 7))
        yield Result(f"4,200 nodes, {name}: memory", "420 nodes", 12, *weighed(pair, python_peak))


def repeated(device: torch.device) -> Iterator[Result]:
    """The same two lines throughout. The caches answer nearly all, so allocation is most of what is left."""
    long_chain = functools.partial(from_scratch, "linear(8)\nrelu()\n" * 2000)
    short_chain = functools.partial(from_scratch, "linear(8)\nrelu()\n" * 200)
    pair = Pair(long_chain, short_chain)
    yield Result("4,000 repeated lines, after a collection", "400 lines", 11, *timed(pair, 15, collect_first=True))
    yield Result("4,000 repeated lines, run after run", "400 lines", None, *timed_run_after_run(pair, 30))


def cell(device: torch.device) -> Iterator[Result]:
    """What the editor's hints wait for. An edit of the first width changes every shape, and one of the last, one."""
    body = "h = relu()\nconv(width, 3, padding=1)\nbatch_norm()\nadd(h, gelu())\n" * 24
    widths = itertools.count(17)

    def source(first: int, last: int) -> str:
        return f"width = {first}\nconv(width, 1)\n{body}flatten()\nlinear({last})"

    for which, work in (
        ("first", lambda: analyze(source(next(widths), 1), ("B", 3, 32, 32))),
        ("last", lambda: analyze(source(16, next(widths)), ("B", 3, 32, 32))),
    ):
        pair = Pair(work, lambda: lark_trees(source(16, 1)))
        yield Result(f"A 100-line cell, {which} line edited", "lark's parse alone", None, *timed(pair, 30))


class Mistake(NamedTuple):
    """A wrong config and its right twin. Each is given as a line, in which `{n}` counts and `{word}` varies."""

    right: str
    wrong: str
    lines: int = 400


MISTAKES = {
    "a misspelt operator": Mistake("relu()", "rleu()"),
    "a misspelt operator, short": Mistake("relu()", "rleu()", lines=100),
    "distinct unknown operators": Mistake("relu()", "{word}()"),
    "PyTorch's names": Mistake("relu()", "nn.ReLU()"),
    "undefined variables": Mistake("h{n} = add(b=x)", "h{n} = add(b={word})"),
    "undefined constants": Mistake("w{n} = 4; conv(w{n}, 1)", "w{n} = {word}; conv(w{n}, 1)"),
    "unknown keywords": Mistake("conv(4, 1, bias=False)", "conv(4, 1, {word}=False)"),
    "wrong choices": Mistake('gelu("tanh")', 'gelu("{word}")'),
    "PyTorch's argument order": Mistake("conv(4, 1)", "conv(4, 4, 1)"),
    "missing commas": Mistake("conv(4, 1)", "conv(4 1)"),
    "stray brackets": Mistake("conv(4, 1)", "conv(4, 1))"),
    "wrong shapes": Mistake("add(x, conv(4, 1))", "add(x, conv(8, 3))"),
    "wrong shapes, short": Mistake("add(x, conv(4, 1))", "add(x, conv(8, 3))", lines=100),
    "unused results": Mistake("relu()", "relu(x)"),
}
IMAGE = ("B", 4, 8, 8)


def twins(mistake: Mistake) -> tuple[str, str]:
    """The wrong config and the right one."""
    words = ["".join(letters) + "ux" for letters in itertools.product("bcdfghjk", "aeiou", "lmnprstvwz")]
    wrong, right = (
        "".join(line.format(n=n, word=words[n]) + "\n" for n in range(mistake.lines))
        for line in (mistake.wrong, mistake.right)
    )
    return wrong, right


def mistakes(device: torch.device) -> Iterator[Result]:
    """Caches are warm, as in the editor. That favours the right config, all of whose lines repeat."""

    def compared(name: str, wrong: str, right: str) -> Result:
        pair = Pair(lambda: analyze(wrong, IMAGE), lambda: analyze(right, IMAGE))
        return Result(name, "a right config as long", 5, *timed(pair, 9))

    for name, mistake in MISTAKES.items():
        yield compared(f"{mistake.lines} × {name}", *twins(mistake))
    chain = "conv(4, 1)\n" * 399
    yield compared("400 lines, the first shape wrong", f"conv(4, 9)\n{chain}", f"conv(4, 1)\n{chain}")
    yield compared("400 lines, the last shape wrong", f"{chain}conv(4, 9)", f"{chain}conv(4, 1)")
    stage = "conv(4, 1)\n" * 19 + "add(x, conv({}, 3, padding=1))\n"
    yield compared("400 lines, 20 shapes wrong", stage.format(8) * 20, stage.format(4) * 20)
    spaces = " " * 6000
    yield compared(
        "6,000 spaces in a flag", f"# hndl: -o B{spaces}4,8,8\nrelu()", f"#{spaces}\n# hndl: -o B,4,8,8\nrelu()"
    )


def checkpoint(device: torch.device) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as cache:  # the run that warms up makes the checkpoint known
        # It also leaves both sides their bytecode, which pip writes for an installed package but not for a checkout.
        settings = {"HNDL_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def python(script: str) -> None:
            subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | settings)

        script = f"import hndl; hndl.resolve('pretrained(\"hf://{CHECKPOINT}\")')"
        pair = Pair(lambda: python(script), lambda: python("import torch"))
        yield Result("A known checkpoint, new process", "import torch", 1.25, *timed(pair, 11))
