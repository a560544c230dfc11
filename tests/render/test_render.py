"""The table and the diagram."""

import base64
import html
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
import torch

from hndl import analyze, resolve
from hndl.render import MIME_TYPE
from hndl.render import graphviz_runner as layout
from hndl.torch import network

X, IMAGE = ("B", 4), ("B", 3, 256, 256)


def markup(thing):
    return thing._repr_mimebundle_()["text/html"]


def drawn(page):
    svg = ElementTree.fromstring(re.search(r"<svg .*</svg>", page)[0])
    return ["".join(text.itertext()) for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_the_text_form():
    source = 'h = embedding(10, 4); pos_embed(8, trainable=False)\nadd(h, linear(name="mix"))'
    assert str(resolve(source, ("B", "T"), input_dtype="int64")).splitlines() == [
        "x [B, T] int64 → out [B, T, 4]",
        "92 parameters, 65% trainable, 128 MACs, 368 B in float32",
        "needs T <= 8",
        "",
        "Name  Operation  Arguments                       Output        Parameters  Trains  MACs  Weights  Activations",
        "────  ─────────  ──────────────────────────────  ────────────  ──────────  ──────  ────  ───────  ───────────",
        "x     input                                      [B, T] int64",
        "n0    embedding  num_embeddings=10 dim=4         [B, T, 4]             40     yes          160 B        128 B",
        "n1    pos_embed  max_len=8 trainable=False       [B, T, 4]             32  frozen          128 B        128 B",
        "mix   linear     out_features=4* in_features=4*  [B, T, 4]             20     yes   128     80 B        128 B",
        "n3    add        ← n0, mix                       [B, T, 4]                                              128 B",
        "* inferred. MACs and activations are for B=1, T=8.",
    ]


def test_plans_analyses_and_models_display_alike():
    model = network("linear(8); relu()", X, device="cpu")
    assert (
        markup(model.plan)
        == markup(analyze("linear(8); relu()", X))
        == markup(model).replace(" <span>on <b>cpu</b></span>", "")
    )
    model.requires_grad_(False)
    assert "frozen" in repr(model) and "frozen" not in str(model.plan)


def test_looking_at_a_model_does_not_change_it():
    model = network("linear(7, spectral_norm=True); batch_norm(); dropout()", X).train()
    state, random_state = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    markup(model), repr(model), model.plan.profile(B=5)
    torch.testing.assert_close(dict(model.state_dict()), state, atol=0, rtol=0)
    assert torch.equal(random_state, torch.get_rng_state())
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert not torch.nn.modules.module._global_forward_hooks


@pytest.mark.parametrize("dot", ["absent", "broken"])
def test_the_diagram_needs_no_system_graphviz(dot, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pygraphviz.py").write_text("raise SystemExit(1)")
    if dot == "broken":
        (tmp_path / "dot").write_text("#!/bin/sh\nexit 1\n")
        os.chmod(tmp_path / "dot", 0o755)
    texts = drawn(markup(resolve('h = linear(8, name="stem"); add(h, linear()); linear(3)', X)))
    assert {"x", "linear* stem", "add", "out", "[B, 4]", "[B, 8]", "[B, 3]"} <= set(texts)


def test_a_slow_layout_costs_only_the_diagram(monkeypatch):
    monkeypatch.setattr(layout, "TIMEOUT", 1e-6)
    page = markup(resolve("linear(123); tanh()", X))
    assert "took too long" in page and "[B, 123]" in page and "<svg" not in page


def test_repeats_fold_into_one_group():
    plan = resolve("for _ in range(200):\n    linear(8); relu()", ("B", 8))
    page = markup(plan)
    assert page.count('class="hndl-section') == 1 and page.count('class="hndl-node') == 2
    assert "×200" in page and "14,400" in page and drawn(page).count("linear*") == 1
    assert "n399" in str(plan)


def test_passes_that_differ_or_fail_are_not_folded():
    assert drawn(markup(resolve("for c in range(1, 9): linear(c)", X))).count("linear*") == 8
    assert "max_pool ✗" in drawn(markup(analyze("for _ in range(9): max_pool(2)", ("B", 1, 28, 28))))


def test_like_calls_of_a_block_fold_as_a_loop_does():
    block = "def f(h, width=4):\n    linear(width); relu()\n"
    page = markup(resolve(block + "f()\n" * 12, X))
    assert "×12" in drawn(page) and drawn(page).count("linear*") == 1 and ">240<" in page
    for calls in ("f(4); f(5); f(4); f(5)", "f(name='a'); f(name='b'); f(name='c'); f(name='d')"):
        assert drawn(markup(resolve(block + calls, X))).count("linear*") == 4
    assert [text for text in drawn(markup(resolve(block + "for _ in range(5): f()", X))) if "×" in text] == ["×5"]


def added_to_a_notebook(bundle):
    def size(outputs):
        cells = [nbformat.v4.new_code_cell(outputs=outputs)]
        return len(nbformat.writes(nbformat.v4.new_notebook(cells=cells)).encode())

    return size([nbformat.v4.new_output("display_data", bundle)]) - size([])


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("".join(f"linear({n + 1}); relu()\n" for n in range(50)), X),
        ("".join(f"conv({n + 1}, 3, name='stage_{n}_conv')\n" for n in range(100)), IMAGE),
        ("".join(f"conv({n + 1}, 3, name='{'long_' * 9}{n}', init={{'bias': {n}}})\n" for n in range(100)), IMAGE),
        ("".join(f"linear({8 * n + 8}); transformer_block(4)\n" for n in range(50)), ("B", "T", 4)),
        ("".join(f"x = concat(x, conv({n + 1}, 1))\n" for n in range(50)), ("B", 3, "H", "W")),
        ("def f(h, c):\n    conv(c, 3, padding=1)\nfor c in range(1, 101): f(c)", ("B", 3, 8, 8)),
        ("def f(h):\n    conv(3, 3, padding=1)\nfor _ in range(100): f()", ("B", 3, 8, 8)),
    ],
    ids=["linear", "convolutions", "wordy", "transformer", "dense", "blocks", "loop"],
)
def test_100_nodes_add_under_200_kb(source, shape):
    plan = resolve(source, shape)
    assert len(plan.nodes) == 100 and added_to_a_notebook(plan._repr_mimebundle_()) < 200_000


