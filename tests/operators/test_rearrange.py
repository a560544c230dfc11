import math
import random

import pytest
import torch

from hndl import ResolvedPlan, analyze, resolve
from hndl.notebook import probe
from hndl.torch import build, network
from tests.operators.basic_support import assert_agree, check_refusal

IMAGE = ("B", 4, 6, 6)
FREE_IMAGE = ("B", 4, "H", "W")
WINDOWS = 'rearrange("b c (h p) (w q) -> (b h w) (p q) c", sizes={"p": 3, "q": 3})\n'
BACK = 'rearrange("(b h w) (p q) c -> b c (h p) (w q)", sizes={"p": 3, "q": 3}, like=x)'


def grouped(rng, names):
    """The names in their order, cut into groups."""
    groups = [[names[0]]]
    for name in names[1:]:
        if rng.random() < 0.4:
            groups[-1].append(name)
        else:
            groups.append([name])
    return groups


def side(rng, groups):
    texts = [f"({' '.join(group)})" if len(group) != 1 else group[0] for group in groups]
    return " ".join(rng.choice(("1", "()")) if text == "()" else text for text in texts)


def random_case(rng):
    """A pattern that may move axes into the batch, the sizes that it needs, and its input's sizes after the batch."""
    sizes = {name: rng.randint(1, 3) for name in rng.sample(["c", "h", "w", "p1", "heads"], rng.randint(1, 4))}
    left = grouped(rng, list(sizes))
    moved = list(sizes)
    hidden = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))]
    if rng.random() < 0.4:
        left.insert(rng.randint(0, len(left)), ["..."])
        moved.append("...")
    if rng.random() < 0.3:
        left.insert(rng.randint(0, len(left)), [])
    right = grouped(rng, ["b", *rng.sample(moved, len(moved))])
    rng.shuffle(right[0])
    if rng.random() < 0.3:
        right.insert(rng.randint(1, len(right)), [])

    shape = []
    given = {}
    for group in left:
        shape += hidden if group == ["..."] else [math.prod(sizes[name] for name in group)]
        given |= {name: sizes[name] for name in rng.sample(group, len(group))[1:]}
    return f"b {side(rng, left)} -> {side(rng, right)}", given, shape


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_are_those_of_einops(seed, device):
    einops = pytest.importorskip("einops")
    rng = random.Random(seed)
    pattern, sizes, shape = random_case(rng)
    declared = [f"N{axis}" if size > 1 and rng.random() < 0.3 else size for axis, size in enumerate(shape)]
    model = network(f'rearrange("{pattern}", sizes={sizes})', ("B", *declared), device=device)
    x = torch.randn(2, *shape, device=device)
    assert_agree(model, lambda x: einops.rearrange(x, pattern, **sizes), x)
    values = {"B": 2, **{f"N{axis}": size for axis, size in enumerate(shape)}}
    assert tuple(eval(str(size), {}, values) for size in model.plan.output_shape) == model(x).shape


@pytest.mark.parametrize("seed", range(60))
def test_a_batch_is_taken_apart_silently_only_if_no_examples_mix(seed):
    einops = pytest.importorskip("einops")
    rng = random.Random(seed)
    sizes = {"h": rng.randint(1, 3), "w": rng.randint(1, 3)}
    merge = f"b h w -> ({' '.join(rng.sample('bhw', 3))})"
    split = f"({' '.join(rng.sample('bhw', 3))}) -> b h w"
    owners = torch.arange(5)[:, None, None].expand(5, *sizes.values())
    mixes = not torch.equal(einops.rearrange(einops.rearrange(owners, merge), split, **sizes), owners)
    source = f'rearrange("{merge}"); relu(); rearrange("{split}", sizes={sizes})'
    assert bool(analyze(source, ("B", *sizes.values())).errors) == mixes


def test_windows_of_a_free_image_go_into_the_batch_and_back(device):
    einops = pytest.importorskip("einops")
    model = network(WINDOWS + "softmax(1)\n" + BACK, FREE_IMAGE, device=device)
    assert model.plan.nodes[0].output_shapes["out"] == ("B*(H//3)*(W//3)", 9, 4)
    assert model.plan.output_shape == FREE_IMAGE
    assert model.plan.conditions == ("H % 3 == 0", "W % 3 == 0")

    def expected(x):
        windows = einops.rearrange(x, "b c (h p) (w q) -> b h w (p q) c", p=3, q=3)
        return einops.rearrange(windows.softmax(3), "b h w (p q) c -> b c (h p) (w q)", p=3)

    assert_agree(model, expected, torch.randn(2, 4, 6, 9, device=device))
    assert model(torch.randn(0, 4, 6, 9, device=device)).shape == (0, 4, 6, 9)
    with pytest.raises(Exception, match="E_RUNTIME.*H % 3 == 0"):
        model(torch.randn(2, 4, 7, 9, device=device))


def test_costs_and_probe_count_the_rows_of_the_inner_batch():
    plan = resolve(WINDOWS + "linear(4); gelu(); linear(4)\n" + BACK, FREE_IMAGE)
    assert plan.profile(B=2, H=6, W=9).macs == 2 * (2 * 6 * 9) * 4 * 4
    assert "B*(H//3)*(W//3)" in str(plan)
    x = torch.randn(8, 4, 6, 9)
    assert not probe(build(plan, "cpu"), x, lambda out: (out - x).square().mean()).findings


