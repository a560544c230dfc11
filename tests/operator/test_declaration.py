"""Declaring operators: the pattern language, the node view, the hooks and the registry."""

import subprocess
import sys

import pytest
import torch
from support.helpers import raised, refusal
from torch import nn

import hndl
from hndl import Advice, Arg, Example, Policy, Registry, ResolvedPlan, analyze, resolve
from hndl.testing import check_operator
from hndl.torch import network

X = ("B", 4)
SAME = "x[B, ...] -> out[B, ...]"


def declare(registry, shape=SAME, forward=lambda self, *xs: xs[0], alias="op", **fields):
    def construct(self, **given):
        nn.Module.__init__(self)
        self.given = given

    cls = type("Op", (nn.Module,), {"__init__": construct, "forward": forward})
    return registry.operator(alias, **{"summary": "For tests.", "shape": shape, **fields})(cls)


def number(*default, **options):
    return Arg(int, *default, help="A number.", **options)


def test_the_module_is_also_the_decorator(registry):
    from hndl.operator import Arg as Imported

    @hndl.operator("twice", summary="Double.", shape=SAME)
    class Twice(nn.Module):
        def forward(self, x):
            return 2 * x

    assert Imported is Arg and "twice" not in registry
    registry.add(Twice)
    assert network("twice()", X, registry=registry)(torch.ones(1, 4)).tolist() == [[2.0] * 4]
    assert "twice" not in Registry.builtins()


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ("x[B, C, 4] -> out[B, 2*C]", ("B", 3, 4), ("B", 6)),
        ("x[B, 3*C] -> out[B, C, 2]", ("B", 12), ("B", 4, 2)),
        ("x[B, C, ..., D] -> out[B, D, ..., C]", ("B", 2, 7, 8, 3), ("B", 3, 7, 8, 2)),
        ("x[B, ..., D] -> out[B, ...]", ("B", "T", 3), ("B", "T")),
        ("x[B, N, N] -> out[B, N]", ("B", 5, 5), ("B", 5)),
        ("x[B, N, N] -> out[B, N]", ("B", 5, 6), "E_CONSTRAINT"),
        ("x[B, 3*C] -> out[B, C]", ("B", 10), "E_CONSTRAINT"),
        ("x[B, C, 4] -> out[B, C]", ("B", 3, 5), "E_CONSTRAINT"),
        ("x[B, C, ..., D] -> out[B, C]", ("B", 3), "E_CONSTRAINT"),
        ("x[B, ...] -> out[B, ..., 2]", ("B", *[1] * 7), "E_CONSTRAINT"),
        ("x[B, D]:int64 -> out[B, D]", X, "E_DTYPE"),
        ("x[B, D] -> out[B, E]", X, "E_AMBIGUOUS"),
    ],
)
def test_patterns(registry, shape, given, expected):
    declare(registry, shape)
    analysis = analyze("op()", given, registry=registry)
    assert (analysis.errors[0].code if analysis.errors else analysis.output_shape) == expected


def test_multiples_are_inferred_backwards(registry):
    declare(registry, "x[B, 3*C] -> out[B, 2*C]")
    assert resolve("linear(); op()", X, ("B", 10), registry=registry).nodes[0].args["out_features"] == 15


def test_b_stands_for_the_nodes_batch_entry(registry):
    declare(registry, "a[B, D], b -> out[B, D]", relation=lambda s: None)
    assert resolve("both = concat(x, x, axis=0); op(both, both)", X, registry=registry).output_shape == ("2*B", 4)
    assert refusal("op(concat(x, x, axis=0), x)", registry=registry).code == "E_CONSTRAINT"


def test_an_operator_may_set_the_batch_itself(registry):
    def relation(s):
        s.axis("out", 0, None if s.batch("x") is None else 3 * s.batch("x"))

    declare(registry, "x[B, D] -> out[B, D]", lambda self, x: x.repeat(3, 1), batch="relation", relation=relation)
    model = network("op()", X, registry=registry)
    assert model.plan.output_shape == ("3*B", 4) and model(torch.zeros(2, 4)).shape == (6, 4)


def test_variadic_ports(registry):
    args = {"input_count": number(min=1), "names": Arg("strs", (), help="One for each output.")}
    forward = lambda self, *xs: tuple(sum(xs) for _ in self.given["names"]) or sum(xs)  # noqa: E731
    declare(registry, "x*[B, D] -> out*[B, D]", forward, args=args, outputs_from="names")
    plan = resolve('a, b = op(x, x, x, names=("p", "q")); c, = op(a, names=("r",)); op(b, c)', X, registry=registry)
    assert [(list(node.inputs), list(node.output_shapes)) for node in plan.nodes] == [
        (["x0", "x1", "x2"], ["out0", "out1"]), (["x0"], ["out0"]), (["x0", "x1"], ["out"]),
    ]  # fmt: skip
    assert network(plan.source, X, registry=registry)(torch.ones(1, 4))[0, 0] == 6
    assert refusal('op(names=("r",)); relu()', registry=registry).code == "E_CURRENT"


