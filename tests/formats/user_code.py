"""The user's side of the frozen samples: custom operators and a provider. Pickles name these, so they must not move."""

import torch
from torch import nn

import hndl
from hndl import Arg, Registry


def thinned(view):
    length = view.axis("x", 1)
    step = view.args["step"]
    if length is not None:
        view.require(length, "%", step, "step must divide the length")
        view.axis("out", 1, length // step)


@hndl.operator(
    "thin_out",
    summary="Keep every step-th token and scale its features.",
    shape="x[B, T, D] -> out[B, U, D]",
    relation=thinned,
    args={"step": Arg(int, 2, min=1, help="The distance between the tokens that are kept.")},
)
class ThinOut(nn.Module):
    def __init__(self, step, *, D):
        super().__init__()
        self.step = step
        self.gain = nn.Parameter(torch.ones(D))

    def forward(self, x):
        return x[:, :: self.step] * self.gain


# A later release is likely to add a built-in of this name, which must not take the place of the user's.
@hndl.operator("exp", summary="Two to the power of x.", shape="x[B, ...] -> out[B, ...]")
class PowerOfTwo(nn.Module):
    def forward(self, x):
        return 2**x


def small_cnn():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 8, 3))


def peaks(module, x):
    return module(x).amax((2, 3))


def make_registry():
    registry = Registry.builtins()
    registry.add(ThinOut)
    registry.add(PowerOfTwo)
    registry.pretrained_provider("small", small_cnn, readouts={"peaks": peaks})
    return registry
