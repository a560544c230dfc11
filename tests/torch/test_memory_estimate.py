"""`plan.memory` and `trace.memory`, against the peak that PyTorch's profiler records for real steps."""

import functools
import itertools
import pickle
import random

import pytest
import torch
import torchvision
from support.helpers import need_torch
from torch import nn
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

from hndl import HNDLError, gallery, resolve
from hndl.torch import build, trace

OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
}
CNN = "conv(16, 3, padding=1)\nfor _ in range(3):\n    conv(16, 3, padding=1); batch_norm(); relu()\nglobal_avg_pool()"
TOKENS = "for _ in range(2):\n    transformer_block(4, dropout={})"
TIED = 'embedding(4000, 64, name="embed"); linear(4000, bias=False, tie={"weight": "embed.weight"})'


def allocated_peak(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorder:
        work()
    events = recorder.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes), default=0)


def real_peak(model, make_input, optimizer="adam", autocast=None):
    def work():
        x = make_input()
        precision = torch.autocast("cpu", torch.bfloat16, enabled=bool(autocast))
        if optimizer is None:
            with torch.no_grad(), precision:
                model.eval()(x)
            return
        steps = OPTIMIZERS.get(optimizer, optimizer)([each for each in model.parameters() if each.requires_grad])
        for _ in range(2):
            steps.zero_grad()
            with precision:
                rows = model.train()(x).flatten(0, -2)
                loss = F.cross_entropy(rows, torch.zeros(len(rows), dtype=torch.int64))
            del rows
            loss.backward()
            steps.step()

    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) + allocated_peak(work)


def check(source, shape, *, optimizer="adam", autocast=None, recompute=False, **options):
    plan = resolve(source, ("B", *shape[1:]), **options)
    dtype = getattr(torch, plan.inputs[0].dtype)
    model = build(plan, "cpu", recompute=recompute)
    real = real_peak(model, lambda: torch.ones(shape, dtype=dtype), optimizer, autocast)
    assert plan.memory(optimizer, autocast, recompute, B=shape[0]).peak == pytest.approx(real, rel=0.1), source


@pytest.mark.parametrize(
    ("source", "shape", "settings"),
    [
        (CNN, (16, 3, 32, 32), {}),
        (CNN, (16, 3, 32, 32), {"optimizer": None}),
        (CNN, (16, 3, 32, 32), {"recompute": True}),
        ("conv(16, 3, trainable=False); relu(); conv(16, 3, trainable=False); conv(16, 3)", (16, 3, 32, 32), {}),
        (TOKENS.format(0), (4, 128, 32), {}),
        (TOKENS.format(0.1), (4, 128, 32), {}),
        (TOKENS.format(0), (8, 128, 32), {"autocast": "bfloat16"}),
        (TOKENS.format(0), (8, 128, 32), {"dtype": "bfloat16"}),
        (TIED, (2, 8), {"input_dtype": "int64"}),
        ("lstm(64, layers=2)", (16, 32, 96), {}),
        ("moe(8, 64, top_k=2)", (8, 128, 32), {}),
        ("linear(512); linear(512)", (2, 512), {"optimizer": "sgd"}),
        ("linear(512); linear(512)", (2, 512), {"optimizer": "momentum"}),
        ("linear(512); linear(512)", (2, 512), {"optimizer": torch.optim.RMSprop}),
    ],
)
def test_the_peak_is_that_of_real_steps(source, shape, settings):
    check(source, shape, **settings)


@pytest.mark.parametrize("seed", range(4))
def test_the_peak_of_a_random_network(seed):
    rng = random.Random(seed)
    layers = ["conv(32, 3, padding=1)", "conv(16, 1)", "relu()", "gelu()", "batch_norm()", "group_norm(4)"]
    layers += ["dropout(0.2)", "max_pool(2)", "upsample(2)", "resblock(16)", "deconv(16, kernel_size=3)"]
    source = "; ".join(["conv(16, 3)", *rng.sample(layers, 4)])
    check(source, (8, 3, 26, 26), optimizer=rng.choice(["adamw", "momentum", None]))


