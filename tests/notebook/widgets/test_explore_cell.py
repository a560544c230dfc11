"""The cell that `explore` hands over: its name, its flags, and the numbers that are written in it."""

import copy
import random

import pytest
import torch
from support.shell import new_notebook
from torch import nn

from hndl import HNDLError, gallery, resolve
from hndl.notebook import explore

SETUP = """import copy, hndl, torch, types
from hndl.notebook import explore
holder = types.SimpleNamespace(registry=hndl.Registry.builtins())
width, depth = 8, 2"""
BODY = "for _ in range(depth):\n    linear(width); relu()\nlinear(3)"


@pytest.fixture
def notebook(tmp_path):
    with new_notebook(tmp_path) as opened:
        yield opened.ok(SETUP)


def magic(widget):
    return widget.cell.split("\n")[0]


def same_state(one, other):
    mine, theirs = one.state_dict(), other.state_dict()
    return mine.keys() == theirs.keys() and all(
        mine[key].dtype == theirs[key].dtype and mine[key].equal(theirs[key]) for key in mine
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_flags_is_kept_and_builds_the_same_model(notebook, seed):
    chance = random.Random(seed)
    dtype = chance.choice(["float32", "bfloat16"])
    optional = [f"--dtype {dtype}", "--device cpu", "--registry holder.registry", "--keep-weights", "--quiet"]
    flags = ["-i B,4", "--use width depth", f"--seed {seed}", *chance.sample(optional, chance.randint(0, 5))]
    flags.append(f"-o B,3:{dtype}" if optional[0] in flags else "-o B,3")
    chance.shuffle(flags)
    first = notebook.ok(f"%%hndl net {' '.join(flags)}\n{BODY}").variables["net"]

    widget = explore(chance.choice([first, first.plan, copy.deepcopy(first), nn.DataParallel(first)]))

    assert magic(widget).startswith("%%hndl net ")
    assert sorted(magic(widget).split()[2:]) == sorted(" ".join(flags).split())
    del notebook.variables["net"]
    assert same_state(notebook.ok(widget.cell).variables["net"], first)


def test_cells_with_equal_plans_keep_their_own_flags(notebook):
    notebook.ok("%%hndl one -i B,4 --seed 1\nlinear(2)").ok("%%hndl two -i B,4 --device cpu\nlinear(2)")
    assert magic(explore(notebook.variables["one"])) == "%%hndl one -i B,4 --seed 1"
    assert magic(explore(notebook.variables["two"])) == "%%hndl two -i B,4 --device cpu"


def test_the_line_wins_over_a_header_in_the_cell(notebook):
    notebook.ok("%%hndl net --seed 7\n# hndl: other -i B,4 -o B,2:float32 --seed 1 --device cpu\nlinear()")
    assert magic(explore(notebook.variables["net"])) == "%%hndl net -i B,4 -o B,2:float32 --device cpu --seed 7"


def test_a_header_gives_the_name_and_the_switches():
    line = "%%hndl encoder -i B,4 --dtype float16 --seed 0 --keep-weights --quiet"
    assert magic(explore(f"{line}\nlinear(2)")) == line
    assert magic(explore(f"{line.replace('%%hndl', '# hndl:')}\nlinear(2)")) == line


def test_a_model_from_python_is_named_after_its_variable(notebook):
    notebook.ok('critic = hndl.torch.network("linear(2)", ("B", 4))\ncritic').ok("widget = explore(critic)")
    assert magic(notebook.variables["widget"]) == "%%hndl critic -i B,4"


def test_a_cast_replaces_the_dtypes_of_the_cell(notebook):
    net = notebook.ok("%%hndl net -i B,4 -o B,2:float32 --dtype float32\nlinear()").variables["net"]
    widget = explore(net.bfloat16())
    assert magic(widget) == "%%hndl net -i B,4 -o B,2 --dtype bfloat16" and widget.plan


def test_use_never_overrides_what_the_controls_show(notebook):
    widget = explore(notebook.ok(f"%%hndl net -i B,4 --use width depth\n{BODY}").variables["net"])
    widget.constants = {"width": 5}
    assert magic(widget) == "%%hndl net -i B,4 --use depth"
    notebook.ok("depth = 9")
    assert magic(widget) == "%%hndl net -i B,4"
    built = notebook.ok(widget.cell).variables["net"]
    assert [layer.out_features for layer in built if isinstance(layer, nn.Linear)] == [5, 5, 3]


def test_each_number_has_a_label_that_says_what_it_is():
    config = """width = 8
hidden = 2 * width
def stage(h, size=3):
    conv(h, width, size, padding=1, bias=False)
stage(5); stage(size=1)
for extra in (4, 6):
    conv(extra, kernel_size=(1, 3), init={"bias": 0})
for _ in range(2):
    dropout(0.25)
flatten(); linear(hidden); linear(64); linear(64)"""
    assert explore(config, ("B", 3, 16, 16)).numbers == {
        "line 3: hidden … * width": 2,
        "line 4: stage default size": 3,
        "line 5: conv padding": 1,
        "line 5: conv bias": False,
        "line 6: stage size": 5,
        "line 6: stage size (2)": 1,
        "line 7: for extra": (4, 6),
        "line 8: conv kernel_size": (1, 3),
        "line 9: range": 2,
        "line 10: dropout p": 0.25,
        "line 11: linear out_features": 64,
        "line 11: linear out_features (2)": 64,
    }


def test_random_moves_of_numbers_cost_what_pytorch_says():
    template = "conv({}, {}); relu()  # 3 × 3\nflatten()\nfor _ in range({}): linear({}, bias={})"
    values = [4, 3, 2, 64, True]
    widget = explore(template.format(*values), ("B", 2, 12, 12))
    labels = list(widget.numbers)
    chance = random.Random(0)
    for _ in range(25):
        place = chance.randrange(len(values))
        values[place] = chance.random() < 0.5 if place == 4 else chance.randint(1, 12)
        widget.numbers = {labels[place]: values[place]}

        channels, kernel, depth, width, bias = values
        sizes = [channels * (13 - kernel) ** 2, *[width] * depth]
        linears = [nn.Linear(before, after, bias) for before, after in zip(sizes, sizes[1:])]
        reference = nn.Sequential(nn.Conv2d(2, channels, kernel), nn.Flatten(), *linears)
        assert widget.code == template.format(*values)
        assert widget.profile.parameters == sum(parameter.numel() for parameter in reference.parameters())
        assert widget.plan.output_shape[1:] == reference(torch.zeros(1, 2, 12, 12)).shape[1:]
    widget.reset()
    assert list(widget.numbers.values()) == [4, 3, 2, 64, True]


@pytest.mark.parametrize("name", ["alexnet", "mobilenet_v2", "unet"])
def test_the_gallery_is_unchanged_by_setting_each_number_to_itself(name):
    widget = explore(gallery.source(name))
    before = widget.code
    widget.numbers = dict(widget.numbers)
    assert len(widget.numbers) > 10 and widget.code == before and widget.plan == resolve(gallery.source(name))


def test_a_wrong_label_names_the_nearest_and_changes_nothing():
    widget = explore("linear(64)", ("B", 4))
    with pytest.raises(HNDLError, match="line 2: linear out_features"):
        widget.numbers = {"line 2: linear out_feature": 8}
    assert widget.code == "linear(64)"


def test_refused_text_stays_in_its_control_until_it_is_corrected():
    widget = explore("width = 8\nlinear(width); linear(2)", ("B", 4))

    def enter(kind, key, text):
        widget._receive({"kind": kind, "key": key, "text": text}, [])
        return [control["value"] for control in widget._view["controls"] if control["refused"]]

    assert enter("constant", "width", "4x") == ["4x"]
    assert enter("number", "line 3: linear out_features", "5") == ["4x"]
    assert "4x is not a value for width" in widget._view["html"]
    assert enter("constant", "width", "4") == []
    assert widget.code == "width = 4\nlinear(width); linear(5)"


def test_the_registry_keeps_its_name_after_one_of_its_operators_is_redefined(notebook):
    definition = """@mine.operator("same", summary="Pass on.", shape="x[B, ...] -> out[B, ...]")
class Same(torch.nn.Identity): pass"""
    notebook.ok("mine = hndl.Registry.builtins()").ok(definition)
    notebook.ok('plan = hndl.resolve("same()", ("B", 4), registry=mine)').ok(definition)
    assert magic(explore(notebook.variables["plan"])) == "%%hndl model -i B,4 --registry mine"
