"""Tune an RBF SVM on MNIST-1D for a minute, then check the prediction on the full data."""

from ConfigSpace import Float
from mnist1d.data import get_dataset_args, make_dataset
from sklearn.svm import SVC

from fabolas_botorch import minimize, subsample


def main():
    print("Generating MNIST-1D (Greydanus and Kobak, 2024)...")
    settings = get_dataset_args()
    settings.num_samples, settings.train_split = 18_000, 8 / 9
    data = make_dataset(settings)
    X, y = data["x"], data["y"]

    def objective(config, fraction):
        rows = subsample(len(y), fraction, stratify=y)
        return 1 - SVC(**config).fit(X[rows], y[rows]).score(data["x_test"], data["y_test"])

    space = {name: Float(name, (1e-4, 1e4), log=True) for name in ("C", "gamma")}
    result = minimize(objective, space, min_fraction=1 / 128, budget=60, seed=0)
    print(result)
    if result.measured_loss is None:
        print(f"Training it on all {len(y):,} rows...")
        print(f"real loss:      {objective(result.best_config, 1.0):.6g} on the full data")


if __name__ == "__main__":
    main()
