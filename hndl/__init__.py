"""HNDL: list a network's layers, and get its shapes, a diagram and a PyTorch model.

Importing this package loads neither PyTorch nor IPython. `hndl.torch` builds models; `%load_ext hndl` adds `%%hndl`.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ._version import __version__
from .api import analyze, resolve, resolve_callable, resolve_file
from .errors import Diagnostic, HNDLError, HNDLWarning
from .language.capture import ops
from .operator import Advice, Arg, Capabilities, Example, NodeView, Policy
from .plan import Analysis, ResolvedPlan
from .registry import Registry

if _TYPE_CHECKING:  # at run time `hndl.operator` is the subpackage, which can be called as this function
    from .operator import operator

__all__ = [
    "Advice",
    "Analysis",
    "Arg",
    "Capabilities",
    "Diagnostic",
    "Example",
    "HNDLError",
    "HNDLWarning",
    "NodeView",
    "Policy",
    "Registry",
    "ResolvedPlan",
    "__version__",
    "analyze",
    "operator",
    "ops",
    "resolve",
    "resolve_callable",
    "resolve_file",
]


def __getattr__(name: str) -> _Any:
    if name in ("gallery", "torch", "notebook", "testing"):
        return _importlib.import_module(f"{__name__}.{name}")
    if name == "load_ipython_extension":
        return _importlib.import_module(f"{__name__}.notebook").load_ipython_extension
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
