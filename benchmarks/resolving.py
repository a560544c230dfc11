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

import lark
import torch

from hndl import ResolvedPlan, analyze, resolve
from hndl.language.parsing import _parse_cached
from hndl.solver import precedents

from .measuring import Pair, Result, Work, python_peak, timed, weighed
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


def from_scratch(source: str) -> ResolvedPlan:
    _parse_cached.cache_clear()  # type: ignore[attr-defined]
    precedents.known.clear()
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
    yield Result("Resolving a 4,000-line chain", "lark's parse alone", 5, *timed(pair, 7))


def _ten_times(work: Work) -> None:
    for _ in range(10):
        work()


def scaling(device: torch.device) -> Iterator[Result]:
    for name, write in (("a chain", chain_of), ("dense skips", skips_of)):
        pair = Pair(*(functools.partial(from_scratch, write(nodes)) for nodes in (4200, 420)))
        # Ten small runs leave as much garbage as a large one, so both sides meet Python's rare full collections.
        ratio, (large, ten) = timed(Pair(pair.candidate, functools.partial(_ten_times, pair.baseline)), 7)
        yield Result(f"4,200 nodes, {name}: time", "420 nodes", 12, 10 * ratio, (large, ten / 10))
        yield Result(f"4,200 nodes, {name}: memory", "420 nodes", 12, *weighed(pair, python_peak))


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


def checkpoint(device: torch.device) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as cache:  # the run that warms up makes the checkpoint known
        # It also leaves both sides their bytecode, which pip writes for an installed package but not for a checkout.
        settings = {"HNDL_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def python(script: str) -> None:
            subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | settings)

        script = f"import hndl; hndl.resolve('pretrained(\"hf://{CHECKPOINT}\")')"
        pair = Pair(lambda: python(script), lambda: python("import torch"))
        yield Result("A known checkpoint, new process", "import torch", 1.25, *timed(pair, 11))
