"""The order of the tests, their garbage collection, and what becomes of those that download.

Those skip where the Hub cannot be reached. In CI they fail there.
"""

from __future__ import annotations

import functools
import gc
import os
import re

import pytest

from hndl.render import MIME_TYPE

_DOWNLOADS = re.compile(r"hf://|pretrained=True")
_PATIENCE = 20
_SLOWEST_FIRST = ("tests/browser/", "tests/pretrained/", "tests/torch/", "notebooks/", "tests/standalone/")
"""Each worker takes the next file when it is free. If the quick files come last, the workers end together."""


def pytest_configure() -> None:
    """Importing and tracing make many objects, and with Python's defaults a tenth of the time goes on collecting."""
    gc.set_threshold(50_000)


def pytest_collection_finish() -> None:
    """Collections need not walk PyTorch and transformers, which are imported by now."""
    gc.collect()
    gc.freeze()


def pytest_collectstart(collector: pytest.Collector) -> None:
    """An output's data names the device, and nbval can mask only text. It still compares the text and the HTML."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += (MIME_TYPE,)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A notebook's cells depend on each other, so one that downloads marks them all."""
    notebooks = {item.path for item in items if item.path.suffix == ".ipynb"}
    downloading = {path for path in notebooks if _DOWNLOADS.search(path.read_text(encoding="utf-8"))}
    for item in items:
        if item.path in downloading:
            item.add_marker(pytest.mark.network)
    items.sort(key=_turn)


def _turn(item: pytest.Item) -> int:
    turns = (turn for turn, folder in enumerate(_SLOWEST_FIRST) if item.nodeid.startswith(folder))
    return next(turns, len(_SLOWEST_FIRST))


@pytest.hookimpl(tryfirst=True)  # before fixtures download, and before a notebook's kernel starts
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("network") and (problem := _hub_problem()):
        if os.environ.get("CI"):
            pytest.fail(problem, pytrace=False)
        pytest.skip(problem)


@functools.cache
def _hub_problem() -> str:
    """Asks through the Hub's own client, which follows HF_ENDPOINT, HF_HUB_OFFLINE and the proxy settings."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url("timm/resnet18.a1_in1k", "config.json"), timeout=_PATIENCE)
    except Exception as error:
        return f"this downloads from the Hugging Face Hub, which cannot be reached ({type(error).__name__})"
    return ""
