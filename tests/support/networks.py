"""Four small networks that between them hold every kind of state, for the tests of saving, tools and training."""

import json

import pytest
import torch

from hndl.torch import network

CNN = """
normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
for width in (4, 6):
    conv(width, 3, padding=1, name="conv", init={"weight": orthogonal()})
    batch_norm(name="norm")
    relu()
global_avg_pool()
linear(5, spectral_norm=True, name="head", init={"bias": 0.25})
"""
BRANCHING = """
def down(h):
    conv(h, 4, 3, padding=1, name="conv", spectral_norm=True)
    batch_norm(name="norm")
    return max_pool(2)

skip = conv(image, 4, 1, name="stem")
deep = down(skip, name="encoder")
upsample(deep, 2)
concat(skip, conv(4, 1))
pixels = conv(2, 1, name="head")
scores = add(linear(global_avg_pool(deep), 3), linear(style, 3, name="styled", trainable={"bias": False}))
"""
GPT = """
embedding(21, 8, name="embed", init={"weight": normal(std=0.3)})
pos_embed(40)
for _ in range(2):
    transformer_block(2, causal=True, name="block")
layer_norm()
linear(21, bias=False, name="head", tie={"weight": "embed.weight"})
"""
TRUNK = """
pretrained({source}, name="trunk", native_size=False, trainable={{"layer4": True}})
global_avg_pool()
linear(3, name="head")
"""
NAMES = ("cnn", "branching", "gpt", "trunk")
RECOMPUTED = {"cnn": True, "branching": ["encoder", "head"], "gpt": True, "trunk": "trunk"}
ON_RANKS = [*((name, False) for name in NAMES), ("branching", True), ("gpt", True)]


def write_trunk(folder, seed=0):
    """A narrow ResNet in the layout of timm's Hub repositories. Returns timm's own module."""
    import timm
    from timm.models._hub import save_for_hf

    settings = {"channels": (4, 4, 6, 8), "num_classes": 2, "stem_type": "deep", "stem_width": 4}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = timm.create_model("test_resnet", **settings).eval()
        scramble(model)
    save_for_hf(model, folder, model_args=settings, safe_serialization=True)
    return model


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    """Its folder."""
    write_trunk(folder := tmp_path_factory.mktemp("trunk"))
    return folder


def make(name, trunk=None, **options):
    options = {"initialization_seed": 0} | options
    if name == "cnn":
        return network(CNN, ("B", 3, "H", "W"), **options)
    if name == "branching":
        inputs = {"image": ("B", 3, "H", "W"), "style": ("B", 2)}
        return network(BRANCHING, inputs, {"pixels": None, "scores": None}, **options)
    if name == "gpt":
        return network(GPT, ("B", "T"), input_dtype="int64", **options)
    return network(TRUNK.format(source=json.dumps(str(trunk))), ("B", 3, "H", "W"), **options)


def inputs(name, batch=4, size=8, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if name == "gpt":
        return (torch.randint(21, (batch, size), generator=generator),)
    size *= 5 if name == "trunk" else 1
    image = torch.randn(batch, 3, size, size + 2, generator=generator).to(dtype)
    return (image, torch.randn(batch, 2, generator=generator).to(dtype)) if name == "branching" else (image,)


def loss_of(result):
    """A mean over the batch, so that the ranks' average is the whole batch's."""
    tensors = result.values() if isinstance(result, dict) else [result]
    return sum((tensor.float() - 0.3).square().mean() for tensor in tensors)


def scramble(model):
    """Move every value off its initial one, so that a tensor which was not restored shows."""
    with torch.no_grad():
        for tensor in model.state_dict(keep_vars=True).values():
            if tensor.is_floating_point():
                tensor += 0.05 * torch.rand_like(tensor)
    return model


def gradients(model, *given, call=None):
    model.zero_grad()
    loss_of((model if call is None else call)(*given)).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


def tensors_of(model):
    """With the buffers that `state_dict` leaves out."""
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def assert_same(model, other):
    """Bit for bit, with the same dtypes, flags, ties and modes."""

    def facts(model):
        tensors, first = tensors_of(model), {}
        shared = {name: (first.setdefault(id(t), name), t.requires_grad, type(t)) for name, t in tensors.items()}
        return model.plan, shared, {name: module.training for name, module in model.named_modules()}

    assert facts(model) == facts(other)
    torch.testing.assert_close(tensors_of(model), tensors_of(other), rtol=0, atol=0)