def test_an_optional_port_is_none_when_absent(registry):
    declare(registry, "x[B, T], mask?[B, T]:any -> out[B, T]", lambda self, x, mask: x if mask is None else x * mask)
    ones, options = torch.ones(1, 4), {"registry": registry}
    assert network("op()", X, **options)(ones).sum() == network("op()", X, **options)[:1](ones).sum() == 4
    masked = network("op(mask=m)", {"x": X, "m": X}, input_dtype={"m": "bool"}, **options)
    assert masked(ones, torch.tensor([[True, False, False, False]])).sum() == 1
    assert "mask=" in str(refusal("op(x, x)", **options))


def test_several_outputs_may_come_as_a_dict(registry):
    declare(registry, "x[B, D] -> low[B, D], high[B, D]", lambda self, x: {"high": x + 1, "low": x - 1})
    assert network("a, b = op(); sub(b, a)", X, registry=registry)(torch.zeros(1, 4))[0, 0] == 2


def test_the_constructor_gets_symbols_and_shapes_on_the_device_and_is_then_cast(registry, device):
    @registry.operator("op", summary="For tests.", shape="x[B, T, D] -> out[B, T, D]", args={"k": number(2)})
    class Op(nn.Module):
        def __init__(self, k, *, D, input_shapes, output_shapes):
            super().__init__()
            self.seen, self.weight = (k, input_shapes, output_shapes), nn.Parameter(torch.ones(D))

        def forward(self, x):
            return x * self.weight

    module = network("op()", ("B", "T", 3), dtype="bfloat16", registry=registry, device=device)[0]
    assert module.seen == (2, {"x": ("B", "T", 3)}, {"out": ("B", "T", 3)})
    assert (module.weight.shape, module.weight.dtype, module.weight.device.type) == ((3,), torch.bfloat16, device.type)


@pytest.mark.parametrize(
    ("arg", "written", "expected"),
    [
        (Arg(float, help="h"), "2", 2.0),
        (Arg(float, min=0, exclusive_min=True, help="h"), "0", None),
        (Arg(float, max=1, help="h"), "1", 1.0),
        (Arg(float, max=1, exclusive_max=True, help="h"), "1", None),
        (Arg(int, help="h"), "2.0", None),
        (Arg(bool, help="h"), "1", None),
        (Arg(str, choices=("a", "b"), help="h"), '"c"', None),
        (Arg("pair", help="h"), "3", (3, 3)),
        (Arg("pair", min=1, help="h"), "(3, 0)", None),
        (Arg("pair", help="h"), "(1, 2, 3)", None),
        (Arg("pair", words=("same",), help="h"), '"same"', "same"),
        (Arg("ints", help="h"), "[1, 2]", (1, 2)),
        (Arg("strs", help="h"), '("a",)', ("a",)),
        (Arg("strs", help="h"), '("a", 1)', None),
        (Arg(int, positional=False, help="h"), "1", None),
    ],
)
def test_argument_types(registry, arg, written, expected):
    declare(registry, args={"value": arg})
    analysis = analyze(f"op({written})", X, registry=registry)
    if expected is None:
        assert [error.code for error in analysis.errors] == ["E_ARGUMENT"]
    else:
        assert repr(analysis.nodes[0].args["value"]) == repr(expected)


def test_policies_positional_rest_validate_and_finalize(registry):
    policies = []

    def validate(args):
        if args["low"] > len(args["rest"]):
            raise ValueError("low exceeds the values; pass more")

    declare(
        registry,
        args={"low": number(0), "rest": Arg("ints", (), help="More."), "width": number(0, positional=False)},
        positional_rest="rest",
        policies={"one": Policy("tests.one@1", {"low": 1})},
        relation=lambda s: policies.append(s.policy),
        validate=validate,
        finalize=lambda args, inputs, outputs: {**args, "width": outputs["out"][-1]},
    )
    plan = resolve("op(1, 7, 8)", X, registry=registry)
    assert (plan.nodes[0].args, plan.nodes[0].inferred) == ({"low": 1, "rest": (7, 8), "width": 4}, ("width",))
    assert (
        ResolvedPlan.from_json(plan.to_json(), registry)
        == plan
        == resolve('op(rest=(7, 8), policy="one")', X, registry=registry)
    )
    assert set(policies) == {None, "tests.one@1"}
    error = refusal("op(2, 7)", registry=registry)
    assert (error.code, error.column, error.diagnostics[0].help) == ("E_ARGUMENT", 4, "pass more")


