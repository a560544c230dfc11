"""The gallery's listing, and its architectures against those of torchvision and transformers."""

import collections
import re

import pytest
import torch
import transformers as hf
from support.helpers import ROOT, need_torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode
from torchvision import models

from hndl import HNDLError, gallery, resolve
from hndl.torch import build


def lenet5():
    return nn.Sequential(
        nn.Conv2d(1, 6, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10),
    )  # fmt: skip


class UNet(nn.Module):
    def __init__(self, width=64):
        super().__init__()

        def double(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.Conv2d(b, b, 3, padding=1), nn.ReLU())

        widths = [width << n for n in range(5)]
        self.down = nn.ModuleList(map(double, [1, *widths], widths))
        self.up = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose2d(2 * w, w, 2, 2), double(2 * w, w)]) for w in widths[-2::-1]
        )
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            skips.append(stage(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, mix in self.up:
            x = mix(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def narrowed(make, layers):
    """A torchvision classifier whose linear layers have the width `hidden`."""

    def narrow(hidden=4096):
        with torch.device("meta"):
            model = make()
        sizes = [model.classifier[layers[0]].in_features, hidden, hidden, 1000]
        for index, layer in enumerate(layers):
            model.classifier[layer] = nn.Linear(sizes[index], sizes[index + 1])
        return model.to_empty(device=torch.get_default_device())

    return narrow


def encoder_sizes(width=768, depth=12, heads=12):
    return {
        "hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": depth, "num_attention_heads": heads,
    }  # fmt: skip


def vit(**sizes):
    return hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000, layer_norm_eps=1e-6, **encoder_sizes(**sizes)))


def bert(vocabulary=30522, **sizes):
    return hf.BertModel(hf.BertConfig(vocab_size=vocabulary, **encoder_sizes(**sizes)))


def gpt2(vocabulary=50257, width=768, depth=12, heads=12):
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=vocabulary, n_embd=width, n_layer=depth, n_head=heads))


