"""The description of a plan, an analysis or a model."""

import subprocess
import sys

import torch

from hndl import analyze, resolve
from hndl.description import BlockInfo, Cost, LoopInfo, total
from hndl.graph import Ref
from hndl.torch import network
from hndl.torch.describe import describe
from hndl.torch.model import built_state

X = ("B", 4)


def test_nodes_are_nested_in_their_loops_and_blocks():
    source = 'def f(h):\n    linear(4); relu(name="act")\nfor _ in range(2):\n    f()\nf(name="last")\ntanh()'
    description = describe(resolve(source, X))
    loop, block, tanh = description.body
    assert isinstance(loop, LoopInfo) and (loop.label, loop.repeats, loop.line) == ("for _ in range(2)", 2, 3)
    assert [(call.name, call.auto_named) for (call,) in loop.passes] == [("f_0", True), ("f_1", True)]
    assert isinstance(block, BlockInfo) and (block.label, block.name, block.auto_named) == ("f", "last", False)
    assert [node.auto_named for node in block.body] == [True, False]
    assert tanh.inputs == {"x": Ref("last_act", "out")} and description.outputs[0].source == Ref(tanh.id, "out")
    assert [node.op for node in description.nodes] == ["linear", "relu"] * 3 + ["tanh"]


def test_a_model_is_described_as_it_is_now():
    model = network('linear(8, name="a"); linear(2, name="b")', X, device="cpu").to(torch.float64)
    model["a"].weight.requires_grad_(False)
    description = describe(model.plan, built_state(model))
    assert (description.device, description.dtype, description.weight_dtype) == ("cpu", "float32", "float64")
    for node in description.nodes:
        actual = [(path, p.shape, p.requires_grad, "") for path, p in model[node.id].named_parameters()]
        assert list(node.parameters) == actual
    assert description.cost.parameter_bytes == sum(p.nbytes for p in model.parameters())
    assert description.cost.trainable_parameters == sum(p.numel() for p in model.parameters() if p.requires_grad)


def test_arguments_say_where_they_come_from():
    (node,) = describe(resolve("linear(trainable=False)", X, ("B", 3))).nodes
    origins = {argument.name: (argument.value, argument.origin) for argument in node.arguments}
    assert origins["out_features"] == ("3", "inferred")
    assert origins["bias"] == ("True", "default")
    assert origins["trainable"] == ("False", "written")


def test_a_mistake_marks_its_node_and_leaves_the_totals_unknown():
    description = describe(analyze("linear(8)\nrleu()\nlinear(2)", X))
    assert [description.status(node) for node in description.nodes] == ["resolved", "failed", "open"]
    assert description.nodes[0].cost.parameters == 40 and description.cost.parameters is None


def test_macs_and_details_can_be_left_out():
    plan = resolve("linear(8)", X)
    full, brief = describe(plan), describe(plan, macs=False, details=False)
    assert (full.cost.macs, full.macs_skipped) == (32, False) and full.reasons and full.nodes[0].parameters
    assert (brief.cost.macs, brief.macs_skipped, brief.reasons, brief.nodes[0].parameters) == (None, True, (), ())


def test_a_total_is_unknown_where_a_part_is():
    assert total([Cost(parameters=1, macs=2), Cost(parameters=3)]) == Cost("total", parameters=4)
    assert total([]) == Cost("total", 0, 0, 0, 0, 0)


def test_a_description_needs_no_pytorch():
    script = "import sys, hndl.description; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
