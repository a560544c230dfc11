"""Small modules as people write them, for `from_module`."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Calling(nn.Module):
    """A module from a function of itself and its inputs, and the parts that it holds."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Lambda(Calling):
    """The same, with each plain tensor as a buffer."""

    def __init__(self, function, **parts):
        super().__init__(function)
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)


class LeNet(nn.Module):
    def __init__(self, channels=1, side=28, width=6, activation=F.relu):
        super().__init__()
        self.activation = activation
        self.conv1 = nn.Conv2d(channels, width, 5)
        self.conv2 = nn.Conv2d(width, 16, 5)
        self.features = 16 * (((side - 4) // 2 - 4) // 2) ** 2
        self.fc1 = nn.Linear(self.features, 32)
        self.fc2 = nn.Linear(32, 10)

    def forward(self, x):
        x = F.max_pool2d(self.activation(self.conv1(x)), 2)
        x = F.max_pool2d(self.activation(self.conv2(x)), 2)
        x = x.view(-1, self.features)
        x = F.dropout(self.activation(self.fc1(x)), 0.25, self.training)
        return F.log_softmax(self.fc2(x), dim=1)


class DoubleConv(nn.Sequential):
    def __init__(self, before, after):
        layers = []
        for channels in (before, after):
            layers += [nn.Conv2d(channels, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers)


class Up(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.up = nn.ConvTranspose2d(before, after, 2, stride=2)
        self.conv = DoubleConv(before, after)

    def forward(self, x, skip):
        x = self.up(x)
        rows = skip.size(2) - x.size(2)
        columns = skip.size(3) - x.size(3)
        x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.conv(torch.cat([skip, x], dim=1))


class UNet(nn.Module):
    def __init__(self, channels=3, width=4):
        super().__init__()
        self.inc = DoubleConv(channels, width)
        self.down1 = DoubleConv(width, 2 * width)
        self.down2 = DoubleConv(2 * width, 4 * width)
        self.up1 = Up(4 * width, 2 * width)
        self.up2 = Up(2 * width, width)
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        x1 = self.inc(x)
        x2 = self.down1(F.max_pool2d(x1, 2))
        x3 = self.down2(F.max_pool2d(x2, 2))
        return self.head(self.up2(self.up1(x3, x2), x1))


class CausalAttention(nn.Module):
    def __init__(self, width, heads, longest):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.drop = nn.Dropout(0.1)
        self.register_buffer("mask", torch.ones(longest, longest).tril().view(1, 1, longest, longest))

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = (each.view(B, T, self.heads, C // self.heads).transpose(1, 2) for each in self.qkv(x).split(C, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf"))
        mixed = self.drop(scores.softmax(-1)) @ v
        return self.proj(mixed.transpose(1, 2).contiguous().view(B, T, C))


class DecoderBlock(nn.Module):
    def __init__(self, width, longest):
        super().__init__()
        self.ln1 = nn.LayerNorm(width)
        self.attn = CausalAttention(width, 2, longest)
        self.ln2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self, width=16, longest=32, depth=3):
        super().__init__()
        self.tokens = nn.Embedding(50, width)
        self.positions = nn.Embedding(longest, width)
        self.blocks = nn.ModuleList(DecoderBlock(width, longest) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 50, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class SinusoidalEncoder(nn.Module):
    """The sequence comes first inside, as in PyTorch's own tutorials."""

    def __init__(self, width=16):
        super().__init__()
        self.embed = nn.Embedding(50, width, padding_idx=0)
        angles = torch.arange(64)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(1e4) / width)
        self.register_buffer("pe", torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, None])
        layer = nn.TransformerEncoderLayer(width, 2, 32)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.out = nn.Linear(width, 3)

    def forward(self, ids):
        x = self.embed(ids).transpose(0, 1) * 4.0
        x = self.encoder(x + self.pe[: x.size(0)])
        return self.out(x.mean(0))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 6, num_layers=2, bidirectional=True, batch_first=True, dropout=0.2)
        self.out = nn.Linear(12, 4)

    def forward(self, ids):
        _, (hidden, _) = self.lstm(self.embed(ids))
        return self.out(torch.cat([hidden[-2], hidden[-1]], dim=1))


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(16, 12)
        self.mu = nn.Linear(12, 4)
        self.log_var = nn.Linear(12, 4)
        self.decode = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 16), nn.Sigmoid())

    def forward(self, x):
        h = F.relu(self.encode(x.view(-1, 16)))
        mu, log_var = self.mu(h), self.log_var(h)
        std = torch.exp(0.5 * log_var)
        return self.decode(mu + torch.randn_like(std) * std), mu, log_var


class SqueezeExcite(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width), nn.Sigmoid())

    def forward(self, x):
        b, c, _, _ = x.size()
        gate = self.fc(F.adaptive_avg_pool2d(x, 1).view(b, c)).view(b, c, 1, 1)
        return x * gate.expand_as(x)


class Residual(nn.Module):
    def __init__(self, width, activation, rate=0.0):
        super().__init__()
        self.rate = rate
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.act = activation()
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.se = SqueezeExcite(width)

    def forward(self, x):
        out = self.se(self.conv2(self.act(self.bn1(self.conv1(x)))))
        if self.training and self.rate:
            keep = 1 - self.rate
            out = out / keep * (keep + torch.rand(len(x), 1, 1, 1, device=x.device)).floor()
        out += x
        return self.act(out)


class SmallResNet(nn.Module):
    def __init__(self, channels=3, width=8, activation=nn.ReLU, depth=3, rate=0.0):
        super().__init__()
        self.stem = nn.Conv2d(channels, width, 3, stride=2)
        self.blocks = nn.Sequential(*(Residual(width, activation, rate) for _ in range(depth)))
        self.fc = nn.Linear(width, 5)

    def forward(self, x):
        return self.fc(self.blocks(self.stem(x)).mean((2, 3)))


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


def example(shape, batch, seed=0, sizes=None):
    """A tensor for a shape as `from_module` takes it. Ids are 1 or 2, and the first of a row of flags is False."""
    dtype = "float32"
    if isinstance(shape, str):
        text, _, dtype = shape.partition(":")
        shape = text.split(",")
    named = {"B": batch, "T": 7, "H": 12, "W": 9, **(sizes or {})}
    shape = [named.get(size) or int(size) for size in shape]
    generator = torch.Generator().manual_seed(seed)
    if dtype == "int64":
        return torch.randint(1, 3, shape, generator=generator)
    if dtype == "bool":
        return torch.arange(shape[-1]) > torch.randint(shape[-1], (*shape[:-1], 1), generator=generator)
    return torch.randn(shape, generator=generator)


def flat(result):
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in (result.values() if isinstance(result, dict) else result) for tensor in flat(part)]


def assert_same(model, module, shapes, sizes=None, training=False):
    """The results at a batch size that the conversion has not seen, and the gradients of the inputs."""
    outcomes = []
    for network in (model, module):
        inputs = [example(shape, 5, seed, sizes) for seed, shape in enumerate(shapes)]
        floats = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
        torch.manual_seed(1)
        results = flat(network.train(training)(*(tensor.clone() for tensor in inputs)))
        total = sum(result.sin().sum() for result in results)
        gradients = torch.autograd.grad(total, floats, allow_unused=True) if floats and total.requires_grad else ()
        outcomes.append([*results, *gradients])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)
