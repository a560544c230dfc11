"""Turn plans into PyTorch models."""

from .building import build, network, network_file, network_from_callable
from .costs import Profile, parameter_counts
from .model import Model
from .preprocessing import preprocess
from .transfer import copy_weights

__all__ = [
    "Model", "Profile", "build", "copy_weights", "network", "network_file", "network_from_callable", "parameter_counts",
    "preprocess",
]  # fmt: skip
