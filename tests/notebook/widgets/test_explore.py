import threading
from pathlib import Path

import pytest
import torch
from support.shell import new_notebook
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hndl import HNDLError, Registry, ResolvedPlan, ops, resolve, resolve_callable
from hndl.notebook import explore
from hndl.torch import network

CNN = """width, depth = 8, 2  # these two move
hidden = 2 * width
for _ in range(depth):
    conv(width, 3, padding=1); relu()
flatten()
linear(hidden)"""
UNET = "top = conv(4, 3, padding=1)\nmax_pool(4)\nconcat(top, upsample(4))\nconv(kernel_size=1)"


def send(widget, kind, key, text):
    widget._receive({"kind": kind, "key": key, "text": text}, [])
    return widget._view


def test_costs_are_those_of_the_same_network_in_pytorch():
    widget = explore(CNN, ("B", 3, 8, 8))
    assert widget.constants == {"width": 8, "depth": 2}
    widget.constants = {"width": 5}
    widget.constants = {"depth": 3}
    widget.input_shape = ("B", 3, 6, 10)
    widget.sizes = {"B": 4}
    convs = [nn.Conv2d(channels, 5, 3, padding=1) for channels in (3, 5, 5)]
    by_hand = nn.Sequential(*convs, nn.Flatten(), nn.Linear(300, 10))
    with FlopCounterMode(display=False) as counter:
        by_hand(torch.zeros(4, 3, 6, 10))
    assert widget.profile.parameters == sum(p.numel() for p in by_hand.parameters())
    assert widget.profile.macs == counter.get_total_flops() // 2
    assert widget.code == CNN.replace("8, 2", "5, 3")
    widget.reset()
    assert widget.plan == resolve(CNN, ("B", 3, 8, 8)) and widget.sizes == {"B": 1}


def test_no_weights_are_allocated_and_the_change_is_from_the_start():
    widget = explore("width = 1000\nlinear(width, bias=False)", ("B", 10**6))
    widget.constants = {"width": 4000}
    assert "Parameters 4,000,000,000 (×4.0)" in str(widget)
    widget.constants = {"width": 750}
    assert "Parameters 750,000,000 (−25%)" in str(widget)


def test_a_value_that_does_not_fit_shows_why_and_can_be_taken_back():
    widget = explore(UNET, ("B", 3, 32, 32), ("B", 2, 32, 32))
    view = send(widget, "axis", "x: height, width", "30")
    assert widget.plan is None and widget.profile is None and widget.diagnostics[0].code == "E_CONSTRAINT"
    assert "the nearest larger input that fits is [B, 3, 32, 32]" in view["html"]
    send(widget, "axis", "x: height, width", "48")
    assert widget.plan.output_shape == ("B", 2, 48, 48)


def test_free_axes_are_costed_at_a_size_that_must_meet_the_conditions():
    widget = explore(UNET, ("B", 3, "H", "W"), ("B", 2, "H", "W"))
    widget.sizes = {"H": 8, "W": 12}
    assert widget.profile.macs == 8 * 12 * (4 * 27 + 2 * 8)
    widget.sizes = {"H": 9}
    assert "H % 4 == 0" in widget.diagnostics[0].message


def test_the_cell_builds_the_chosen_network(tmp_path):
    with new_notebook(tmp_path) as notebook:
        notebook.ok("""import hndl, torch
mine = hndl.Registry.builtins()
@mine.operator("same", summary="Pass on.", shape="x[B, ...] -> out[B, ...]")
class Same(torch.nn.Identity): pass
vocabulary, width = 50, 16""")
        ports = "-i ids=B,9:int64 -i mask=B,9:bool -o y"
        notebook.ok(f"""%%hndl first {ports} --dtype bfloat16 --registry mine --use vocabulary width
width = 2 * 2
embedding(ids, vocabulary, width); same()
y = pool_tokens(mask=mask)""")
        notebook.ok("widget = hndl.notebook.explore(first); widget.constants = {'width': 6}")
        widget = notebook.variables["widget"]
        send(widget, "axis", "ids, mask: length", "12")
        model = notebook.ok(widget.cell).variables["first"]
    assert widget.constants == {"vocabulary": 50, "width": 6} and model.plan == widget.plan
    output = model(torch.zeros(2, 12, dtype=torch.int64), torch.ones(2, 12, dtype=torch.bool))
    assert (output.shape, output.dtype) == ((2, 6), torch.bfloat16)


