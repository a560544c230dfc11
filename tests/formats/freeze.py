"""Record what a release stores and offers: `python -m formats.freeze FOLDER`, with `tests/` on the path.

Run it once for each release, with that release's `hndl`. Its folder is never written again.
"""

import contextlib
import hashlib
import json
import os
import pickle
import re
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import peft
import safetensors.torch
import timm
import torch
import transformers
from formats import samples, user_code
from formats.surface import surface
from support.shell import new_notebook
from timm.models._hub import save_for_hf

import hndl
from hndl import gallery
from hndl.testing import example_inputs
from hndl.torch import build, copy_weights, save

ROOT = Path(hndl.__file__).parent.parent
IMAGE = ("B", 3, 32, 32)
TEXT = {"ids": ("B", "T"), "mask": ("B", "T")}
TEXT_DTYPES = {"ids": "int64", "mask": "bool"}
RESNET = 'pretrained("hf://timm/resnet18.a1_in1k", native_size=False)'
LANGUAGE = """
def block(x):
    add(x, linear(gelu(linear(16)), 8))

embedding(20, 8, name="embed")
for i in range(2):
    block(name="block")
layer_norm(trainable=False)
dropout(0.5)
linear(20, bias=False, tie={"weight": "embed.weight"})
"""


def write_checkpoints():
    """Small local checkpoints, one of each kind. Returns the call that loads the provider's."""
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    samples.fill(transformers.BertModel(config)).save_pretrained("bert")
    save_for_hf(samples.fill(timm.create_model("test_resnet")), "resnet", safe_serialization=True)
    torch.save(user_code.small_cnn().state_dict(), "small.pth")
    digest = hashlib.sha256(Path("small.pth").read_bytes()).hexdigest()
    return f'pretrained("small.pth", provider="small", sha256="{digest}"'


def sample_plans(registry, provider):
    def resolve(source, input_shape, output_shape=None, **options):
        return hndl.resolve(source, input_shape, output_shape, registry=registry, **options)

    plans = {}
    for alias in hndl.Registry.builtins():
        for number, example in enumerate(registry[alias].examples):
            if not example.network:
                shapes = (example.input_shape, example.output_shape)
                plans[f"{alias}-{number}"] = resolve(example.source, *shapes, input_dtype=example.input_dtype)
    taps = 'early, late = pretrained("resnet", layers=("layer1", "layer2"), native_size=False)'
    return plans | {
        "language": resolve(LANGUAGE, ("B", "T"), input_dtype="int64"),
        "recomputed": resolve(LANGUAGE, ("B", "T"), input_dtype="int64"),
        "bfloat16": resolve("linear(8, init={'weight': normal(std=0.1)}); relu()", ("B", 4), dtype="bfloat16"),
        "spectral": resolve("conv(4, 3, spectral_norm=True); flatten(); linear(2, equalized=True)", ("B", 1, 6, 6)),
        "custom": resolve("linear(6); thin_out(2); exp()", ("B", "T", 4)),
        "provider": resolve(f"{provider})", ("B", 1, 8, 8)),
        "provider-layer": resolve(f'{provider}, layer="1")', ("B", 1, 8, 8)),
        "provider-readout": resolve(f'{provider}, readout="peaks", trainable=True)', ("B", 1, 8, 8)),
        "transformers": resolve('pretrained(ids, "bert", mask=mask)', TEXT, input_dtype=TEXT_DTYPES),
        "timm": resolve(taps, IMAGE, {"early": None, "late": None}),
        "hub": resolve(f"{RESNET}; global_avg_pool(); linear(2)", IMAGE),
    }


def write_pickles(stem, value):
    Path(f"{stem}.pkl").write_bytes(pickle.dumps(value))
    torch.save(value, f"{stem}.pt")


def write_results(stem, model, inputs):
    safetensors.torch.save_file(inputs, f"{stem}.inputs.safetensors")
    safetensors.torch.save_file(samples.results(model, inputs), f"{stem}.results.safetensors")


def write_sample(name, plan):
    model = build(plan, "cpu", initialization_seed=0, recompute=name == "recomputed")
    inputs = {port: samples.repetitive(tensor) for port, tensor in example_inputs(plan, B=2).items()}
    if name == "hub":  # with its published weights, which the file leaves to the Hub
        save(model.eval(), "hub-fetched.safetensors", hub_weights=False)
        write_results("hub-fetched", model, inputs)
    samples.fill(model)
    model(**inputs)  # moves the running statistics from their defaults
    model.eval()
    Path(f"{name}.plan.json").write_text(plan.to_json(), encoding="utf-8")
    write_pickles(f"{name}.plan", plan)
    write_pickles(f"{name}.model", model)
    save(model, f"{name}.safetensors")
    write_results(name, model, inputs)
    return {"digest": plan.semantic_digest, "state": samples.state_outline(model)}


