"""A node that holds a checkpoint or a module opens to show its layers."""

import json

import pytest
import torch
from torch import nn

from hndl import analyze
from hndl.render import MIME_TYPE, to_bundle, to_text
from hndl.render.opening import opened
from hndl.torch import network
from hndl.torch.describe import describe
from hndl.torch.model import built_state


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.value = nn.Linear(4, 6)
        self.gate = nn.Linear(3, 6)

    def forward(self, x, *, by):
        value = self.value(x)
        return value * self.gate(by).sigmoid(), value


SOURCE = 'b = linear(x, 3, name="b")\ngated, plain = gate(x, by=b, name="g")\nadd(gated, plain, name="sum")'


def wiring(description):
    return {node.id: [str(ref) for ref in node.inputs.values()] for node in description.nodes}


def test_the_layers_take_the_nodes_place_in_the_wiring():
    description = describe(analyze(SOURCE, ("B", 4), constants={"gate": Gate()}))
    assert wiring(opened(description)) == {
        "b": ["x"],
        "g.value": ["x"],
        "g.gate": ["b"],
        "g.sigmoid": ["g.gate"],
        "g.mul": ["g.value", "g.sigmoid"],
        "sum": ["g.mul", "g.value"],
    }
    assert (opened(description).cost.parameters, description.cost.macs) == (15 + 30 + 24, 12 + 24 + 18)


def test_only_the_viewer_gets_them_and_closed():
    description = describe(analyze(SOURCE, ("B", 4), constants={"gate": Gate()}))
    bundle = to_bundle(description)
    data = json.loads(bundle[MIME_TYPE]["network"])
    assert [row[0] for row in data["nodes"]][1:3] == ["g.value", "g.gate"] and data["closed"] == [0]
    assert "value = self.value(x)" in [text for _, _, text in data["places"]]
    assert "g.value" not in bundle["text/plain"] + bundle["text/html"]


def test_a_built_model_shows_what_is_frozen_now():
    model = network(SOURCE, ("B", 4), constants={"gate": Gate()}, device="cpu")
    model["g"].gate.requires_grad_(False)
    nodes = opened(describe(model.plan, built_state(model))).nodes
    assert [node.cost.trainable_parameters for node in nodes] == [15, 30, 0, 0, 0, 0]


def test_a_node_whose_layers_would_not_add_up_stays_closed():
    source = 'own(name="first"); own(name="again"); one(name="single")'
    constants = {"own": nn.Sequential(nn.Linear(4, 4), nn.ReLU()), "one": nn.Linear(4, 4)}
    nodes = describe(analyze(source, ("B", 4), constants=constants)).nodes
    assert [node.inside is not None for node in nodes] == [True, False, False]


def test_a_checkpoint_opens_without_its_weights(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 30}
    reference = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **sizes))
    reference.save_pretrained(tmp_path)
    monkeypatch.setattr("hndl.pretrained.checkpoint.Checkpoint.load", None)
    source = f'pretrained(ids, "{tmp_path.as_posix()}", mask=mask, name="bert")'
    inputs = {"ids": ("B", "T"), "mask": ("B", "T")}
    analysis = analyze(source, inputs, input_dtype={"ids": "int64", "mask": "bool"})

    description = describe(analysis)
    assert description.cost == describe(analysis, insides=False).cost
    nodes = {node.id: node for node in opened(description).nodes}
    assert wiring(opened(description))["bert.embeddings.word_embeddings"] == ["ids"]
    assert nodes["bert.encoder.layer.1.intermediate.dense"].outputs[0].shape == ("B", "T", 16)
    assert "BertLayer()" in to_text(opened(description), whole=True)
    assert sum(node.cost.parameter_bytes for node in nodes.values()) == 4 * sum(
        map(torch.numel, reference.parameters())
    )
