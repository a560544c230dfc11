"""What only other machines show: a second GPU, MPS, and a device that runs out of memory."""

import gc
import importlib
import weakref

import pytest
import torch
from support import networks
from support.helpers import raised
from support.networks import NAMES, inputs, make
from torch import nn

from hndl import Registry, resolve
from hndl.testing import example_inputs
from hndl.torch import build, load, materialize, network, save

trunk = networks.trunk
# 8 PB, which is more than a process can even address.
HUGE = 'linear(8)\nlinear(2**20)\nlinear(2**31 - 1, bias=False, name="wide")'
NO_LIMIT = {"max_state_bytes": 2**62}


@pytest.fixture
def second_replica(monkeypatch):
    """What `DataParallel` runs on its second device, for which the meta device stands in."""
    replicating = importlib.import_module("torch.nn.parallel.replicate")

    def broadcast(tensors, devices, detach=False):
        return [[tensor.clone().to(device) for tensor in tensors] for device in ("cpu", "meta")]

    monkeypatch.setattr(replicating, "_broadcast_coalesced_reshape", broadcast)
    return lambda model: replicating.replicate(model, [0, 1])[1]


@pytest.mark.parametrize("name", NAMES)
def test_a_replica_runs_on_its_own_device(name, trunk, second_replica):
    model = make(name, trunk)
    result = second_replica(model)(*(tensor.to("meta") for tensor in inputs(name)))
    assert all(tensor.is_meta for tensor in (result.values() if isinstance(result, dict) else [result]))


def test_a_replica_of_each_operator_runs(second_replica):
    registry = Registry.builtins()
    for alias in set(registry) - {"pretrained", "moe"}:  # the second needs values, to route its tokens
        example = registry[alias].examples[0]
        plan = resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype)
        assert second_replica(build(plan))(**example_inputs(plan, "meta")) is not None


def test_a_replica_still_checks_shapes_and_dtypes(second_replica):
    replica = second_replica(network("linear(2)", ("B", 4)).double())
    assert replica(torch.zeros(1, 4, device="meta", dtype=torch.float64)).shape == (1, 2)
    assert "must be float64" in raised(replica, torch.zeros(1, 4, device="meta")).message


class OnMps(torch.Tensor):
    """Refuses what PyTorch's kernel for MPS does."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is nn.functional.adaptive_avg_pool2d and any(a % b for a, b in zip(args[0].shape[2:], args[1])):
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if func is torch.Tensor.cpu else result


@pytest.mark.parametrize("size", [(12, 12), (13, 12), (2, 5)])
def test_adaptive_pooling_takes_any_size_on_mps(size):
    x = torch.randn(2, 3, *size)
    pooled = network("adaptive_avg_pool(6)", ("B", 3, "H", "W"))(x.as_subclass(OnMps))
    assert torch.equal(pooled.as_subclass(torch.Tensor), nn.functional.adaptive_avg_pool2d(x, 6))


@pytest.mark.parametrize("later", [False, True])
def test_a_model_that_does_not_fit_names_its_node(later):
    plan = resolve(HUGE, ("B", 4), limits=NO_LIMIT)
    error = raised(materialize, build(plan, "meta"), "cpu") if later else raised(build, plan, "cpu")
    assert (error.code, error.line) == ("E_RESOURCE", 3) and isinstance(error, RuntimeError)
    assert f"on cpu for linear (wide), which takes {4 * 2**20 * (2**31 - 1):,} of" in error.message


@pytest.fixture
def greedy(registry):
    """An operator whose real constructions raise `errors` in turn, and which keeps track of those that succeed."""

    @registry.operator("greedy", summary="Take memory.", shape="x[B, ...] -> out[B, ...]")
    class Greedy(nn.Identity):
        errors, made = [], []

        def __init__(self):
            super().__init__()
            if not torch.empty(0).is_meta:
                if Greedy.errors and (error := Greedy.errors.pop(0)):
                    raise error
                Greedy.made.append(weakref.ref(self))

    return Greedy


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("MPS backend out of memory"), MemoryError()],
)
def test_each_allocators_error_is_known_and_what_was_built_is_freed(registry, greedy, error, tmp_path):
    plan = resolve("greedy()\ngreedy()", ("B", 4), registry=registry)
    save(build(plan), tmp_path / "model")
    for attempt in (lambda: build(plan), lambda: load(tmp_path / "model", registry=registry)):
        greedy.errors[:] = [None, error]
        refusal = raised(attempt)
        gc.collect()
        assert (refusal.code, refusal.line) == ("E_RESOURCE", 2)
        assert [module() for module in greedy.made] == [None] * len(greedy.made)


def test_another_runtime_error_passes(registry, greedy):
    greedy.errors.append(RuntimeError("no such kernel"))
    with pytest.raises(RuntimeError, match="no such kernel"):
        network("greedy()", ("B", 4), registry=registry)