def write_other_objects():
    """All else that a user is likely to pickle."""
    shape = ("B", 4)
    plan = hndl.resolve("linear(8); relu(); linear(2)", shape)
    model = build(plan, initialization_seed=0)
    wrong = hndl.analyze("linear(8)\nrleu()", shape)
    objects = {
        "analysis": wrong,
        "error": hndl.HNDLError.of(wrong.diagnostics),
        "profile": plan.profile(B=2),
        "diff": plan.diff(hndl.resolve("linear(16); linear(2)", shape)),
        "copied": copy_weights(build(plan), model),
        "registry": hndl.Registry.builtins(),
    }
    write_pickles("objects", objects)
    inputs = {"x": torch.randn(2, 4)}
    write_pickles("slice.model", model[:2])
    write_results("slice", model[:2], {"input": inputs["x"]})
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["n_n0"], init_lora_weights=False)).eval()
    write_pickles("lora.model", adapted)
    write_results("lora", adapted, inputs)


def write_notebook(plans, registry):
    """One output for each operator family, run by a real kernel."""
    cells = ["%load_ext hndl\nfrom formats.user_code import make_registry\nregistry = make_registry()"]
    families = {registry[name.rpartition("-")[0]].category: name for name in plans if re.search(r"-\d+$", name)}
    for name in (*families.values(), "language", "custom", "provider-readout", "transformers", "hub"):
        plan = plans[name]
        flags = [f"-i {port.name}={','.join(map(str, port.shape))}:{port.dtype}" for port in plan.inputs]
        flags += [f"-o {port.name}={','.join(map(str, port.shape))}" for port in plan.outputs if port.declared]
        flags += [f"-o {port.name}" for port in plan.outputs if not port.declared and len(plan.outputs) > 1]
        cells.append(f"%%hndl model {' '.join(flags)} --registry registry\n{plan.source}")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbclient.execute(notebook, record_timing=False, store_widget_state=False)
    nbformat.write(notebook, "outputs.ipynb")


def write_archive(target):
    registry = user_code.make_registry()
    provider = write_checkpoints()
    plans = sample_plans(registry, provider)
    index = {name: write_sample(name, plan) for name, plan in plans.items()}
    write_other_objects()
    write_notebook(plans, registry)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(target / "stored.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in index.items())
    (target / "stored.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


@contextlib.contextmanager
def recording(plans, place):
    """Collect each plan that is resolved from text."""
    analysis_of = hndl.api._analysis

    def record(*arguments):
        analysis = analysis_of(*arguments)
        if analysis.plan and analysis.plan.source is not None:
            plans.append((place, analysis.plan))
        return analysis

    with mock.patch.object(hndl.api, "_analysis", record):
        yield


def published_plans():
    """The configs of the gallery, the manual and the cases, each with where it stands."""
    plans = [(f"gallery/{name}", hndl.resolve(gallery.source(name))) for name in gallery.names()]
    for line in (ROOT / "tests/cases/networks.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        with recording(plans, f"cases/{case['name']}"):
            hndl.resolve(case["source"], case["input_shape"], case["output_shape"], input_dtype=case.get("input_dtype"))
    registry = hndl.Registry.builtins()
    for alias in registry:
        for example in registry[alias].examples:
            with recording(plans, f"docs/operators/{alias}.md"):
                hndl.resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        blocks = re.findall(r"^```python\n(.*?)\n```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        with new_notebook(Path.cwd()) as notebook, recording(plans, page.relative_to(ROOT).as_posix()):
            for block in blocks:
                if block.startswith("# hndl:"):
                    hndl.analyze(block)
                else:
                    notebook.run(block)
    return plans


def write_digests(target):
    lines = {}
    for place, plan in published_plans():
        config = {
            "source": plan.source,
            "input_shape": {port.name: port.declared for port in plan.inputs},
            "output_shape": {port.name: port.declared for port in plan.outputs},
            "input_dtype": {port.name: port.dtype for port in plan.inputs},
            "dtype": plan.dtype,
            "constants": plan.constants,
        }
        config = json.loads(json.dumps(config))
        again = hndl.analyze(**config, registry=user_code.make_registry()).plan
        if again == plan:
            row = {"place": place, "digest": plan.semantic_digest, "config": config}
            lines.setdefault(json.dumps(config), json.dumps(row))
        else:  # such as one that names a file which its page has just written with random weights
            print(f"cannot be resolved away from {place}: {plan.source[:100]!r}")
    (target / "digests.jsonl").write_text("".join(f"{line}\n" for line in lines.values()), encoding="utf-8")


def main(target):
    target.mkdir()
    torch.manual_seed(0)
    warnings.simplefilter("ignore", hndl.HNDLWarning)
    (target / "surface.txt").write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
    for write in (write_archive, write_digests):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write(target)
            os.chdir(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
