"""Built models beside the same ones written in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from hndl import gallery
from hndl.torch import network

from .ddpm import UNet
from .measuring import Pair, Result, Work, tensor_peak, timed, weighed

CHECKPOINT = "timm/resnet18.a1_in1k"


def tiny_layers(device: torch.device) -> Pair:
    ours = network("for _ in range(10):\n    linear(8); relu()", ("B", 8), device=device).eval()
    theirs = nn.Sequential(*(layer for _ in range(10) for layer in (nn.Linear(8, 8), nn.ReLU()))).to(device).eval()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.randn(1, 8, device=device)
    return Pair(lambda: ours(x), lambda: theirs(x))


def forward(device: torch.device) -> Iterator[Result]:
    pair = tiny_layers(device)
    with torch.no_grad():
        yield Result("Forward of 20 tiny layers", "nn.Sequential", 1.05, *timed(pair, 400, device, calls=25))


def tapped_trunks(device: torch.device, batch: int) -> Pair:
    ours = network(f'pretrained("hf://{CHECKPOINT}", layer="layer2")', device=device).eval()
    theirs = timm.create_model(f"hf-hub:{CHECKPOINT}", pretrained=True, features_only=True, out_indices=(2,))
    theirs.to(device).eval()
    x = torch.randn(batch, 3, 224, 224, device=device)
    return Pair(lambda: ours(x), lambda: theirs(x)[0])


def tap(device: torch.device) -> Iterator[Result]:
    pair = tapped_trunks(device, 1)
    with torch.no_grad():
        yield Result("ResNet-18 tapped at layer2", "timm's features_only", 1.05, *timed(pair, 100, device))


class Block(nn.Module):
    """A GPT's layer as it is usually written, with one projection for the queries, keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(self.norm1(x)).chunk(3, 2))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class GPT(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.embed, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        for table in (self.embed, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embed(ids) + self.places.weight[: ids.shape[1]]
        return F.linear(self.norm(self.blocks(x)), self.embed.weight)


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten())


class Task(NamedTuple):
    """Two makers of the same model, and a batch to train it on."""

    ours: Callable[[], nn.Module]
    theirs: Callable[[], nn.Module]
    inputs: tuple[torch.Tensor, ...]
    targets: torch.Tensor
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = cross_entropy


def resnet_task(device: torch.device, batch: int, side: int = 224) -> Task:
    return Task(
        lambda: network(gallery.source("resnet18"), ("B", 3, side, side), device=device),
        lambda: torchvision.models.resnet18().to(device),
        (torch.randn(batch, 3, side, side, device=device),),
        torch.randint(1000, (batch,), device=device),
    )


def swin_task(device: torch.device, batch: int, side: int = 224) -> Task:
    return Task(
        lambda: network(gallery.source("swin_t"), ("B", 3, side, side), device=device),
        lambda: torchvision.models.swin_t().to(device),
        (torch.randn(batch, 3, side, side, device=device),),
        torch.randint(1000, (batch,), device=device),
    )


def ddpm_task(device: torch.device, batch: int, widths: tuple[int, ...] = (128, 256, 256, 256)) -> Task:
    images, noise = torch.randn(2, batch, 3, 32, 32, device=device)
    return Task(
        lambda: network(gallery.source("ddpm_unet"), constants={"widths": widths}, device=device),
        lambda: UNet(widths).to(device),
        (images, torch.randint(1000, (batch,), device=device)),
        noise,
        F.mse_loss,
    )


def gpt_task(device: torch.device, batch: int, width: int = 256) -> Task:
    sizes = {"vocabulary": 1000, "context": 128, "width": width, "depth": 4, "heads": 4}
    ids, labels = torch.randint(1000, (2, batch, 128), device=device)
    return Task(
        lambda: network(gallery.source("gpt2"), constants=sizes | {"drop": 0.0}, device=device),
        lambda: GPT(**sizes).to(device),
        (ids,),
        labels,
    )


def training_step(model: nn.Module, task: Task) -> Work:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = task.loss(model(*task.inputs), task.targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _build_and_train(make: Callable[[], nn.Module], task: Task) -> None:
    step = training_step(make(), task)
    step()
    step()  # which has the optimizer's state beside the activations


def training(device: torch.device) -> Iterator[Result]:
    batch = 4 if device.type == "cpu" else 64
    for name, baseline, task, rounds in (
        ("ResNet-18", "torchvision", resnet_task(device, batch), 24),
        ("Swin-T", "torchvision", swin_task(device, batch // 2), 12),
        ("DDPM's U-Net", "hand-written PyTorch", ddpm_task(device, batch), 12),
        ("a small GPT", "hand-written PyTorch", gpt_task(device, batch), 40),
    ):
        steps = Pair(training_step(task.ours(), task), training_step(task.theirs(), task))
        yield Result(f"Training step, {name}", baseline, 1.02, *timed(steps, rounds, device))
        whole = Pair(*(functools.partial(_build_and_train, make, task) for make in (task.ours, task.theirs)))
        yield Result(f"Peak memory, {name}", baseline, 1.02, *weighed(whole, lambda work: tensor_peak(work, device)))
