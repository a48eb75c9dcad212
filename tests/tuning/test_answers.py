import math

import numpy as np
import pandas as pd
import pytest

from fabolas_botorch import Tuner
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, run


def told(loss, names="xy", cost=lambda s: s, count=90):
    """A result from random trials, of which most are small."""
    random = np.random.default_rng(0)
    x, s = random.random((len(names), count)), random.choice([1 / 64, 1 / 64, 1 / 8, 1], count)
    frame = pd.DataFrame(x.T, columns=[f"param_{name}" for name in names])
    tuner = Tuner(dict.fromkeys(names, (0.0, 1.0)), **REPEATABLE)
    tuner.add(frame.assign(fraction=s, loss=loss(*x, s), cost=cost(s)))
    return tuner.result


def test_importances_are_those_of_the_full_data():
    shares = told(lambda a, b, c, d, s: 1 + 2 * a + b + 2 * c * (1 - s) ** 4, "abcd").importances()
    assert shares.sum() == pytest.approx(1)
    assert list(shares.index[:2]) == ["a", "b"]
    assert shares[list("abcd")].tolist() == pytest.approx([0.8, 0.2, 0, 0], abs=0.06)


def test_the_regret_bounds_the_true_one_and_tolerance_ends_the_run_at_it():
    result = run(tolerance=0.05)
    best = bowl({"x": 0.3, "y": 0.7}, 1)[0]
    assert bowl(result.best_config, 1)[0] - best <= result.regret < 0.05
    early = Tuner(SQUARE, **REPEATABLE)
    advance(early, 3)
    assert early.result.regret == math.inf


def round_bowl(x, y, s):
    return 0.1 + (x - 0.3) ** 2 + (y - 0.7) ** 2 + 0.02 / s**0.5


def test_a_healthy_run_gets_no_advice():
    assert "advice" not in repr(told(round_bowl))


def test_advice_on_a_bound_names_only_the_parameter_that_matters():
    text = repr(run(lambda c, s: (1 - c["x"] + 0.02 / s**0.5, s), max_trials=20))
    assert "x is at its upper bound" in text
    assert "y is at" not in text


def test_advice_on_subsets_that_save_little_or_rank_badly():
    assert "Subsets save little" in repr(told(round_bowl, cost=lambda s: 5 + s))
    reversed_on_subsets = told(lambda x, y, s: 1 + (x - 0.5) * (1 + np.log2(s) / 3))
    assert "rank configurations badly" in repr(reversed_on_subsets)
