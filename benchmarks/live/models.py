"""Real models. Each function takes a `data.split`, and gives an objective of `(config, size)`."""

import itertools
import warnings

import torch
from ConfigSpace import ConfigurationSpace, Float, Integer
from sklearn.metrics import log_loss
from torch import nn

# A range is searched on a log scale unless it starts at 0, and is whole if its ends are.
BOOSTING = {
    "n_estimators": (10, 300),
    "learning_rate": (0.01, 1.0),
    "num_leaves": (4, 256),
    "min_child_samples": (2, 1000),
    "colsample_bytree": (0.3, 1.0),
    "subsample": (0.3, 1.0),
    "reg_lambda": (0.001, 100.0),
    "reg_alpha": (0.001, 30.0),
}


def space_of(ranges, **cheap):
    """Return the space of the ranges. `cheap` holds the values at which a training is quickest."""
    space = ConfigurationSpace()
    for name, ends in ranges.items():
        kind, meta = Integer if isinstance(ends[0], int) else Float, {"cheap": cheap.get(name)}
        space.add(kind(name, ends, log=ends[0] > 0, meta=meta if name in cheap else None))
    return space


def error_rate(model, X, y):
    return 1 - model.score(X, y)


def cross_entropy(model, X, y):
    return log_loss(y, model.predict_proba(X))


def fitting(split, make_model, loss=error_rate):
    """Fit an estimator of scikit-learn's kind on the first rows."""
    X, y, X_held, y_held = split

    def objective(config, fraction):
        rows = round(fraction * len(y))
        with warnings.catch_warnings(action="ignore"):  # of models that do not converge
            return loss(make_model(**config).fit(X[:rows], y[:rows]), X_held, y_held)

    return objective


def boosted(**config):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1, subsample_freq=1, random_state=0, **config)


def boosting_rounds(split, rounds):
    """Yield LightGBM's cross-entropy after each block of that many rounds."""
    import lightgbm

    X, y, X_held, y_held = split
    fixed = {"objective": "binary", "n_jobs": 1, "verbose": -1, "subsample_freq": 1, "seed": 0}

    def objective(config, fraction):
        rows, params = round(fraction * len(y)), fixed | config
        training = lightgbm.Dataset(X[:rows], y[:rows], params=params)
        booster = lightgbm.Booster(params, training)
        booster.add_valid(training.create_valid(X_held, y_held), "held")
        while True:
            for _ in range(rounds):
                booster.update()
            yield booster.eval_valid()[0][2]

    return objective


def network_epochs(split, layers=1, loss=lambda out, y: (out.argmax(1) != y).double().mean()):
    """Yield the loss of a PyTorch network after each epoch, which by default is its error rate."""
    X, y, X_held, y_held = map(torch.tensor, split)

    def objective(config, fraction):
        torch.manual_seed(0)
        model, widths = nn.Sequential(), [X.shape[1], *[config["width"]] * layers]
        for inputs, outputs in itertools.pairwise(widths):
            model.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        model.extend([nn.Dropout(config["dropout"]), nn.Linear(widths[-1], 10)])
        optimiser = torch.optim.AdamW(
            model.parameters(), config["lr"], weight_decay=config["decay"], fused=True
        )
        for epoch in itertools.count(1):
            torch.manual_seed(epoch)  # A training that has paused must go on as one that has not.
            model.train()
            for batch in torch.randperm(round(fraction * len(y))).split(config["batch"]):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
                optimiser.step()
            yield loss(model.eval()(X_held).detach(), y_held).item()

    return objective
