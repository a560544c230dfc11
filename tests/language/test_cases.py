"""The tables of right and wrong configs in tests/cases/."""

import pytest
import torch
import torchvision
from support.helpers import cases, planned_shapes, real_shapes, refusal

from hndl import ResolvedPlan, analyze, resolve
from hndl.testing import example_inputs
from hndl.torch import build, parameter_counts


@pytest.mark.parametrize("case", cases("networks"))
def test_network(case, device):
    plan = resolve(case["source"], case["input_shape"], case["output_shape"], input_dtype=case.get("input_dtype"))
    shapes = {node.id: {port: list(shape) for port, shape in node.output_shapes.items()} for node in plan.nodes}
    assert shapes == case["node_outputs"]
    assert sum(parameter_counts(plan).values()) == plan.profile().parameters == case["parameters"]
    assert ResolvedPlan.from_json(plan.to_json()).nodes == plan.nodes

    model = build(plan, device).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == case["parameters"]
    with torch.no_grad():
        assert real_shapes(model, example_inputs(plan, device, B=1)) == planned_shapes(plan, B=1)
    if twin := case.get("same_parameters_as"):
        with torch.device("meta"):
            reference = torchvision.models.get_model(twin.split()[1])
        assert sum(parameter.numel() for parameter in reference.parameters()) == case["parameters"]


@pytest.mark.parametrize("case", cases("mistakes"))
def test_mistake(case):
    error = refusal(case["source"], case["input_shape"], case["output_shape"])
    assert [diagnostic.code for diagnostic in error.diagnostics] == [case["code"]]
    assert error.line == (case["line"] or error.line) and error.line is not None
    diagnostic = error.diagnostics[0]
    prose = "\n".join([diagnostic.message, *diagnostic.notes, *diagnostic.remedies])
    assert [text for text in case["message_holds"] if text not in prose] == []
    assert diagnostic.remedies

    for fix in diagnostic.fixes:
        shapes = fix.input_shape or case["input_shape"], fix.output_shape or case["output_shape"]
        assert analyze(fix.apply(case["source"]), *shapes).plan, fix.title