@pytest.mark.parametrize(
    "source",
    [
        "h = x\n" + "h = add(x, tanh(h))\n" * 2500,
        "def f(h):\n" + "    linear(4); relu()\n" * 25 + "f()\n" * 100,
        "relu()\n" * 2500 + "rleu()\n" + "relu()\n" * 2499,
    ],
    ids=["skips", "blocks", "a mistake"],
)
def test_5000_nodes_are_abridged_on_the_page_and_whole_in_the_data(source):
    bundle = analyze(source, X)._repr_mimebundle_()
    assert len(bundle["text/html"]) < 100_000 and added_to_a_notebook(bundle) < 600_000
    assert "out" in drawn(bundle["text/html"]) and ("rleu" not in source or "rleu ✗" in drawn(bundle["text/html"]))
    assert len(json.loads(bundle[MIME_TYPE]["network"])["nodes"]) == 5000


def test_very_many_different_layers_leave_macs_to_the_profile(monkeypatch):
    monkeypatch.setattr("hndl.torch.describe._MOST_MEASURED", 5)
    plan = resolve("for c in range(1, 7): linear(c)", X)
    text = plan._repr_mimebundle_()["text/plain"]
    assert "? MACs" in text and "left to plan.profile()" in text and "95 parameters" in text
    assert plan.profile().macs == 74 and "74 MACs" in str(plan)
    assert "96 MACs" in resolve("for _ in range(6): linear(4)", X)._repr_mimebundle_()["text/plain"]


HOSTILE = '<img src=x onerror=alert(1)> $a$ \\\\N \\" ]; -->'


