"""HNDL's calls leave the generator, the warning filters and PyTorch's settings alone, on whichever thread they run."""

import contextlib
import itertools
import logging
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from support.helpers import need_torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _python_dispatch
from torch.utils.checkpoint import checkpoint

from hndl import Registry, analyze, resolve
from hndl.isolation.precision import full_precision
from hndl.isolation.randomness import own_randomness
from hndl.isolation.silence import warnings_ignored
from hndl.notebook import explore, probe
from hndl.pretrained.checkpoint import forget
from hndl.testing import check_operator
from hndl.torch import build, export, load, materialize, network, save

X = ("B", 4)
MLP = "linear(16, spectral_norm=True); dropout(0.5); fourier_features(4); linear(3, init={'weight': orthogonal()})"
PATIENCE = 60
widths = itertools.count(5)  # a width that is new to the caches makes a call do its work again


def process_state():
    return {
        "filters": list(warnings.filters),
        "default dtype": torch.get_default_dtype(),
        "dispatch flags": {name: value for name, value in vars(_python_dispatch).items() if isinstance(value, bool)},
        "seeding": (torch.random.default_generator, torch.cuda.manual_seed_all),
        "cudnn": (torch.backends.cudnn.enabled, torch.backends.cudnn.allow_tf32),
        "patched by transformers": (torch.linspace, nn.init.normal_, transformers.PreTrainedModel.tie_weights),
        "logging": (logging.root.manager.disable, logging.getLogger("transformers").level),
        "streams": (sys.stdout, sys.stderr),
    }


def make_registry():
    registry = Registry.builtins()

    @registry.operator("unruly", summary="Seed, draw and warn.", shape="x[B, D] -> out[B, D]")
    class Unruly(nn.Module):
        def __init__(self, *, D):
            super().__init__()
            with torch.random.fork_rng([]):
                torch.manual_seed(5)
                self.register_buffer("fixed", torch.randn(D, device="cpu").to(torch.empty(0).device))
            self.gain = nn.Parameter(torch.rand(D))

        def forward(self, x):
            if x.is_meta:
                warnings.warn("only a measurement runs this", stacklevel=1)
            return self.gain * x + self.fixed + torch.randn_like(x)

    return registry


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation")
    registry = make_registry()
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(folder / "bert")
    model = network(MLP, X)
    save(model, folder / "model")
    text = f'pretrained(ids, r"{folder / "bert"}", mask=mask)'
    ports = {"ids": ("B", 5), "mask": ("B", 5)}

    def custom():
        return resolve(f"linear({next(widths)}); unruly()", X, registry=registry)

    def checkpoint_plan():
        return resolve(text, ports, input_dtype={"ids": "int64", "mask": "bool"})

    found = [
        lambda: load(folder / "model"),
        lambda: save(network(MLP, X, initialization_seed=1), folder / f"model{next(widths)}"),
        lambda: resolve(f"linear({next(widths)}); {MLP}", X).to_python_source(),
        lambda: resolve(f"linear({next(widths)}); gelu()", X).profile(),
        lambda: custom().profile(),
        lambda: build(custom(), initialization_seed=2),
        lambda: materialize(network(MLP, X, device="meta"), "cpu", initialization_seed=3),
        lambda: probe(model, torch.ones(8, 4).cumsum(0), lambda out: out.square().mean()).close(),
        lambda: explore(custom()).close(),
        lambda: check_operator(registry, "dropout"),
        lambda: build(checkpoint_plan()),
        lambda: checkpoint_plan().to_python_source(),
        lambda: analyze(f'pretrained(r"{folder / "bert"}")', ("B", next(widths)), input_dtype="int64"),
    ]
    for call in found:  # libraries add filters of their own when they are first imported
        call()
    return found


@contextlib.contextmanager
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("drawer", ["the main thread", "another thread"])
def test_calls_on_several_threads_leave_the_process_alone(calls, seed, drawer):
    rng = random.Random(seed)
    shares = [rng.sample(calls, 7) for _ in range(3)]
    before, drawn, done = process_state(), [], threading.Event()

    def run(share):
        for call in share:
            call()

    def draw():
        while not done.wait(0.0002):
            drawn.append(torch.rand((), dtype=torch.float64).item())

    def work(pool):
        try:
            others = [pool.submit(run, share) for share in shares[1:]]
            run(shares[0])
            for other in others:
                other.result()
        finally:
            done.set()

    torch.manual_seed(seed)
    with frequent_switches(), ThreadPoolExecutor(4) as pool:
        if drawer == "the main thread":
            elsewhere = pool.submit(work, pool)
            draw()
        else:
            elsewhere = pool.submit(draw)
            work(pool)
        elsewhere.result()

    assert process_state() == before
    alone = torch.Generator().manual_seed(seed)
    assert len(drawn) > 10
    assert drawn == [torch.rand((), dtype=torch.float64, generator=alone).item() for _ in drawn]


def test_seeded_builds_on_several_threads_equal_those_of_one():
    plan = resolve("linear(64); unruly()\n" * 10, X, registry=make_registry())

    def state(seed):
        return build(plan, initialization_seed=seed).state_dict()

    with frequent_switches(), ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(state, range(8))), list(map(state, range(8))), rtol=0, atol=0)


