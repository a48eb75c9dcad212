import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks import synthetic

torch.set_num_threads(1)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="for test_device.py; by default CUDA, if there is a GPU")


@pytest.fixture(scope="session")
def device(request):
    default = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.zeros((), device=request.config.getoption("--device") or default).device


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    return device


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
