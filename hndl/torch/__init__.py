"""Turn plans into PyTorch models."""

from .building import build, network, network_file, network_from_callable
from .costs import Profile, parameter_counts
from .exporting import export, to_onnx
from .loading import load
from .materializing import materialize
from .model import Model
from .preprocessing import preprocess
from .saving import save
from .transfer import copy_weights

__all__ = [
    "Model", "Profile", "build", "copy_weights", "export", "load", "materialize", "network", "network_file",
    "network_from_callable", "parameter_counts", "preprocess", "save", "to_onnx",
]  # fmt: skip
