import pytest

from tests.tuning.toys import run

CONSTANTS = {"number": 3, "choice": ["only"], "weights": {0: 2}}


@pytest.mark.parametrize("loss", [lambda s: 1.0, lambda s: 1 / s])
def test_a_constant_has_no_share_while_nothing_has_mattered(loss):
    space = {"x": (0.0, 1.0), "kind": ["a", "b"], **CONSTANTS}
    shares = run(lambda c, s: (loss(s), s), space, max_trials=14).importances()
    assert dict(shares) == {"x": 0.5, "kind": 0.5} | dict.fromkeys(CONSTANTS, 0)


def test_a_space_of_constants_has_no_shares():
    assert run(lambda c, s: (1.0, s), CONSTANTS, max_trials=2).importances().tolist() == [0, 0, 0]
