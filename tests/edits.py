"""Ways in which a user may change a model. Each takes a `random.Random`."""

import torch
from botorch.models.transforms import Log, Normalize, Warp
from gpytorch.constraints import GreaterThan, Interval, Positive
from gpytorch.kernels import Kernel, MaternKernel, RBFKernel, RQKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.means import ConstantMean, LinearMean
from gpytorch.priors import GammaPrior, LogNormalPrior, NormalPrior

from fabolas_botorch import FabolasModel


class Power(torch.nn.Module):
    """A basis with an exponent to learn."""

    def __init__(self):
        super().__init__()
        self.log_exponent = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, s):
        return torch.stack([torch.ones_like(s), (1.01 - s) ** self.log_exponent.exp()], dim=-1)


class Fading(Kernel):
    """A user's kernel that is not stationary, with priors that are not Normal."""

    has_lengthscale = True

    def __init__(self, batch_shape=()):
        options = {"ard_num_dims": 2, "lengthscale_prior": GammaPrior(3.0, 6.0)}
        super().__init__(batch_shape=torch.Size(batch_shape), **options)
        self.raw_rate = torch.nn.Parameter(torch.zeros(*batch_shape, 1, 1))
        self.register_constraint("raw_rate", Positive())
        self.register_prior("rate_prior", GammaPrior(2.0, 4.0), Fading.rate)

    def rate(self):
        return self.raw_rate_constraint.transform(self.raw_rate)

    def forward(self, x1, x2, **params):  # It ignores `diag`, as GPyTorch allows.
        squares = self.covar_dist(x1 / self.lengthscale, x2 / self.lengthscale, square_dist=True)
        return (-self.rate() * (x1[..., :1] + x2[..., :1].mT)).exp() / (1 + squares)


class Unbatched(Kernel):
    """A user's kernel that was written for no batch of its parameter."""

    def __init__(self):
        super().__init__()
        self.log_offset = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x1, x2, **params):
        return (self.log_offset.exp() + x1 @ x2.mT).square()


class Indexing(Unbatched):
    """A user's kernel that gives a batch no error, but the first member's values for all."""

    def forward(self, x1, x2, **params):
        return (self.log_offset[0].exp() + x1 @ x2.mT).square()


def quadratic(s):
    return 1, s, s**2


# For each of the constructor's arguments, functions that make a value.
ARGUMENTS = {
    "covar_module": [
        lambda: RBFKernel(ard_num_dims=2, lengthscale_prior=GammaPrior(3.0, 6.0)),
        lambda: ScaleKernel(MaternKernel(nu=1.5)),
        lambda: RQKernel(active_dims=[0]) + RBFKernel(active_dims=[1]),
    ],
    "mean_module": [ConstantMean, lambda: LinearMean(3)],
    "likelihood": [lambda: GaussianLikelihood(noise_constraint=GreaterThan(1e-2))],
    "basis": [Power, lambda: quadratic],
    "input_transform": [lambda: Normalize(3), lambda: Warp(3, indices=[0, 1])],
    "outcome_transform": [Log, lambda: None],
    "residual": [lambda: True],
}


def kernel_in_x(model):
    return next(m for m in model.modules() if getattr(m, "has_lengthscale", False))


def swap_the_kernel(model, random):
    model.covar_module.kernels[0] = RBFKernel(ard_num_dims=2, active_dims=[0, 1]).double()


def roughen_the_kernel(model, random):
    kernel_in_x(model).nu = 1.5


def scale_the_kernel(model, random):
    model.covar_module = ScaleKernel(model.covar_module).double()


def replace_a_prior(model, random):
    prior = random.choice([GammaPrior(2.0, 4.0), LogNormalPrior(random.uniform(-2, 0), 0.5)])
    kernel_in_x(model).register_prior("lengthscale_prior", prior.double(), "lengthscale")


def move_a_prior(model, random):
    prior = next(m for m in model.modules() if isinstance(m, NormalPrior))
    prior.loc = prior.loc + random.uniform(0.5, 1)


def constrain(model, random):
    kernel_in_x(model).register_constraint("raw_lengthscale", Interval(0.1, 2.0).double())


def fix_a_parameter(model, random):
    random.choice(list(model.parameters())).requires_grad_(False)


EDITS = [
    swap_the_kernel,
    roughen_the_kernel,
    scale_the_kernel,
    replace_a_prior,
    move_a_prior,
    constrain,
    fix_a_parameter,
]


def edited_model(X, Y, random):
    names = random.sample(list(ARGUMENTS), random.randint(0, 3))
    model = FabolasModel(X, Y, **{name: random.choice(ARGUMENTS[name])() for name in names})
    for edit in sorted(random.sample(EDITS, random.randint(1, 2)), key=EDITS.index):
        edit(model, random)
    return model