def test_the_parts_are_what_a_real_step_has():
    plan = resolve("linear(64, trainable=False); batch_norm(); relu(); linear(8)", ("B", 32))
    model = build(plan, "cpu")
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 32)).sum().backward()
    optimizer.step()
    memory = plan.memory(B=4)
    assert memory.weights == sum(tensor.nbytes for tensor in model.state_dict().values())
    assert memory.gradients == sum(each.grad.nbytes for each in model.parameters() if each.grad is not None)
    assert memory.optimizer == sum(tensor.nbytes for state in optimizer.state.values() for tensor in state.values())
    assert repr(memory).splitlines()[0] == "Memory for training with Adam on the CPU, at B=4"
    assert pickle.loads(pickle.dumps(memory)) == memory
    assert dict(plan.memory().sizes) == {"B": 2}  # batch normalization cannot train on 1


def test_it_does_not_depend_on_how_the_network_is_written():
    with torch.device("meta"):
        module = torchvision.models.resnet18()
    blocks = "; ".join(
        f"resblock({width}, stride={min(width // 64, 2)}); resblock({width})" for width in (64, 128, 256, 512)
    )
    stem = "conv(64, 7, stride=2, padding=3, bias=False); batch_norm(); relu(); max_pool(3, stride=2, padding=1)"
    shape = ("B", 3, 224, 224)
    ways = [
        resolve(gallery.source("resnet18")),
        resolve(f"{stem}; {blocks}; global_avg_pool(); linear(1000)", shape),
        resolve("net()", shape, constants={"net": module}),
        trace(module, shape),
    ]
    peaks = [way.memory("sgd", B=64).peak for way in ways]
    assert max(peaks) < 1.05 * min(peaks)


def test_nothing_large_is_allocated():
    plan = resolve("linear(100000); relu(); linear(100000)", ("B", 1000))
    estimates = []
    assert allocated_peak(lambda: estimates.append(plan.memory(B=100_000))) < 2**20
    assert estimates[0].peak > 2**37


def test_the_largest_batch_fits_and_the_next_does_not():
    plan = resolve("conv(16, 3); batch_norm(); relu(); flatten(); linear(100)", ("B", 3, 16, 16))
    memory = plan.memory()
    for limit in (8 * 2**20, 24e9):
        batch = memory.largest_batch(limit)
        assert plan.memory(B=batch).peak <= limit < plan.memory(B=batch + 1).peak
    assert memory.largest_batch(memory.weights) == memory.largest_batch(memory.peak - 1) == 0


def test_cuda_keeps_no_attention_scores_and_a_smaller_dropout_mask():
    def activations(module, shape, device):
        return trace(module, shape).memory(device=device, B=4).activations

    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.1, batch_first=True)
    scores = 4 * 4 * 1024 * 1024 * 4
    assert activations(layer, ("B", 1024, 32), "cuda") < scores < activations(layer, ("B", 1024, 32), "cpu")

    dropping = nn.Sequential(nn.Linear(128, 128), nn.Dropout())
    saved = activations(dropping, ("B", 128, 128), "cpu") - activations(dropping, ("B", 128, 128), "cuda")
    assert saved == pytest.approx(3 * 4 * 128 * 128, rel=0.01)

    plan = resolve(TOKENS.format(0.1), ("B", 1024, 32))
    assert plan.memory(autocast=True, recompute=True, device="cuda", B=4).peak < plan.memory(device="cuda", B=4).peak


def test_the_fused_inference_of_pytorchs_encoder():
    encoder = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    real = real_peak(encoder, lambda: torch.ones(4, 128, 32), optimizer=None)
    assert trace(encoder, ("B", 128, 32)).memory(None, B=4).peak == pytest.approx(real, rel=0.1)


