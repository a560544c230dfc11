"""`Dim` and conditions against plain integer arithmetic."""

import operator
import random

import pytest

from hndl.shapes import Dim, Undecidable, decide, evaluate, parse_size, same
from hndl.shapes.conditions import Condition, Conditions

H, W = Dim.named("H"), Dim.named("W")
RELATIONS = {"==": operator.eq, ">=": operator.ge, "<=": operator.le}


def expression(rng, names, depth):
    if depth == 0:
        return rng.choice(names)
    inner, number = expression(rng, names, depth - 1), rng.randint(1, 6)
    other = expression(rng, names, rng.randrange(min(depth, 2)))
    forms = [
        f"+ {number}",
        f"- {number}",
        f"* {number}",
        f"// {number}",
        f"// {number}",
        f"% {number}",
        f"- {other}",
        f"* {other}",
    ]
    return f"({inner} {rng.choice(forms)})"


@pytest.mark.parametrize("seed", range(8))
def test_forms_evaluate_print_and_compare_as_integers_do(seed):
    rng = random.Random(seed)
    for _ in range(100):
        text, bound = expression(rng, "HHW", rng.randint(1, 4)), rng.randint(-2, 6)
        size = eval(text, {"H": H, "W": W})
        assert same(parse_size(str(size)), size)
        verdicts = {relation: decide(size, relation, bound) for relation in RELATIONS}
        for _ in range(12):
            at = {"H": rng.randint(1, 70), "W": rng.randint(1, 9)}
            value = eval(text, {}, at)
            assert evaluate(size, at) == eval(str(size), {}, at) == value, text
            assert all(verdicts[r] in (None, compare(value, bound)) for r, compare in RELATIONS.items()), text


def test_equal_forms_compare_equal_and_constants_collapse():
    assert H // 2 // 2 == H // 4
    assert (H - 1) // 2 + 1 == (H + 1) // 2
    assert (8 * H * (W - 2)) // (W - 2) == 8 * H
    assert type(2 * H // 2 - H) is int


@pytest.mark.parametrize(
    "question", ["bool(H % 2)", "H == 32", "H > 3", "int(H)", "H / 2", "max(H, W)", "range(H)", "H // W"]
)
def test_an_undecidable_question_raises(question):
    with pytest.raises(Undecidable):
        eval(question)


@pytest.mark.parametrize("seed", range(8))
def test_merging_and_simplifying_keep_the_meaning(seed):
    rng = random.Random(seed)
    for _ in range(40):
        conditions, accepted = Conditions(), []
        for _ in range(3):
            k, j = rng.choice([2, 3, 4]), rng.randint(0, 3)
            options = [
                Condition(k * ((H + j) // k), "==", H + rng.randint(0, 1)),
                Condition(H + j, "%", k, (0,)),
                Condition((H - j) // k, rng.choice(list(RELATIONS)), rng.randint(1, 20)),
                Condition(60 - H, ">=", j),
            ]
            condition = rng.choice(options)
            if conditions.add(condition):
                accepted.append(condition)
            else:
                assert not any(all(c.holds({"H": h}) for c in (*accepted, condition)) for h in range(1, 200))
        size = rng.randint(1, 4) * ((H + rng.randint(0, 2)) // rng.choice([2, 4]))
        for h in range(1, 200):
            fits = all(condition.holds({"H": h}) for condition in accepted)
            assert all(eval(str(condition), {"H": h}) for condition in conditions.merged()) == fits
            assert not fits or evaluate(conditions.simplify(size), {"H": h}) == evaluate(size, {"H": h})
