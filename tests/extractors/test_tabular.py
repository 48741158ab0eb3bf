"""The extractors for tables: raw, pca, select and convolved."""

from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bcbench.core.arrays import Table
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.extractors.convolved import Convolved
from bcbench.extractors.pca import Pca
from bcbench.extractors.raw import Raw
from bcbench.extractors.select import Select
from tests.support import make_training, require_resource

X, Y = load_breast_cancer(return_X_y=True)


def fit_and_apply(extractor, train, y, test):
    return extractor.apply(extractor.fit(make_training(train, y)), test).values


def make_table(**columns):
    return Table({name: np.array(values) for name, values in columns.items()})


def test_raw_imputes_and_encodes_by_the_training_rows():
    train = make_table(x=[1, 2, 9, np.nan], side=["l", "r", "r", ""], site=["a", "b", "b", "c"], none=[np.nan] * 4)
    test = make_table(x=[np.nan, 100], side=["", "l"], site=["new", ""], none=[np.nan, 3])
    assert fit_and_apply(Raw(), train, [0] * 4, test).tolist() == [[2, 0, 0, 0, 0, 0], [100, 1, 1, 0, 0, 3]]
    assert fit_and_apply(Raw(columns=["Side", "x"]), train, [0] * 4, test).tolist() == [[0, 2], [1, 100]]


def test_raw_encodes_at_most_max_categories():
    table = make_table(code=(np.arange(3000) % 1000).astype(str))
    assert fit_and_apply(Raw(), table, [0] * 3000, table).shape == (3000, 32)


def test_raw_checks_its_columns():
    values = np.array(["1", "2"])
    dataset = Dataset(values, values, columns={"grade": np.zeros(2)}, meta={"id": values})
    with pytest.raises(BcbenchError, match='Did you mean "grade"'):
        Raw(columns="grde").check_data(dataset)
    with pytest.raises(BcbenchError, match="not a feature"):
        Raw(columns="id").check_data(dataset)


@pytest.mark.parametrize("components", [5, 0.95])
def test_pca_agrees_with_scikit_learn(components):
    expected = make_pipeline(StandardScaler(), PCA(components)).fit(X[:300]).transform(X[300:])
    np.testing.assert_allclose(
        fit_and_apply(Pca(components=components), X[:300], Y[:300], X[300:]), expected, atol=1e-8
    )


def test_pca_accepts_few_rows_and_constant_features():
    assert fit_and_apply(Pca(components=50), X[:6], Y[:6], X).shape == (569, 5)
    assert not fit_and_apply(Pca(), np.ones((6, 3)), Y[:6], X[:, :3]).any()


def test_select_agrees_with_scikit_learn():
    expected = SelectKBest(k=7).fit(X[:300], Y[:300]).transform(X[300:])
    np.testing.assert_array_equal(fit_and_apply(Select(k=7), X[:300], Y[:300], X[300:]), expected)
    assert fit_and_apply(Select(k=99), X, Y, X).shape == X.shape


def test_select_by_mutual_information_detects_unequal_variances_and_skips_constants():
    x = np.random.default_rng(0).normal(size=(569, 10))
    x[:, 0] = 0.1
    x[:, 6] *= 1 + 9 * Y
    assert Select(k=1, score="mutual_info").fit(make_training(x, Y))["kept"].tolist() == [6]
    assert 0 not in Select(k=9).fit(make_training(x, Y))["kept"]


def test_input_names_are_not_in_the_cache_key():
    assert Select(of=["a", "b"]).input_names == ["a", "b"]
    assert Select(of="a").get_cache_key_fields() == Select().get_cache_key_fields()


def test_convolved_learns_at_the_papers_sizes():
    require_resource(find_spec("torch"), "needs torch")
    extractor = Convolved()
    state = extractor.fit(make_training(X[::2], Y[::2]))
    features = extractor.apply(state, X).values
    assert features.shape == (569, 14 * 500)
    losses = [epoch["loss"] for epoch in extractor.get_fit_metadata(state)["epochs"]]
    assert losses[-1] < losses[0] / 2
    assert LogisticRegression().fit(features[::2], Y[::2]).score(features[1::2], Y[1::2]) > 0.92
    np.testing.assert_allclose(extractor.apply(state, X[7:8]).values, features[7:8], atol=1e-5)


def test_convolved_is_seeded_scale_invariant_and_accepts_one_column():
    require_resource(find_spec("torch"), "needs torch")
    extractor = Convolved().make_demo_version()
    # If tokens were made by casting the values to integers, every token of the scaled columns would be 0.
    np.testing.assert_array_equal(fit_and_apply(extractor, X, Y, X), fit_and_apply(extractor, X / 2**20, Y, X / 2**20))
    assert fit_and_apply(extractor, X[:, :1], Y, X[:, :1]).shape == (569, 8)
