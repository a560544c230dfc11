"""`%%hndl` and `%hndl` in a real IPython shell."""

import pytest
import torch

from hndl.render import MIME_TYPE
from hndl.torch import Model, network


def test_a_named_cell_builds_and_shows_the_model(notebook):
    notebook.ok("%%hndl model -i B,4 -o B,2 --seed 3 --device cpu\nlinear(8); relu()\nlinear()")
    model, twin = notebook.variables["model"], network("linear(8); relu(); linear(2)", ("B", 4), initialization_seed=3)
    assert isinstance(model, Model) and torch.equal(model[2].weight, twin[2].weight)
    assert notebook.shown.startswith(
        "model: x [B, 4] → out [B, 2]\n58 parameters, 100% trainable, 48 MACs, 232 B in float32, on cpu"
    )
    assert [set(bundle) for bundle in notebook.bundles] == [{"text/plain", "text/html", MIME_TYPE}]
    assert not notebook.printed


def test_without_a_name_nothing_is_built(notebook):
    before = set(notebook.variables)
    notebook.ok("%%hndl -i B,1000000\nlinear(1_000_000)")
    assert "1,000,001,000,000 parameters" in notebook.shown and " on " not in notebook.shown
    assert {name for name in set(notebook.variables) - before if not name.startswith("_")} == set()


@pytest.mark.parametrize(
    "flags",
    [
        "-i B,3,8,8", "-i [B, 3, 8, 8]", '-i ("B", 3, 8, 8)', "-i 'B, 3, 8, 8'", "-i B 3 8 8", "-i Bx3x8x8",
        "--input=B,3,8,8:float32", "-i x=B,3,8,8 -o B,?,?,?", "-i -1,3,8,8", "-i None,3,8,8  # images", "-i @batch",
        "-i @batch -o @batch",
    ],
)  # fmt: skip
def test_ways_to_write_a_shape(notebook, flags):
    notebook.variables["batch"] = torch.zeros(5, 3, 8, 8)
    assert notebook.ok(f"%%hndl model {flags}\nrelu()").variables["model"].plan.input_shape == ("B", 3, 8, 8)


def test_named_ports_and_dtypes(notebook):
    notebook.variables["tokens"] = torch.zeros(2, 5, dtype=torch.int64)
    flags = "-i words=@tokens -i numbers=B,6 -o score=B,1 -o hidden --dtype bf16"
    notebook.ok(
        f"%%hndl model {flags}\nhidden = concat(pool_tokens(embedding(words, 9, 2)), numbers)\nscore = linear()"
    )
    plan = notebook.variables["model"].plan
    assert [port.dtype for port in plan.inputs] == ["int64", "bfloat16"]
    assert plan.output_shape == {"score": ("B", 1), "hidden": ("B", 8)}


def test_use_passes_variables_as_constants(notebook):
    notebook.ok("width, sizes = 6, [3, 5]").ok(
        "%%hndl model -i B,4 --use width sizes\nfor n in sizes: linear(n * width)"
    )
    assert notebook.variables["model"].plan.output_shape == ("B", 30)


@pytest.mark.parametrize(
    ("flags", "body", "code"),
    [
        ("", "linear(8)\nrleu()", "E_OPERATOR"),
        ("", 'linear(8)\nrelu(init={"weight": 0})', "E_INITIALIZATION"),
        ("", "linear(8)\nlinear(2_000_000_000); linear(9)", "E_RESOURCE"),
        ("--quiet", "linear(8)\nconv(3, 3)", "E_CONSTRAINT"),
    ],
)
def test_a_wrong_cell_shows_what_resolved_and_keeps_the_variable(notebook, flags, body, code):
    notebook.variables["model"] = "precious"
    notebook.run(f"%%hndl model -i B,4 {flags}\n{body}")
    assert (notebook.error.code, notebook.error.line) == (code, 3) and notebook.variables["model"] == "precious"
    assert "[B, 8]" in notebook.shown and f"  3 | {body.splitlines()[1]}" in notebook.shown
    assert notebook.printed.strip() == f"{code} on line 3, shown above. model is unchanged."


def test_an_absent_device_is_no_fallback(notebook):
    assert notebook.run("%%hndl model -i B,4 --device cuda:99\nrelu()").error.code == "E_RUNTIME"
    assert "model" not in notebook.variables


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("model -i B,4 --sed 1", "did you mean --seed"),
        ("model -i", "needs a value"),
        ("B,4", "a shape follows -i"),
        ("-i B,4 model", "name comes first"),
        ("model -i 3,32,32", "B,3,32,32"),
        ("model -i B,4 -i B,5", "name each port"),
        ("model -i B,{width}", "not expanded"),
        ("model -i B,4:flot32", "float32"),
        ("model -i @nothing", "not defined"),
        ("model -i @In", "not a tensor"),
        ("model -i B,4 --seed x", "whole number"),
        ("model -i B,4 --dtype int8", "bfloat16"),
        ("model -i B,4 --use nothing", "not defined"),
        ("model -i B,4 --registry In", "not a Registry"),
        ("model —input B,4", "--input"),
        ("-i B,4 --keep-weights", "name"),
    ],
)
def test_wrong_flags_get_usage_and_an_example(notebook, flags, text):
    notebook.run(f"%%hndl {flags}\nrelu()")
    assert notebook.error and text in notebook.printed and "Traceback" not in notebook.printed
    assert "usage: %%hndl [NAME]" in notebook.printed
    example = notebook.printed.partition("e.g.")[2]
    notebook.ok("\n".join(line.strip() for line in example.strip().splitlines()))


