import random

import pytest
import torch

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal

PAIR = {"p": ("B", 3, 4), "q": ("B", 5, 4)}


@pytest.mark.parametrize("seed", range(40))
def test_values_and_gradients_are_pytorchs(seed, device):
    rng = random.Random(seed)
    sizes = {letter: [rng.randint(1, 3)] for letter in "bijkL"}
    sizes["..."] = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))]
    terms = [["b", *rng.choices("ijkL", k=rng.randint(0, 3))] for _ in range(rng.randint(1, 3))]
    for term in terms:
        if rng.random() < 0.3:
            term.insert(rng.randint(1, len(term)), "...")
    used = sorted({name for term in terms for name in term[1:]})
    result = ["b", *rng.sample(used, rng.randint(0, len(used)))]

    def equation(spell):
        return ", ".join(map(spell, terms)) + " -> " + spell(result)

    def in_words(term):
        return " ".join(name if name == "..." else f"axis_{name}" for name in term)

    tensors = [torch.randn([size for name in term for size in sizes[name]], device=device) for term in terms]
    shapes = {f"t{index}": ("B", *x.shape[1:]) for index, x in enumerate(tensors)}
    can_use_words = any(len(set(term) - {"..."}) > 1 for term in terms)
    written = equation(in_words if seed % 2 and can_use_words else "".join)
    model = network(f'einsum({", ".join(shapes)}, "{written}")', shapes, device=device)
    assert model.plan.output_shape[1:] == torch.einsum(equation("".join), *tensors).shape[1:]
    assert_agree(model, lambda *given: torch.einsum(equation("".join), *given), *tensors)


def test_sizes_are_inferred_from_the_other_operand_and_from_the_result():
    plan = resolve('einsum(linear(p), linear(q), "... i d, ... d j -> ... i j")', PAIR, ("B", 3, 9))
    assert [node.output_shapes["out"] for node in plan.nodes[:2]] == [("B", 3, 5), ("B", 5, 9)]


def test_free_axes_with_one_name_become_a_condition():
    plan = resolve('einsum(p, q, "btd,btd->bt")', {"p": ("B", "T", 4), "q": ("B", "S", 4)})
    assert plan.conditions == ("T == S",)


@pytest.mark.parametrize(
    ("equation", "macs"), [("bid,bjd->bij", 3 * 5 * 4), ("b i d, b j d -> b j i", 3 * 5 * 4), ("bid,bjd->b", 4)]
)
def test_macs(equation, macs):
    assert resolve(f'einsum(p, q, "{equation}")', PAIR).profile(B=2).macs == 2 * macs


@pytest.mark.parametrize(
    ("equation", "code", "text"),
    [
        ("bid,bjd", "E_ARGUMENT", "needs one ->"),
        ("bid->bi", "E_ARGUMENT", "is for 1 tensor, but the call passes 2"),
        ("bid,bjd->bik", "E_ARGUMENT", "no operand does"),
        ("bid,bjd->bii", "E_ARGUMENT", "twice"),
        ("b (i k) d, b j d -> b i j", "E_ARGUMENT", "rearrange"),
        ("b1d,bjd->bj", "E_ARGUMENT", "not an axis name"),
        ("... id, ... jd -> ...", "E_ARGUMENT", "one for each letter"),
        ("bid,cjd->bij", "E_CONSTRAINT", "mix examples"),
        ("bid,bjd->ij", "E_CONSTRAINT", "mix examples"),
        ("bid,bjd->ibj", "E_CONSTRAINT", "mix examples"),
        ("bid,bjd->", "E_CONSTRAINT", "mix examples"),
        ("bid,jd->bij", "E_CONSTRAINT", "mix examples"),
        ("...id,...jd->ij", "E_CONSTRAINT", "mix examples"),
        ("bid,bdj->bij", "E_CONSTRAINT", "d is 4 in [B, 3, 4], but 5 in [B, 5, 4]"),
        ("bhid,bhjd->bhij", "E_CONSTRAINT", "as 4 axes, but [B, 3, 4] has 3"),
        ("b...,b...d->bd", "E_CONSTRAINT", "nothing is broadcast"),
    ],
)
def test_refusals(equation, code, text):
    check_refusal(f'einsum(p, q, "{equation}")', PAIR, code, text)
