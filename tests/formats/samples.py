"""What both the writing and the checking of a release's samples need."""

import hashlib
import json
import tarfile
from pathlib import Path

import torch

RELEASES = sorted(Path(__file__).parent.glob("release-*"))
_PERIOD = 61
_COMPARED_VALUES = 48


def repetitive(tensor):
    """The first values of a tensor, over and over. They compress well, and a prime period fits no axis."""
    places = torch.arange(tensor.numel()) % _PERIOD
    return tensor.flatten()[places].reshape(tensor.shape)


@torch.no_grad()
def fill(module):
    """Give each parameter values that compress, none of them the zero that would hide what it multiplies."""
    for parameter in module.parameters():
        noisy = parameter + 0.02 * torch.randn(parameter.shape)
        parameter.copy_(repetitive(noisy))
    return module


@torch.no_grad()
def results(model, inputs):
    """Each output's shape, and values from all over it."""
    outputs = model(**inputs)
    if not isinstance(outputs, dict):
        outputs = {"out": outputs}
    found = {}
    for name, output in outputs.items():
        places = torch.linspace(0, output.numel() - 1, _COMPARED_VALUES).long()
        found[name] = output.flatten()[places]
        found[f"{name}.shape"] = torch.tensor(output.shape)
    return found


def state_outline(model):
    """A hash of the state dict's keys, shapes and dtypes, and of which parameters train."""
    state = model.state_dict(keep_vars=True)
    outline = [(key, tensor.shape, str(tensor.dtype), tensor.requires_grad) for key, tensor in sorted(state.items())]
    return hashlib.sha256(json.dumps(outline).encode()).hexdigest()[:12]


def unpack(release, folder, names=None):
    with tarfile.open(release / "stored.tar.xz") as archive:
        members = None if names is None else [archive.getmember(name) for name in names]
        archive.extractall(folder, members, filter="data")
