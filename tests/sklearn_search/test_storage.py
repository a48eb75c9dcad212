"""What a stored search shows, and which searches may resume it."""

import re

import pytest
from scipy.stats import loguniform

from fabolas_botorch import StorageError, load
from fabolas_botorch.__main__ import main
from tests.sklearn_search.test_knowledge import MadeUp, search
from tests.tuning.toys import line_of

SPACE = {"c": loguniform(1e-3, 1e3), "kind": ["b", "a"]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    storage = tmp_path_factory.mktemp("search") / "run.db"
    return search(MadeUp(c=2.0), SPACE, n_iter=5, storage=storage)


def test_load_gives_the_users_values_and_counts_rows(found):
    loaded = load(found.storage)
    assert loaded.best_config == found.result_.best_config == found.best_params_
    for name in SPACE:
        assert loaded.trials[f"param_{name}"].tolist() == list(found.cv_results_[f"param_{name}"])
    assert line_of(loaded, "best config") == "c={c:.4g}, kind={kind!r}".format(**found.best_params_)
    assert re.match(r"\d+ on [\d,]+ rows", line_of(loaded, "trials"))
    lower, upper = loaded.predict(found.best_params_).interval
    assert lower <= 1 - found.best_score_ <= upper


def test_the_report_shows_the_users_values_and_units_in_its_text_and_pictures(
    found, tmp_path, monkeypatch
):
    labels = []

    def note_labels(figure, *arguments, **options):
        labels.extend(label for ax in figure.axes for label in (ax.get_xlabel(), ax.get_ylabel()))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", note_labels)
    main(["report", str(found.storage), "-o", str(page := tmp_path / "report.html")])
    text = page.read_text(encoding="utf-8")
    assert f"c={found.best_params_['c']:.4g}" in text
    assert {"c", "kind"} <= set(labels)
    assert not re.search(r"\(quantile\)|\(position\)|second", " ".join([text, *labels]))


@pytest.mark.filterwarnings("ignore:The run in storage")
def test_a_stored_search_resumes_with_the_same_lambda_as_its_scorer_and_no_other(tmp_path):
    def fit(scoring):
        return search(MadeUp(), SPACE, n_iter=1, scoring=scoring, storage=tmp_path / "run.db")

    def scaled(factor):
        return lambda model, X: factor * model.score(X)

    first = fit(scaled(1))
    for other in scaled(-25), lambda model, X: -model.score(X):
        with pytest.raises(StorageError, match="scoring"):
            fit(other)
    assert fit(scaled(1)).best_score_ == first.best_score_
