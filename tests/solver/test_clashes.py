"""A clash of shapes names every axis, and has a remedy."""

import random

import pytest
import torch

from hndl import Registry, analyze, gallery, resolve
from hndl.errors import Edit, Fix, Span
from hndl.notebook.editor_protocol import answer
from hndl.torch import network

IMAGE = ("B", 3, 8, 8)
NOUNS = {4: ("", "channel count", "height", "width"), 5: ("", "channel count", "depth", "height", "width")}


@pytest.mark.parametrize("call", ["add(a, b)", "sub(a, b)", "mul(a, b)", "concat(a, b)", "broadcast_mul(a, b)"])
def test_the_axes_named_are_those_that_differ(call):
    generator = random.Random(0)
    for _ in range(25):
        rank = generator.choice([4, 5])
        a, b = ([generator.choice([2, 6]) for _ in range(rank - 1)] for _ in range(2))
        differing = {axis for axis in range(1, rank) if a[axis - 1] != b[axis - 1]}
        differing -= {1} if call.startswith("concat") else set()
        errors = analyze(call, {"a": ("B", *a), "b": ("B", *b)}).errors
        named = {axis for error in errors for axis in range(1, rank) if NOUNS[rank][axis] in error.message}
        assert named == differing
        assert all(error.remedies for error in errors)


def test_every_refusal_of_a_shape_has_a_remedy():
    generator, registry, refusals = random.Random(0), Registry.builtins(), 0

    def any_shape():
        return ("B", *(generator.choice([1, 3, 4, 7]) for _ in range(generator.randint(1, 4))))

    for operator in (registry[alias] for alias in registry if not registry[alias].traced):
        example = operator.examples[0]
        names = example.input_shape if isinstance(example.input_shape, dict) else ["x"]
        for output in (None, None, any_shape()):
            shapes = {name: any_shape() for name in names}
            for error in analyze(example.source, shapes, output, input_dtype=example.input_dtype).errors:
                refusals += 1
                assert error.remedies, f"{shapes}\n{error}"
    assert refusals > 100


@pytest.mark.parametrize(
    ("source", "output", "axes", "mended"),
    [
        (
            "skip = conv(16, 3); h = conv(32, 3); add(skip, h)",
            None,
            "the channel count 16, the height 6 and the width 6",
            "skip = conv(16, 3); h = conv(kernel_size=3, padding=1); add(skip, h)",
        ),
        (
            "skip = conv(16, 3); concat(skip, max_pool(2))",
            None,
            "the height 6 and the width 6",
            "skip = conv(16, 3); concat(skip, upsample(max_pool(2), 2))",
        ),
        (
            "h = conv(16, 3); broadcast_mul(h, global_avg_pool(h))",
            None,
            "[B, 16, 6, 6] and [B, 16]",
            "h = conv(16, 3); broadcast_mul(h, reshape(global_avg_pool(h), 16, 1, 1))",
        ),
        ("conv(8, 3)", ("B", 4, 8, 8), "the channel count, the height and the width", "conv(kernel_size=3, padding=1)"),
    ],
)
def test_one_fix_mends_all_the_axes(source, output, axes, mended):
    (error,) = analyze(source, IMAGE, output).errors
    assert axes in str(error)
    assert error.fixes[0].apply(source) == mended
    assert network(mended, IMAGE, output)(torch.zeros(2, *IMAGE[1:])).ndim == 4


def test_each_input_that_does_not_fit_is_named():
    shapes = {"a": ("B", 2, 8, 8), "b": ("B", 2, 4, 8), "c": ("B", 2, 8, 5)}
    (error,) = analyze("concat(a, b, c)", shapes).errors
    assert "needs b to have the height 8 to match a" in error.message
    assert "c [B, 2, 8, 5] needs the width 8 too" in error.notes


STAGES = "# hndl: -i B,3,8,8 -o low -o high=B,8,4,4\nlow = conv(4, 3)\nhigh = conv(8, 3)\nglobal_avg_pool(high); "


@pytest.mark.parametrize(("head", "name"), [("linear(10)", "out"), ("logits = linear(10)", "logits")])
def test_a_head_after_the_named_outputs(head, name):
    source = STAGES + head
    (error,) = analyze(source).errors
    assert error.notes == ("the -o flags name the outputs low and high",)
    added, removed = (resolve(fix.apply(source)) for fix in error.fixes)
    assert added.output_shape == {"low": ("B", 4, 6, 6), "high": ("B", 8, 4, 4), name: ("B", 10)}
    assert removed.output_shape == ("B", 10) and removed.source.startswith("# hndl: -i B,3,8,8\n")


def test_the_editor_changes_the_flags_of_a_cell():
    cell = STAGES.replace("# hndl:", "%%hndl backbone").replace(" -o high", " --seed 1 --output high") + "linear(10)"
    (problem,) = answer({"kind": "analyze", "before": cell}, {})["problems"]
    fixes = [Fix("", tuple(Edit(Span(*e["place"]), e["text"]) for e in fix["edits"])) for fix in problem["fixes"]]
    assert [fix.apply(cell).partition("\n")[0] for fix in fixes] == [
        "%%hndl backbone -i B,3,8,8 -o low --seed 1 --output high=B,8,4,4 -o out",
        "%%hndl backbone -i B,3,8,8 --seed 1",
    ]


def test_outputs_named_in_python_are_said_to_be():
    (error,) = analyze("low = conv(4, 3); relu()", IMAGE, {"low": None}).errors
    assert error.notes == ("output_shape names the output low",) and error.fixes == ()


def test_a_reason_names_the_node_inside_a_block():
    plan = resolve(gallery.source("resnet50"))
    ids = [node.id for node in plan.nodes if node.op == "conv"]
    assert f"2048 is out_channels of conv ({ids[-1]}, line 8)" in plan.explain(ids[-1])


@pytest.mark.parametrize(
    ("source", "shape", "dtype", "reasons"),
    [
        ("embedding(9, 4); dropout(); linear(2)", ("B", "T"), "int64", ["T is the length of the input", "width of"]),
        ("embedding(9, 4); relu()", ("B", 7), "int64", ["7 is the length of the input"]),
        ("reshape(1, -1); conv1d(4, 3)", ("B", "L"), None, ["L is the length of the input", "gives the length L-2"]),
        ("conv1d(4, 3, channels_last=True)", ("B", 9, 2), None, ["9 is the length", "2 is the channel count"]),
        ("linear(4)", ("B", 7), None, ["7 is the width of the input"]),
    ],
)
def test_a_length_is_called_a_length(source, shape, dtype, reasons):
    plan = resolve(source, shape, input_dtype=dtype)
    explanation = plan.explain(plan.nodes[-1].id)
    assert [reason for reason in reasons if reason not in explanation] == []
