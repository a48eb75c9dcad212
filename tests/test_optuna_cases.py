"""Optuna's own tests of a sampler."""

import pytest

from fabolas_botorch.optuna import FabolasSampler

cases = pytest.importorskip("optuna.testing.pytest_samplers", reason="Older Optuna has none.")


@pytest.mark.filterwarnings("ignore:fraction is")
class TestOptunasOwnCases(cases.BasicSamplerTestCase, cases.SingleOnlySamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return FabolasSampler