def test_intervals_that_meet_fix_an_axis(registry):
    args = {"low": number(), "high": number()}
    declare(registry, args=args, relation=lambda s: s.interval("x", 1, s.args["low"], s.args["high"]))
    source = "h = linear(); a = linear(op(h, 3, 6), 2); add(a, linear(op(h, LOW, 9), 2))"
    assert resolve(source.replace("LOW", "6"), X, registry=registry).nodes[0].args["out_features"] == 6
    assert "from 5 to 6" in str(refusal(source.replace("LOW", "5"), registry=registry))
    assert refusal(source.replace("LOW", "7"), registry=registry).code == "E_CONSTRAINT"
    assert refusal("op(5, 6)", registry=registry).code == "E_CONSTRAINT"


def test_a_relation_can_equate_ports_and_infer_arguments(registry):
    def relation(s):
        s.equal(*s.inputs, "out")
        s.share_batch("x", "out")
        if (shape := s.shape("x")) and shape[-1] is not None and s.args["fixed"]:
            s.arg("half", shape[-1] // 2)

    args = {"half": number(inferable=True, min=1), "fixed": Arg(bool, True, help="Infer it.")}
    declare(registry, "x -> out", args=args, relation=relation)
    assert resolve("linear(); op()", X, ("B", 10), registry=registry).nodes[1].args["half"] == 5
    assert refusal("op(3)", registry=registry).code == "E_CONSTRAINT"
    assert refusal("linear(1); op()", registry=registry).code == "E_CONSTRAINT"
    assert refusal("op(fixed=False)", registry=registry).code == "E_UNRESOLVED"


def test_a_failed_relations_writes_are_dropped_and_its_advice_is_tried(registry):
    def relation(s):
        s.axis("out", 1, 99)
        s.require(s.axis("x", 1), "%", s.args["parts"], "it does not divide")

    advice = lambda s: [Advice(f"use {n} parts", arguments={"parts": n}) for n in (5, 2)]  # noqa: E731
    declare(registry, "x[B, D] -> out[B, E]", args={"parts": number()}, relation=relation, advice=advice)
    analysis = analyze("op(3)", X, registry=registry)
    assert analysis.nodes[0].output_shapes["out"] is None
    assert [fix.apply("op(3)") for fix in analysis.errors[0].fixes] == ["op(2)"]


def test_a_fault_in_a_relation_is_the_declarations(registry):
    declare(registry, relation=lambda s: s.shape("nope"))
    declare(registry, alias="crash", relation=lambda s: 1 // 0)
    assert [refusal(f"{alias}()", registry=registry).code for alias in ("op", "crash")] == ["E_REGISTRY"] * 2


def test_a_forward_that_disagrees_with_its_declaration_is_caught(registry):
    declare(registry, forward=lambda self, x: x[:, :1])
    error = raised(network("add(x, op())", X, registry=registry), torch.zeros(2, 4))
    assert error.code == "E_RUNTIME" and "[2, 1]" in str(error)


BAD = [
    ({"alias": "two words"}, "letters"),
    ({"alias": "for"}, "letters"),
    ({"alias": "out"}, "another alias"),
    ({"alias": "relu"}, "built-in"),
    ({"identity": "relu"}, "identity"),
    ({"summary": ""}, "summary="),
    ({"sumary": "x"}, "no field sumary"),
    ({"version": 0}, "version=1"),
    ({"shape": "x[B, D]"}, "->"),
    ({"shape": "x[D] -> out[B, D]"}, "start with B"),
    ({"shape": "x[B, B] -> out[B, D]"}, "first axis"),
    ({"shape": "x[B, ..., ...] -> out[B, D]"}, "keep one"),
    ({"shape": "x[B, D + 1] -> out[B, D]"}, "relation="),
    ({"shape": "x[B, D]:int63 -> out[B, D]"}, "int64"),
    ({"shape": "x[B, D] -> x[B, D]"}, "twice"),
    ({"shape": "x?[B, D] -> out[B, D]"}, "optional"),
    ({"shape": "x -> out"}, "relation="),
    ({"shape": "x*[B, D] -> out[B, D]"}, "input_count"),
    ({"shape": "x[B, D] -> out*[B, D]"}, "outputs_from"),
    ({"shape": "x[B, D] -> out*[B, D]", "args": {"n": number()}, "outputs_from": "n"}, "max="),
    ({"shape": "x[B, D] -> out*[B, D], more[B, D]"}, "only output"),
    ({"batch": "relation"}, "relation="),
    ({"batch": "own"}, '"shared"'),
    ({"args": {"k": 3}}, "Arg("),
    ({"args": {"k": Arg(int)}}, "help="),
    ({"args": {"k": Arg(list, help="h")}}, "'pair'"),
    ({"args": {"name": number()}}, "rename"),
    ({"args": {"k": number(0, min=1)}}, "at least 1"),
    ({"args": {"k": number(1, inferable=True)}}, "default"),
    ({"args": {"k": number(inferable=True)}}, "dim="),
    ({"args": {"k": number(dim="Z")}}, "symbol"),
    ({"positional_rest": "k"}, '"ints"'),
    ({"policies": {"p": Policy("p", {"k": 1})}}, "declare it"),
    ({"policies": {"p": {"k": 1}}}, "Policy("),
    ({"relation": lambda: None}, "relation(s)"),
    ({"examples": ["op()"]}, "Example("),
    ({"forward": lambda self: None}, "def forward(self, x)"),
]


@pytest.mark.parametrize(("fields", "remedy"), BAD)
def test_a_bad_declaration_says_what_to_change(registry, fields, remedy):
    error = raised(declare, registry, **fields)
    assert error.code == "E_REGISTRY" and remedy in str(error) and error.diagnostics[0].help
    assert "op" not in registry


def test_a_class_that_does_not_fit_its_declaration(registry):
    decorate = registry.operator("op", summary="For tests.", shape=SAME, args={"k": number()})
    classes = {"nn.Module": dict, "constructor": type("A", (nn.ReLU,), {}), "subclass": nn.Identity}
    for remedy, cls in classes.items():
        assert remedy in str(raised(decorate, cls))
    assert "no declaration" in str(raised(registry.add, type("Child", (registry["relu"].module,), {})))


def test_a_duplicate_is_refused_outside_a_notebook(registry):
    declare(registry)
    assert "already registered" in str(raised(declare, registry))
    assert refusal("op = relu()", registry=registry).code == "E_NAME"


def test_a_later_built_in_breaks_no_config(registry, monkeypatch):
    monkeypatch.setattr("hndl.registry.RESERVED", hndl.registry.RESERVED - {"mish"})
    assert resolve("mish = relu(); add(mish, mish())", X).nodes[1].op == "mish"
    assert resolve("def mish(h): tanh()\nmish()", X).nodes[0].op == "tanh"
    assert registry.is_builtin(registry["mish"])
    assert declare(registry, alias="mish") is registry["mish"].module
    assert not registry.is_builtin(registry["mish"])


def test_plug_ins_load_only_on_request(tmp_path):
    (tmp_path / "extra_ops.py").write_text(
        "import hndl\nfrom torch import nn\n"
        f"@hndl.operator('by_class', summary='A.', shape={SAME!r})\nclass A(nn.ReLU): pass\n"
        "class B(nn.ReLU): pass\n"
        f"def register(registry): registry.operator('by_function', summary='B.', shape={SAME!r})(B)\n"
    )
    (info := tmp_path / "extra_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hndl.operators]\na = extra_ops:A\nb = extra_ops:register\n")
    script = (
        "import sys; from hndl import Registry; plain = set(Registry.builtins());"
        "assert 'extra_ops' not in sys.modules;"
        "print(sorted(set(Registry.builtins(plugins=True)) - plain))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "['by_class', 'by_function']", done.stderr


class Unsaved(nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = torch.rand(())

    def forward(self, x):
        return x + self.noise


class Idle(nn.Identity):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.ones(1))


def acting(forward):
    return type("Op", (nn.Module,), {"forward": lambda self, x: forward(x)})


@pytest.mark.parametrize(
    ("cls", "fault"),
    [
        (acting(lambda x: x[:, 1:]), "the plan has"),
        (acting(lambda x: x.double()), "float64"),
        (acting(lambda x: x.mul_(2)), "in place"),
        (acting(lambda x: x / 0), "not finite"),
        (acting(lambda x: x + (x - x).sqrt()), "gradient of x"),
        (acting(lambda x: x + 1), "outputs differ"),
        (acting(lambda x: 2 * x - x.detach()), "gradients differ"),
        (Unsaved, "state dict"),
        (Idle, "no gradient"),
    ],
)
def test_the_harness_finds(registry, cls, fault):
    fields = {"examples": [Example("op()", X)], "reference": lambda module: lambda x: x}
    registry.operator("op", summary="For tests.", shape=SAME, **fields)(cls)
    with pytest.raises(AssertionError, match=fault):
        check_operator(registry, "op")
