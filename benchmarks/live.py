"""Tune a real RBF SVM on Fashion-MNIST, against the same peers, for ten processor minutes each.

Needs Debian's `dataset-fashion-mnist`, or its four files in the folder given by `--data`.
"""

import argparse
import gzip
import itertools
import json
import math
import multiprocessing
import signal
import time
from pathlib import Path

import numpy as np
from scipy.stats import loguniform
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from benchmarks.peers import PEERS
from benchmarks.problems import Problem, svm_space

TRAINING_ROWS = 50_000  # the other 10,000 validate
MIN_FRACTION = 1 / 512


class Task:
    """The images' first 64 principal components: raw pixels fit one full run in ten minutes."""

    def __init__(self, folder):
        def read(name, header):
            return np.frombuffer(gzip.decompress((folder / name).read_bytes())[header:], np.uint8)

        pixels, test_pixels = (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
            for part in ("train", "t10k")
        )
        self.y, self.test_y = (read(f"{p}-labels-idx1-ubyte.gz", 8) for p in ("train", "t10k"))
        pca = PCA(64, random_state=0).fit(pixels[:TRAINING_ROWS])
        self.X, self.test_X = pca.transform(pixels), pca.transform(test_pixels)

    def train(self, config, fraction):
        rows = round(fraction * TRAINING_ROWS)
        svm = SVC(C=math.exp(config["ln_C"]), gamma=math.exp(config["ln_gamma"]))
        return svm.fit(self.X[:rows], self.y[:rows])

    def evaluate(self, config, fraction):
        start = time.process_time()
        score = self.train(config, fraction).score(self.X[TRAINING_ROWS:], self.y[TRAINING_ROWS:])
        return 1 - score, time.process_time() - start

    def test_error(self, config):
        return 1 - self.train(config, 1.0).score(self.test_X, self.test_y)


def halving(task, seed, recommend):
    """`HalvingRandomSearchCV` takes no budget, so it is rerun with new candidates until cut off."""
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingRandomSearchCV, PredefinedSplit

    split = PredefinedSplit(np.where(np.arange(len(task.y)) < TRAINING_ROWS, -1, 0))
    both = loguniform(math.exp(-10), math.exp(10))
    best = -math.inf
    for repeat in itertools.count():
        search = HalvingRandomSearchCV(
            SVC(),
            {"C": both, "gamma": both},
            n_candidates=243,
            min_resources="exhaust",
            cv=split,
            refit=False,
            return_train_score=False,
            random_state=1000 * seed + repeat,
        ).fit(task.X, task.y)
        if search.best_score_ > best:
            best = search.best_score_
            recommend({f"ln_{name}": math.log(v) for name, v in search.best_params_.items()})


def tune(task, tuner, seed, budget, log):
    """Append each incumbent to `log` until the timer ends this process, even in mid-trial."""
    signal.setitimer(signal.ITIMER_PROF, budget)
    problem = Problem(svm_space(), MIN_FRACTION, budget, task.evaluate)
    lowest = math.inf

    def recommend(config):
        with log.open("a") as file:
            print(json.dumps(config), file=file)

    def evaluate_for_peer(config, fraction):
        nonlocal lowest
        loss, cost = task.evaluate(config, fraction)
        if loss < lowest:
            lowest = loss
            recommend(config)
        return loss, cost

    if tuner == "halving":
        halving(task, seed, recommend)
    elif tuner in PEERS:
        PEERS[tuner](problem, seed, evaluate_for_peer)
    else:
        from benchmarks.ours import OURS

        OURS[tuner](problem, seed, task.evaluate, recommend)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--tuners", nargs="+", default=["auto", "dehb", "halving", "random"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--out", type=Path, default=Path("results/live"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    task = Task(args.data)
    for seed, tuner in itertools.product(range(args.seeds), args.tuners):
        saved = args.out / f"{tuner}-{seed}.json"
        if not saved.exists():
            log = saved.with_suffix(".log")
            log.write_text("null\n")
            child = multiprocessing.Process(target=tune, args=(task, tuner, seed, args.budget, log))
            child.start()
            child.join()
            if child.exitcode not in (0, -signal.SIGPROF):
                raise SystemExit(f"{tuner} crashed")
            config = json.loads(log.read_text().splitlines()[-1])
            error = task.test_error(config) if config else None
            saved.write_text(json.dumps({"test_error": error, "config": config}))
        print(tuner, seed, saved.read_text(), flush=True)


if __name__ == "__main__":
    main()
