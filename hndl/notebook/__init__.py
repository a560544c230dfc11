"""HNDL in IPython and Jupyter. `%load_ext hndl` adds `%%hndl` and `%hndl`; the other names here make widgets."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ..errors import HNDLError as _HNDLError
from .magic import load_ipython_extension

if _TYPE_CHECKING:
    from .widgets.browse import browse
    from .widgets.explore import explore
    from .widgets.probe import probe

__all__ = ["browse", "explore", "load_ipython_extension", "probe"]


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(_importlib.import_module(f"{__name__}.widgets.{name}"), name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("anywidget", "ipywidgets", "IPython", "traitlets"):
            raise
        remedy = 'in a clone of HNDL, run: pip install ".[lab]"'
        raise _HNDLError("E_RUNTIME", f"{name} needs {error.name}, which is not installed", help=remedy) from None


def __dir__() -> list[str]:
    return list(__all__)
