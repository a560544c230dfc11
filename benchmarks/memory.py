"""The memory estimate beside the measured peak of real steps, for each gallery network that fits.

Run as `python -m benchmarks memory`, or as `python -m benchmarks.memory resnet18 gpt2` for some networks.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch.nn import functional as F

from hndl import ResolvedPlan, gallery, resolve
from hndl.torch import Model, build, trace

from .measuring import tensor_peak

TOLERANCE = 0.1
MODES = ("trained", "frozen trunk", "inference")

_SIZES = {
    "bert_base": {"B": 8, "T": 128},
    "ddpm_unet": {"B": 16},
    "gpt2": {"B": 4, "T": 256},
    "lenet5": {"B": 256},
    "llama3_1b": {"B": 1, "T": 128},
    "seq2seq_attention": {"B": 16, "S": 64, "T": 64},
    "siamese_text": {"B": 64, "S": 64, "T": 48},
    "unet": {"B": 2, "H": 192, "W": 192},
    "vae": {"B": 1024},
}
_USUAL_SIZES = {"B": 8}
_ROW = "{:19}{:19}{:14}{:>12}{:>12}{:>9}  {}"


class Case(NamedTuple):
    plan: ResolvedPlan
    sizes: Mapping[str, int]
    mode: str
    device: torch.device
    autocast: bool = False

    def model(self, device: torch.device | str) -> Model:
        """With a frozen trunk, only the last layer that has parameters trains."""
        model = build(self.plan, device)
        if self.mode == "frozen trunk":
            head = [layer for layer in model.nodes.values() if list(layer.parameters())][-1]
            model.requires_grad_(False).eval()
            head.requires_grad_(True)
            model.training = True
        return model

    def inputs(self, device: torch.device | str) -> list[torch.Tensor]:
        tensors = []
        for port in self.plan.inputs:
            shape = [self.sizes[size] if isinstance(size, str) else size for size in port.shape]
            tensors.append(torch.ones(shape, dtype=getattr(torch, port.dtype or ""), device=device))
        return tensors

    def estimated(self) -> int:
        optimizer = None if self.mode == "inference" else "adam"
        autocast = "bfloat16" if self.autocast else None
        if self.mode == "frozen trunk":  # the plan does not know what was frozen afterwards
            traced = trace(self.model("meta"), *self.inputs("meta"))
            return traced.memory(optimizer, autocast, device=self.device, B=self.sizes["B"]).peak
        return self.plan.memory(optimizer, autocast, False, self.device, **self.sizes).peak

    def measured(self) -> int:
        """The model is built first, because building briefly holds both ends of a tie."""
        model = self.model(self.device)
        weights = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
        return weights + tensor_peak(lambda: self._run(model), self.device)

    def _run(self, model: Model) -> None:
        """Training takes two steps, since only the second has Adam's state from the start."""
        inputs = self.inputs(self.device)
        precision = torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast)
        if self.mode == "inference":
            with torch.no_grad(), precision:
                model.eval()(*inputs)
            return
        optimizer = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad])
        for _ in range(2):
            optimizer.zero_grad()
            with precision:
                loss = _loss(model(*inputs))
            loss.backward()
            optimizer.step()


def _loss(outputs: torch.Tensor | Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Cross-entropy for logits and tokens, and a squared error for images and scores."""
    if isinstance(outputs, Mapping):
        return torch.stack([_loss(output) for output in outputs.values() if output.requires_grad]).sum()
    if outputs.dim() in (2, 3):
        rows = outputs.flatten(0, -2)
        return F.cross_entropy(rows, torch.zeros(len(rows), dtype=torch.int64, device=rows.device))
    return F.mse_loss(outputs, torch.zeros_like(outputs))


def _report(name: str, case: Case, most_bytes: float) -> bool:
    """Print one row, and return whether it is within the tolerance."""
    sizes = ", ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    estimated = case.estimated()
    if estimated > most_bytes:
        print(_ROW.format(name, sizes, case.mode, _mebibytes(estimated), "", "", "too large to run"), flush=True)
        return True
    measured = case.measured()
    error = estimated / measured - 1
    is_met = abs(error) <= TOLERANCE
    figures = (_mebibytes(estimated), _mebibytes(measured), f"{error:+.1%}")
    print(_ROW.format(name, sizes, case.mode, *figures, "" if is_met else "MISSED").rstrip(), flush=True)
    return is_met


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="networks of the gallery; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--autocast", action="store_true", help="run in bfloat16 under autocast")
    parser.add_argument("--most", type=float, default=6, metavar="GIB", help="skip a step that is estimated above this")
    options = parser.parse_args()

    print(_ROW.format("Network", "Sizes", "Mode", "Estimate", "Measured", "Error", "").rstrip())
    passed = True
    for name in options.names or gallery.names():
        plan = resolve(gallery.source(name))
        for mode in MODES:
            case = Case(plan, _SIZES.get(name, _USUAL_SIZES), mode, torch.device(options.device), options.autocast)
            passed &= _report(name, case, options.most * 2**30)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
