import pickle
import unittest

import pytest
import torch
from botorch.models.kernels import DownsamplingKernel
from gpytorch.kernels import RBFKernel
from gpytorch.priors import GammaPrior, LKJCovariancePrior
from gpytorch.test.base_kernel_test_case import BaseKernelTestCase
from torch.testing import assert_close

from fabolas_botorch.kernels import CostBasis, LossBasis, ResidualKernel, SubsetKernel


def own_basis(s):
    return 1, s, s**2, s.log()


class Fractions(BaseKernelTestCase):
    def create_data_no_batch(self):
        return torch.rand(50, 1)

    def create_data_single_batch(self):
        return torch.rand(2, 3, 1)

    def create_data_double_batch(self):
        return torch.rand(3, 2, 50, 1)

    def create_kernel_no_ard(self, **kwargs):
        return self.kernel(**kwargs)

    # These pick several of ten columns, and a kernel in s reads one.
    test_active_dims_list = test_active_dims_range = create_kernel_ard = None
    test_no_batch_kernel_double_batch_x_ard = test_smoke_double_batch_kernel_double_batch_x_ard = (
        None
    )


class TestSubsetKernelAsGPyTorchTestsItsOwn(Fractions, unittest.TestCase):
    kernel = SubsetKernel


class TestResidualKernelAsGPyTorchTestsItsOwn(Fractions, unittest.TestCase):
    kernel = ResidualKernel


def test_the_literal_loss_basis_with_a_diagonal_covariance_is_botorchs_downsampling_kernel():
    theirs = DownsamplingKernel().double()
    theirs.offset, theirs.power = torch.tensor(0.7), torch.tensor(1.0)
    ours = SubsetKernel(LossBasis(log_scale=False)).double()
    ours.covariance = torch.diag(torch.tensor([0.7, 1.0]))
    s = torch.rand(9, 1).double()
    assert_close(ours(s).to_dense(), theirs(s).to_dense(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("basis", [LossBasis(), CostBasis(), own_basis])
def test_any_covariance_gives_the_quadratic_form_in_each_batch(basis):
    kernel = SubsetKernel(basis, batch_shape=torch.Size([3])).double()
    root = torch.randn(3, kernel.basis.size, 6).double()
    kernel.covariance = root @ root.mT
    s = torch.cat([torch.zeros(1, 1), torch.ones(1, 1), torch.rand(8, 1)]).double()
    phi = kernel.basis(s[:, 0])
    expected = torch.einsum("ik,bkl,jl->bij", phi, root @ root.mT, phi)
    assert_close(kernel(s).to_dense(), expected)
    assert_close(kernel(s, diag=True), expected.diagonal(dim1=-2, dim2=-1))
    assert expected.isfinite().all()


def test_on_the_log_scale_a_linear_log_cost_is_a_power_law():
    u = CostBasis(epsilon=1e-9)(torch.tensor([1 / 64, 1 / 8, 1.0]).double())[:, 1].tolist()
    assert u[2] == 1
    assert u[1] - u[0] == pytest.approx(u[2] - u[1], rel=1e-5)


def test_it_composes_takes_a_prior_and_pickles():
    prior = LKJCovariancePrior(2, 1.0, GammaPrior(2.0, 2.0))
    in_x, in_s = RBFKernel(active_dims=[0]), SubsetKernel(covariance_prior=prior, active_dims=[1])
    kernel, X = pickle.loads(pickle.dumps(in_x * in_s)), torch.rand(5, 2)
    assert_close(kernel(X).to_dense(), in_x(X).to_dense() * in_s(X).to_dense())
    ((_, module, prior, read, _),) = kernel.named_priors()
    assert prior.log_prob(read(module)).isfinite().all()


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="active_dims"):
        SubsetKernel()(torch.rand(4, 2)).to_dense()
    with pytest.raises(ValueError, match="basis must return"):
        SubsetKernel(lambda s: s)
