"""What trains, what stays frozen, and what stays in eval mode."""

import copy
import socket

import pytest
import torch
from torch import distributed
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from hndl import resolve
from hndl.torch import copy_weights, network

SHAPE = ("B", 3, 32, 32)


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.train()
    for _ in range(2):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("option", "moving"),
    [("", ()), ('trainable={"layer4": True}', ("layer4.",)), ("trainable=True", ("conv1.", "bn1.", "layer"))],
)
def test_only_what_is_unfrozen_moves(tiny_timm, option, moving):
    call = f'pretrained(r"{tiny_timm("test_resnet").path}", output="pooled", native_size=False, name="trunk", {option})'
    model = network(f'conv(3, 1, name="before")\n{call}\nlinear(2)', ("B", 3, 64, 64))
    trunk = model["trunk"].model
    before = copy.deepcopy(trunk.state_dict())
    train(model, torch.randn(4, 3, 64, 64))
    changed = {key for key, tensor in trunk.state_dict().items() if not tensor.equal(before[key])}
    assert changed == {key for key in before if key.startswith(moving)}
    assert (trunk.layer3.training, trunk.layer4.training) == (option == "trainable=True", bool(option))
    assert model["before"].weight.grad.any()


def test_frozen_dropout_is_off(tiny):
    ids = torch.tensor([[5, 6, 7]])
    for option, steady in (("", True), ("trainable=True", False)):
        model = network(f'pretrained(r"{tiny("BertModel").path}", {option})').train()
        assert model(ids).equal(model(ids)) == steady


def test_prefixes_are_layer_paths_with_or_without_a_head(tiny, refusal):
    text = f'pretrained(r"{tiny("BertForSequenceClassification").path}", name="bert", {{}})'
    model = network(text.format('output="logits", trainable={"encoder.layer.1": True, "classifier": True}'))
    trains = {name for name, parameter in model["bert"].model.named_parameters() if parameter.requires_grad}
    assert len(trains) == 18 and all(name.startswith(("bert.encoder.layer.1.", "classifier.")) for name in trains)
    for wrong in ('trainable={"pooler": True}', 'layer="encoder.layer.0", trainable={"encoder.layer.1": True}'):
        assert "does not depend on it" in refusal("E_TRAINABILITY", network, text.format(wrong)).message


def test_fine_tuning_survives_an_edit(tiny_timm):
    call = f'pretrained(r"{tiny_timm("test_resnet").path}", native_size=False, trainable=True, name="trunk")'
    old, new = network(call, SHAPE), network(call + "\nrelu()", SHAPE)
    train(old, torch.randn(4, 3, 32, 32))
    copy_weights(new, old)
    torch.testing.assert_close(new.state_dict(), old.state_dict())


def test_a_tap_costs_only_what_runs(tiny):
    text = f'pretrained(r"{tiny("BertModel").path}", layer="encoder.layer.{{}}")'
    layer = 8 * (4 * 32 * 32 + 2 * 32 * 48) + 2 * 8 * 8 * 32
    assert [resolve(text.format(n), ("B", 8), input_dtype="int64").profile().macs for n in (0, 1)] == [layer, 2 * layer]


@pytest.mark.parametrize(
    ("name", "more"), [("BartForSequenceClassification", 'output="logits"'), ("LongformerModel", 'output="pooled"')]
)
def test_the_cost_of_a_checkpoint_that_looks_at_its_ids(tiny, name, more):
    saved, ids = tiny(name), torch.tensor([[5] * 15 + [99]] * 2)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        saved.model(ids)
    plan = resolve(f'pretrained(r"{saved.path}", {more})', ("B", 16), input_dtype="int64")
    assert plan.profile(B=2).macs == counter.get_total_flops() // 2


@pytest.mark.parametrize("more", ["", 'layer="encoder.layer.0"'])
def test_distributed_training_meets_no_unused_parameter(tiny, tmp_path, monkeypatch, more):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))
    model, ids = network(f'pretrained(r"{tiny("BertModel").path}", trainable=True, {more})'), torch.tensor([[5, 6, 7]])
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        train(torch.nn.parallel.DistributedDataParallel(model), ids)
        assert all((parameter.grad is not None) == parameter.requires_grad for parameter in model.parameters())
        with pytest.raises(RuntimeError, match="Expected to have finished reduction"):
            train(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model).requires_grad_()), ids)
    finally:
        distributed.destroy_process_group()
