"""`fit` against hand-written loops."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F

from hndl.torch import fit, network

from .measuring import Pair, Result, timed

_CNN = """
conv(16, 3, padding=1); batch_norm(); relu(); max_pool(2)
conv(32, 3, padding=1); batch_norm(); relu(); max_pool(2)
flatten(); dropout(0.2); linear(10)
"""
_PRETRAINED = 'pretrained("hf://timm/resnet18.a1_in1k"); global_avg_pool(); linear(10)'
_EPOCHS = 3


def by_hand(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())


@contextlib.contextmanager
def _as_in_a_notebook() -> Iterator[None]:
    """`fit` then draws its curves, and each drawing is serialized as a kernel would do it."""
    from jupyter_client.session import Session

    session = Session()

    def send(bundle: object, **options: object) -> object:
        session.serialize(session.msg("update_display_data", {"data": bundle}))
        return SimpleNamespace(update=send)

    shell = SimpleNamespace(kernel=None, execution_count=1)
    with mock.patch("IPython.get_ipython", lambda: shell), mock.patch("IPython.display.display", send):
        yield


def _small_cnn(device: torch.device) -> Result:
    x = torch.randn(2048, 1, 28, 28, device=device)
    y = torch.randint(10, (len(x),), device=device)
    start = network(_CNN, ("B", 1, 28, 28), device=device)
    ends: dict[str, nn.Module] = {}

    def ours() -> None:
        torch.manual_seed(0)
        ends["ours"] = copy.deepcopy(start)
        fit(ends["ours"], (x, y), loss="cross_entropy", epochs=_EPOCHS)

    def theirs() -> None:
        torch.manual_seed(0)
        ends["theirs"] = copy.deepcopy(start)
        by_hand(ends["theirs"], x, y)

    with _as_in_a_notebook():
        measured = timed(Pair(ours, theirs), rounds=7, device=device)
    if device.type == "cpu":  # a GPU's sums have no fixed order
        torch.testing.assert_close(ends["ours"].state_dict(), ends["theirs"].state_dict(), rtol=0, atol=0)
    return Result("fit on a small CNN, with live curves", "A hand-written loop", 1.05, *measured)


def _frozen_trunk(title: str, model: nn.Module, device: torch.device) -> Result:
    x = torch.randn(128, 3, 224, 224, device=device)
    y = torch.randint(10, (len(x),), device=device)
    model.to(device).eval()

    @torch.no_grad()
    def one_pass() -> None:
        for batch in x.split(32):
            model(batch)

    pair = Pair(lambda: fit(model, (x, y), loss="cross_entropy", epochs=10, batch_size=32, progress=False), one_pass)
    return Result(f"Ten epochs on {title}", "One pass over the data", 2, *timed(pair, rounds=1, device=device))


def fitting(device: torch.device) -> Iterator[Result]:
    import torchvision

    yield _small_cnn(device)
    yield _frozen_trunk("a frozen ResNet-18", network(_PRETRAINED, ("B", 3, 224, 224)), device)
    module = torchvision.models.resnet18().requires_grad_(False)
    module.fc = nn.Linear(512, 10)
    yield _frozen_trunk("torchvision's, frozen", module, device)
