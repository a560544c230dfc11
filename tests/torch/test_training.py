"""Activation checkpointing, parameter groups, and models that start on the meta device."""

import copy
import pickle

import pytest
import torch
from support import networks
from support.helpers import raised
from support.networks import NAMES, RECOMPUTED, assert_same, gradients, inputs, loss_of, make, scramble
from torch import nn
from torch.testing import assert_close

from hndl import Registry, resolve
from hndl.testing import example_inputs
from hndl.torch import build, load, materialize, network, save

OPERATORS = [alias for alias in Registry.builtins() if alias != "pretrained"]


trunk = networks.trunk


def plan_of(example):
    return resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype)


def repeated(model, *given):
    """The nodes that run during the backward pass."""
    loss, seen = loss_of(model(*given)), []
    for node in model.plan.nodes:
        model[node.id].register_forward_pre_hook(lambda *_, name=node.id: seen.append(name))
    with torch.utils.checkpoint.set_checkpoint_early_stop(False):
        loss.backward()
    return seen


def kept_bytes(model, *given):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
        model(*given)
    return sum(sizes)


@pytest.mark.parametrize("name", NAMES)
def test_recompute_changes_no_gradient_and_no_statistic(name, trunk):
    plain, model = make(name, trunk), make(name, trunk, recompute=RECOMPUTED[name])
    for each in (plain, model):  # two passes before one backward, as in a GAN, and a mode that changes between
        loss = loss_of(each(*inputs(name))) + loss_of(each(*inputs(name, seed=1)))
        each.eval()
        loss.backward()
    assert_same(model, plain)
    assert_close([p.grad for p in model.parameters()], [p.grad for p in plain.parameters()], rtol=1e-6, atol=1e-7)
    if name != "trunk":  # its frozen part keeps nothing anyway
        assert kept_bytes(model, *inputs(name)) < kept_bytes(plain, *inputs(name))


@pytest.mark.parametrize("alias", OPERATORS)
def test_every_operator_recomputes_and_materializes(alias, registry):
    plan = plan_of(registry[alias].examples[-1])
    plain = build(plan, initialization_seed=3)
    model = materialize(build(plan, "meta", recompute="*"), "cpu", initialization_seed=3)
    assert_same(model, plain)
    given, found = example_inputs(plan), []
    for each in (plain, model):
        torch.manual_seed(0)
        copies = {key: x.clone().requires_grad_(x.is_floating_point()) for key, x in given.items()}
        if (loss := loss_of(each(**copies))).requires_grad:
            loss.backward()
        found.append([loss, *(x.grad for x in (*copies.values(), *each.parameters())), torch.get_rng_state()])
    assert_close(*found)
    assert_same(model, plain)


NESTED = """
def pair(h):
    linear(h, 4, name="a")
    return tanh(name="b")

def twice(h):
    return pair(pair(h, name="first"), name="second")

twice(linear(4, name="stem"), name="outer")
for _ in range(2):
    pair()
linear(2, name="head")
"""


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (False, ""),
        (True, "pair_1 pair_0 outer_first outer_second"),
        ("pair", "pair_1 pair_0 outer_second outer_first"),
        (["outer_second", "outer"], "outer_first outer_second"),
        (("pair_1", "outer_f*"), "pair_1 outer_first"),
    ],
)
def test_which_stretches_run_again(wanted, expected, tmp_path):
    model, x = network(NESTED, ("B", 3), recompute=wanted), torch.randn(2, 3)
    save(model, tmp_path / "model")
    for each in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model", recompute=wanted), model):
        assert repeated(each, x) == [f"{call}_{node}" for call in expected.split() for node in "ab"]


@pytest.mark.parametrize("name", ["cnn", "branching"])
def test_recompute_when_compiled(name):
    plain, model = make(name), make(name, recompute=RECOMPUTED[name])
    torch.compiler.reset()
    graphs = []

    def backend(graph, given):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, given)

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for each in (model, plain):  # so that spectral norm's estimate is far off, and each of its steps shows
        torch.manual_seed(0)
        scramble(each)
    assert_close(gradients(model, *inputs(name), call=compiled), gradients(plain, *inputs(name)), rtol=1e-4, atol=1e-5)
    assert_close(model.state_dict(), plain.state_dict())
    stretches = 2 if torch.__version__ >= "2.10" else {"cnn": 0, "branching": 1}[name]  # those without buffers
    assert graphs[0].count("tag_activation_checkpoint(") == stretches


def test_recompute_when_a_stretch_breaks_the_graph():
    plain, model, given = make("branching"), make("branching", recompute=RECOMPUTED["branching"]), inputs("branching")
    model["encoder_norm"].register_forward_hook(lambda *_: torch._dynamo.graph_break())
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager")
    assert_close(gradients(model, *given, call=compiled), gradients(plain, *given), rtol=1e-4, atol=1e-5)
    assert_close(model.state_dict(), plain.state_dict())


