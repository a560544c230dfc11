"""After an edit each layer keeps its own weights, or the report says that it may not have."""

import pickle
import random
from dataclasses import dataclass, replace

import pytest
import torch

from hndl import gallery, resolve
from hndl.torch import build, copy_weights, network

X = ("B", 8)
STATELESS = ("relu()", "gelu()", "tanh()", "silu()", "dropout(0.1)", "scale(2.0)")


@dataclass(frozen=True)
class Layer:
    """A call, with a number that follows it through the edits if it has state."""

    call: str
    tag: int = 0


def marked(model, tags):
    """Fill each layer's state with its tag, so that the values tell where they came from."""
    for module, tag in zip(model.nodes.values(), tags, strict=True):
        for tensor in module.state_dict().values():
            tensor.fill_(tag)
    return model


def origins(model):
    """For each node, the tags that its state holds. A model that was just built is marked with 0."""
    return [{int(tensor.flatten()[0]) for tensor in module.state_dict().values()} for module in model.nodes.values()]


def carried(old_source, new_source, *shapes):
    """For each layer with state in the new model, the rank from 1 of the one whose weights it took, and the report."""
    old, new = (network(source, *shapes or [X]) for source in (old_source, new_source))
    ranks = iter(range(1, 10_000))
    marked(old, [next(ranks) if module.state_dict() else 0 for module in old.nodes.values()])
    report = copy_weights(marked(new, [0] * len(new.nodes)), old)
    return [max(tags) for tags in origins(new) if tags], report


def written(layers, style):
    if style == "one line":
        return "; ".join(layer.call for layer in layers)
    if style == "a line a call":
        return "\n".join(layer.call for layer in layers)
    return "".join(("\n" if layer.tag else "; ") + layer.call for layer in layers).lstrip("; ")


def random_layers(rng, calls):
    layers = []
    for tag, call in enumerate(calls, 1):
        layers += [Layer(call, tag), Layer(rng.choice(STATELESS[: rng.choice([1, 6])]))]
    return layers


def edit_stateless(rng, layers, times):
    layers = list(layers)
    for _ in range(times):
        places = [place for place, layer in enumerate(layers) if not layer.tag]
        action = rng.choice(["change", "change", "insert", "remove"]) if places else "insert"
        if action == "change":
            layers[rng.choice(places)] = Layer(rng.choice(STATELESS))
        elif action == "insert":
            layers.insert(rng.randint(0, len(layers)), Layer(rng.choice(STATELESS)))
        else:
            del layers[rng.choice(places)]
    return layers


def after_edit(rng, old_layers, new_layers):
    style = rng.choice(["one line", "a line a call", "a line a layer"])
    old = marked(network(written(old_layers, style), X), [layer.tag for layer in old_layers])
    new = marked(network(written(new_layers, style), X), [0] * len(new_layers))
    return old, new, copy_weights(new, old)


@pytest.mark.parametrize("seed", range(8))
def test_no_edit_between_the_layers_moves_a_weight(seed):
    rng = random.Random(seed)
    for _ in range(25):
        kinds = rng.choice([["linear(8)"], ["linear(8)", "layer_norm()"], ["linear(8)", "linear(4)", "batch_norm()"]])
        layers = random_layers(rng, rng.choices(kinds, k=rng.randint(2, 10)))
        edited = edit_stateless(rng, layers, rng.randint(1, 8))
        old, new, report = after_edit(rng, layers, edited)
        assert origins(new) == [{layer.tag} if layer.tag else set() for layer in edited], new.plan.source
        assert (report.fresh, report.dropped, report.moved) == ({}, (), {})
        changed = {(change.new or change.old).op for change in old.plan.diff(new.plan)}
        assert not changed & {"linear", "layer_norm", "batch_norm"}, new.plan.source


@pytest.mark.parametrize("seed", range(8))
def test_a_layer_keeps_its_weights_when_another_is_added_removed_or_resized(seed):
    rng = random.Random(seed)
    for _ in range(25):
        *widths, spare = rng.sample(range(9, 60), rng.randint(4, 9))
        layers = random_layers(rng, [f"linear({width})" for width in widths])
        edited = edit_stateless(rng, layers, rng.randint(0, 4))
        place = rng.choice([place for place, layer in enumerate(edited) if layer.tag])
        action = rng.choice(["add", "remove", "resize"])
        if action == "add":
            edited.insert(place, Layer(f"linear({spare})", tag=99))
        elif action == "remove":
            del edited[place]
        else:
            edited[place] = replace(edited[place], call=f"linear({spare})")
        _, new, _ = after_edit(rng, layers, edited)
        for layer, module in zip(edited, new.nodes.values()):
            if layer.tag:  # a bias fits as long as its own layer's width is the same
                assert module.bias[0] == (0 if layer.call == f"linear({spare})" else layer.tag), new.plan.source


