"""Well-known architectures as configs, to read, resolve and start from."""

from __future__ import annotations

from importlib import resources as _resources

from .. import errors as _errors
from .. import text as _text

__all__ = ["names", "source"]


def names() -> tuple[str, ...]:
    """The architectures' names, in alphabetical order.

    >>> names()[:2]
    ('alexnet', 'bert_base')
    """
    files = (file.name for file in _resources.files(__name__).iterdir())
    return tuple(sorted(file.removesuffix(".hndl") for file in files if file.endswith(".hndl")))


def source(name: str) -> str:
    """An architecture's config. Its header gives the shapes, so `resolve` and `network` need nothing more.

    >>> from hndl import resolve
    >>> resolve(source("resnet18")).output_shape
    ('B', 1000)
    """
    if name not in names():
        remedy = _text.did_you_mean(str(name).lower(), names(), "it has")
        raise _errors.HNDLError("E_NAME", f"the gallery has no network called {_text.shorten(str(name))}", help=remedy)
    return (_resources.files(__name__) / f"{name}.hndl").read_text(encoding="utf-8")
