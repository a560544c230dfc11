"""The widgets. They need anywidget, so this package is imported only when one is asked for."""

import importlib
from collections.abc import Callable
from typing import Any

from ...errors import HNDLError

_LAB_EXTRA = ("anywidget", "ipywidgets", "IPython", "traitlets")


def load_widget(name: str) -> Callable[..., Any]:
    """The function that makes a widget. It is imported at first use, since its libraries are an extra."""
    try:
        return getattr(importlib.import_module(f"{__name__}.{name}"), name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _LAB_EXTRA:
            raise
        remedy = 'in a clone of HNDL, run: pip install ".[lab]"; with no clone, see hndl doctor'
        raise HNDLError("E_RUNTIME", f"{name} needs {error.name}, which is not installed", help=remedy) from None
