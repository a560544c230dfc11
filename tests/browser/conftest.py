import os

import pytest
from lab import CHROMIUM, jupyterlab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium: install it, or set HNDL_CHROMIUM")
    with jupyterlab(tmp_path_factory.mktemp("lab")) as opened:
        yield opened
