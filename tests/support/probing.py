"""What the tests of `probe` and its benchmark share: real data, and random healthy networks to plant faults in."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

from hndl import Registry
from hndl.torch import network

_digits = load_digits()
DIGITS = torch.tensor(_digits.data, dtype=torch.float32) / 16
LABELS = torch.tensor(_digits.target)


def built(source, x, seed=0, **options):
    dtype = None if x.is_floating_point() else "int64"
    return network(source, ("B", *x.shape[1:]), input_dtype=dtype, initialization_seed=seed, device="cpu", **options)


def with_operator(forward, **layers):
    """A registry with the operator `mine`. Each of `layers` makes a module that it holds."""

    def construct(self):
        nn.Module.__init__(self)
        for name, make in layers.items():
            self.add_module(name, make())

    registry = Registry.builtins()
    declare = registry.operator("mine", summary="Mine.", shape="x[B, ...] -> out[B, ...]")
    declare(type("Mine", (nn.Module,), {"__init__": construct, "forward": forward}))
    return registry


def summary(result):
    return [(finding.kind, finding.at) for finding in result.findings]


ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "elu", "leaky_relu", "mish", "hardswish")
INITS = (None, None, '{"weight": kaiming_normal()}', '{"weight": xavier_uniform()}', '{"weight": orthogonal()}')


@dataclass
class Block:
    """A layer, its norm, its activation and its dropout. The nodes of block 2 are named layer2, act2 and so on."""

    layer: str
    width: int
    init: str | None
    norm: str | None
    activation: str | None
    dropout: float
    is_residual: bool
    before_activation: str | None = None

    def lines(self, index):
        size = ", 3, padding=1" if self.layer == "conv" else ""
        init = f", init={self.init}" if self.init else ""
        yield f'{self.layer}({self.width}{size}, name="layer{index}"{init})'
        if self.norm:
            yield self.norm
        if self.before_activation:
            yield self.before_activation
        if self.activation:
            yield f'{self.activation}(name="act{index}")'
        if self.dropout:
            yield f'dropout({self.dropout}, name="drop{index}")'
        if self.is_residual:
            yield f"h = identity(); {self.layer}({self.width}{size}); gelu()"
            yield f'add(h, {self.layer}({self.width}{size}, init={{"weight": 0, "bias": 0}}))'


@dataclass
class Design:
    """A classifier of the digits."""

    blocks: list[Block]
    x: torch.Tensor
    before_head: str
    after_head: str = ""

    @property
    def source(self):
        body = [line for index, block in enumerate(self.blocks) for line in block.lines(index)]
        return "\n".join([*body, self.before_head, 'linear(10, name="head")', self.after_head])


def healthy_design(chance):
    """An MLP, a CNN or a transformer, from the choices that people make. `chance` is a `random.Random`."""
    family = chance.choice(["mlp", "mlp", "cnn", "transformer"])
    x = chance.choice([DIGITS, 2 * DIGITS - 1, (DIGITS - DIGITS.mean()) / DIGITS.std(), (DIGITS > 0.5).float()])
    if family == "cnn":
        x = x.view(-1, 1, 8, 8)
        widths = (8, 16)
        norms = (None, "batch_norm()", "group_norm(2)")
        before_head = chance.choice(["flatten()", "max_pool(2); flatten()", "avg_pool(4); flatten()"])
    elif family == "transformer":
        x = x.view(-1, 8, 8)
        widths = (32, 48)
        norms = (None, "layer_norm()")
        before_head = f"pos_embed(); transformer_block(2, post_norm={chance.random() < 0.5}); pool_tokens()"
    else:
        widths = (32, 64, 128)
        norms = (None, None, "batch_norm()", "layer_norm()", "rms_norm()")
        before_head = ""

    init = chance.choice(INITS)
    norm = chance.choice(norms)
    activation = chance.choice(ACTIVATIONS)
    width = chance.choice(widths)
    blocks = [
        Block(
            layer="conv" if family == "cnn" else "linear",
            width=width,
            init=init,
            norm=norm,
            activation=activation,
            dropout=chance.choice([0, 0, 0.1, 0.3]),
            is_residual=chance.random() < 0.2,
        )
        for _ in range(chance.randint(2, 4))
    ]
    return Design(blocks, x, before_head)


FAULTS = (
    *("zero", "constant", "tiny", "huge", "dead", "saturated", "dropout", "no activation", "integers"),
    *("pixels", "one example", "softmax"),
)


def plant(design, fault, chance):
    """Put a fault at a random place. Returns the kind and the place of the finding that it must give."""
    index = chance.randrange(len(design.blocks) - 1)
    block = design.blocks[index]
    if fault in ("tiny", "huge", "dead", "no activation"):
        block.norm = None  # which would undo the fault
    if fault == "zero":
        block.init = '{"weight": 0}'
        return "symmetric", f"layer{index}"
    if fault == "constant":
        block.init = f'{{"weight": {chance.choice([0.01, 0.5, 1])}}}'
        return "symmetric", f"layer{index}"
    if fault == "tiny":
        block.init = f'{{"weight": normal(std={chance.choice([1e-4, 1e-6])})}}'
        return "vanishing", f"layer{index}"
    if fault == "huge":
        block.init = f'{{"weight": normal(std={chance.choice([3, 10, 100])})}}'
        return "exploding", f"layer{index}"
    if fault == "dead":
        block.init = '{"bias": -12}'
        block.activation = chance.choice(["relu", "gelu", "silu"])
        return "dead", f"act{index}"
    if fault == "saturated":
        block.before_activation = (
            "layer_norm(axis=1); scale(30)" if block.layer == "conv" else "layer_norm(); scale(30)"
        )
        block.activation = chance.choice(["tanh", "sigmoid"])
        return "saturated", f"act{index}"
    if fault == "dropout":
        block.dropout = chance.choice([0.95, 0.99])
        return "dropout", f"drop{index}"
    if fault == "no activation":
        block.activation = None
        block.is_residual = False
        return "linear", f"layer{index}"
    if fault == "integers":
        block.before_activation = 'scale(50); cast("int64", name="cut"); cast("float32"); scale(0.02)'
        return "detached", "cut"
    if fault == "pixels":
        design.x = 255 * DIGITS.view(design.x.shape)
        return "unscaled", "x"
    if fault == "one example":
        design.x = design.x[:1].expand_as(design.x)
        return "constant", "x"
    design.after_head = 'softmax(name="last")'
    return "loss", "last"


def train(model, x, optimizer, steps):
    """Train on all but the first 256 digits, and return the accuracy on those."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        rows = torch.randint(256, len(x), (32,), generator=generator)
        loss = F.cross_entropy(model(x[rows]), LABELS[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (model.eval()(x[:256]).argmax(1) == LABELS[:256]).float().mean().item()
    model.train()
    return accuracy
