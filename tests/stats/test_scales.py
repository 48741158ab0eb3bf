import numpy as np
import pytest

from bcbench.stats.resampling import ResamplingDesign
from bcbench.stats.scales import select_scale

RANGES = [(-np.inf, np.inf), (10, np.inf), (-np.inf, 100), (10, 100)]


def make_design(fold_count):
    units = np.arange(40)
    return ResamplingDesign(np.zeros_like(units), units * fold_count // 40, units, units % 2, 2, 0.5)


@pytest.mark.parametrize("fold_count", [1, 2])
@pytest.mark.parametrize("value_range", RANGES)
def test_an_interval_is_symmetric_for_a_small_margin_and_stays_in_range_for_a_large_one(value_range, fold_count):
    scale = select_scale(value_range)
    design = make_design(fold_count)
    assert scale.compute_bounds(40, 0.01, design, 0.05) == pytest.approx((39.99, 40.01), abs=1e-5)
    low, high = scale.compute_bounds(40, 70, design, 0.05)
    assert value_range[0] < low < 40 < high < value_range[1]


@pytest.mark.parametrize("value_range", RANGES)
def test_the_slope_is_the_derivative_of_the_transform(value_range):
    transformed, slopes = select_scale(value_range).stabilize_variance(np.array([40, 40.001]), 50)
    assert 0 < slopes[0] == pytest.approx(np.diff(transformed)[0] / 0.001, rel=1e-4)
