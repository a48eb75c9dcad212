"""What would go wrong only on a machine with a real GPU."""

import pytest
import torch

from fabolas_botorch._random import sobol_normal
from fabolas_botorch.acquisition import _draws
from tests.pretend_gpu import pretend_gpu


def covariances(count, size):
    factors = torch.randn(count, size, size + 2, dtype=torch.float64)
    return factors @ factors.mT


def test_a_cache_by_device_keeps_pretend_tensors_apart_from_those_of_a_real_card():
    with pretend_gpu():
        device = torch.zeros((), device="cuda").device
        pretend = sobol_normal(4, 2, 0, device)
        assert sobol_normal(4, 2, 0, device) is pretend
    assert device.index >= max(torch.cuda.device_count(), 16)


def test_the_axes_of_more_matrices_than_cusolver_takes_at_once(gpu):
    matrices = covariances(40_000, 2)
    axes, sd = (part.cpu() for part in _draws.principal_axes(matrices.to(gpu)))
    torch.testing.assert_close(axes * sd[:, None] ** 2 @ axes.mT, matrices, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("size", "place"), [(32, "cuda"), (33, "cpu")])
def test_large_matrices_go_to_the_host_where_torch_has_no_batched_form(
    gpu, monkeypatch, size, place
):
    matrices, places, eigh = covariances(3, size), [], torch.linalg.eigh
    expected = _draws.principal_axes(matrices)
    monkeypatch.setattr(_draws, "LARGEST_BATCHED_ON_CUDA", 32)
    monkeypatch.setattr(torch.linalg, "eigh", lambda A: places.append(A.device.type) or eigh(A))
    for found, wanted in zip(_draws.principal_axes(matrices.to(gpu)), expected, strict=True):
        assert found.device == gpu
        torch.testing.assert_close(found.cpu(), wanted)
    assert places == [place]
