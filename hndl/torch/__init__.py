"""Turn plans into PyTorch models."""

import importlib as _importlib
from pathlib import Path as _Path
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from .building import build, network, network_file, network_from_callable
from .costs import Profile
from .counting import parameter_counts
from .exporters.export import export
from .exporters.onnx import to_onnx
from .materializing import materialize
from .model import Model
from .preprocessing import preprocess
from .storage.load import load
from .storage.save import save
from .tapping import tap
from .transfer import copy_weights

if _TYPE_CHECKING:
    from .convert.conversion import Conversion, from_module
    from .fitting import Run, fit
    from .memory_use.estimate import Memory
    from .traces import Trace, trace
    from .weights.load import load_weights

# These load at their first use, so that building a model does not wait for them.
_ON_DEMAND = {
    "Conversion": "convert.conversion",
    "from_module": "convert.conversion",
    "Run": "fitting",
    "fit": "fitting",
    "Memory": "memory_use.estimate",
    "Trace": "traces",
    "trace": "traces",
    "load_weights": "weights.load",
}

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


def __getattr__(name: str) -> _Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
