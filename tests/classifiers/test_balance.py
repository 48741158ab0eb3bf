import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from bcbench.classifiers.balance import balance_classes
from tests.support import make_training

Y = np.repeat([0, 2, 3], [100, 30, 12])
X = np.random.default_rng(0).normal(size=(len(Y), 2)).astype(np.float32)


def test_weights_agree_with_scikit_learn():
    np.testing.assert_allclose(balance_classes(make_training(X, Y), "weights")[1], compute_sample_weight("balanced", Y))


def test_undersampling_keeps_original_rows():
    undersampled, _ = balance_classes(make_training(X, Y), "undersample")
    assert np.bincount(undersampled.y).tolist() == [12, 0, 12, 12]
    np.testing.assert_array_equal(undersampled.x, X[undersampled.split_group_ids])


def test_smote_interpolates_between_neighbors_in_a_class():
    oversampled, _ = balance_classes(make_training(X, Y), "smote")
    assert np.bincount(oversampled.y).tolist() == [100, 0, 100, 100]
    np.testing.assert_array_equal(oversampled.x[oversampled.is_original], X)
    for row in range(len(Y), len(oversampled.y)):
        point = oversampled.x[row]
        source_row = oversampled.split_group_ids[row]
        assert Y[source_row] == oversampled.y[row]
        class_points = X[Y[source_row] == Y]
        distances = np.linalg.norm(class_points - X[source_row], axis=1)
        # The triangle inequality is an equality only for a point on the segment between the two rows.
        path_lengths = np.linalg.norm(point - X[source_row]) + np.linalg.norm(class_points - point, axis=1)
        nearest_neighbors = np.argsort(distances)[1:6]
        assert (path_lengths - distances)[nearest_neighbors].min() < 1e-5
    assert len(np.unique(oversampled.x, axis=0)) == 300


@pytest.mark.parametrize("method", ["undersample", "smote"])
def test_resampling_keeps_tiny_classes_and_follows_the_seed(method):
    y = np.repeat([0, 1, 2], [139, 2, 1])
    first, repeated, reseeded = (balance_classes(make_training(X, y, seed=seed), method)[0] for seed in (0, 0, 1))
    assert set(first.y) == {0, 1, 2} and len(first.y) > 10
    np.testing.assert_array_equal(first.x, repeated.x)
    assert not np.array_equal(first.x, reseeded.x)
