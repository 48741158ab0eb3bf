import numpy as np
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

from bcbench.core.dataset import Dataset
from bcbench.core.metric import Metric
from bcbench.explain import permutation
from bcbench.explain.permutation import HeldOutFold, compute_importances
from bcbench.metrics.classification import Accuracy, Auc, LogLoss

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = (X @ [2, 0.7, 0] + RNG.normal(size=300) > 0).astype(int)
DATASET = Dataset(np.arange(300).astype(str), Y.astype(str), ("0", "1"), columns=dict(zip("abc", X.T, strict=True)))
MODEL = LogisticRegression().fit(X[:100], Y[:100])


class MisclassificationRate(Metric):
    higher_is_better = False

    def compute(self, y, p, predicted):
        return float(np.mean(y != predicted))


def predict_with_labels(samples):
    p = MODEL.predict_proba(np.column_stack(list(samples.columns.values())))
    return p, p.argmax(1)


def make_fold(rows):
    return HeldOutFold(0, np.array(rows), predict_with_labels)


@pytest.mark.parametrize(("metric", "scoring"), [(Auc(), "roc_auc"), (LogLoss(), "neg_log_loss")])
def test_importance_matches_scikit_learn(metric, scoring):
    [actual] = compute_importances(DATASET, [make_fold(range(100, 300))], metric, 100, seed=0)
    expected = permutation_importance(MODEL, X[100:], Y[100:], scoring=scoring, n_repeats=100, random_state=0)
    assert actual == pytest.approx(expected.importances_mean, rel=0.06, abs=0.003)


def test_importance_supports_a_custom_metric():
    folds = [make_fold(range(100, 300))]
    expected = compute_importances(DATASET, folds, Accuracy(), 3, seed=0)
    assert compute_importances(DATASET, folds, MisclassificationRate(), 3, seed=0) == pytest.approx(expected)


def test_small_folds_are_pooled_at_any_batch_size(monkeypatch):
    expected = compute_importances(DATASET, [make_fold(range(100, 160))], Auc(), 3, seed=0)
    monkeypatch.setattr(permutation, "_MAX_BATCH_CELLS", 700)
    single_row_folds = [make_fold([row]) for row in range(100, 160)]
    assert compute_importances(DATASET, single_row_folds, Auc(), 3, seed=0) == pytest.approx(expected)


def test_importance_is_independent_of_thread_count():
    folds = [make_fold(rows) for rows in np.split(np.arange(100, 300), 4)]
    serial = compute_importances(DATASET, folds, Auc(), 3, seed=0, thread_count=1)
    parallel = compute_importances(DATASET, folds, Auc(), 3, seed=0, thread_count=3)
    assert serial.tolist() == parallel.tolist()