def test_recompute_under_the_other_tools():
    plain, model, given = make("branching"), make("branching", recompute=["encoder", "head"]), inputs("branching")
    other = make("branching", initialization_seed=1).eval()
    expected = gradients(copy.deepcopy(other), *given)
    state = other.state_dict(keep_vars=True)
    swapped = gradients(other, *given, call=lambda *x: torch.func.functional_call(model.eval(), state, x))
    assert_close(swapped, expected)
    assert_close(*(torch.func.grad(lambda x, m=m: loss_of(m.eval()(x, given[1])))(given[0]) for m in (model, plain)))
    assert_close(torch.fx.symbolic_trace(model)(*given), plain(*given))


def test_an_error_in_a_stretch_names_its_node():
    with pytest.raises(IndexError) as caught:
        make("gpt", recompute="embed")(torch.tensor([[99]]))
    assert caught.value.__notes__[0].startswith("while running embed (embedding), line 2")


@pytest.mark.parametrize(
    ("wanted", "code", "text"),
    [("haed", "E_NAME", "head"), (3, "E_ARGUMENT", "not 3"), (True, "E_ARGUMENT", 'recompute=["head"]')],
)
def test_wrong_recompute(wanted, code, text):
    error = raised(network, 'linear(2, name="head")', ("B", 2), recompute=wanted)
    assert error.code == code and text in str(error)


@pytest.mark.parametrize("name", NAMES)
def test_materialize_gives_what_build_gives(name, trunk):
    model, state = make(name, trunk, device="meta"), torch.get_rng_state()
    assert materialize(model, "cpu", initialization_seed=0) is model and torch.get_rng_state().equal(state)
    assert_same(model, built := make(name, trunk))
    assert_close(model(*inputs(name)), built(*inputs(name)), rtol=0, atol=0)
    assert "has values already" in str(raised(materialize, model, "cpu"))


def test_materialize_with_a_tie_to_a_later_node_under_spectral_norm():
    source = 'linear(4, spectral_norm=True, tie={"weight": "b.weight"}); linear(4, name="b", init={"weight": normal()})'
    model = materialize(network(source, ("B", 4), device="meta"), "cpu", initialization_seed=1)
    assert_same(model, network(source, ("B", 4), initialization_seed=1))


def test_materialize_reaches_plain_tensors_and_refuses_what_it_cannot_fill(registry):
    @registry.operator("ramped", summary="Scale each feature by its position.", shape="x[B, D] -> out[B, D]")
    class Ramped(nn.Module):
        def __init__(self, D):
            super().__init__()
            self.ramp = torch.arange(D)

        def forward(self, x):
            return x * self.ramp

    model = materialize(network("ramped()", ("B", 3), registry=registry, device="meta"), "cpu")
    assert model(torch.ones(1, 3)).tolist() == [[0, 1, 2]]
    inside, beside = make("gpt", device="meta"), make("gpt", device="meta")
    inside["head"].bias = beside.probe = nn.Parameter(torch.empty(21, device="meta"))
    for changed in (inside, beside):
        assert raised(materialize, changed, "cpu").code == "E_INTEGRITY"
        assert all(parameter.is_meta for parameter in changed.parameters())


def names_in(model, group):
    return {name for name, p in model.named_parameters() if any(p is other for other in group["params"])}


def test_param_groups_are_timms(trunk):
    from timm.optim import param_groups_weight_decay

    for model in (make(name, trunk) for name in NAMES):
        ours, theirs = model.param_groups(weight_decay=0.05), param_groups_weight_decay(model, 0.05)
        assert sum(len(group["params"]) for group in ours) == sum(p.requires_grad for p in model.parameters())
        assert {g["weight_decay"]: names_in(model, g) for g in ours} == {
            g["weight_decay"]: names_in(model, g) for g in theirs
        }


def test_tokens_bias_tables_and_what_a_module_lists_do_not_decay():
    source = "attention(2, relative_position_bias=True, spatial_shape=(2, 2)); cls_token(); pos_embed(5); linear(1)"
    model = network(source, ("B", 4, 8))
    model["n0"].no_weight_decay = lambda: {"[qkv]_proj.weight"}
    decayed = names_in(model, model.param_groups(weight_decay=0.1)[0])
    assert decayed == {"nodes.n_n0.o_proj.weight", "nodes.n_n2.weight", "nodes.n_n3.weight"}
    for wrong in (-1, "0.1", None, float("nan")):
        assert raised(model.param_groups, wrong).code == "E_ARGUMENT"
