"""Plans as values: JSON, digests and differences."""

import copy
import dataclasses
import json
import pickle

import pytest
from support.helpers import ROOT, raised
from torch import nn

from hndl import Arg, Registry, ResolvedPlan, resolve
from hndl.plan.digest import checksum
from hndl.torch import build

X = ("B", 4)
STORED = ROOT / "tests" / "formats"


def resigned(text, change):
    data = json.loads(text)
    del data["checksum"]
    change(data)
    return json.dumps({**data, "checksum": checksum(data)})


@pytest.mark.parametrize("path", sorted(STORED.glob("plan-*.json")), ids=lambda path: path.name)
def test_each_stored_format_opens_whole(path):
    plan, saved = ResolvedPlan.from_json(path.read_bytes()), json.loads(path.read_text())
    assert (plan.semantic_digest, plan.source) == (saved["semantic_digest"], saved["source"])
    assert list(plan.conditions) == saved["conditions"]
    assert "conv (line 13)" in plan.explain("n9")
    model = build(plan)
    assert model[plan.nodes[-1].id].weight is model["embed"].weight


def test_defaults_and_versions_are_pinned():
    """Digests leave defaults out, so changing one would silently change what an old plan means.

    Add a line to operators.json for a new argument. A new operator needs none until it is released.
    """
    registry = Registry.builtins()
    for alias, pinned in json.loads((STORED / "operators.json").read_text()).items():
        operator = registry[alias]
        assert (operator.identity, operator.version) == (pinned["identity"], pinned["version"])
        assert list(operator.positional[: len(pinned["positional"])]) == pinned["positional"], alias
        assert {name: json.loads(json.dumps(operator.defaults[name])) for name in pinned["defaults"]} == pinned[
            "defaults"
        ]


def test_a_plan_is_a_frozen_value():
    plan = resolve("linear(8)", X)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.nodes = ()
    with pytest.raises(TypeError):
        plan.nodes[0].args["bias"] = False
    assert (
        len({plan, pickle.loads(pickle.dumps(plan)), copy.deepcopy(plan), ResolvedPlan.from_json(plan.to_json())}) == 1
    )


def test_the_digest_is_of_the_meaning():
    same = [
        "conv(8, policy='same3')",
        "# hi\nconv(kernel_size=(3, 3), padding=1, bias=True, in_channels=3, out_channels=8)",
    ]
    other = [
        "conv(8, 3, padding=1, " + extra
        for extra in ("bias=False)", 'name="c")', "trainable=False)", 'init={"bias": 0})')
    ]
    digests = [resolve(source, ("B", 3, 8, 8)).semantic_digest for source in (*same, *other)]
    digests += [
        resolve(same[0], ("B", 3, 8, 9)).semantic_digest,
        resolve(same[0], ("B", 3, 8, 8), dtype="float16").semantic_digest,
    ]
    assert digests[0] == digests[1] and len(set(digests)) == len(digests) - 1


def with_operator(args, **fields):
    class Mine(nn.Identity):
        pass

    registry = Registry.builtins()
    registry.operator(
        fields.pop("alias", "mine"),
        identity="tests.mine",
        summary="For tests.",
        shape="x[B, ...] -> out[B, ...]",
        args=args,
        **fields,
    )(Mine)
    return registry


def test_an_operator_may_gain_an_argument_or_another_alias():
    plan = resolve("mine()", X, registry=with_operator({}))
    newer = with_operator({"gain": Arg(float, 1.0, help="New.")}, alias="renamed")
    restored = ResolvedPlan.from_json(plan.to_json(), newer)
    assert restored == plan and restored.nodes[0].args == {"gain": 1.0}

    assert raised(ResolvedPlan.from_json, plan.to_json()).code == "E_OPERATOR"
    assert raised(ResolvedPlan.from_json, plan.to_json(), with_operator({}, version=2)).code == "E_STATE_VERSION"
    assert (
        raised(ResolvedPlan.from_json, resolve("renamed(2)", X, registry=newer).to_json(), with_operator({})).code
        == "E_STATE_VERSION"
    )


def test_a_pickled_plan_takes_its_registry_again():
    registry = with_operator({})
    plan = pickle.loads(pickle.dumps(resolve("mine()", X, registry=registry)))
    assert "registry=" in str(raised(build, plan)) and "mine" in str(plan)
    assert build(plan, registry=registry).plan == plan


