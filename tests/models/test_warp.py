import pytest
import torch

from fabolas_botorch.models._warp import LossWarp


@pytest.mark.parametrize("shift", [-5.0, 0.0, 0.1, 1e4])
@pytest.mark.parametrize("largest", [1.0, 1e12])
def test_the_warp_keeps_the_order_and_can_be_undone(shift, largest):
    losses = (shift + torch.rand(30, dtype=torch.float64)).sort().values
    losses[-1] += largest
    warp = LossWarp()
    warped, _ = warp(losses[:, None])
    assert (warped.diff(dim=0) > 0).all()
    torch.testing.assert_close(warp.untransform(warped)[0][:, 0], losses, rtol=1e-9, atol=1e-9)


def test_error_rates_are_modelled_on_the_plain_log_scale():
    losses = torch.tensor([0.02, 0.05, 0.3, 0.9], dtype=torch.float64)
    torch.testing.assert_close(LossWarp()(losses[:, None])[0][:, 0], (losses / 0.02).log())