def test_users_text_stays_text():
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert "onerror" not in dict(attributes) and tag != "script"

    analysis = analyze(f'for c in ("{HOSTILE}",):\n    relu()\nrelu(name="{HOSTILE}")  # </pre><script>', X)
    page = markup(analysis)
    Tags().feed(page)
    assert "<img src=x onerror=alert(1)>" in html.unescape(page) and "$a$" not in page
    ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', page)[1]))


def test_a_checkpoints_text_stays_text(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "<img src=x onerror=a>"}))
    page = markup(analyze(f"pretrained({str(tmp_path)!r})", X))
    assert "&lt;img src=x onerror=a&gt;" in page and "<img src=x" not in page


def test_the_editors_classes_are_not_the_outputs():
    """Both sheets apply to the whole page."""

    def classes(*files):
        return {name for file in files for name in re.findall(r"\.hndl-[a-z-]+", file.read_text(encoding="utf-8"))}

    styles = Path(__file__).parents[2] / "extension" / "style"
    output = classes(Path(layout.__file__).with_name("style.css"), *(styles / "output").iterdir())
    assert ".hndl-box" in output and output & classes(styles / "editor.css") == set()


def test_graphviz_and_mermaid_exports():
    plan = resolve('for _ in range(9):\n    add(x, relu(name="層"))\n    x = linear(4)', X)
    graph = layout.lay_out(plan.to_graphviz().source)
    assert [item["label"] for item in graph["objects"]] == ["×9", "x", "relu 層0", "add", "linear", "out"]
    assert plan.to_mermaid().splitlines() == [
        "flowchart TD",
        '  ni0(["x"])',
        '  subgraph ns0_0["×9"]',
        '    n0["relu 層0"]',
        '    n1["add"]',
        '    n2["linear"]',
        "  end",
        '  no0(["out"])',
        '  ni0 -->|"[B, 4]"| n0',
        "  ni0 --> n1",
        "  n0 --> n1",
        '  n1 -->|"[B, 4]"| n2',
        '  n2 -->|"[B, 4]"| no0',
    ]


@pytest.mark.parametrize("mistake", ["rleu()", "conv(8, 3)"])
def test_after_a_mistake_no_display_claims_the_rank_that_linear_assumes(mistake):
    """With the mistake taken out, these tensors have three axes."""
    analysis = analyze(f"{mistake}\nlinear(4)\nrelu()", ("B", 5, 6))
    shown = [*map(str, analysis._repr_mimebundle_().values()), analysis.to_mermaid(), analysis.to_graphviz().source]
    assert [re.findall(r"\[(?:\?|#63;), [?4]\]", text) for text in shown] == [[]] * 5
    assert "[…, 4]" in str(analysis) and "[…, 4]" in drawn(markup(analysis))


def test_a_failed_checkpoint_lists_no_revision_but_a_failed_layer_its_open_sizes(tmp_path):
    bundle = analyze(f'pretrained(r"{tmp_path / "absent"}")\nlinear(3)', X)._repr_mimebundle_()
    assert all("in_features" in str(form) and "revision" not in str(form) for form in bundle.values())


def test_arithmetic_is_drawn_as_joints_and_a_shared_block_names_its_owner():
    source = """
def tower(h): linear(4)[:, :3]
left = tower(a, name="enc")
linear(1 - left * 0.5 + tower(b, share="enc"), 3, name="fc"); linear(share="fc")
"""
    plan = resolve(source, {"a": ("B", 4), "b": ("B", 4)})
    lines = [line.strip() for line in plan.to_mermaid().split("\n")]
    joints = [line.partition('(("')[2].removesuffix('"))') for line in lines if '(("' in line]
    index = "#91;#58;#44; #58;3#93;"
    assert joints == [index, "× 0.5", "1 #8722;", index, "#43;"]
    assert 'tower(share="enc")' in str(plan) and "tower_0 = enc" in plan.to_graphviz().source
    assert "linear = fc" in plan.to_graphviz().source