TEXT = (STORED / "plan-1.json").read_text()
DAMAGED = {
    "cut short": (TEXT[:900], "E_SCHEMA"),
    "empty": ("", "E_SCHEMA"),
    "a path": ("plan.json", "E_SCHEMA"),
    "other JSON": ('{"a": 1}', "E_SCHEMA"),
    "deep JSON": ("[" * 100_000, "E_SCHEMA"),
    "edited": (TEXT.replace('"max_len": 16', '"max_len": 32'), "E_INTEGRITY"),
    "edited source": (TEXT.replace("width = 8", "width = 9"), "E_INTEGRITY"),
    "edited and re-summed": (resigned(TEXT, lambda data: data["nodes"][0]["args"].update(bias=False)), "E_INTEGRITY"),
    "newer": (TEXT.replace('"format_version": 1', '"format_version": 2'), "E_STATE_VERSION"),
    "code in an id": (resigned(TEXT, lambda data: data["nodes"][0].update(id="a'](print(1))#")), "E_SCHEMA"),
}


@pytest.mark.parametrize(("text", "code"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_plan_is_refused(text, code):
    error = raised(ResolvedPlan.from_json, text)
    assert error.code == code and error.diagnostics[0].help


def test_what_surrounds_or_replaces_a_plan_is_named():
    assert "empty" in str(raised(ResolvedPlan.from_json, ""))
    assert "before the first {" in str(raised(ResolvedPlan.from_json, f"```json\n{TEXT}\n```"))


def test_reformatting_is_no_damage():
    plan = ResolvedPlan.from_json(TEXT)
    for text in (json.dumps(json.loads(TEXT), sort_keys=True), TEXT.replace("\n", "\r\n").encode("utf-16")):
        assert ResolvedPlan.from_json(text).nodes == plan.nodes


MLP = "h = linear(8)\nrelu()\nlinear(8)\nrelu()\nadd(h, linear())\nlinear()"


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (MLP.replace("linear()", "linear(8)", 1), "no changes"),
        ("dropout()\n" + MLP, "+ n0 dropout()  (line 1)"),
        (MLP.replace("relu()\nlinear(8)", "relu()\nlinear(32)\nlinear(8)"), "+ n2 linear(out_features=32)  (line 3)"),
        (MLP.replace("relu()\nlinear(8)", "relu()\nrelu()\nlinear(8)"), "+ n2 relu()  (line 3)"),
        (MLP.replace("relu()\nadd", "add"), "- n3 relu()  (line 4)"),
        (MLP.replace("\nlinear(8)", "\nlinear(9)"), "~ n2 linear: out_features 8 → 9  (line 3)"),
        (MLP.replace("relu()", "tanh()", 1), "- n1 relu()  (line 2)\n+ n1 tanh()  (line 2)"),
        (MLP.replace("h = linear(8)\n", "linear(8)\nh = "), "~ n5 add: a from n0 → n1  (line 5)"),
        (MLP.replace("linear(8)", 'linear(8, name="stem")', 1), "~ stem linear: was called n0  (line 1)"),
        (MLP.replace("linear(8)", "linear(8, trainable=False)", 1), "~ n0 linear: trainable None → False  (line 1)"),
    ],
)
def test_diff(edited, expected):
    assert str(resolve(MLP, X, ("B", 2)).diff(resolve(edited, X, ("B", 2)))) == expected


def test_diff_of_the_contract():
    (change,) = resolve(MLP, X, ("B", 2)).diff(resolve(MLP, ("B", 5), ("B", 3), dtype="float16"))
    assert change.details == ("dtype float32 → float16", "input x [B, 4] → [B, 5]", "output out [B, 2] → [B, 3]")


@pytest.mark.parametrize("position", range(0, 41, 5))
def test_one_inserted_layer_is_one_change_in_a_repetitive_network(position):
    lines = ["linear(8)", "relu()"] * 20
    for layer in ("linear(8)", "linear(3)", "relu()", "dropout()"):
        old, new = resolve("\n".join(lines), X), resolve("\n".join([*lines[:position], layer, *lines[position:]]), X)
        assert [change.kind for change in old.diff(new)] == ["added"]
        assert [change.kind for change in new.diff(old)] == ["removed"]