def test_a_plan_without_source_has_its_sizes_inferred_again():
    plan = resolve_callable(lambda x: ops.linear(ops.flatten(ops.conv(x, 2, 3)), 5, name="head"), ("B", 1, 6, 6))
    widget = explore(plan)
    widget.input_shape = ("B", 1, 8, 8)
    assert widget.plan["head"].args["in_features"] == 72


@pytest.mark.parametrize("alias", [alias for alias in Registry.builtins() if alias != "pretrained"])
def test_any_plan_can_be_spelled_out(alias):
    from hndl.notebook.widgets.explore.plan_source import config_for
    from hndl.notebook.widgets.explore.ports import Ports

    for example in Registry.builtins()[alias].examples:
        plan = resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype)
        restored = ResolvedPlan.from_json(plan.to_json())
        assert resolve(f"{Ports(restored).magic()}\n{config_for(restored)}") == plan


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [("constants", {"widht": 4}, "E_NAME"), ("constants", {"width": set()}, "E_ARGUMENT"),
     ("constants", 4, "E_ARGUMENT"),
     ("sizes", {"B": 0}, "E_ARGUMENT"), ("input_shape", ("B", 3, 8), "E_ARGUMENT"), ("input_shape", 7, "E_ARGUMENT"),
     ("input_shape", ("B", 3, 8, -1), "E_ARGUMENT"), ("input_shape", ("N", 3, 8, 8), "E_ARGUMENT")],
)  # fmt: skip
def test_a_wrong_assignment_changes_nothing(name, value, code):
    widget = explore(CNN, ("B", 3, 8, 8))
    cell = widget.cell
    with pytest.raises(HNDLError) as caught:
        setattr(widget, name, value)
    assert caught.value.code == code and widget.cell == cell


@pytest.mark.parametrize(
    "text", ["", "__import__('os').getcwd()", "1 +", "{1}", "1e999", "'<b>' ; relu()", "'<b>'", "None"]
)
def test_what_is_typed_into_a_control_is_a_value_or_is_refused_as_text(text):
    widget = explore(CNN, ("B", 3, 8, 8))
    view = send(widget, "constant", "width", text)
    assert "hndl-error" in view["html"] and "<b>'" not in view["html"]
    assert "hndl-error" not in send(widget, "constant", "width", "4")["html"]


@pytest.mark.parametrize("seeds", [False, True])
def test_moving_a_control_from_another_thread_does_not_rewind_the_random_state(seeds):
    registry, building, drawn = Registry.builtins(), threading.Event(), threading.Event()

    @registry.operator("slow", summary="Wait.", shape="x[B, D] -> out[B, D]")
    class Slow(nn.Identity):
        def __init__(self, D):
            super().__init__()
            if D == 5:
                building.set()
                drawn.wait(30)
                if seeds:
                    torch.manual_seed(9)

    widget = explore("width = 4\nlinear(width); slow()", ("B", 2), registry=registry)
    thread = threading.Thread(target=send, args=(widget, "constant", "width", "5"))
    thread.start()
    assert building.wait(30)
    torch.rand(1)
    state = torch.get_rng_state()
    drawn.set()
    thread.join()
    assert torch.equal(state, torch.get_rng_state()) and widget.plan


def test_a_files_header_is_kept(tmp_path):
    (path := tmp_path / "my net.hndl").write_text("# hndl: -i B,4 --seed 0 --device cpu\nlinear(2)")
    assert explore(path).cell == "%%hndl model -i B,4 --device cpu --seed 0\nlinear(2)"
    assert [d.code for d in explore("# hndl: -i B,4 -o B,3:float16\nlinear()").diagnostics] == ["E_DTYPE"]


def test_a_cast_model_is_costed_and_shown_in_its_dtype():
    model = network("linear(256); relu(); linear()", ("B", 128), ("B", 10)).bfloat16()
    widget = explore(model)
    widget.reset()
    widget.sizes = {"B": 2}
    assert widget.profile.parameter_bytes == sum(p.nbytes for p in model.parameters()) == 71_188
    assert "69.5 KiB in bfloat16" in model._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize(
    ("given", "remedy"),
    [("nets/a.hndl", 'explore(Path("nets/a.hndl"))'), (Path("m.safetensors"), 'load("m.safetensors")'),
     ("hf://a/b", 'pretrained("hf://a/b")'), (Path("."), 'pretrained(".")'), (nn.ReLU(), "not the ReLU"),
     (lambda x: x, "resolve_callable")],
)  # fmt: skip
def test_what_is_no_config_gets_the_call_that_takes_it(given, remedy):
    with pytest.raises(HNDLError) as caught:
        explore(given)
    assert caught.value.code == "E_ARGUMENT" and remedy in str(caught.value)