def test_a_constructor_that_seeds_draws_as_in_plain_pytorch():
    registry = make_registry()
    model = network("linear(6); unruly(); linear(2)", X, registry=registry, initialization_seed=7)
    torch.manual_seed(7)
    plain = nn.Sequential(nn.Linear(4, 6), registry["unruly"].module(D=6), nn.Linear(6, 2))
    torch.testing.assert_close([*model.state_dict().values()], [*plain.state_dict().values()], rtol=0, atol=0)


def test_an_export_on_another_thread_leaves_the_process_alone():
    need_torch("2.9", "exporting")
    models = [network("linear(8); dropout(0.5)", X) for _ in range(2)]
    export(models[0])
    before, drawn = process_state(), []
    torch.manual_seed(0)
    with ThreadPoolExecutor(2) as pool:
        exports = [pool.submit(export, model) for model in models]
        while not all(each.done() for each in exports):
            drawn.append(torch.randint(2**62, ()).item())
            threading.Event().wait(0.001)
    assert all(each.result() for each in exports) and process_state() == before
    torch.manual_seed(0)
    assert drawn == [torch.randint(2**62, ()).item() for _ in drawn]


def tiny_gpt2(folder):
    config = transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    config.n_inner = next(widths)
    transformers.GPT2Model(config).save_pretrained(folder)
    forget()
    return config


def test_checkpoints_that_are_built_at_once_get_their_own_dtypes(tmp_path):
    tiny_gpt2(tmp_path)
    dtypes = ["bfloat16", "float32", "float16"] * 3
    before = process_state()

    def built_in(dtype):
        model = network(f'pretrained(r"{tmp_path}")', dtype=dtype)
        return {str(parameter.dtype) for parameter in model.parameters()}

    with frequent_switches(), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(built_in, dtypes)) == [{f"torch.{dtype}"} for dtype in dtypes]
    assert {**process_state(), "filters": None} == {**before, "filters": None}  # imports may add filters


def test_opening_a_checkpoint_beside_a_cell_that_makes_a_bfloat16_model(tmp_path, monkeypatch):
    """The order is forced: the cell starts first and ends first, which leaves the other to restore its dtype."""
    config = tiny_gpt2(tmp_path)
    post_init, opening, cell_done = transformers.GPT2Model.post_init, threading.Event(), threading.Event()
    opened = []

    def forced(model):
        if threading.current_thread() is threading.main_thread():
            opened.append(pool.submit(resolve, f'pretrained(r"{tmp_path}")'))
            assert opening.wait(PATIENCE)
        else:
            opening.set()
            assert cell_done.wait(PATIENCE)
        post_init(model)

    monkeypatch.setattr(transformers.GPT2Model, "post_init", forced)
    try:
        with ThreadPoolExecutor(1) as pool:
            transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
            cell_done.set()
            assert opened[0].result().outputs[0].dtype == "float32"
        assert torch.get_default_dtype() == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)


DRAWS = {
    "rand": lambda: torch.rand(9),
    "randn into a tensor": lambda: torch.randn(9, out=torch.empty(9)),
    "randint": lambda: torch.randint(3, 99, (9,)),
    "randperm": lambda: torch.randperm(99),
    "randn_like": lambda: torch.randn_like(torch.empty(9)),
    "randint_like": lambda: torch.randint_like(torch.empty(9), 99),
    "normal": lambda: torch.normal(torch.zeros(9), 2.0),
    "trunc_normal_": lambda: nn.init.trunc_normal_(torch.empty(99), a=-0.5, b=0.5),
    "multinomial": lambda: torch.multinomial(torch.ones(99), 9),
    "poisson": lambda: torch.poisson(torch.full((9,), 50.0)),
    "rrelu": lambda: F.rrelu(-torch.ones(9), training=True),
    "dropout": lambda: F.dropout(torch.ones(99)),
    "native_dropout": lambda: torch.native_dropout(torch.ones(99), 0.5, True)[0],
    "attention": lambda: F.scaled_dot_product_attention(*torch.ones(3, 1, 2, 9, 4), None, 0.5),
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", DRAWS)
def test_own_draws_are_those_of_the_same_seed(name, mode):
    torch.manual_seed(3)
    expected = [DRAWS[name]() for _ in range(2)]
    state = torch.get_rng_state()
    with mode(), own_randomness(3):
        found = [DRAWS[name]() for _ in range(2)]
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(found, expected)


def test_a_recomputed_dropout_repeats_its_draws(device):
    x = torch.ones(99, device=device, requires_grad=True)
    with own_randomness():
        dropped = checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)
        dropped.sum().backward()
    assert torch.equal(x.grad != 0, dropped != 0)


def test_only_the_silenced_threads_warnings_are_ignored():
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with warnings_ignored():
            warnings.warn("ours", stacklevel=1)
            pool.submit(warnings.warn, "theirs").result()
        warnings.warn("afterwards", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["theirs", "afterwards"]


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_full_precision_is_undone(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast("cpu"), full_precision(torch.device("cpu")):
            assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
            assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
        assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