def test_sizes_are_inferred_backwards_and_stored():
    plan = resolve('linear(); rearrange("b t (h d) -> b h t d")', ("B", "T", 8), ("B", 4, "T", 6))
    assert plan.nodes[0].args["out_features"] == 24
    assert plan.nodes[1].args["sizes"] == {"h": 4}
    assert ResolvedPlan.from_json(plan.to_json()) == plan
    merged = resolve('linear(); rearrange("b t d -> b (t d)")', ("B", 5, 8), ("B", 30))
    assert merged.nodes[0].args["out_features"] == 6


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ('"b c h w"', "E_ARGUMENT", "needs one ->"),
        ('"bchw -> bhwc"', "E_ARGUMENT", "put spaces"),
        ('"b c h w -> b (c (h w))"', "E_ARGUMENT", "cannot nest"),
        ('"b c h w -> b c h"', "E_ARGUMENT", "the result lacks w"),
        ('"b c h w -> b c h w n"', "E_ARGUMENT", "the input lacks n"),
        ('"b c h h -> b c h"', "E_ARGUMENT", "twice"),
        ('"b c (h 2) w -> b c h 2 w"', "E_ARGUMENT", "the only number"),
        ('"b, c, h, w -> b c h w"', "E_ARGUMENT", "not an axis name"),
        ('"b (...) -> b ..."', "E_ARGUMENT", "cannot stand in brackets"),
        ('"b c h w -> b c w h", sizes={"p": 2}', "E_ARGUMENT", "no axis p"),
        ('"b c h w -> b c w h", sizes={"c": 2.0}', "E_ARGUMENT", "positive integer"),
        ('"b c h w -> b c w h", sizes={"c": 2}', "E_CONSTRAINT", "reads axis 1"),
        ('"b c h w -> b c w h", sizes={"b": 2}', "E_CONSTRAINT", "leave out the size of b"),
        ('"b 1 h w -> b h w"', "E_CONSTRAINT", "which is 1"),
        ('"b t d -> b d t"', "E_CONSTRAINT", "for 3 axes"),
        ('"b c (h p) w -> b c h p w", sizes={"p": 4}', "E_CONSTRAINT", "6 is not a multiple of 4"),
        ('"b c (h p) w -> b c h p w"', "E_AMBIGUOUS", "all but one"),
        ('"b c h w -> c b h w"', "E_CONSTRAINT", "off axis 0"),
        ('"b ... -> 1 b ..."', "E_CONSTRAINT", "off axis 0"),
        ('"... w -> w ..."', "E_CONSTRAINT", "off axis 0"),
    ],
)
def test_refusals(arguments, code, text):
    check_refusal(f"rearrange({arguments})", IMAGE, code, text)


@pytest.mark.parametrize(
    ("arguments", "shape", "code", "text"),
    [
        ('"(h w b) t c -> b h w t c", sizes={"h": 2, "w": 2}', IMAGE, "E_CONSTRAINT", "put together as (b h w)"),
        ('"(b n) t c -> b n t c", sizes={"n": 8}', IMAGE, "E_CONSTRAINT", "mix examples"),
        ('"(b n) t c -> n b t c", sizes={"n": 4}', IMAGE, "E_CONSTRAINT", "off axis 0"),
        ('"(b n) t c -> b n t c", sizes={"n": 4}', FREE_IMAGE, "E_CONSTRAINT", "like="),
        ('"(b h w) t c -> b t c h w", like=x', FREE_IMAGE, "E_CONSTRAINT", "from axis 4 of like"),
        ('"(b h w) t c -> b h w t c"', FREE_IMAGE, "E_AMBIGUOUS", "like="),
    ],
)
def test_a_wrong_way_out_of_the_batch(arguments, shape, code, text):
    check_refusal(f"{WINDOWS}linear(5); rearrange({arguments})", shape, code, text)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('rearrange("(b k) c h w -> b (k c) h w", sizes={"k": 2})', "mixes examples"),
        (WINDOWS + 'rearrange("(b w h) t c -> b h w t c", sizes={"h": 2, "w": 2})', "put together as (b h w)"),
        (WINDOWS + 'rearrange("(b h w) t c -> b h w t c", sizes={"h": 1, "w": 4})', "h was 2"),
        (WINDOWS + "p, q = chunk(2, dim=0); add(p, q)", "different examples"),
    ],
)
def test_warnings(source, text):
    (warning,) = analyze(source, IMAGE).diagnostics
    assert warning.severity == "warning" and text in warning.message


def test_the_order_is_followed_through_concat_chunk_and_nested_merges():
    twice = 'concat(x, relu(x), axis=0); rearrange("({}) c h w -> b k c h w", sizes={{"k": 2}})'
    assert not analyze(twice.format("k b"), IMAGE).diagnostics
    check_refusal(twice.format("b k"), IMAGE, "E_CONSTRAINT", "mix examples")
    nested = """
rearrange("b c h w -> (c b) h w"); rearrange("n h w -> (n h) w")
rearrange("(n h) w -> n h w", sizes={"h": 6})
p, q = chunk(2, dim=0)
rearrange(add(p, q), "(%s) h w -> b c h w", sizes={"c": 2})
"""
    assert not analyze(nested % "c b", IMAGE).diagnostics
    check_refusal(nested % "b c", IMAGE, "E_CONSTRAINT", "mix examples")
