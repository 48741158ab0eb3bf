"""The extractors that work channel by channel: colour, lbp, glcm and pftas."""

import cv2
import mahotas
import numpy as np
import pytest
from skimage.feature import local_binary_pattern

from bcbench.extractors.channels import split_channels
from bcbench.extractors.colour import Colour
from bcbench.extractors.glcm import Glcm
from bcbench.extractors.lbp import Lbp
from bcbench.extractors.pftas import Pftas
from bcbench.preprocess.density import REFERENCE_STAIN_VECTORS

SHAPES = [(50, 50), (50, 1), (1, 50), (2, 3), (1, 1), (130, 97)]
FEATURE_COUNTS = {Colour: 176, Lbp: 54, Glcm: 78, Pftas: 162}


def make_texture(shape, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)
    return cv2.GaussianBlur(noise, (3, 3), 0.6)


def extract_features(extractor, image):
    return next(extractor.describe([image]))


def assert_pftas_equals_mahotas(image):
    expected = [mahotas.features.pftas(np.ascontiguousarray(image[..., channel])) for channel in range(3)]
    np.testing.assert_allclose(extract_features(Pftas(), image), np.ravel(expected), atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_colour_equals_numpy(shape):
    image = make_texture(shape)
    expected = [
        [
            channel.mean(),
            channel.std(),
            np.cbrt(((channel - channel.mean()) ** 3).mean()),
            *np.percentile(channel, [5, 25, 50, 75, 95], method="inverted_cdf"),
            *np.histogram(channel, 8, (0, 256))[0] / channel.size,
        ]
        for channel in image.reshape(-1, 3).T
    ]
    np.testing.assert_allclose(extract_features(Colour(spaces="rgb"), image), np.ravel(expected), rtol=1e-5, atol=1e-3)


def test_hue_is_continuous_between_pink_and_orange():
    reds = np.array([[[200, 100, 105], [200, 105, 100]]], np.uint8)
    assert np.ptp(split_channels(reds, "hsv")[0]) < 8


def test_stain_channels_recover_the_concentrations():
    concentrations = np.random.default_rng(0).uniform(0, 1.2, (20, 20, 2))
    image = np.rint(240 * np.exp(-concentrations @ REFERENCE_STAIN_VECTORS.T) - 1).astype(np.uint8)
    np.testing.assert_allclose(np.dstack(split_channels(image, "he")) / 50 - 1, concentrations, atol=0.04)


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("radius", "points"), [(1, 8), (2, 16), (3, 24), (2, 5)])
def test_lbp_equals_scikit_image(shape, radius, points):
    image = make_texture(shape)
    padded = np.pad(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(float), radius, "edge")
    # scikit-image loses ties to rounding, so lower each centre by 1e-4. Centres `step` apart do not interact.
    codes = np.zeros(padded.shape, int)
    step = 2 * radius + 3
    for y, x in np.ndindex(step, step):
        lowered = padded.copy()
        lowered[y::step, x::step] -= 1e-4
        codes[y::step, x::step] = local_binary_pattern(lowered, points, radius, "uniform")[y::step, x::step]
    expected = np.bincount(codes[radius:-radius, radius:-radius].ravel(), minlength=points + 2) / np.prod(shape)
    np.testing.assert_allclose(extract_features(Lbp(radii=radius, points=points), image), expected, atol=2e-4)


@pytest.mark.parametrize("levels", [16, 64, 256])
def test_glcm_equals_mahotas_on_each_channel(levels):
    image = make_texture((50, 60))
    expected = [
        mahotas.features.haralick(channel, distance=distance, return_mean=True, use_x_minus_y_variance=True)
        for channel in image.transpose(2, 0, 1) // (256 // levels)
        for distance in (1, 3)
    ]
    np.testing.assert_allclose(extract_features(Glcm(levels=levels), image), np.ravel(expected), rtol=1e-5)


@pytest.mark.parametrize(
    "image", [*map(make_texture, SHAPES), *(np.full((9, 9, 3), value, np.uint8) for value in (0, 128, 255))]
)
def test_pftas_equals_mahotas(image):
    assert_pftas_equals_mahotas(image)


def test_pftas_equals_mahotas_on_real_images(real_data):
    files = sorted((real_data / "idc").rglob("*.png"))[::150] + sorted((real_data / "breakhis").rglob("*.jpg"))[:1]
    assert len(files) > 20
    for file in files:
        assert_pftas_equals_mahotas(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB))


@pytest.mark.parametrize(("extractor_class", "feature_count"), FEATURE_COUNTS.items())
def test_any_image_gives_finite_features_of_a_fixed_length(extractor_class, feature_count):
    constant_images = [np.full((50, 50, 3), value, np.uint8) for value in (0, 255)]
    images = [*map(make_texture, SHAPES), *constant_images, make_texture((60, 60))[::2, ::-1]]
    features = np.array(list(extractor_class().describe(images)))
    assert features.shape == (len(images), feature_count)
    assert np.isfinite(features).all()
    assert np.isfinite(list(extractor_class(spaces=["Gray", "HSV", "lab", "H&E"]).describe(images))).all()


@pytest.mark.parametrize("extractor_class", FEATURE_COUNTS)
def test_features_are_invariant_to_a_90_degree_rotation(extractor_class):
    image = make_texture((40, 70))
    np.testing.assert_allclose(
        extract_features(extractor_class(), np.rot90(image)),
        extract_features(extractor_class(), image),
        rtol=1e-4,
        atol=1e-3,
    )


@pytest.mark.parametrize("extractor_class", FEATURE_COUNTS)
@pytest.mark.parametrize(("side", "f13_tolerance"), [(128, 0.04), (512, 0.011)])
def test_counts_do_not_overflow_on_a_large_image(extractor_class, side, f13_tolerance):
    small = make_texture((side, side))
    large = np.pad(small, ((0, 1536 - side), (0, 2048 - side), (0, 0)), "symmetric")
    actual = extract_features(extractor_class(), large)
    expected = extract_features(extractor_class(), small)
    is_f13 = np.zeros(len(expected), bool)
    if extractor_class is Glcm:
        is_f13[12::13] = True
    np.testing.assert_allclose(actual[~is_f13], expected[~is_f13], rtol=0.03, atol=0.01)
    # Haralick's f13 increases with the estimated mutual information, whose upward bias shrinks with more distinct pixel
    # pairs. Reflection pools the pairs of the two diagonal directions, so f13 is lower in `large`. Beyond `rtol`, the
    # measured difference is 0.0360 for a side of 128, and 0.0102 for 512.
    np.testing.assert_allclose(actual[is_f13], expected[is_f13], rtol=0.03, atol=f13_tolerance)
