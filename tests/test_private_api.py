"""Each private name of another library still does what this package relies on."""

import ast
import ctypes
from pathlib import Path

import optuna
import pytest
import torch
from botorch.acquisition import FixedFeatureAcquisitionFunction, PosteriorMean
from botorch.models import ModelListGP, SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.models.transforms import Log, Normalize
from botorch.posteriors import PosteriorList
from botorch.utils.transforms import is_ensemble, is_fully_bayesian
from gpytorch.constraints import Positive
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.priors import UniformPrior
from torch.testing import assert_close

import fabolas_botorch
from benchmarks.speed import synthetic
from fabolas_botorch import _private_api as private
from fabolas_botorch import recommend

X, LOSS, _ = synthetic.observations(6, 2)


def test_no_other_module_imports_a_private_name_of_another_library():
    documented = {"_safe_indexing"}  # scikit-learn lists it in its public API.
    for file in Path(fabolas_botorch.__file__).parent.rglob("*.py"):
        imports = (
            n for n in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(n, ast.ImportFrom)
        )
        foreign = [n for n in imports if not n.module.startswith("fabolas_botorch")]
        names = {
            part for n in foreign for part in (*n.module.split("."), *(a.name for a in n.names))
        }
        assert file.stem == "_private_api" or not {n for n in names if n[0] == "_"} - documented


def test_the_likelihood_base_and_torchs_library():
    assert issubclass(GaussianLikelihood, private.GaussianLikelihoodBase)
    has_mkl = hasattr(ctypes.CDLL(private.torch_library_file), "MKL_Set_Num_Threads_Local")
    assert has_mkl == torch.backends.mkl.is_available()


def test_a_movable_gp_moves_its_original_inputs_and_its_priors():
    model = private.MovableGP(2 * X, LOSS, input_transform=Normalize(3)).eval().float()
    assert_close(private.original_inputs(model), 2 * X.float())
    assert model.train_inputs[0].max() == 1
    assert model.covar_module.lengthscale_prior.loc.dtype == torch.float32


def test_a_model_list_knows_that_a_log_outcome_is_not_gaussian():
    model = SingleTaskGP(X, LOSS, outcome_transform=private.StandardizeLog(1))
    assert isinstance(ModelListGP(model, SingleTaskGP(X, LOSS)).posterior(X), PosteriorList)


def test_marking_members_and_outputs():
    private.mark_ensemble(model := SingleTaskGP(X, LOSS), 3, torch.Size())
    assert (is_ensemble(model), is_fully_bayesian(model), model.batch_shape) == (True, True, (3,))
    private.mark_outputs(model := SingleTaskGP(X, LOSS.repeat(1, 3)), 2, lambda X: X)
    assert model.num_outputs == 2


def test_the_parts_of_a_transformed_posterior():
    posterior = SingleTaskGP(X, LOSS, outcome_transform=Log()).posterior(X)
    inner, transform = private.posterior_parts(posterior)
    assert_close(transform(inner.mean), inner.mean.exp())
    private.set_inner_posterior(posterior, SingleTaskGP(X, LOSS).posterior(X[:2]))
    assert posterior.rsample().shape[-2] == 2


def test_the_free_columns_of_a_fixed_feature():
    fixed = FixedFeatureAcquisitionFunction(PosteriorMean(SingleTaskGP(X, LOSS)), 3, [1], [0.5])
    assert private.free_columns(fixed) == [0, 2]


def test_hooks_constraints_and_priors():
    module = torch.nn.Identity()
    assert not private.has_forward_hooks(module)
    module.register_forward_pre_hook(print)
    assert private.has_forward_hooks(module)
    likelihood = GaussianLikelihood()
    assert not private.has_added_loss(likelihood)
    likelihood.register_added_loss_term("penalty")
    assert private.has_added_loss(likelihood)
    assert private.constraint_transform(Positive(torch.exp, torch.log)) is torch.exp
    private.allow_any_value(prior := UniformPrior(0.0, 1.0, validate_args=True))
    assert prior.log_prob(torch.tensor(2.0)) == -torch.inf


def test_a_sampler_sees_all_trials_under_hyperband_and_can_store_a_value():
    class Counting(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, *arguments):
            private.set_system_attr(study, trial, "seen", len(private.all_trials(study)))
            return super().sample_independent(study, trial, *arguments)

    def objective(trial):
        trial.report(x := trial.suggest_float("x", 0, 1), 0)
        trial.should_prune()
        return x

    study = optuna.create_study(sampler=Counting(), pruner=optuna.pruners.HyperbandPruner(1, 27))
    study.optimize(objective, n_trials=9)
    assert [trial.system_attrs["seen"] for trial in study.trials] == list(range(1, 10))


def test_the_fidelities_of_a_stock_model_are_read_and_followed():
    X = torch.rand(6, 3, dtype=torch.float64)
    model = SingleTaskMultiFidelityGP(X, X[:, 1:2], data_fidelities=[0], iteration_fidelity=2)
    assert private.stock_fidelities(model) == [0, 2]
    assert recommend(model)[0][[0, 2]].tolist() == [1, 1]
    with pytest.raises(ValueError, match="fraction_dim"):
        recommend(model, fraction_dim=-1)
