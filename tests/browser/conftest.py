import os

import pytest
from lab import CHROMIUM, jupyterlab


@pytest.fixture(scope="module")
def lab(tmp_path_factory, request):
    """A module can name the settings to start with, as `LAB_SETTINGS`."""
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium: install it, or set HNDL_CHROMIUM")
    options = {"settings": request.module.LAB_SETTINGS} if hasattr(request.module, "LAB_SETTINGS") else {}
    with jupyterlab(tmp_path_factory.mktemp("lab"), **options) as opened:
        yield opened
