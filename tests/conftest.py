import pytest
import torch
from support.shell import new_notebook

from hndl import Registry
from hndl.testing import available_devices

torch.set_num_threads(1)
collect_ignore = ["support/ranks.py"]  # only torchrun imports it, where PyTorch is new enough


@pytest.fixture(params=available_devices())
def device(request):
    """The CPU, and each accelerator that is present."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device(request.param)


@pytest.fixture
def notebook(tmp_path):
    with new_notebook(tmp_path) as opened:
        yield opened


@pytest.fixture
def registry():
    return Registry.builtins()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests, and the kernels that they start, out of the user's cache of checkpoint traces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HNDL_CACHE_DIR", str(tmp_path_factory.mktemp("hndl-cache")))
        yield


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
