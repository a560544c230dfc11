"""Import the optional libraries, and keep their logs, warnings and load reports out of the user's output."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..deferral import before_slow_work, is_loaded
from ..isolation.shared import SharedChange
from ..isolation.silence import warnings_ignored
from .request import gist, refuse

_LOGGERS = ("transformers", "timm", "huggingface_hub", "torch._subclasses.fake_tensor")

CONSTRUCTING = threading.RLock()
"""Held while a library is imported, or one of its models is made or traced.

Around each constructor, transformers sets PyTorch's default dtype and patches functions, then puts back what it found.
Two at once would get each other's dtype, and leave it as the default.
"""


def need(name: str) -> Any:
    """A module of the `pretrained` extra."""
    before_slow_work(f"loading {name.partition('.')[0]}")
    try:
        if is_loaded(name):
            return sys.modules[name]
        with CONSTRUCTING, warnings_ignored():  # two threads that import parts of torchvision at once can deadlock
            return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        state = "is not installed" if error.name in (name, package) else f"cannot be imported ({gist(error)})"
        remedy = 'install the extra from your HNDL checkout: pip install ".[pretrained]"; with none, see hndl doctor'
        raise refuse(f"pretrained needs {package} here, which {state}", remedy, "source") from error


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence this thread's warnings, and the libraries' logs."""
    before_slow_work("reading a checkpoint")
    with _logs_hushed, warnings_ignored():
        yield


def _hush(undo: contextlib.ExitStack) -> None:
    for logger in map(logging.getLogger, _LOGGERS):
        # Importing a library sets its logger's level, which must not be undone.
        if logger.name in sys.modules:
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
    if hook := getattr(sys.modules.get("transformers.utils.logging"), "set_tqdm_hook", None):
        undo.callback(hook, hook(lambda make, args, options: make(*args, **{**options, "disable": True})))


_logs_hushed = SharedChange(_hush)
