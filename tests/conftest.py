import contextlib
import gc
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks.speed import synthetic
from tests.pretend_gpu import pretend_gpu

torch.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, and the tests that send one would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="the GPU for test_device.py; with cpu, it is a pretend one")


def pytest_collection_finish():
    """The libraries hold millions of objects, which every full garbage collection would visit."""
    gc.freeze()


@pytest.fixture
def gpu(request):
    """A real GPU if there is one, and otherwise a pretend one."""
    name = request.config.getoption("--device") or "cuda"
    is_real = torch.cuda.is_available() and name != "cpu"
    with contextlib.nullcontext() if is_real else pretend_gpu():
        yield torch.zeros((), device=name if is_real else "cuda").device


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def ensembles():
    """A loss model and a cost model, fitted once. Tests must not change them."""
    return synthetic.ensembles(count=20, dims=2, members=4)


@pytest.fixture
def bounds():
    return synthetic.bounds(2)
