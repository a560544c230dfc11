"""Import the optional libraries, and keep their logs, warnings and load reports out of the user's output."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from ..haste import unhurried
from .request import gist, refuse

_LOGGERS = ("transformers", "timm", "huggingface_hub", "torch._subclasses.fake_tensor")

_lock = threading.Lock()
_hushed = contextlib.ExitStack()
_users = 0


def need(name: str) -> Any:
    """A module of the `pretrained` extra."""
    unhurried(f"loading {name.partition('.')[0]}")
    try:
        if sys.modules.get(name):
            return importlib.import_module(name)  # waits, if another thread is still importing it
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        state = "is not installed" if error.name in (name, package) else f"cannot be imported ({gist(error)})"
        remedy = 'install the extra from your HNDL checkout: pip install ".[pretrained]"'
        raise refuse(f"pretrained needs {package} here, which {state}", remedy) from error


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the libraries. These settings are global, so the last thread to leave puts them back."""
    global _users
    unhurried("reading a checkpoint")
    with _lock:
        _users += 1
        if _users == 1:
            _hush()
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _hushed.close()


def _hush() -> None:
    _hushed.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")
    for logger in map(logging.getLogger, _LOGGERS):
        # Importing a library sets its logger's level, which must not be undone.
        if logger.name in sys.modules:
            _hushed.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
    if hook := getattr(sys.modules.get("transformers.utils.logging"), "set_tqdm_hook", None):
        _hushed.callback(hook, hook(lambda make, args, options: make(*args, **{**options, "disable": True})))
