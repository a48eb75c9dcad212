"""The real Triton kernel, run on the CPU by Triton's interpreter."""

import importlib.util
import sys

import pytest
import torch

from fabolas_botorch.acquisition._weights import Winners

pytest.importorskip("triton")


def interpreted(monkeypatch):
    """Return a new copy, since Triton reads its setting when a kernel is defined."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    spec = importlib.util.find_spec("fabolas_botorch.acquisition._fused")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("H", "M", "R", "P", "C"), [(2, 16, 4, 6, 131), (1, 5, 9, 1, 1)])
def test_the_kernel_and_the_plain_path_equal_the_formula(monkeypatch, dtype, H, M, R, P, C):
    labels = torch.randint(R, (H, M)).sort().values
    predicted, observed = torch.randn(H, M, C, dtype=dtype), torch.randn(H, P, C, dtype=dtype)
    weights = (-((observed[:, None] - predicted[:, :, None]) ** 2)).exp()
    wins = torch.nn.functional.one_hot(labels, R).to(dtype)
    expected, winners = torch.einsum("hmr,hmpc->hrpc", wins, weights), Winners(labels, R)
    fused = interpreted(monkeypatch).weigh(predicted, observed, winners.starts)
    torch.testing.assert_close(fused.view(H, R, P, C), expected)
    torch.testing.assert_close(winners.weigh(predicted, observed), expected)
