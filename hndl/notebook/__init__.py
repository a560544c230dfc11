"""HNDL in IPython and Jupyter. `%load_ext hndl` adds `%%hndl` and `%hndl`; `compare` and the widgets are here too."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from .magic import load_ipython_extension
from .widgets import load_widget as _load_widget

if _TYPE_CHECKING:
    from .comparing import compare
    from .widgets.browse import browse
    from .widgets.explore import explore
    from .widgets.probe import probe

__all__ = ["browse", "compare", "explore", "load_ipython_extension", "probe"]


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "compare":  # it loads PyTorch, which loading the extension must not
        from .comparing import compare

        return compare
    return _load_widget(name)


def __dir__() -> list[str]:
    return list(__all__)
