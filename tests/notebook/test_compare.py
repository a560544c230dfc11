"""`compare`, on plans, models, traces and runs."""

import html
import re

import pytest
import torch
from support.modules import Lambda
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hndl import HNDLError, analyze, resolve
from hndl.notebook import compare
from hndl.torch import fit, network, trace

SHAPE = ("B", 1, 8, 8)
SOURCE = "conv(4, 3); relu(); flatten(); linear(3)"
X = torch.randn(40, 1, 8, 8, generator=torch.Generator().manual_seed(0))
Y = X.flatten(1)[:, :3].argmax(1)


def module(width=4, activation=nn.ReLU):
    return nn.Sequential(nn.Conv2d(1, width, 3), activation(), nn.Flatten(), nn.Linear(36 * width, 3))


def trained(model, **options):
    return fit(model, (X, Y), (X, Y), loss="cross_entropy", metrics="accuracy", progress=False, **options)


def test_each_kind_of_one_network_has_pytorchs_figures_and_no_differences():
    result = compare(
        plan=resolve(SOURCE, SHAPE),
        model=network(SOURCE, SHAPE, device="cpu"),
        trace=trace(module(), SHAPE),
        run=trained(module()),
        run_of_a_config=trained(network(SOURCE, SHAPE, device="cpu")),
        batch_size=5,
    )
    with FlopCounterMode(display=False) as counter:
        module()(X[:5])
    assert set(result.figures["macs"].values()) == {counter.get_total_flops() // 2}
    assert set(result.figures["parameters"].values()) == {sum(each.numel() for each in module().parameters())}
    memory = resolve(SOURCE, SHAPE).memory(B=5).peak
    assert list(result.figures["training_memory"].values()) == pytest.approx([memory] * 5, rel=0.05)
    assert list(result.differences.values()) == [[]] * 4
    assert "parameters" not in result.best


def test_the_layers_that_differ():
    wider = SOURCE.replace("conv(4, 3); relu()", "conv(8, 3); gelu()")
    of_plans = compare(a=resolve(SOURCE, SHAPE), b=resolve(wider, SHAPE)).differences["b"]
    assert of_plans == ["- n1 relu()", "~ n0 conv: out_channels 4 → 8", "+ n1 gelu()"]
    of_traces = compare(a=trace(module(), SHAPE), b=trace(module(8, nn.GELU), SHAPE)).differences["b"]
    assert of_traces == [
        "~ 0 Conv2d: out_channels 4 → 8",
        "- 1 ReLU()",
        "+ 1 GELU(approximate='none')",
        "~ 3 Linear: in_features 144 → 288",
    ]
    mixed = compare(a=resolve(SOURCE, SHAPE), b=trace(module(4, nn.GELU), SHAPE)).differences["b"]
    assert mixed == ["- n1 relu()", "+ 1 GELU(approximate='none')"]


def test_traces_that_differ_only_in_wiring_heads_or_input():
    def block(forward):
        return trace(Lambda(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), ("B", 4))

    def attention(heads):
        return trace(nn.TransformerEncoderLayer(8, heads, 8, batch_first=True), ("B", 5, 8))

    rewired = compare(a=block(lambda m, x: m.b(m.a(x)) + x), b=block(lambda m, x: m.b(h := m.a(x)) + h))
    assert rewired.differences["b"] == ["~ add add: from b, the input → b, a"]
    assert "num_heads 1 → 4" in compare(a=attention(1), b=attention(4)).differences["b"][0]
    resized = compare(a=trace(module()[0], SHAPE), b=trace(module()[0], ("B", 1, 9, 9)))
    assert resized.differences["b"] == ["~ input [B, 1, 8, 8] → [B, 1, 9, 9]"]


def test_different_losses_have_no_best():
    regression = fit(module(), (X, X[:, 0, 0, :3]), loss="mse", progress=False)
    result = compare(a=trained(module()), b=regression)
    assert "loss" not in result.best and "different losses" in repr(result)


def test_the_best_run_is_marked_and_the_curves_are_overlaid():
    torch.manual_seed(0)
    runs = {"slow": trained(module(), epochs=6, lr=1e-5), "fast": trained(module(), epochs=9, lr=0.02)}
    result = compare(**runs, untrained=resolve(SOURCE, SHAPE))
    best = min(runs["fast"].history["validation_loss"])
    assert result.figures["validation_loss"]["fast"] == best
    assert result.figures["validation_loss"]["untrained"] is None
    assert result.best["validation_loss"] == result.best["validation_accuracy"] == "fast"
    assert re.search(rf"Best validation loss +[\d.]+ +{best:#.3g} \*", repr(result))
    chart = re.search("<svg.*?</svg>", result._repr_mimebundle_()["text/html"])[0]
    assert [path.count("L") + 1 for path in re.findall(r'd="([^"]*)"[^>]*stroke-width="2"', chart)] == [6, 9]
    assert f"best {best:#.3g}, epoch 9" in chart


def test_a_free_axis_of_a_run_has_the_size_of_its_data():
    run = trained(network("conv(4, 3); global_avg_pool(); linear(3)", ("B", 1, "H", "W"), device="cpu"))
    assert compare(run=run).figures["macs"] == {"run": 4 * 9 * 6 * 6 + 4 * 3}


def test_latency_runs_each_in_eval_mode_at_the_batch_size_and_changes_nothing():
    model = network("conv(4, 3); batch_norm(); dropout()", SHAPE, device="cpu")
    calls = []

    def note(part, args):
        if type(args[0]) is torch.Tensor and not args[0].is_meta:  # the estimates run copies, without values
            calls.append((part.training, len(args[0])))

    model.register_forward_pre_hook(note)
    on_meta = trace(module().to("meta"), SHAPE)
    state = torch.get_rng_state()
    result = compare(model=model, plan=resolve(SOURCE, SHAPE), meta=on_meta, latency=True, batch_size=3)
    assert [value is None for value in result.figures["latency"].values()] == [False, False, True]
    assert set(calls) == {(False, 3)}
    assert model.training and model[1].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), state)
    assert "latency" not in compare(model).figures


def test_items_are_called_after_their_variables(notebook):
    notebook.variables.update(compare=compare, small=resolve(SOURCE, SHAPE), plans=[resolve(SOURCE, SHAPE)])
    assert list(notebook.ok("result = compare(small, plans[0])").variables["result"].figures["macs"]) == ["small", "#2"]


def test_names_stay_text():
    name = "<img src=x onerror=alert(1)>"
    run = fit(module(), (X, Y), loss="cross_entropy", metrics={name: lambda out, y: 0.5}, progress=False)
    page = compare(**{name: run, "other": run})._repr_mimebundle_()["text/html"]
    assert name not in page and html.escape(name) in page


@pytest.mark.parametrize(
    "items, said",
    [
        ((), "nothing to compare"),
        ((module(),), "pass trace(module"),
        (([resolve(SOURCE, SHAPE)],), "compare(*items)"),
        ((analyze("linear()", input_shape=("B", 4)),), "#1 does not fit"),
        ((trace(module(), ("B", 1, 9, 9)),), "#1 does not fit"),
    ],
)
def test_what_cannot_be_compared(items, said):
    with pytest.raises(HNDLError, match=re.escape(said)):
        compare(*items)
