"""Seeded random networks, and random damage to sources and saved plans."""

import contextlib
import json
import random
import re

import pytest
import torch
from support.helpers import ROOT, cases, planned_shapes, real_shapes

from hndl import HNDLError, ResolvedPlan, analyze, resolve
from hndl.plan.digest import checksum
from hndl.torch import build

pytestmark = pytest.mark.filterwarnings("ignore::hndl.HNDLWarning")


def random_step(rng, rank, earlier):
    n, pick = rng.randint(1, 6), rng.choice
    common = [
        "relu()",
        "gelu()",
        "dropout()",
        "batch_norm()",
        f"add(h, {pick(earlier)})",
        f"concat(h, {pick(earlier)})",
        f"split({n})[{n % 2}]",
    ]
    window = f"{rng.randint(1, 4)}, stride={rng.randint(1, 3)}, padding={rng.randint(0, 1)}"
    by_rank = {
        2: [f"linear({n})", f"linear({2 * n})", "layer_norm()", f"reshape({n}, -1)", "add(h, linear(WIDTH))"],
        3: [
            f"linear({n})",
            "pool_tokens()",
            "transpose(1, 2)",
            f"conv1d({n}, {window})",
            "cls_token()",
            f"attention({n})",
            "pos_embed(12)",
        ],
        4: [
            f"conv({n}, {window}, dilation={rng.randint(1, 2)})",
            f"deconv({n}, {window})",
            f'conv({n}, policy="same3")',
            f"max_pool({window}, ceil_mode={pick([True, False])})",
            f"avg_pool({window})",
            "upsample(2)",
            "pixel_shuffle(2)",
            "add(h, upsample(max_pool(2)))",
            "add(h, conv(WIDTH, 1))",
            "flatten()",
            "global_avg_pool()",
            f"pad(1, {n})",
            f"patch_embed({n}, 2)",
        ],
    }
    return pick(common + 2 * by_rank[rank])


def random_network(rng):
    """Grow a network a step at a time, keeping the steps that resolve at one concrete size."""
    shape = (
        "B",
        *rng.choice([[rng.randint(2, 12)], [rng.randint(3, 9), 6], [3, rng.randint(6, 17), rng.randint(6, 17)]]),
    )
    lines, names, plan = ["h = x"], ["x"], resolve("", shape)
    for index in range(14):
        step = random_step(rng, len(plan.output_shape), names).replace("WIDTH", str(plan.output_shape[1]))
        line = f"t{index} = h = identity({step})"
        with contextlib.suppress(HNDLError):
            longer = resolve("\n".join([*lines, line]), shape)
            if max(longer.output_shape[1:]) < 300:
                plan, lines, names = longer, [*lines, line], [*names, f"t{index}"]
    return "\n".join(lines), shape, plan


@pytest.mark.parametrize("seed", range(60))
def test_resolved_shapes_are_those_of_a_real_pass(seed):
    rng = random.Random(seed)
    source, shape, plan = random_network(rng)
    assert real_shapes(build(plan).eval(), {"x": torch.zeros(2, *shape[1:])}) == planned_shapes(plan, B=2), source

    free = {2: shape, 3: ("B", "T", 6), 4: ("B", 3, "H", "W")}[len(shape)]
    analysis = analyze(source, free)
    if analysis.plan is None:
        assert "free" in str(analysis.errors[0]), source
        return
    model = build(analysis.plan).eval()
    for attempt in range(6):
        sizes = {
            name: n + (attempt and rng.randint(-2, 9))
            for name, n in zip(free, (2, *shape[1:]))
            if isinstance(name, str)
        }
        sizes["B"] = rng.randint(1, 3)
        x = torch.zeros([sizes.get(size, size) for size in free])
        fits = all(eval(condition, {}, sizes) for condition in analysis.conditions)
        if fits:
            assert real_shapes(model, {"x": x}) == planned_shapes(analysis.plan, **sizes), (source, sizes)
        else:
            with pytest.raises(HNDLError, match="E_RUNTIME"):
                model(x)
            assert analyze(source, ("B", *x.shape[1:])).plan is None, (source, sizes)


