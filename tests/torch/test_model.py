"""The model at run time."""

import copy
import inspect
import pickle
import traceback
import weakref

import pytest
import torch
from support.helpers import raised
from torch import nn

import hndl
from hndl.torch import Model, network

X = ("B", 4)
BRANCHING = "h = conv(4, 3, padding=1)\nmax_pool(2); upsample(2)\nadd(b=h)\nglobal_avg_pool(); linear(2)"


@hndl.operator("halved", summary="For tests.", shape="x[B, ...] -> out[B, ...]")
class Halved(nn.Module):
    def forward(self, x):
        return x / 2


def test_a_chain_can_be_indexed_and_sliced():
    model, x = network('linear(8, name="fc"); relu(); linear(2)', X), torch.randn(3, 4)
    assert isinstance(model, Model) and len(model) == 3 and model[0] is model["fc"] is list(model)[0] is model[-3]
    torch.testing.assert_close(model[2:](model[:2](x)), model(x))
    with pytest.raises(KeyError, match="no node fc1; nodes: fc, n1 and n2"):
        model["fc1"]
    branching = network(BRANCHING, ("B", 1, 4, 4))
    with pytest.raises(TypeError, match="by name"):
        branching[0]
    assert branching and network("", X)


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (torch.zeros(2, 3, 8, 9), "the input image must be [B, 3, 8, 8], but is [2, 3, 8, 9]"),
        (torch.zeros(3, 8, 8), "image[None]"),
        (torch.zeros(2, 8, 8, 3), "image.permute(0, 3, 1, 2)"),
        (torch.zeros(2, 3, 8, 8).double(), "the input image must be float32, but is float64"),
        (torch.zeros(2, 3, 8, 8, device="meta"), "the input image is on meta, but the model is on cpu"),
        (torch.zeros(2, 3, 8, 8).numpy(), "ndarray"),
        (None, "NoneType"),
    ],
)
@pytest.mark.parametrize("source", ["conv(2, 3)", "relu()"])
def test_a_wrong_input_is_named(source, x, text):
    model = network(source, {"image": ("B", 3, 8, 8)})
    model(torch.zeros(2, 3, 8, 8))
    error = raised(model, x)
    assert error.code == "E_RUNTIME" and text in str(error)


@pytest.mark.parametrize("source", ["linear(2)", "relu()"])
def test_input_checks_follow_casts(source):
    model, x = network(source, X), torch.zeros(1, 4)
    model(x)
    assert model.double()(x.double()).dtype == torch.float64
    assert raised(model, x).code == "E_RUNTIME"


def test_autocast_excuses_a_dtype_only_while_it_lasts():
    model, x = network("linear(2)", X), torch.zeros(1, 4, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert model(x).dtype == torch.bfloat16
    assert raised(model, x).code == "E_RUNTIME"


def test_an_empty_batch_passes():
    assert network(BRANCHING, ("B", 1, "H", "W"))(torch.zeros(0, 1, 4, 4)).shape == (0, 2)


def test_an_exception_in_a_layer_keeps_its_type_and_gains_its_line():
    model = network('# ids\nembedding(5, 2, name="words")  # tiny\nrelu()', ("B", 1), input_dtype="int64")
    with pytest.raises(IndexError) as caught:
        model(torch.tensor([[7]]))
    assert (
        caught.value.__notes__[-1] == 'while running words (embedding), line 2: embedding(5, 2, name="words")  # tiny'
    )
    assert "_nodes['n_words'](x)" in "".join(traceback.format_tb(caught.value.__traceback__))


def test_forward_is_one_line_a_node_and_holds_no_config_text():
    source = inspect.getsource(network(BRANCHING + "  # secret", ("B", 1, 4, 4)).forward)
    assert source.count("_nodes[") == 6 and "secret" not in source


def test_inputs_may_have_the_names_of_builtins():
    model = network("add(Exception, nodes); add(b=check)", dict.fromkeys(("Exception", "nodes", "check"), X))
    assert model(*torch.ones(3, 1, 4)).sum() == 12


def test_each_tensor_is_released_after_its_last_use():
    model, made, alive = network("a = relu(); tanh(); sigmoid(); add(b=a); gelu()", X), [], []

    def watch(module, args, result):
        alive.append([index for index, tensor in enumerate(made) if tensor() is not None])
        made.append(weakref.ref(result))

    for layer in model.nodes.values():
        layer.register_forward_hook(watch)
    model(torch.zeros(1, 4))
    assert alive == [[], [0], [0, 1], [0, 2], [3]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_whole_and_independent(clone, registry):
    registry.add(Halved)
    model = network(BRANCHING + "; halved(); batch_norm(trainable=False)", ("B", 1, "H", "W"), registry=registry)
    twin, x = clone(model).train(), torch.randn(2, 1, 4, 6)
    assert torch.equal(twin(x), model(x)) and repr(twin) == repr(model)
    assert twin["n0"].weight is not model["n0"].weight and not twin["n7"].training
    assert raised(twin, x[..., :5]).code == "E_RUNTIME"


@pytest.mark.parametrize("source", ["conv(2, 3, spectral_norm=True)", "flatten(); linear(2, spectral_norm=True)"])
def test_spectral_norm_survives_pickling(source):
    model, x = network(source, ("B", 1, 4, 4)), torch.randn(2, 1, 4, 4)
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert torch.equal(twin(x), model(x)) and list(twin.state_dict()) == list(model.state_dict())


def test_tracers_see_plain_layers(registry):
    registry.add(Halved)
    model, x = network(BRANCHING + "; halved()", ("B", 1, "H", "W"), registry=registry).eval(), torch.randn(2, 1, 4, 6)
    other, half = torch.randn(3, 1, 8, 10), torch.export.Dim("half", min=2, max=99)
    sizes = {"x": {0: torch.export.Dim("batch", max=99), 2: 2 * half, 3: 2 * torch.export.Dim("across", min=2, max=99)}}
    exported = torch.export.export(model, (x,), dynamic_shapes=sizes).module()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for traced in (torch.fx.symbolic_trace(model), exported, compiled):
        for sample in (x, other):
            torch.testing.assert_close(traced(sample), model(sample))
    with pytest.raises(RuntimeError, match="H % 2 == 0"):
        compiled(torch.randn(3, 1, 7, 10))
