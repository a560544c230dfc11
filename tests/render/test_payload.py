"""The data that the JupyterLab extension draws from."""

import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch

from hndl import ResolvedPlan, analyze, ops, resolve, resolve_callable
from hndl.render import MIME_TYPE, to_bundle
from hndl.render import payload as data
from hndl.torch import network
from hndl.torch.describe import describe

IMAGE = ("B", 3, 32, 32)
CNN = 'conv(8, 3, trainable=False)\nfor _ in range(2):\n    max_pool(2)\nflatten()\nlinear(name="head")'


def stored(thing):
    return json.loads(thing._repr_mimebundle_()[MIME_TYPE]["network"])


def kind(found, index):
    fields = ("operator", "status", "arguments", "inputs", "outputs", "cost", "sizes", "parameters", "unlisted")
    return dict(zip(fields, found["kinds"][found["nodes"][index][1]]))


def reasons(found, index):
    """Each size of a node, with all the sentences behind it."""

    def history(step):
        text, _, causes = found["steps"][step]
        return {text}.union(*map(history, causes))

    return dict(zip(kind(found, index)["sizes"], map(history, found["nodes"][index][4]), strict=True))


def test_sizes_are_traced_to_their_sources():
    assert reasons(stored(resolve(CNN, IMAGE, ("B", 10))), 4) == {
        "out_features = 10": {"10 is the width of output_shape [B, 10]"},
        "output width = 10": {"10 is the width of output_shape [B, 10]"},
        "in_features = 392": {
            "8 is out_channels of conv (line 1)",
            *(f"32 is the {axis} of the input x [B, 3, 32, 32]" for axis in ("height", "width")),
            *(f"conv (line 1) gives the {axis} 30 = 32 - 3 + 1" for axis in ("height", "width")),
            *(f"max_pool (n1, line 3) gives the {axis} 15 = (30 - 2) // 2 + 1" for axis in ("height", "width")),
            *(f"max_pool (n2, line 3) gives the {axis} 7 = (15 - 2) // 2 + 1" for axis in ("height", "width")),
            "flatten (line 4) gives the width 392 = 8 × 7 × 7",
        },
    }


def test_a_size_that_a_sum_fixes_says_so():
    found = stored(resolve("h = linear(8); relu()\nlinear(); tanh()\nadd(h, dropout())", ("B", 4)))
    assert reasons(found, 2)["out_features = 8"] == {
        "8 is out_features of linear (line 1)",
        "add (line 3) needs the width 8, to match another input",
    }


def test_a_wrong_network_has_reasons_for_what_is_known_and_no_more():
    found = stored(analyze("linear(8)\nlinear()\nlinear(2)", ("B", 4)))
    assert reasons(found, 1) == {"in_features = 8": {"8 is out_features of linear (line 1)"}}
    assert list(reasons(found, 2)) == ["output width = 2"]  # the solver tries 64 for the open width
    assert kind(found, 1)["status"] != "resolved" and "64" not in json.dumps(found)


def random_config(rng):
    layers = ["conv({c}, 3, padding=1)", "batch_norm()", "relu()", "conv({c}, 1, bias=False, trainable=False)"]

    def layer():
        return rng.choice(layers).format(c=rng.randint(1, 9))

    statements = [layer, lambda: f"for _ in range({rng.randint(1, 5)}):\n    {layer()}; f()", lambda: "f()"]
    body = [rng.choice(statements)() for _ in range(rng.randint(1, 6))]
    return "\n".join(["def f(h):", f"    {layer()}", "    add(h, conv(kernel_size=1))", *body])


@pytest.mark.parametrize("seed", range(8))
def test_the_data_agrees_with_the_running_model(seed):
    source = random_config(random.Random(seed))
    model = network(source, ("B", 3, 6, 6), device="cpu")
    found, shapes = stored(model), {}
    assert found["header"]["facts"].pop() == ["on", "cpu", ""]
    assert found == stored(model.plan) == stored(analyze(source, ("B", 3, 6, 6)))
    for name, *_ in found["nodes"]:
        model[name].register_forward_hook(lambda _, given, out, name=name: shapes.update({name: (given, out.shape)}))
    model(torch.zeros(2, 3, 6, 6))
    tensors = [shape for _, shape in found["inputs"]]
    for index, (name, _, line, sources, *_) in enumerate(found["nodes"]):
        own, (given, out) = kind(found, index), shapes[name]
        assert [tensors[source] for source in sources] == [f"[B, {t.shape[1]}, 6, 6]" for t in given]
        assert own["outputs"] == [["out", f"[B, {out[1]}, 6, 6]"]]
        tensors.append(own["outputs"][0][1])
        parameters = [[path, list(p.shape), p.requires_grad, ""] for path, p in model[name].named_parameters()]
        assert own["parameters"] == parameters
        assert own["cost"][0] == sum(p.numel() for p in model[name].parameters())
        assert f"{found['operators'][own['operator']][0]}(" in dict(found["lines"])[line]
        for sentence in set().union(*reasons(found, index).values()):
            is_demand = re.match(r"add \(\w+, line 3\) needs the channel count", sentence)
            assert sentence in model.plan.explain(name) or is_demand


