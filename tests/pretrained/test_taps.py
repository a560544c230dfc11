"""`layer=` and `layers=`, against the submodules run by hand."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from support.helpers import need_torch
from torch import nn

from hndl import HNDLWarning, Registry, analyze, resolve
from hndl.pretrained.backends.backend import TAPS
from hndl.pretrained.checkpoint import find
from hndl.pretrained.output_routes import outputs
from hndl.pretrained.request import Request
from hndl.torch import network

SHAPE = ("B", 3, 32, 32)


def resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3)


@pytest.fixture(params=["provider", "timm", "transformers"])
def tapped(request, provide, tiny, tiny_timm):
    """A model with two taps written in reverse order, what they must equal, and a submodule that comes after them."""
    registry = None
    if request.param == "transformers":
        saved = tiny("ViTModel", hidden_act="gelu")
        stack = "layers" if hasattr(saved.model, "layers") else "encoder.layer"  # by the release of transformers
        call, later = f'pretrained(r"{saved.path}", layers=("{stack}.0", "embeddings"))', f"{stack}.1"

        def reference(x):
            return saved.model(x, output_hidden_states=True).hidden_states[1::-1]
    else:
        saved, later = provide(resnet) if request.param == "provider" else tiny_timm("test_resnet"), "layer2"
        if request.param == "provider":
            call, registry = saved.call('layers=("layer1", "bn1")'), saved.registry
        else:
            call = f'pretrained(r"{saved.path}", layers=("layer1", "bn1"), native_size=False)'

        def reference(x):
            early = saved.model.bn1(saved.model.conv1(x))
            return saved.model.layer1(saved.model.maxpool(early.relu())), early

    return network(f"a, b = {call}", SHAPE, {"a": None, "b": None}, registry=registry), reference, later


def test_one_pass_that_stops_early(tapped):
    (model, reference, later), x, ran = tapped, torch.randn(2, 3, 32, 32), []
    for name, module in model["n0"].model.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: ran.append(name))
    result = model(x)
    assert ran.count("") == 1 and later not in ran
    torch.testing.assert_close(tuple(result.values()), tuple(reference(x)))
    assert result["b"].min() < 0, "an in-place ReLU has overwritten it"
    model["n0"].model(x)
    assert later in ran, "the module itself must still run to its end"


def test_second_derivatives(tapped):
    (model, reference, _), x, found = tapped, torch.randn(2, 3, 32, 32, requires_grad=True), []
    for function in (lambda x: model(x).values(), reference):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            (first,) = torch.autograd.grad(sum(t.pow(3).mean() for t in function(x)), x, create_graph=True)
        found.append((first, *torch.autograd.grad(first.square().sum(), x)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-7)
    assert found[0][1].any() and not any(parameter.requires_grad for parameter in model.parameters())


def test_copies_have_their_own_taps(tapped):
    (model, reference, _), x = tapped, torch.randn(2, 3, 32, 32)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for parameter in model.parameters():
        parameter.zero_()
    for other in copies:
        torch.testing.assert_close(tuple(other(x).values()), tuple(reference(x)))


def test_threads_whose_passes_overlap(tapped):
    (model, reference, _), batches, together = tapped, torch.randn(3, 2, 3, 32, 32), threading.Barrier(3, timeout=60)
    between = model["n0"].model.get_submodule(model.plan.nodes[0].args["layers"][0])
    between.register_forward_pre_hook(lambda *_: [together.wait(), None][1])
    with ThreadPoolExecutor(3) as pool:
        for x, result in zip(batches, pool.map(model, batches)):
            torch.testing.assert_close(tuple(result.values()), tuple(reference(x)))


def test_compiled_as_one_graph(tapped):
    need_torch("2.6", "compiling taps as one graph")
    model, reference, _ = tapped
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for x in torch.randn(2, 2, 3, 32, 32):
        torch.testing.assert_close(tuple(compiled(x).values()), tuple(reference(x)))
        torch.testing.assert_close(tuple(model(x).values()), tuple(reference(x)))


def test_a_module_that_runs_twice(provide, refusal):
    saved, x = provide(resnet), torch.randn(1, 3, 32, 32)
    with pytest.warns(HNDLWarning, match="runs 2 times in a pass, and this is the result of its first call"):
        model = network(saved.call('layer="layer1.0.relu"'), SHAPE, registry=saved.registry)
    net, block = saved.model, saved.model.layer1[0]
    torch.testing.assert_close(model(x), block.bn1(block.conv1(net.maxpool(net.bn1(net.conv1(x)).relu()))).relu())
    text = "out, b = " + saved.call('layers=("layer1.0.relu", "layer2")')
    assert "runs 2 times before" in refusal("E_PRETRAINED", resolve, text, SHAPE, registry=saved.registry).message


def test_the_tail_need_not_fit_the_input(provide):
    saved = provide(lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 2)))
    assert network(saved.call('layer="0"'), SHAPE, registry=saved.registry)(torch.ones(1, 3, 32, 32)).shape[2] == 30


class Branching(nn.Sequential):
    def forward(self, x):
        x = self[0](x)
        return self[1](x) if x.sum() > 0 else x


def test_the_tail_may_branch_on_values(provide, refusal):
    saved, x = provide(lambda: Branching(nn.Linear(4, 3), nn.ReLU())), torch.randn(2, 4)
    problem = refusal("E_PRETRAINED", resolve, saved.call(), ("B", 4), registry=saved.registry)
    assert "looks at its tensors' values" in problem.message
    model = network(saved.call('layer="0"'), ("B", 4), registry=saved.registry)
    torch.testing.assert_close(model(x), saved.model[0](x))


def test_layers_always_returns_a_tuple(tiny):
    call = f'pretrained(r"{tiny("GPT2Model").path}", layers={{}})'
    assert [error.code for error in analyze(call.format('("h.0",)') + "\nrelu()").errors][:1] == ["E_CURRENT"]
    assert resolve("(a,) = " + call.format('("h.0",)') + "\nrelu(a)").output_shape == ("B", "T", 32)
    assert resolve(call.format("()") + "\nrelu()").output_shape == ("B", "T", 32)


def test_several_results_give_their_first_tensor(tiny):
    saved, ids = tiny("GPT2LMHeadModel"), torch.tensor([[5, 6, 7]])
    base = saved.model.transformer
    expected = base.h[0].attn(base.h[0].ln_1(base.wte(ids) + base.wpe.weight[:3]))
    assert isinstance(expected, tuple)
    torch.testing.assert_close(network(f'pretrained(r"{saved.path}", layer="h.0.attn")')(ids), expected[0])


@pytest.mark.parametrize(
    ("name", "layer", "expected"),
    [
        ("GPT2LMHeadModel", "transformer.h.0", 'write "h.0"'),
        ("GPT2LMHeadModel", "h.2", "the submodules of h: h.0 and h.1"),
        ("GPT2LMHeadModel", "h", "choose one of its parts: h.0 and h.1"),
        ("GPT2LMHeadModel", "h.0.attn.attn_dropout", "never runs"),
        ("GPT2LMHeadModel", "wpe", "with the batch as the first"),
        ("T5ForConditionalGeneration", "decoder.block.0", "has no submodule"),
    ],
)
def test_layers_that_cannot_be_had(tiny, refusal, name, layer, expected):
    assert expected in str(refusal("E_PRETRAINED", resolve, f'pretrained(r"{tiny(name).path}", layer="{layer}")'))


def test_a_trace_lists_what_a_real_pass_does(tiny):
    saved, seen = tiny("ViTForImageClassification"), []
    base = copy.deepcopy(saved.model.vit)
    for path, module in list(base.named_modules())[1:]:
        module.register_forward_hook(
            lambda module, args, out, path=path: seen.append((path, [*(out if torch.is_tensor(out) else out[0]).shape]))
        )
    base(torch.zeros(2, 3, 32, 32))
    checkpoint = find(Request(str(saved.path)), Registry())
    calls = checkpoint.trace(checkpoint.description.routes[TAPS][0], (2, 3, 32, 32)).calls
    assert [(call.path, call.shape) for call in calls if not call.path.startswith("pooler")] == seen
    assert outputs(checkpoint, (3, 32, 32)) == {"features": (17, 32), "logits": (2,)}