def test_keep_weights(notebook):
    old = notebook.ok("%%hndl model -i B,4 --keep-weights\nlinear(8); linear(2)").variables["model"]
    assert "no earlier model" in notebook.shown
    notebook.ok("%%hndl model -i B,4 --keep-weights --quiet\nlinear(8); relu(); linear(3)")
    assert torch.equal(notebook.variables["model"][0].weight, old[0].weight)
    assert notebook.shown == (
        "Kept 2 of 4 tensors from the previous model.\n"
        "Not kept: n2.weight (was [2, 8], is [3, 8]) and n2.bias (was [2], is [3])."
    )


@pytest.mark.parametrize("wrap", [torch.compile, torch.nn.DataParallel])
def test_keep_weights_sees_through_a_wrapper(notebook, wrap):
    old = notebook.ok("%%hndl model -i B,4\nlinear(8)").variables["model"]
    notebook.variables["model"] = wrap(old)
    notebook.ok("%%hndl model -i B,4 --keep-weights\nlinear(8); relu()")
    assert torch.equal(notebook.variables["model"][0].weight, old[0].weight)


def test_quiet_hides_all_but_warnings(notebook):
    assert notebook.ok("%%hndl model -i B,4 --quiet\nrelu()").bundles == []
    assert notebook.ok("%%hndl model -i B,32,32,3 --quiet\nconv(4, 1)").shown.startswith("warning")


def test_comments_may_stand_above_the_magic(notebook):
    assert notebook.run("# note\n\n%%hndl -i B,4\nrelu()\nrleu()").error.line == 5


def test_a_pasted_file_supplies_its_flags(notebook):
    assert notebook.ok("%%hndl model\n# hndl: -i B,4 -o B,2\nlinear()").variables["model"].plan.output_shape == ("B", 2)


def test_running_an_operators_cell_again_replaces_it(notebook):
    notebook.ok("import hndl, torch\nregistry = hndl.Registry.builtins()")
    for factor in (2, 3):
        notebook.ok(
            "@registry.operator('times', summary='Multiply.', shape='x[B, ...] -> out[B, ...]')\n"
            f"class Times(torch.nn.Module):\n    def forward(self, x): return {factor} * x"
        )
        notebook.ok("%%hndl model -i B,1 --registry registry --device cpu\ntimes()")
        assert notebook.variables["model"](torch.ones(1, 1)).item() == factor
    assert "Multiply." in notebook.ok("%hndl times --registry registry").shown


def test_help(notebook, registry):
    assert all(f"`{alias}`" in notebook.ok("%hndl").shown for alias in registry)
    assert registry["conv"].signature in notebook.ok("%hndl conv").bundles[0]["text/markdown"]
    assert "called conv" in notebook.run("%hndl Conv2d").printed
    assert "two percent signs" in notebook.run("%hndl model -i B,4").printed


@pytest.mark.parametrize(
    ("words", "text"),
    [
        *((words, "--keep-weights") for words in ("help", "--help", "-h", "help gallery")),
        ("help conv", "kernel_size"),
        *((name, "`%hndl gallery resnet50`") for name in ("resnet50", "ResNet-50", "'resnet50'", "resnet50()")),
    ],
)
def test_other_ways_to_ask_for_help(notebook, words, text):
    assert text in notebook.ok(f"%hndl {words}").shown


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("resnet34", "the gallery has resnet18 and resnet50"),
        ("galery", "did you mean %hndl gallery?"),
        ("hf://timm/resnet18.a1_in1k", "%hndl browse hf://timm/resnet18.a1_in1k"),
        ("zzz", "%hndl lists the operators"),
    ],
)
def test_a_word_that_has_no_page_points_elsewhere(notebook, words, remedy):
    assert remedy in notebook.run(f"%hndl {words}").printed


@pytest.mark.parametrize("name", ["boxes", "next_state", "x_out", "Boxes", "conv3x3"])
def test_an_output_name_with_an_x_is_no_shape(notebook, name):
    notebook.ok(f"%%hndl model -i B,4 -o {name} -o other\n{name} = linear(2)\nother = relu()")
    assert [port.name for port in notebook.variables["model"].plan.outputs] == [name, "other"]
