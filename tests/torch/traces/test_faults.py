"""A module that PyTorch refuses gets one diagnostic, with both numbers, their lines and a remedy."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl.torch import trace


class Classifier(nn.Module):
    def __init__(self, hidden=12):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 5)
        self.fc = nn.Linear(6 * 2 * 2, hidden)
        self.head = nn.Linear(hidden, 10)

    def forward(self, x):
        x = F.max_pool2d(self.conv(x), 2)
        x = torch.flatten(x, 1)
        return self.head(self.fc(x))


def test_all_that_is_said_of_a_wrong_width():
    traced = trace(Classifier(), ("B", 3, 12, 12))
    [problem] = traced.diagnostics
    assert (problem.code, problem.node) == ("E_CONSTRAINT", "fc")
    assert problem.message == "fc takes 24 features, but gets 96"
    assert problem.span.text == "return self.head(self.fc(x))"
    assert problem.notes[0].startswith("24 is in_features of fc, at ")
    assert problem.notes[0].endswith("test_faults.py:15: self.fc = nn.Linear(6 * 2 * 2, hidden)")
    assert problem.notes[1].startswith("96 = 6 × 4 × 4 comes from flatten")
    assert problem.notes[1].endswith("test_faults.py:20: x = torch.flatten(x, 1)")
    assert problem.help == "change in_features of fc to 96: nn.Linear(96, hidden)"
    assert traced.output_shape is None and traced["flatten"].outputs[0].shape == ("B", 96)
    assert [node.id for node in traced.nodes] == ["conv", "max_pool2d", "flatten", "fc", "head"]


class Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function = function
        self.layer = layer

    def forward(self, x):
        return self.function(x, self.layer) if self.layer else self.function(x)


def unpack(x):
    batch, channels, height, width = x.shape
    return x.view(batch, channels, height * width)


def attend(x, layer):
    return layer(x, x, x)[0]


def attend_masked(x, layer):
    return layer(x, x, x, key_padding_mask=torch.zeros(len(x), 3, dtype=torch.bool))[0]


IMAGES = torch.ones(2, 3, 8, 8)
TOKENS = torch.ones(2, 5, 4)
ROWS = torch.ones(2, 4)
ATTENTION = nn.MultiheadAttention(4, 2, batch_first=True)
MISTAKES = {
    "linear": (nn.Linear(6, 2), ROWS, "takes 6 features, but gets 4", "in_features of Linear to 4"),
    "unflattened": (nn.Linear(192, 2), IMAGES, "takes 192 features, but gets 8", "x.flatten(1)"),
    "channels": (nn.Conv2d(1, 4, 3), IMAGES, "takes 1 channel, but gets 3", "in_channels of Conv2d to 3"),
    "channels last": (nn.Conv2d(3, 4, 3), torch.ones(2, 8, 8, 3), "3 channels, but gets 8", "permute(0, 3, 1, 2)"),
    "kernel": (nn.Conv2d(3, 4, 11), IMAGES, "spans 11, but gets a size of 8", "padding=2"),
    "conv's rank": (nn.Conv1d(3, 4, 3), IMAGES, "takes 3 axes, [B, C, L], but gets 4", "nn.Conv2d"),
    "transposed": (nn.ConvTranspose2d(5, 4, 3), IMAGES, "takes 5 channels, but gets 3", "in_channels"),
    "pool": (nn.MaxPool2d(9), IMAGES, "window of 9, but gets a size of 8", "larger input"),
    "batch norm": (nn.BatchNorm2d(5), IMAGES, "takes 5 channels, but gets 3", "num_features of BatchNorm2d to 3"),
    "norm's rank": (nn.BatchNorm2d(4), ROWS, "takes [B, C, H, W], but gets [B, 4]", "nn.BatchNorm1d"),
    "layer norm": (nn.LayerNorm(6), TOKENS, "over 6 features, but gets 4", "normalized_shape of LayerNorm to 4"),
    "group norm": (nn.GroupNorm(2, 4), IMAGES, "takes 4 channels, but gets 3", "num_channels"),
    "view": (Calling(lambda x: x.view(-1, 100)), IMAGES, "100 values for each example", "192 in place of 100"),
    "view's order": (Calling(lambda x: x.mT.view(-1, 20)), TOKENS, "not in that order", ".reshape("),
    "expand": (Calling(lambda x: x.expand(-1, 7)), ROWS, "a size of 7, but [B, 4] has 4", "only a size of 1"),
    "cat": (Calling(lambda x: torch.cat([x, x[..., 1:]], 1)), IMAGES, "differ in axis 3: 8 and 7", "dim=3"),
    "add": (Calling(lambda x, f: x + f(x), nn.Conv2d(3, 5, 1)), IMAGES, "axis 1: 3 and 5", "nn.Conv2d(5, 3, 1)"),
    "broadcast": (Calling(lambda x: x * x.mean((2, 3))), IMAGES, "[B, 3, 8, 8] and [B, 3]", "y[:, :, None, None]"),
    "matmul": (Calling(lambda x: x @ x), TOKENS, "inner sizes differ: 4 and 5", "transpose"),
    "attention": (Calling(attend, nn.MultiheadAttention(6, 2)), TOKENS, "width 6, but gets 4", "embed_dim"),
    "encoder": (nn.TransformerEncoderLayer(6, 2), TOKENS, "width 6, but gets 4", "d_model"),
    "mask": (Calling(attend_masked, ATTENTION), TOKENS, "of [B, 5], but gets [B, 3]", "[B, keys]"),
    "keys": (
        Calling(lambda x: F.scaled_dot_product_attention(x, x[..., 1:], x)),
        TOKENS,
        "queries of width 4, but keys of width 3",
        "same width",
    ),
    "recurrent": (nn.LSTM(6, 2), TOKENS, "takes 6 features, but gets 4", "input_size of LSTM to 4"),
    "tuple": (nn.Sequential(nn.GRU(4, 2), nn.Linear(2, 2)), TOKENS, "gets a tuple of 2", "out, _ ="),
    "id": (nn.Embedding(9, 2), torch.tensor([[1, 9]]), "ids 0 to 8, but gets the id 9", "num_embeddings"),
    "float ids": (nn.Embedding(9, 2), ROWS, "int64 or int32, but gets float32", ".long()"),
    "double": (nn.Linear(4, 2), ROWS.double(), "float32 weights, but gets float64", "x.to(torch.float32)"),
    "bytes": (nn.Conv2d(3, 2, 1), IMAGES.byte(), "float32 weights, but gets uint8", "255"),
    "product's dtype": (Calling(lambda x: x @ x.mT.double()), TOKENS, "float32 and float64", "b.to(a.dtype)"),
    "axis": (Calling(lambda x: x.mean(3)), TOKENS, "axis 3, but [B, 5, 4] has 3 axes", "count from 0"),
    "unpacking": (Calling(unpack), TOKENS, "unpacks 4 values here, but its input [B, 5, 4] has 3", "4 axes"),
    "no batch": (Classifier(), torch.ones(3, 8, 8), "takes 24 features, but gets 4", "with [B, 3, 8, 8] the module"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_that_pytorch_refuses(name):
    module, x, message, remedy = MISTAKES[name]
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError, AssertionError, AttributeError)):
        module(x)
    [problem] = trace(module, x).diagnostics
    assert problem.code in ("E_CONSTRAINT", "E_RESHAPE", "E_DTYPE")
    assert message in problem.message and remedy in problem.help


def test_any_other_exception_keeps_its_words_and_its_line():
    [problem] = trace(Calling(lambda x: {}["missing"]), ("B", 4)).diagnostics
    assert (problem.code, problem.message) == ("E_RUNTIME", "KeyError: 'missing'")
    assert '{}["missing"]' in problem.span.text


def test_a_modules_own_assertion_is_not_taken_for_a_missing_input():
    [problem] = trace(Calling(lambda x: torch._assert(x.shape[1] == 5, "Wrong width")), ("B", 4)).diagnostics
    assert (problem.message, problem.help) == ("AssertionError: Wrong width", "give it what this line asks for")


def test_a_missing_input_is_named():
    [problem] = trace(Classifier()).diagnostics
    assert problem.code == "E_ARGUMENT" and "'x'" in problem.message


def test_a_view_that_mixes_examples_runs_but_is_warned_of():
    traced = trace(Calling(lambda x: x.view(-1, 96)), ("B", 3, 8, 8))
    [warning] = traced.diagnostics
    assert warning.severity == "warning" and warning.message.endswith("so the batch becomes 2*B")


def test_layers_in_a_plain_list_are_warned_of():
    module = Calling(lambda x, layers: layers[0](x), [nn.Linear(4, 2)])
    [warning] = trace(module, ("B", 4)).diagnostics
    assert "10 parameters that the module does not hold" in warning.message and "nn.ModuleList" in warning.help
