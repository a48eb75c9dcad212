"""The real Triton kernel, run on the CPU by Triton's interpreter."""

import itertools
import os
import subprocess
import sys

import pytest
import torch

from fabolas_botorch.acquisition._weights import Winners


def check_against_the_formula(weigh):
    shapes = [(2, 16, 4, 6, 131), (1, 5, 9, 1, 1)]
    for (H, M, R, P, C), dtype in itertools.product(shapes, [torch.float32, torch.float64]):
        labels = torch.randint(R, (H, M)).sort().values
        predicted, observed = torch.randn(H, M, C, dtype=dtype), torch.randn(H, P, C, dtype=dtype)
        weights = (-((observed[:, None] - predicted[:, :, None]) ** 2)).exp()
        wins = torch.nn.functional.one_hot(labels, R).to(dtype)
        found = weigh(Winners(labels, R), predicted, observed).view(H, R, P, C)
        torch.testing.assert_close(found, torch.einsum("hmr,hmpc->hrpc", wins, weights))


def test_the_plain_path():
    check_against_the_formula(Winners.weigh)


def test_the_fused_kernel():
    pytest.importorskip("triton")
    # Triton reads this setting as it is imported, so the check needs a new process.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    from fabolas_botorch.acquisition import _fused

    torch.manual_seed(0)
    check_against_the_formula(lambda winners, *both: _fused.weigh(*both, winners.starts))
