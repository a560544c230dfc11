"""What a trace shows of a module that runs. PyTorch itself says what is right."""

import collections
import copy
import dataclasses
import gc
import inspect
import random
import weakref

import numpy as np
import pytest
import torch
from support.modules import Calling
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

from hndl import HNDLError
from hndl.graph import Ref
from hndl.torch import network, trace
from hndl.torch.traces import description_of


def size_of(module):
    return sum(parameter.numel() for parameter in module.parameters())


def sources(traced, node_id):
    return [str(ref) for ref in traced[node_id].inputs.values()]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.shift = nn.Parameter(torch.zeros(8))
        self.twice = nn.Linear(8, 8)
        self.spare = nn.Linear(3, 3)
        self.head = nn.Linear(8, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, *, mask=None, scale=1.0):
        h = self.embed(ids) + self.shift
        h = h + self.twice(F.gelu(self.twice(h)))
        if mask is not None:
            h = h * mask[..., None]
        return {"logits": self.head(h) * scale, "more": (h.mean(1), None)}


def test_functions_reuse_ties_bare_parameters_keywords_and_nested_outputs():
    module = Mixed()
    traced = trace(module, "B,T:int64", mask="B,T:bool", scale=0.5)
    ids = ["embed", "add", "twice", "gelu", "twice#2", "add#2", "index", "mul", "head", "mul#2", "mean", "spare"]
    assert [node.id for node in traced.nodes] == ids
    assert traced.input_shape == {"ids": ("B", "T"), "mask": ("B", "T")}
    assert traced.output_shape == {"logits": ("B", "T", 50), "more.0": ("B", 8)}
    assert sources(traced, "add#2") == ["add", "twice#2"] and sources(traced, "index") == ["mask"]
    owned = {row.id: row.parameters for row in traced.profile() if row.parameters}
    assert owned == {"embed": 400, "add": 8, "twice": 72, "spare": 12}
    assert traced.profile().parameters == size_of(module)
    assert traced["head"].parameters[0].tied_to == "embed.weight"
    assert "Not used in this run, in training mode: spare, with 12 parameters." in repr(traced)
    assert traced.profile(B=3, T=5).macs == 3 * 5 * (2 * 64 + 400)


@pytest.mark.parametrize(("node_id", "text"), [("embed", "self.embed("), ("gelu", "F.gelu"), ("mean", "return")])
def test_each_row_has_its_line(node_id, text):
    place = trace(Mixed(), "B,4:int64")[node_id].place
    assert place.line == line_of(Mixed.forward, text) and text in place.text
    assert place.file.endswith("test_structure.py")


def test_the_layers_of_a_sequence_have_the_lines_that_made_them():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                nn.Linear(4, 5),
                nn.Tanh(),
            )

        def forward(self, x):
            return self.body(x)

    assert [node.place.text for node in trace(Stack(), ("B", 4)).nodes] == ["nn.Linear(4, 5),", "nn.Tanh(),"]


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Result:
    score: torch.Tensor
    note: str


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda _, x: x, ("B", 4)),
        (lambda _, x: [x + 1, [x.sum(1)]], {"out0": ("B", 4), "out1.0": ("B",)}),
        (lambda _, x: Pair(*x.chunk(2, 1)), {"out0": ("B", 2), "out1": ("B", 2)}),
        (lambda _, x: Result(x.T, "text"), (4, "B")),
        (lambda _, x: x.reshape(-1, 2), ("2*B", 2)),
        (lambda _, x: x @ x.T, ("B", "B")),
        (lambda _, x: torch.stack([row * 2 for row in x]), ("B", 4)),
        (lambda _, x: x + torch.arange(4).to("cuda"), ("B", 4)),
        (lambda _, x: x + torch.ones(4, device=torch.device(str(x.device))), ("B", 4)),
        (lambda _, x: x[:, : int(torch.tensor([1, 2]).sum())], ("B", 3)),
    ],
)
def test_shapes_of_results(function, shape):
    traced = trace(Calling(function), ("B", 4))
    assert (traced.output_shape, traced.diagnostics) == (shape, ())


def test_a_loop_over_the_examples_costs_as_the_batch_grows():
    def one_by_one(self, x):
        return self.last(torch.stack([self.each(row) for row in x]))

    traced = trace(Calling(one_by_one, each=nn.Linear(4, 3), last=nn.Linear(3, 2)), ("B", 4))
    assert [traced.profile(B=size).macs for size in (1, 10)] == [12 + 6, 10 * (12 + 6)]


def test_a_write_through_a_view_reaches_the_readers_of_the_whole():
    def fill(self, x):
        out = torch.zeros_like(x)
        out[:, :2] = self.layer(x)
        return out.relu()

    traced = trace(Calling(fill, layer=nn.Linear(4, 2)), ("B", 4))
    assert sources(traced, "relu") == ["setitem"] and "layer" in sources(traced, "setitem")


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))


def compiled_in_place(module):
    module.compile()
    return module


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        torch.compile,
        compiled_in_place,
        lambda module: torch.compile(nn.parallel.DistributedDataParallel(module)),
    ],
)
def test_a_wrapper_changes_nothing(wrap, process_group):
    module = small()
    plain = trace(module, ("B", 4)).profile().rows
    assert trace(wrap(module), ("B", 4)).profile().rows == plain


def test_a_compiled_part_is_seen_through():
    traced = trace(nn.Sequential(torch.compile(small()), nn.Tanh()), ("B", 4))
    assert [node.id for node in traced.nodes] == ["0.0", "0.1", "0.2", "0.3", "1"]


