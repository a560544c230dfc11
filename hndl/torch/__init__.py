"""Turn plans into PyTorch models."""

from pathlib import Path as _Path

from .building import build, network, network_file, network_from_callable
from .convert.conversion import Conversion, from_module
from .costs import Profile
from .counting import parameter_counts
from .exporters.export import export
from .exporters.onnx import to_onnx
from .fitting import Run, fit
from .materializing import materialize
from .memory_use.estimate import Memory
from .model import Model
from .preprocessing import preprocess
from .storage.load import load
from .storage.save import save
from .tapping import tap
from .traces import Trace, trace
from .transfer import copy_weights
from .weights.load import load_weights

__all__ = [
    "Conversion",
    "Memory",
    "Model",
    "Profile",
    "Run",
    "Trace",
    "build",
    "copy_weights",
    "export",
    "fit",
    "from_module",
    "load",
    "load_weights",
    "materialize",
    "network",
    "network_file",
    "network_from_callable",
    "parameter_counts",
    "preprocess",
    "save",
    "tap",
    "to_onnx",
    "trace",
]

# Released pickles name modules that have moved since.
__path__.append(str(_Path(__file__).parents[1] / "_old_paths" / "torch"))
