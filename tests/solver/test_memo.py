"""What is remembered from like nodes, calls and blocks changes no result, reason or message."""

import random

import pytest

from hndl import Registry, analyze, gallery, resolve
from hndl.language import builder, expressions
from hndl.solver import memo

LINES = [
    "h = relu()", "conv(8, 3, padding=1)", "conv(8, policy='same3')", "conv(4, 3, stride=2)", "conv(kernel_size=1)",
    "conv(kernel_size=1, groups='depthwise')", "batch_norm()", "max_pool(2)", "upsample()", "add(h, gelu())",
    "add(h, h)", "concat(h, tanh())", "permute(2, 3, 1)", "scale(0.0)", "scale(-0.0)", "f(8)", "f(4)", "f(8.0)",
    "cast('float16')", "a, b = chunk(2); mul(a, b)", "for n in (1, 2, 1):\n    conv(4 * n, 1); h = sub(b=relu(h))",
]  # fmt: skip
SHAPES = [("B", 8, 8, 8), ("B", 8, "H", "W"), ("B", 8, 8, 3), ("N", 8, 8, 8), ("B", 4, "W", "H")]


def configs():
    rng, registry = random.Random(0), Registry.builtins()
    for name in gallery.names():
        yield (gallery.source(name),), {}
    for operator in (registry[alias] for alias in registry):
        for example in operator.examples if not operator.traced else ():
            yield (example.source, example.input_shape, example.output_shape), {"input_dtype": example.input_dtype}
    for _ in range(120):
        source = "\n".join(["def f(h, n): add(h, conv(n, 1))", "h = x", *rng.choices(LINES, k=rng.randint(2, 6))])
        options = {"dtype": rng.choice(["float32", "float16"]), "limits": {"max_dimension": rng.choice([15, 999])}}
        yield (source, rng.choice(SHAPES), rng.choice([None, None, ("B", 8, None, None)])), options


def everything(arguments, options):
    analysis = analyze(*arguments, **options)
    reasons = [analysis._solution.explain(index) for index in range(len(analysis.nodes))] if analysis.plan else ()
    return repr(analysis.nodes), analysis.conditions, list(map(str, analysis.diagnostics)), reasons


def test_remembering_changes_nothing(monkeypatch):
    cases, repeats, repeat = list(configs()), [], memo.CachedVisit.replay
    with monkeypatch.context() as patch:
        patch.setattr(memo, "key_of", lambda node, store: None)
        patch.setattr(builder, "_MOST_MATCHES_PER_NETWORK", 0)
        patch.setattr(builder, "matches", {})
        afresh = [everything(*case) for case in cases]
    monkeypatch.setattr(memo.CachedVisit, "replay", lambda *given: repeats.append(given) or repeat(*given))
    for _ in range(2):
        for case, wanted in zip(cases, afresh):
            assert everything(*case) == wanted, case
    assert len(repeats) > 1000


@pytest.mark.parametrize(
    ("source", "nodes"),
    [
        ("def f(h):\n    for _ in range(n): relu()\nn = 30\nf()\nn = 1\nf(); f()", 32),
        ("def f(h, n):\n    for _ in range(n): relu()\nf(30); f(1); f(n=1); f(1)", 33),
        ("def f(h, t):\n    for _ in t: relu()\nf((1, 2, 3, 4, 5, 6)); f((1,)); f((1,))", 8),
        ("def f(h):\n    def g(h):\n        for _ in range(n): relu()\n    for n in (30, 1, 1): g()\nf(); f()", 64),
        ("for n in range(9, 0, -1):\n    for _ in range(4): relu()\nfor _ in range(n): relu()", 37),
        ("n = 30\nfor _ in range(4):\n    for _ in range(n): relu()\n    n = 1", 33),
    ],
)
def test_the_dry_run_counts_no_more_than_is_built(source, nodes, monkeypatch):
    monkeypatch.setattr(expressions, "_LONG", 0)
    assert len(resolve(source, ("B", 4), limits={"max_nodes": nodes}).nodes) == nodes
    assert analyze(source, ("B", 4), limits={"max_nodes": nodes - 1}).errors[0].code == "E_RESOURCE"