def test_experts_that_share_one_grouped_product():
    need_torch("2.10", "grouped products on the CPU")
    from transformers.models.mixtral import configuration_mixtral, modeling_mixtral

    config = configuration_mixtral.MixtralConfig(
        hidden_size=32, intermediate_size=128, experts_implementation="grouped_mm"
    )
    experts = modeling_mixtral.MixtralSparseMoeBlock(config)
    for parameter in experts.parameters():
        nn.init.normal_(parameter, std=0.1)
    real = real_peak(experts, lambda: torch.randn(8, 128, 32))
    assert trace(experts, ("B", 128, 32)).memory(B=8).peak == pytest.approx(real, rel=0.1)


class Recomputed(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=False)
        return x


def test_a_trace_recomputes_its_blocks():
    blocks = [nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32)) for _ in range(4)]
    real = real_peak(Recomputed(*blocks), lambda: torch.ones(1024, 32))
    traced = trace(nn.Sequential(*blocks), ("B", 32))
    assert traced.memory(recompute=True, B=1024).peak == pytest.approx(real, rel=0.1)
    assert traced.memory(recompute="*", B=1024).peak == pytest.approx(real, rel=0.1)
    assert traced.memory(B=1024).peak > 1.5 * real


SHIFT = nn.Parameter(torch.zeros(8))


@functools.cache
def positions(length):
    return torch.arange(length).float()


class Awkward(nn.Module):
    """It reads a mask, caches a table, fills a tensor in place, draws, and uses a parameter from outside."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 8, batch_first=True)
        self.norm = nn.BatchNorm1d(8)
        self.head = nn.LazyLinear(2)

    def forward(self, x, mask):
        packed = nn.utils.rnn.pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
        out = torch.zeros(len(x), 8)
        out[:, :4] = self.rnn(packed)[1][0, :, :4]
        return self.head(self.norm(out + positions(8) + SHIFT + torch.randn(8)) + x[mask].mean(0))


def test_the_module_and_the_process_stay_as_they_were():
    module = Awkward().eval()
    traced = trace(module, ("B", 3, 8), "B,3:bool")
    positions.cache_clear()
    state = torch.get_rng_state()
    memory = traced.memory(B=4)
    assert memory.gradients == 4 * traced.profile().trainable_parameters
    assert torch.equal(state, torch.get_rng_state())
    assert positions(8).tolist() == list(range(8))
    assert [SHIFT.grad, module.norm.weight.grad] == [None, None]
    assert (module.training, int(module.norm.num_batches_tracked)) == (False, 0)


class Branching(nn.Module):
    def forward(self, x):
        return x[x > 0]


def test_code_that_reads_activations_is_refused_with_its_line():
    with pytest.raises(HNDLError, match="reads the values of a tensor") as raised:
        trace(Branching(), torch.randn(2, 4)).memory()
    assert raised.value.code == "E_RUNTIME"
    assert raised.value.diagnostics[0].notes[0].endswith("return x[x > 0]")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ({}, "E_ARGUMENT", r"memory\(B=1, T=128\)"),
        ({"T": 4, "optimizer": "adma"}, "E_ARGUMENT", "did you mean adam"),
        ({"T": 4, "optimizer": 32}, "E_ARGUMENT", "B=32"),
        ({"T": 4, "optimizer": torch.optim.LBFGS}, "E_RUNTIME", "closure"),
        ({"T": 4, "autocast": "float32"}, "E_DTYPE", "bfloat16"),
        ({"T": 4, "device": "mps"}, "E_ARGUMENT", '"cpu" or "cuda"'),
        ({"T": 4, "recompute": "nothing"}, "E_NAME", "no such node"),
        ({"T": 0}, "E_ARGUMENT", "positive integer"),
        ({"T": 4, "batch": 2}, "E_ARGUMENT", "no free axis batch"),
    ],
)
def test_wrong_arguments(arguments, code, text):
    with pytest.raises(HNDLError, match=text) as raised:
        resolve("linear(4)", ("B", "T", 4)).memory(**arguments)
    assert raised.value.code == code
