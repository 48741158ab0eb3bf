import mahotas
import numpy as np
import pytest
from mahotas.features.texture import cooccurence

from bcbench.datasets.tissue import generate_tissue
from bcbench.extractors.cooccurrence import compute_haralick_statistics
from bcbench.extractors.haralick import Haralick

RNG = np.random.default_rng(0)
IMAGES = {
    "tissue": generate_tissue(RNG, 50, 50, 0.5)[..., 1],
    "large": generate_tissue(RNG, 300, 200, 0.5)[..., 0],
    "noise": RNG.integers(0, 256, (40, 31)),
    "few levels": RNG.integers(0, 3, (9, 9)) * 100,
    "stripes": np.tile([0, 255], (8, 4)),
    "tiny": RNG.integers(0, 256, (3, 4)),
}


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.parametrize("distance", [1, 2])
def test_13_statistics_equal_mahotas_and_the_14th_equals_its_definition(name, distance):
    grey = np.ascontiguousarray(IMAGES[name], np.uint8)
    actual = compute_haralick_statistics(grey, distance, with_maximal_correlation=True)
    expected = mahotas.features.haralick(grey, distance=distance, use_x_minus_y_variance=True)
    np.testing.assert_allclose(actual[:, :13], expected, rtol=1e-9, atol=1e-7)
    for direction in range(4):
        p = cooccurence(grey, direction, np.zeros((256, 256), np.int32), distance=distance).astype(float)
        p = p[p.any(0)][:, p.any(0)]
        q = p @ np.diag(1 / p.sum(0)) @ p.T / p.sum(1)[:, None]  # the matrix Q of Haralick et al. 1973
        second_eigenvalue = np.sort(np.linalg.eigvals(q).real)[-2]
        assert actual[direction, 13] == pytest.approx(np.sqrt(second_eigenvalue), abs=1e-6)


def test_constant_patches_have_the_same_features_at_any_size():
    images = (np.full((*shape, 3), 200, np.uint8) for shape in [(50, 50), (50, 1), (1, 1)])
    square, single_column, single_pixel = Haralick().describe(images)
    expected = mahotas.features.haralick(np.full((9, 9), 200), use_x_minus_y_variance=True)[0]
    np.testing.assert_allclose(square[:13], expected)
    assert square.tolist() == single_column.tolist() == single_pixel.tolist()
