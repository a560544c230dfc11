"""Checks that the tests of the sequence operators share."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from hndl import HNDLError, resolve
from hndl.testing import example_inputs
from hndl.torch import network

TOKENS = ("B", "T", 16)
MASKED = {"x": TOKENS, "mask": ("B", "T")}
MASKS = [[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1], [0, 7, 0, 0, 3, 2, 0], [0] * 7]


def built(source, shape=TOKENS, device="cpu", **options):
    """A model whose norms and biases are no longer ones and zeros."""
    model = network(source, shape, device=device, **options).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def assert_same_function(ours, theirs, inputs, parameters, tolerance=1e-4):
    """Equal outputs, and equal gradients for the inputs and every parameter."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    leaves = [*(x for x in inputs if x.requires_grad), *parameters]
    mine, other = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(mine, other, rtol=tolerance, atol=tolerance)
    seed = torch.randn_like(mine)
    gradients = [torch.autograd.grad(out, leaves, seed) for out in (mine, other)]
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


def assert_matches(module, twin, translate, inputs, call=lambda twin, *inputs: twin(*inputs), tolerance=1e-4):
    """Run `twin` on `translate(parameters of module)`, so that both have gradients in the same terms."""
    twin, own = twin.to(inputs[0].device).eval(), dict(module.named_parameters())
    weights = translate(own)
    assert {name: w.shape for name, w in weights.items()} == {name: p.shape for name, p in twin.named_parameters()}

    def run(*args, **kwargs):
        return torch.func.functional_call(twin, weights, args, kwargs)

    assert_same_function(module, lambda *inputs: call(run, *inputs), inputs, own.values(), tolerance)


def renamed(parameters, names):
    """The parameters that start with a key of `names`, with its value in the key's place."""
    return {
        new + name[len(old) :]: p
        for name, p in parameters.items()
        for old, new in names.items()
        if name.startswith(old)
    }


def packed(parameters, ours="", theirs=""):
    """Our attention's parameters as those of `nn.MultiheadAttention`."""
    return renamed(parameters, {f"{ours}o_proj": f"{theirs}out_proj"}) | {
        f"{theirs}in_proj_{kind}": torch.cat([parameters[f"{ours}{part}_proj.{kind}"] for part in "qkv"])
        for kind in ("weight", "bias")
        if f"{ours}q_proj.{kind}" in parameters
    }


def hidden_scores(length, device, window=None):
    """The additive causal mask that transformers' layers take."""
    seen = torch.ones(length, length, device=device).tril().triu(1 - (window or length))
    return seen.log()[None, None]


def assert_matches_reference(model, inputs, tolerance=1e-4):
    reference = model.plan.registry[model.plan.nodes[0].op].reference(model["n0"])
    assert_same_function(model["n0"], reference, inputs, list(model.parameters()), tolerance)


def assert_causal(source, device):
    model, x = built(source, device=device), torch.randn(2, 11, 16, device=device)
    for cut in (1, 4, 6, 10):
        changed = torch.cat([x[:, :cut], 10 * torch.randn_like(x[:, cut:])], 1).requires_grad_()
        out = model(changed)
        torch.testing.assert_close(out[:, :cut], model(x)[:, :cut])
        (gradient,) = torch.autograd.grad(out[:, cut - 1].square().sum(), changed)
        assert not gradient[:, cut:].any() and gradient[:, 0].any()


def assert_padding_is_ignored(source, device):
    """`source` takes `mask=mask`. Padding holds NaN and infinity, on either side, in the middle and all over."""
    model = built(source, MASKED, device, input_dtype={"mask": "int64"})
    mask = torch.tensor(MASKS, device=device)
    real, x = mask != 0, torch.randn(*mask.shape, 16, device=device)
    x[~real] = torch.tensor([torch.nan, torch.inf] * 8, device=device)

    def unpadded(x):
        out = torch.zeros_like(x)
        for row in range(len(x) - 1):
            out[row, real[row]] = model["n0"](x[row, real[row]][None])[0]
        return out

    assert_same_function(lambda x: model(x, mask), unpadded, [x], list(model.parameters()))


def assert_traces(source, shape=TOKENS):
    """One export serves every length, and `torch.compile` finds one graph."""
    model = built(source, shape)
    names = {port.shape[1] for port in model.plan.inputs}
    dims = {name: torch.export.Dim(name, max=2**20) for name in names}

    def inputs(length):
        sizes = {name: length + n for n, name in enumerate(sorted(names))}
        return tuple(example_inputs(model.plan, B=2, **sizes).values())

    free = tuple({1: dims[port.shape[1]]} for port in model.plan.inputs)
    exported = torch.export.export(model, inputs(9), dynamic_shapes=free, strict=False).module()
    for given in map(inputs, (2, 14)):
        torch.testing.assert_close(exported(*given), model(*given), rtol=1e-4, atol=1e-4)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(*given), model(*given))


def assert_cost_is_real(source):
    model = built(source)
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 11, 16))
    assert model.plan.profile(T=11).macs == counter.get_total_flops() // 2


def assert_refused(source, shape, code, *texts, **options):
    with pytest.raises(HNDLError) as caught:
        resolve(source, shape, **options)
    assert caught.value.code == code and len(caught.value.diagnostics) == 1
    for text in texts:
        assert text in str(caught.value)