def llama(vocabulary=128256, width=2048, hidden=8192, depth=16, heads=32, kv_heads=8):
    rope = {
        "rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }  # fmt: skip
    config = hf.LlamaConfig(
        vocab_size=vocabulary, num_key_value_heads=kv_heads, rms_norm_eps=1e-5, tie_word_embeddings=True,
        max_position_embeddings=131072, rope_parameters=rope,
        **encoder_sizes(width, depth, heads) | {"intermediate_size": hidden},
    )  # fmt: skip
    return hf.LlamaForCausalLM(config)


SMALL = {"width": 32, "depth": 2, "heads": 4}
# The reference, and the constants and the image's side at which outputs are compared.
REFERENCES = {
    "alexnet": (narrowed(models.alexnet, (1, 4, 6)), {"hidden": 8}, 224),
    "bert_base": (bert, {"vocabulary": 50, **SMALL}, None),
    "convnext_tiny": (models.convnext_tiny, {}, 32),
    "gpt2": (gpt2, {"vocabulary": 50, **SMALL}, None),
    "lenet5": (lenet5, {}, 32),
    "llama3_1b": (llama, {"vocabulary": 50, "hidden": 48, "kv_heads": 2, **SMALL}, None),
    "mobilenet_v2": (models.mobilenet_v2, {}, 32),
    "resnet18": (models.resnet18, {}, 32),
    "resnet50": (models.resnet50, {}, 32),
    "unet": (UNet, {"width": 4}, 32),
    "vgg16": (narrowed(models.vgg16, (0, 3, 6)), {"hidden": 8}, 224),
    "vit_b_16": (vit, SMALL, 224),
}


def inputs_of(plan, length):
    shapes = [[1, *(length if isinstance(size, str) else size for size in port.shape[1:])] for port in plan.inputs]
    return [
        torch.randn(shape) if port.dtype == "float32" else torch.randint(50, shape)
        for port, shape in zip(plan.inputs, shapes)
    ]


def tensors_by_kind(model):
    """A model's state, in order, grouped so that the two libraries' different nestings do not matter."""
    found = collections.defaultdict(list)
    for path, tensor in model.state_dict(keep_vars=True).items():
        owner, _, name = path.rpartition(".")
        kind, parts = type(model.get_submodule(owner)).__name__, [tensor.data]
        if kind == "Conv1D":  # GPT-2 stores its matrices transposed, and the queries, keys and values as one
            parts = tensor.data.t().chunk(3 if owner.endswith("c_attn") else 1)
        role = "norm" if re.search("Norm|RootMean", kind) else re.fullmatch("gamma|layer_scale|.*token", name) and "own"
        for part in parts if name != "num_batches_tracked" else ():
            found[role, part.squeeze().shape].append((name, part.squeeze()))
    return found


@pytest.mark.parametrize("name", REFERENCES)
def test_parameters_and_macs(name):
    if name in ("alexnet", "vgg16", "gpt2", "llama3_1b"):
        need_torch("2.6", "running this reference on the meta device")
    plan = resolve(gallery.source(name))
    profile = plan.profile(**{size: 32 for size in plan.inputs[0].shape[1:] if isinstance(size, str)})
    with torch.device("meta"):
        theirs = REFERENCES[name][0]().eval()
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            theirs(inputs_of(plan, 32)[0])
    # transformers finds the rotary angles by a matrix product, which is no part of the architecture.
    angles = sum(sum(flops.values()) for path, flops in counter.get_flop_counts().items() if "rotary_emb" in path)
    assert profile.parameters == sum(parameter.numel() for parameter in theirs.parameters())
    assert 2 * profile.macs == counter.get_total_flops() - angles


@pytest.mark.parametrize("name", gallery.names())
def test_the_manual_has_its_parameter_count(name):
    plan = resolve(gallery.source(name))
    free = {size: 32 for port in plan.inputs for size in port.shape[1:] if isinstance(size, str)}
    row = f"/{name}.hndl) | {plan.profile(**free).parameters:,} |"
    assert row in (ROOT / "docs/gallery.md").read_text(encoding="utf-8")


def test_each_has_a_reference():
    here = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests/gallery").glob("test_*.py"))
    assert [name for name in gallery.names() if f'"{name}"' not in here] == []


@pytest.mark.parametrize("name", REFERENCES)
@torch.no_grad()
def test_outputs_with_the_same_weights(name):
    make, constants, side = REFERENCES[name]
    plan = resolve(gallery.source(name), constants=constants)
    if side:
        plan = resolve(gallery.source(name), ("B", plan.input_shape[1], side, side), constants=constants)
    ours = build(plan, "cpu").eval()
    if make.__module__.startswith("torchvision"):
        with torch.device("meta"):  # which saves drawing the weights
            theirs = make()
        theirs.to_empty(device="cpu")
    else:
        theirs = make(**constants)
    mine, other = tensors_by_kind(ours), tensors_by_kind(theirs.eval())
    assert {key: len(group) for key, group in mine.items()} == {key: len(group) for key, group in other.items()}
    for key in mine:
        for (part, tensor), (_, twin) in zip(mine[key], other[key]):
            if key[0]:
                tensor.uniform_(*((-0.1, 0.1) if part in ("bias", "running_mean") else (0.5, 1.5)))
            elif tensor.ndim > 1:
                tensor *= 2  # or the input fades away, and only the last biases are compared
            twin.copy_(tensor)
    given = inputs_of(plan, 32)
    if name == "bert_base":
        ids, segments, mask = given[0], given[1] % 2, (torch.arange(32) < 20).long()[None]
        result, wanted = ours(ids, segments, mask), theirs(ids, attention_mask=mask, token_type_ids=segments)
        torch.testing.assert_close(result["tokens"][:, :20], wanted.last_hidden_state[:, :20])
        torch.testing.assert_close(result["pooled"], wanted.pooler_output)
    else:
        wanted = theirs(*given)
        wanted = getattr(wanted, "logits", wanted)
        torch.testing.assert_close(ours(*given), wanted, rtol=0, atol=2e-5 * wanted.abs().max())


def test_the_magic_lists_them_and_makes_a_cell_that_runs(notebook):
    listed = notebook.ok("%hndl gallery").shown
    assert re.findall(r"^\| `(\w+)` \| .+ \| .+ \d{4}, \".+\" \|$", listed, re.MULTILINE) == list(gallery.names())
    notebook.ok("%hndl gallery lenet5")
    cell = notebook.shell.rl_next_input
    assert cell.startswith("%%hndl -i B,1,32,32 -o B,10\n# LeNet-5")
    assert "61,706 parameters" in notebook.ok(cell.replace("%%hndl", "%%hndl model")).shown
    assert notebook.variables["model"].plan == resolve(gallery.source("lenet5"))


@pytest.mark.parametrize(("name", "remedy"), [("ResNet-18", "did you mean resnet18?"), ("../api", "it has: alexnet")])
def test_an_unknown_name(name, remedy, notebook):
    with pytest.raises(HNDLError, match=re.escape(remedy)) as caught:
        gallery.source(name)
    assert caught.value.code == "E_NAME"
    assert str(caught.value) in notebook.run(f"%hndl gallery {name}").printed
    assert not hasattr(notebook.shell, "rl_next_input")