@pytest.mark.parametrize("seed", range(8))
def test_a_wrong_match_among_like_layers_is_always_called_doubtful(seed):
    rng = random.Random(seed)
    for _ in range(25):
        layers = random_layers(rng, ["linear(8)"] * rng.randint(2, 7))
        edited = list(layers)
        place = 2 * rng.randrange(len(layers) // 2)
        if rng.random() < 0.5:
            edited[place:place] = [Layer("linear(8)", tag=99), Layer(rng.choice(STATELESS))]
        else:
            del edited[place : place + 2]
        _, new, report = after_edit(rng, layers, edited)
        for layer, node, tags in zip(edited, new.plan.nodes, origins(new)):
            if tags - {layer.tag, 0}:
                assert node.id in report.doubtful, new.plan.source


@dataclass
class Case:
    old: str
    new: str
    origins: list
    moved: int = 0
    doubtful: int = 0


BLOCK = "def f(h, width=8):\n    linear(width, name='fc'); relu(); linear(8)\n"
TWO_HEADS = ("B", 8), {"mu": None, "logvar": None}
CASES = {
    "other activations": Case(
        "linear(8); relu()\n" * 4 + "linear(2)",
        "linear(8); gelu()\n" * 3 + "linear(8); relu()\nlinear(2)",
        [1, 2, 3, 4, 5],
    ),
    "a line removed": Case(
        "linear(8); relu()\nlinear(8); tanh()\nlinear(8); gelu()",
        "linear(8); relu()\nlinear(8); gelu()",
        [1, 3],
        moved=1,
    ),
    "told apart by comments": Case(
        "linear(8)  # encoder\nlinear(8)  # bridge\nlinear(8)  # decoder\nlinear(8)",
        "linear(8)  # encoder\nlinear(8)  # decoder\nlinear(8)",
        [1, 3, 4],
        moved=2,
    ),
    "one more like it": Case(
        "linear(8); relu()\n" * 4,
        "linear(8); relu()\n" * 5,
        [1, 2, 3, 4, 0],
        doubtful=4,
    ),
    "all widths doubled": Case(
        "linear(16); linear(32); linear(64); linear(128)",
        "linear(32); linear(64); linear(128); linear(256)",
        [0, 0, 0, 0],
    ),
    "a pass removed": Case(
        "for w in (9, 17, 30): linear(w)",
        "for w in (17, 30): linear(w)",
        [2, 3],
        moved=2,
    ),
    "named blocks swapped": Case(
        BLOCK + "f(name='a'); f(name='b')",
        BLOCK + "f(name='b'); f(name='a')",
        [3, 4, 1, 2],
        moved=2,
    ),
    "a block before others with counted names": Case(
        BLOCK + "f()\nf(width=5)",
        BLOCK + "f(width=3)\nf()\nf(width=5)",
        [0, 0, 1, 2, 3, 4],
        moved=4,
    ),
    "a new name after a known one": Case(
        "linear(8, name='a'); linear(8, name='b')",
        "linear(8, name='b'); linear(8, name='c')",
        [2, 0],
    ),
    "branches swapped in the source": Case(
        "a = linear(x, 8)\nb = linear(x, 8)\nconcat(a, b)",
        "b = linear(x, 8)\na = linear(x, 8)\nconcat(a, b)",
        [2, 1],
        moved=2,
    ),
    "operands swapped": Case(
        "a = linear(x, 8)\nb = linear(x, 8)\nadd(a, b)",
        "a = linear(x, 8)\nb = linear(x, 8)\nadd(b, a)",
        [1, 2],
    ),
    "a skip moved": Case(
        "h = linear(8)\nlinear(8)\nlinear(8)\nadd(h, relu())",
        "linear(8)\nh = linear(8)\nlinear(8)\nadd(h, relu())",
        [1, 2, 3],
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_which_layer_takes_which_weights(case):
    found, report = carried(case.old, case.new)
    assert (found, len(report.moved), len(report.doubtful)) == (case.origins, case.moved, case.doubtful)


def test_two_heads_keep_their_weights_when_their_lines_are_swapped():
    lines = ["mu = linear(x, 4)", "logvar = linear(x, 4)"]
    assert carried("\n".join(lines), "\n".join(lines[::-1]), *TWO_HEADS)[0] == [2, 1]


def test_a_deeper_stage_of_resnet_50_leaves_the_other_layers_paired():
    source = gallery.source("resnet50")
    old = resolve(source)
    new = resolve(source.replace("(256, 6, 2)", "(256, 23, 2)").replace("relu(", "gelu("))
    with_state = [change for change in old.diff(new) if (change.new or change.old).op not in ("relu", "gelu", "add")]
    assert [change.kind for change in with_state] == ["added"] * 17 * 6


def test_a_loop_that_grows_by_thousands_keeps_its_first_passes_and_the_head():
    old, new = (resolve(f"for _ in range({passes}): linear(8)\nlinear(2)", X) for passes in (3, 3000))
    assert [change.new.id for change in old.diff(new)] == [f"n{index}" for index in range(3, 3000)]
    assert len(new.diff(old)) == 2997


def test_the_report_prints_as_a_summary_and_pickles():
    _, report = carried("linear(8)\nlinear(3)\nlinear(5)", "layer_norm()\nlinear(8)\nlinear(3)")
    assert str(pickle.loads(pickle.dumps(report))) == (
        "Kept 4 of 6 tensors from the previous model.\n"
        "Not kept: n0.weight (new) and n0.bias (new).\n"
        "No longer used: n2.weight and n2.bias of the previous model.\n"
        "Moved with their layers: the weights of n1 (from n0) and n2 (from n1)."
    )


def test_a_cell_says_when_the_match_is_in_doubt(notebook):
    notebook.ok("%%hndl net -i B,8\n" + "linear(8); relu()\n" * 3)
    notebook.ok("%%hndl net -i B,8 --keep-weights --quiet\n" + "linear(8); relu()\n" * 2)
    assert "In doubt: n0 and n2 may have another layer's weights" in notebook.shown


def test_a_compiled_model_gives_its_weights():
    old = network("linear(2)", X)
    new = build(old.plan)
    copy_weights(new, torch.compile(old))
    assert torch.equal(new[0].weight, old[0].weight)