def test_a_model_lists_its_parameters_as_they_are_now():
    source = 'embedding(9, 4, name="embed"); linear(9, tie={"weight": "embed.weight"})'
    model = network(source, ("B", 5), input_dtype="int64")
    assert kind(stored(model.plan), 1)["parameters"] == [
        ["weight", [9, 4], True, "embed.weight"],
        ["bias", [9], True, ""],
    ]
    model["embed"].requires_grad_(False)
    assert [trains for _, _, trains, _ in kind(stored(model), 1)["parameters"]] == [False, True]


def test_long_lists_of_parameters_are_cut_and_counted(monkeypatch):
    monkeypatch.setattr(data, "_LISTED_PARAMETERS", 5)
    model = network("transformer_block(2)", ("B", 3, 8))
    own = kind(stored(model), 0)
    assert (len(own["parameters"]), own["unlisted"]) == (5, len(list(model.parameters())) - 5)


def test_groups_are_listed_outside_in():
    source = "def f(h):\n    relu(); tanh()\nfor _ in range(2):\n    f()\nfor c in (1, 2): linear(c)"
    assert stored(resolve(source, ("B", 4)))["groups"] == [
        ["for _ in range(2)", "", 3, 0, 4, 2, 2, "×2"],
        ["f()", "f_0", 4, 0, 2, None, None, "f_0"],
        ["f()", "f_1", 4, 2, 2, None, None, "f_1"],
        ["for c in (1, 2)", "", 5, 4, 2, 2, None, "×2"],
    ]


def test_any_network_has_data():
    plan = resolve(CNN, IMAGE, ("B", 10))
    for copy in (ResolvedPlan.from_json(plan.to_json()), pickle.loads(pickle.dumps(plan))):
        assert stored(copy)["steps"] == stored(plan)["steps"]
    captured = stored(resolve_callable(lambda x: ops.linear(x, 8), ("B", 4)))
    assert captured["lines"] == [] and "in_features = 4" in reasons(captured, 0)
    assert to_bundle(describe(analyze("relu()", ("B", -1))))[MIME_TYPE] == {"version": 1}


@pytest.mark.parametrize("limit", ["MOST_NODES", "MOST_BYTES"])
def test_a_huge_network_keeps_only_its_html(limit, monkeypatch):
    monkeypatch.setattr(data, limit, 2)
    bundle = to_bundle(describe(resolve(CNN, IMAGE, ("B", 10))))
    assert bundle[MIME_TYPE] == {"version": 1} and "<svg" in bundle["text/html"]


def test_the_data_is_the_same_in_another_process():
    script = (
        f"import hndl, json; bundle = hndl.resolve({CNN!r}, {IMAGE}, ('B', 10))._repr_mimebundle_();"
        f"print(json.dumps(bundle[{MIME_TYPE!r}]))"
    )
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert json.loads(other) == network(CNN, IMAGE, ("B", 10)).plan._repr_mimebundle_()[MIME_TYPE]


def fields(value):
    """The length of a row of each field. It is 0 where there are no rows."""
    found = json.loads(value["network"])
    return {key: len(rows[0]) if rows and isinstance(rows, list) else 0 for key, rows in found.items()}


def sample_and_rerun(name):
    cell = nbformat.read(Path(__file__).parents[1] / "formats" / name, 4).cells[2]
    assert re.match("%%hndl -i B,1,8,8\n", cell.source)
    bundle = to_bundle(describe(analyze(cell.source.partition("\n")[2], ("B", 1, 8, 8))))
    return cell.outputs[0].data[MIME_TYPE], bundle[MIME_TYPE]


def test_what_is_written_has_the_fields_of_the_latest_sample():
    """New fields need a new sample beside the old ones."""
    sample, written = sample_and_rerun("output-1-with-fields.ipynb")
    assert (written["version"], fields(written)) == (sample["version"], fields(sample))


def test_the_first_viewer_still_finds_all_its_fields():
    """A notebook may be opened with an older extension. Taking a field away needs a new version."""
    sample, written = sample_and_rerun("output-1.ipynb")
    assert written["version"] == sample["version"]
    assert all(fields(written)[key] >= length for key, length in fields(sample).items())


def test_downloads_are_named_after_the_variable_or_the_title(notebook):
    def name(cell):
        return notebook.ok(cell).bundles[0][MIME_TYPE].get("name")

    notebook.ok("%%hndl net -i B,4 --quiet\nrelu()")
    assert name("display(net)") == "net"
    assert name("sketch = net.plan; display(sketch)") == "sketch"
    assert name("%%hndl -i B,4\n# LeNet-5: LeCun et al. 1998\nrelu()") == "LeNet-5"
    assert name("%%hndl -i B,4\n# TODO: widen it\nrelu()") is None