def test_peft_adapters_train_and_cost():
    peft = pytest.importorskip("peft")
    module = peft.get_peft_model(small(), peft.LoraConfig(r=2, target_modules=["0"]))
    profile = trace(module, ("B", 4)).profile()
    assert (profile.trainable_parameters, profile.parameters) == module.get_nb_trainable_parameters()
    assert profile.macs == 4 * 8 + 8 * 2 + 2 * (4 + 8)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        torch.jit.script,
        lambda _: nn.LazyLinear(8),
    ],
)
def test_a_layer_whose_weight_is_computed_is_one_row(change):
    module = nn.Sequential(change(nn.Linear(4, 8)), nn.Tanh())
    traced = trace(module, ("B", 4))
    module(torch.ones(2, 4))
    assert [node.id for node in traced.nodes] == ["0", "1"]
    assert (traced.output_shape, traced.profile().parameters) == (("B", 8), size_of(module))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_torchscript_is_one_row_with_all_its_parameters():
    module = torch.jit.trace(small().eval(), torch.ones(2, 4))
    [row] = trace(module, ("B", 4)).profile()
    assert (row.parameters, row.macs) == (size_of(module), 4 * 8 + 8 * 2)


def test_an_encoder_in_eval_mode_takes_a_padding_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    assert trace(encoder, ("B", 5, 8), src_key_padding_mask="B,5:bool").output_shape == ("B", 5, 8)


def test_a_functions_arguments_have_their_names():
    [node] = trace(Calling(lambda _, x: F.max_pool2d(x, 2)), ("B", 1, 4, 4)).nodes
    assert [(name, value) for name, value, origin in node.arguments if origin == "written"] == [("kernel_size", "2")]


def test_an_hndl_model_shows_the_layers_of_its_own_modules():
    model = network('linear(4, name="a")\nown(name="b")', ("B", 3), constants={"own": small()}, device="cpu")
    traced = trace(model, ("B", 3))
    assert [node.id for node in traced.nodes] == ["a", "b.0", "b.1", "b.2", "b.3"]
    assert traced["a"].place.text == 'linear(4, name="a")' and traced["b.0"].inputs == {"x": Ref("a", "out")}


class Meddling(nn.Module):
    """It changes all that it can reach, and then perhaps fails."""

    def __init__(self, ending):
        super().__init__()
        self.body = small()
        self.body[2].eval()
        self.body[0].register_forward_hook(lambda *_: None)
        self.register_buffer("steps", torch.zeros(()))
        self.seen = []
        self.ending = ending

    def forward(self, x):
        self.steps += 1
        self.seen.append(x)
        self.cache = torch.rand(3)
        self.body[0].weight.data.mul_(2)
        self.body[3].eval()
        torch.manual_seed(5)
        return self.ending(self.body(x.mul_(random.random() + np.random.rand() + 1)))


def state_of(module):
    parts = [
        (part.training, set(vars(part)), len(part._forward_hooks), len(part._forward_pre_hooks))
        for part in module.modules()
    ]
    generators = (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist())
    return (
        parts,
        {name: tensor.tolist() for name, tensor in module.state_dict().items()},
        copy.copy(module.seen),
        generators,
    )


@pytest.mark.parametrize("has_values", [False, True])
@pytest.mark.parametrize("ending", [lambda x: x, lambda x: x.view(7, 7), lambda x: x[x > 0]])
def test_the_module_and_the_generators_stay_as_they_were(ending, has_values):
    module = Meddling(ending)
    x = torch.ones(3, 4)
    before = state_of(module)
    trace(module, x if has_values else ("B", 4))
    assert state_of(module) == before and x.eq(1).all()


def test_a_module_that_needs_values_runs_on_those_given():
    module = Calling(lambda self, x: self.layer(x) if self.layer(x).sum() > -1e9 else x, layer=nn.Linear(400, 3))
    [problem] = trace(module, ("B", 400)).diagnostics
    assert problem.code == "E_RUNTIME" and "pass real tensors" in problem.help
    traced = trace(module, torch.ones(5, 400))
    assert traced.output_shape == ("B", 3) and "ran on those of your tensors" in repr(traced)


def test_a_trace_frees_its_module():
    module = small()
    alive = weakref.ref(module[0].weight)
    repr(trace(module, ("B", 4)))
    del module
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("arguments", "code", "remedy"),
    [
        ((nn.Linear, ("B", 4)), "E_ARGUMENT", "make one first"),
        ((small().state_dict(), ("B", 4)), "E_ARGUMENT", "weights alone"),
        ((small().forward, ("B", 4)), "E_ARGUMENT", "not one of its methods"),
        ((small(), ("B", -4)), "E_SCHEMA", "positive integer"),
        ((small(), ("B", 3, 4.5)), "E_SCHEMA", "positive integer"),
        ((small(), np.ones((2, 4))), "E_ARGUMENT", "torch.as_tensor"),
    ],
)
def test_bad_arguments(arguments, code, remedy):
    with pytest.raises(HNDLError, match=remedy) as caught:
        trace(*arguments)
    assert caught.value.code == code


def test_like_blocks_fold_into_a_loop():
    blocks = [nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(5)]
    [loop] = description_of(trace(nn.Sequential(*blocks), ("B", 6, 8))).body
    assert (loop.label, loop.repeats) == ("0 … 4", 5)
