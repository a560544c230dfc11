"""The Siamese network and the Transformer against torch.nn's layers, on padded texts of any length."""

import math

import pytest
import torch
from support.twins import assert_same, dropout_rates, fill, parameter_count, shake, weights
from torch import nn
from torch.nn import functional as F

from hndl import gallery
from hndl.torch import network

VOCABULARY = 50
LENGTHS = [((7, 3), (2, 5)), ((1, 2), (9, 9))]  # of the two examples' first texts, and of their second


def padded(lengths):
    """Ids and their mask. The padding holds ids too, which must have no effect."""
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randint(VOCABULARY, mask.shape), mask


class Siamese(nn.Module):
    def __init__(self, vocabulary=10000):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, 128)
        self.lstm = nn.LSTM(128, 64, num_layers=2, bidirectional=True)
        self.project = nn.Linear(128, 128)

    def encode(self, ids, mask):
        texts = [row[real] for row, real in zip(ids, mask)]
        return self.project(torch.stack([self.lstm(self.embed(text))[0].mean(0) for text in texts]))

    def forward(self, a, a_mask, b, b_mask):
        return F.cosine_similarity(self.encode(a, a_mask), self.encode(b, b_mask))


class Transformer(nn.Module):
    def __init__(self, vocabulary=37000, width=512, depth=6, heads=8):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.Transformer(width, heads, depth, depth, dim_feedforward=4 * width, batch_first=True)
        # The paper has no further norm after the last layers.
        self.layers.encoder.norm = None
        self.layers.decoder.norm = None

    def with_positions(self, ids):
        width = self.embed.embedding_dim
        angles = torch.arange(ids.shape[1])[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
        return self.embed(ids) * math.sqrt(width) + torch.stack([angles.sin(), angles.cos()], 2).flatten(1)

    def forward(self, source, source_mask, target, target_mask):
        h = self.layers(
            self.with_positions(source),
            self.with_positions(target),
            tgt_mask=torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1),
            src_key_padding_mask=~source_mask,
            tgt_key_padding_mask=~target_mask,
            memory_key_padding_mask=~source_mask,
        )
        return F.linear(h, self.embed.weight)

    def in_the_configs_order(self):
        def unfused(attention):
            pairs = zip(attention.in_proj_weight.data.chunk(3), attention.in_proj_bias.data.chunk(3))
            return [tensor for pair in pairs for tensor in pair] + weights(attention.out_proj)

        tensors = weights(self.embed)
        for layer in self.layers.encoder.layers:
            tensors += weights(layer.norm1) + unfused(layer.self_attn)
            tensors += weights(layer.norm2, layer.linear1, layer.linear2)
        for layer in self.layers.decoder.layers:
            tensors += unfused(layer.self_attn) + weights(layer.norm1)
            tensors += unfused(layer.multihead_attn) + weights(layer.norm2)
            tensors += weights(layer.linear1, layer.linear2, layer.norm3)
        return tensors


@pytest.mark.parametrize(("name", "make"), [("siamese_text", Siamese), ("seq2seq_attention", Transformer)])
def test_shared_parameters_count_once(name, make):
    ours = network(gallery.source(name), device="meta")
    with torch.device("meta"):
        assert ours.plan.profile(S=4, T=4).parameters == parameter_count(ours) == parameter_count(make())


@pytest.mark.parametrize("lengths", LENGTHS)
def test_the_siamese_network_and_its_encoder_alone(lengths):
    ours = network(gallery.source("siamese_text"), constants={"vocabulary": VOCABULARY}, device="cpu")
    theirs = Siamese(VOCABULARY)
    fill(ours, weights(theirs))
    first, second = map(padded, lengths)
    result = ours(*first, *second)
    wanted = theirs(*first, *second)
    torch.testing.assert_close(result, wanted)
    torch.testing.assert_close(ours["encoder"](*second), F.normalize(theirs.encode(*second)))
    # Both texts train the one encoder.
    torch.testing.assert_close(
        torch.autograd.grad(result.sum(), list(ours.parameters())),
        torch.autograd.grad(wanted.sum(), list(theirs.parameters())),
    )


@pytest.mark.parametrize("lengths", LENGTHS)
def test_the_transformer_whole_and_in_halves(lengths):
    constants = {"vocabulary": VOCABULARY, "width": 16, "depth": 2, "heads": 4}
    ours = network(gallery.source("seq2seq_attention"), constants=constants, device="cpu").eval()
    theirs = shake(Transformer(**constants)).eval()
    nn.init.normal_(theirs.embed.weight, std=0.25)  # larger ones would drown the positions
    fill(ours, theirs.in_the_configs_order())
    (source, source_mask), (target, target_mask) = map(padded, lengths)
    wanted = theirs(source, source_mask, target, target_mask)[target_mask]
    assert_same(ours(source, source_mask, target, target_mask)[target_mask], wanted)
    memory = ours["encoder"](source, source_mask)
    assert_same(ours["decoder"](target, target_mask, memory, source_mask)[target_mask], wanted)


def test_imported_blocks_follow_the_width_of_their_input():
    source = """
from gallery.seq2seq_attention import decoder_layer, with_positions
decoder_layer(with_positions(x, mask, name="positions"), mask, memory, mask, heads=2, name="layer")
"""
    shapes = {"x": ("B", "T", 6), "mask": ("B", "T"), "memory": ("B", "T", 6)}
    ours = network(source, shapes, input_dtype={"mask": "bool"}, device="cpu").eval()
    theirs = Transformer(VOCABULARY, width=6, depth=1, heads=2)
    ids, mask = padded((4, 4))
    assert_same(ours["positions"](theirs.embed(ids), mask), theirs.with_positions(ids))
    assert parameter_count(ours) == parameter_count(theirs.layers.decoder)


def test_the_transformers_dropout():
    ours = network(gallery.source("seq2seq_attention"), device="meta")
    with torch.device("meta"):
        layer = Transformer().layers.decoder.layers[0]
    # One after each embedding, as in the paper, and one on each of a decoder layer's three branches.
    assert dropout_rates(ours) == [layer.dropout1.p] * (2 + 6 * 3)
    # An encoder layer is one node. A decoder layer has two attentions and an MLP.
    inside = [node.args["dropout"] for node in ours.plan.nodes if "dropout" in node.args]
    assert inside == [layer.self_attn.dropout] * (6 + 6 * 3)