@pytest.mark.parametrize("seed", range(60))
def test_a_removed_size_comes_back_or_is_reported_as_open(seed):
    source, shape, plan = random_network(random.Random(seed))
    tail = "\nconv(5, 1)\nrelu()" if len(plan.output_shape) == 4 else "\nlinear(5)\nrelu()"
    source += tail
    plan = resolve(source, shape)
    for match in re.finditer(r"\b(linear|conv|deconv)\((\d+)", source):
        analysis = analyze(source[: match.start(2)] + "None" + source[match.end(2) :], shape, plan.output_shape)
        fixed = match.start() > len(source) - len(tail) or source[: match.start()].endswith("add(h, ")
        if fixed or analysis.plan:
            assert analysis.plan == plan, source
        else:
            assert {error.code for error in analysis.errors} == {"E_AMBIGUOUS"}, source


PIECES = [
    *"()[]{},:;=.\"'#\\\n\t -*/%x019_é\x00\ud800", "    ", "for ", "def ", " in ", "return ", "range(", "None", "True",
    "**", "1e999", "name=", "tie=", "init=", "policy=", "trainable=", "out", "split(", "concat(", "()", "-1",
    "99999999999", "normal(",
]  # fmt: skip
SOURCES = [case.values[0] for case in (*cases("networks"), *cases("mistakes")) if len(case.values[0]["source"]) < 280]
SOURCES.append(
    {"source": (ROOT / "tests/formats/language.hndl").read_text(), "input_shape": None, "output_shape": None}
)


def mutate(rng, text):
    for _ in range(rng.randint(1, 3)):
        words = re.findall(r"\w+|\W", text) or [""]
        at = rng.randrange(len(words))
        words[at : at + rng.randint(0, 2)] = rng.choice(
            [[], [rng.choice(PIECES)], [rng.choice(words)], [str(rng.randint(0, 9))]]
        )
        text = "".join(words)
    return text


@pytest.mark.parametrize("seed", range(12))
def test_mutated_source_raises_nothing_but_hndl_errors(seed):
    rng = random.Random(seed)
    for _ in range(120):
        case = rng.choice([*SOURCES, *SOURCES[-1:] * 10])
        source = mutate(rng, case["source"])
        analysis = analyze(source, case["input_shape"], case["output_shape"], input_dtype=case.get("input_dtype"))
        assert bool(analysis.plan) != bool(analysis.errors), source
        assert all(str(d) and d.code != "E_REGISTRY" for d in analysis.diagnostics), source
        if analysis.plan:
            with contextlib.suppress(HNDLError):
                build(analysis.plan, "meta")


def damage(rng, data):
    """Replace, remove or repeat one value somewhere inside JSON data."""
    while True:
        key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
        key = "nodes" if isinstance(data, dict) and "nodes" in data and rng.random() < 0.7 else key
        if not data[key] or not isinstance(data[key], dict | list) or rng.random() < 0.15:
            break
        data = data[key]
    values = [
        None,
        True,
        -1,
        0,
        3,
        10**30,
        1.5,
        "",
        "x",
        "B",
        "n0",
        "a'b",
        "int64",
        "relu",
        [],
        [1],
        [None, "x"],
        {},
        {"a": {}},
    ]
    if rng.random() < 0.2:
        del data[key]
    else:
        data[key] = rng.choice(values)


@pytest.mark.parametrize("seed", range(6))
def test_mutated_plans_raise_nothing_but_hndl_errors(seed, monkeypatch):
    rng, text = random.Random(seed), (ROOT / "tests/formats/plan-1.json").read_text()
    original = ResolvedPlan.from_json(text)
    for _ in range(60):
        with contextlib.suppress(HNDLError):
            assert ResolvedPlan.from_json(mutate(rng, text)) == original

    # A forger can recompute both hashes, so everything behind them must be checked too.
    monkeypatch.setattr("hndl.plan.from_json.semantic_digest", lambda *args: original.semantic_digest)
    for _ in range(250):
        data = json.loads(text)
        del data["checksum"]
        damage(rng, data)
        with contextlib.suppress(HNDLError):
            plan = ResolvedPlan.from_json(json.dumps({**data, "checksum": checksum(data)}))
            assert str(plan) and plan.to_json()
            build(plan, "meta")
