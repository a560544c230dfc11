"""What must hold for every built-in operator."""

import pickle
from pathlib import Path

import pytest
import torch
from support.helpers import need_torch
from torch._subclasses import FakeTensorMode

from hndl import Registry, resolve
from hndl.registry import RESERVED
from hndl.testing import check_operator, example_inputs
from hndl.torch import build

REGISTRY = Registry.builtins()
ALIASES = REGISTRY.aliases


def plans(alias, **options):
    examples = [example for example in REGISTRY[alias].examples if not example.network]
    return [resolve(e.source, e.input_shape, e.output_shape, input_dtype=e.input_dtype, **options) for e in examples]


def tensors(result):
    return list(result.values()) if isinstance(result, dict) else [result]


@pytest.mark.parametrize(
    "alias", [pytest.param(a, marks=pytest.mark.network) if a == "pretrained" else a for a in ALIASES]
)
def test_examples_pass_the_harness(alias):
    check_operator(REGISTRY, alias)


@pytest.mark.parametrize("alias", ALIASES)
def test_declaration_is_complete(alias):
    operator = REGISTRY[alias]
    assert operator.doc and operator.examples and operator.category != "custom"
    assert operator.shape_text or not operator.relation


@pytest.mark.parametrize("alias", sorted(set(ALIASES) - RESERVED))
def test_a_later_builtin_cannot_pass_for_a_users_operator_in_a_saved_plan(alias):
    assert REGISTRY[alias].identity == f"hndl.{alias}"


@pytest.mark.parametrize("alias", [alias for alias in ALIASES if REGISTRY[alias].is_function])
def test_an_operator_that_share_passes_over_has_no_state(alias):
    for plan in plans(alias):
        model = build(plan, "meta")
        assert [model[node.id].state_dict() for node in plan.nodes if node.op == alias][0] == {}


def test_the_released_operators_keep_their_references():
    """A new built-in may go without one."""
    surface = Path(__file__).parents[1] / "formats" / "release-1" / "surface.txt"
    facts = set(surface.read_text(encoding="utf-8").splitlines())
    released = [alias for alias in ALIASES if f"hndl.ops.{alias}" in facts]
    assert [alias for alias in released if not REGISTRY[alias].reference] == ["pretrained"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("alias", ALIASES)
def test_reduced_precision(alias, dtype, device):
    if (alias, dtype, torch.device(device).type) == ("pad", "float16", "cpu"):
        try:
            torch.nn.functional.pad(torch.ones(1, 2, 2, dtype=torch.float16), (1, 1, 1, 1), "reflect")
        except RuntimeError:
            pytest.skip("this PyTorch, like 2.5, cannot reflect or replicate float16 on the CPU")
    for plan in plans(alias, dtype=dtype):
        outputs = tensors(build(plan, device)(**example_inputs(plan, device)))
        assert [str(output.dtype) for output in outputs] == [f"torch.{port.dtype}" for port in plan.outputs]
        assert all(output.isfinite().all() for output in outputs)


@pytest.mark.parametrize("alias", ALIASES)
def test_cost_is_measured(alias):
    for plan in plans(alias):
        inputs = example_inputs(plan)
        sizes = {
            n: size for p in plan.inputs for n, size in zip(p.shape, inputs[p.name].shape) if str(n).isidentifier()
        }
        profile, model = plan.profile(**sizes), build(plan)
        assert profile.parameters == sum(parameter.numel() for parameter in model.parameters())
        assert profile.macs is not None and profile.activation_bytes


@pytest.mark.parametrize("alias", ALIASES)
def test_models_pickle(alias):
    for plan in plans(alias):
        model, inputs = build(plan).eval(), example_inputs(plan)
        results = []
        for candidate in (pickle.loads(pickle.dumps(model)), model):
            torch.manual_seed(0)  # randn_like draws in eval mode too
            results.append(candidate(**inputs))
        torch.testing.assert_close(*results)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="fake CUDA tensors need a CUDA build of PyTorch")
@pytest.mark.parametrize("alias", ALIASES)
def test_placement_on_fake_cuda(alias, monkeypatch):
    """Fake tensors refuse to mix devices as real ones do, so this finds a tensor that is made on the CPU."""
    need_torch("2.10", "faking CUDA without a driver")
    if alias == "gru":
        pytest.skip("PyTorch has no fake GRU kernel for CUDA; lstm runs the same code around it")
    if alias == "lstm":  # PyTorch would hand the fake tensors to the real cuDNN
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    cuda = torch.device("cuda:0")
    monkeypatch.setattr("hndl.torch.building.choose_device", torch.device)
    for plan in plans(alias):
        real = example_inputs(plan)
        build(plan, "meta")
        with FakeTensorMode():
            model = build(plan, cuda)
            assert {tensor.device for tensor in (*model.parameters(), *model.buffers())} <= {cuda}
            with torch.no_grad():
                result = model(**{name: torch.empty(t.shape, dtype=t.dtype, device=cuda) for name, t in real.items()})
            assert {tensor.device for tensor in tensors(result)} == {cuda}
