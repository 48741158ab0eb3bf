import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bcbench.explain.gradcam import LinearProbe, draw_saliency_overlay, select_examples


@pytest.mark.parametrize("present_classes", [[0, 1], [0, 2, 3]])
def test_probe_matches_scikit_learn_logistic_regression(present_classes):
    rng = np.random.default_rng(0)
    y = rng.choice(present_classes, 80)
    x = rng.normal(5, 3, (80, 6)) + y[:, None]
    probe = LinearProbe.fit(x, y)
    expected = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(probe.predict_proba(x, 4)[:, present_classes], expected, atol=1e-6)
    np.testing.assert_allclose(probe.compute_scores(x).sum(1), 0, atol=1e-9)


def test_examples_alternate_classes_and_prefer_distinct_groups():
    y = np.array([1, 1, 1, 0, 0, 1])
    positive_p = np.array([0.99, 0.98, 0.7, 0.4, 0.9, 0.2])
    p = np.column_stack([1 - positive_p, positive_p])
    group_ids = np.array([0, 0, 1, 2, 3, 4])
    assert select_examples(y, p, group_ids, 3).tolist() == [0, 3, 2, 4, 5]


def test_overlay_is_red_where_saliency_is_high():
    saliency_map = np.zeros((3, 3))
    saliency_map[0, 2] = 5
    overlay = draw_saliency_overlay(np.full((90, 160, 3), 128, np.uint8), saliency_map).astype(int)
    assert (overlay[:, :320] == 128).all()
    red_minus_blue = overlay[..., 0] - overlay[..., 2]
    assert red_minus_blue[30, -53] > 40 > red_minus_blue[150, -53]
    assert draw_saliency_overlay(np.zeros((1, 50, 3), np.uint8), np.zeros((1, 1))).shape == (6, 644, 3)
