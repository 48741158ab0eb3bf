import cv2
import numpy as np
import pytest
from pydantic import ValidationError
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer, NumpyReinhardNormalizer

from bcbench.core.errors import BcbenchError
from bcbench.datasets.pixels import read_image
from bcbench.preprocess.pipeline import Preprocess
from bcbench.preprocess.stain import Macenko, Reinhard, jitter_stains

PURPLE_STAINS = np.array([[0.65, 0.30], [0.70, 0.88], [0.29, 0.37]])
RED_STAINS = np.array([[0.55, 0.20], [0.75, 0.78], [0.37, 0.59]])


def make_stained_image(stain_vectors, concentration_scale=1.0, size=160):
    """Render the same concentrations on every call, with pixels of either stain, of both and of neither."""
    rng = np.random.default_rng(0)
    concentrations = rng.uniform(0.9, 1.5, (size, size, 2)) * (rng.random((size, size, 2)) < 0.6)
    return np.rint(240 * np.exp(-concentration_scale * concentrations @ stain_vectors.T) - 1).astype(np.uint8)


def normalise_image(image, method, **settings):
    return Preprocess(stain=method, **settings).tile_image(image, 0).get_tile(0, 0)


def compute_absolute_difference(first, second):
    return np.abs(first.astype(int) - second)


def assert_agrees_with_torchstain(tile):
    oracle = NumpyMacenkoNormalizer()
    oracle.fit(tile)
    torchstain_estimate = Macenko(oracle.HERef, oracle.maxCRef)
    estimate = Macenko.estimate(tile)
    expected = NumpyMacenkoNormalizer().normalize(tile, stains=False)[0]
    assert (
        compute_absolute_difference(
            torchstain_estimate.normalise(tile, Macenko.get_default_reference()), expected
        ).max()
        <= 1
    )
    # `Macenko.estimate` uses only a sample of the pixels, so its result agrees less closely.
    cosines = (estimate.stain_vectors * torchstain_estimate.stain_vectors).sum(0)
    assert np.degrees(np.arccos(np.minimum(cosines, 1))).max() < 2
    assert compute_absolute_difference(estimate.normalise(tile, Macenko.get_default_reference()), expected).mean() < 2


def test_macenko_agrees_with_torchstain():
    assert_agrees_with_torchstain(make_stained_image(PURPLE_STAINS))


def test_macenko_agrees_with_torchstain_on_real_tiles(real_data):
    files = sorted((real_data / "bach").rglob("*.jpg"))[::10]
    assert len(files) >= 20
    for file in files:
        assert_agrees_with_torchstain(read_image(file)[:512, :512])


def test_macenko_recovers_the_stain_vectors_of_a_synthetic_image():
    np.testing.assert_allclose(
        Macenko.estimate(make_stained_image(PURPLE_STAINS)).stain_vectors,
        PURPLE_STAINS / np.linalg.norm(PURPLE_STAINS, axis=0),
        atol=0.015,
    )


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_normalisation_reduces_the_difference_between_two_stainings(method):
    purple = make_stained_image(PURPLE_STAINS)
    red = make_stained_image(RED_STAINS, 1.4)
    normalised_difference = compute_absolute_difference(normalise_image(purple, method), normalise_image(red, method))
    assert normalised_difference.mean() < compute_absolute_difference(purple, red).mean() / 3


def test_reinhard_agrees_with_torchstain():
    image = make_stained_image(PURPLE_STAINS, size=100)
    target = make_stained_image(RED_STAINS, 1.3, size=100)
    oracle = NumpyReinhardNormalizer()
    oracle.fit(target)
    actual = Reinhard.estimate(image).normalise(image, Reinhard.estimate(target))
    assert compute_absolute_difference(actual, oracle.normalize(image)).max() <= 3


def iter_unstained_images():
    rng = np.random.default_rng(0)
    for name, colour in {"white": 255, "black": 0, "grey": 128, "pink": (200, 120, 170)}.items():
        constant = np.broadcast_to(np.uint8(colour), (90, 90, 3))
        yield pytest.param(constant, id=name)
        yield pytest.param(
            np.clip(constant + rng.normal(0, 2, constant.shape), 0, 255).astype(np.uint8), id=f"noisy {name}"
        )
    yield pytest.param(np.repeat(make_stained_image(PURPLE_STAINS)[..., :1], 3, axis=2), id="greyscale")
    yield pytest.param(make_stained_image(PURPLE_STAINS)[:1, :1], id="one pixel")
    yield pytest.param(
        np.pad(make_stained_image(PURPLE_STAINS)[:5, :5], ((0, 90), (0, 90), (0, 0)), constant_values=255), id="a speck"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["macenko", "reinhard"])
@pytest.mark.parametrize("image", list(iter_unstained_images()))
def test_an_image_with_no_stains_is_unchanged(method, image):
    tiled_image = Preprocess(stain=method).tile_image(image, 0)
    assert tiled_image.is_unnormalized
    np.testing.assert_array_equal(tiled_image.get_tile(0, 0), image)
    assert not Preprocess().tile_image(image, 0).is_unnormalized


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_tiles_use_the_stain_estimate_of_the_whole_image(method):
    image = make_stained_image(PURPLE_STAINS)
    image[:80, :80] = 239
    tiled_image = Preprocess(stain=method, tiles=80).tile_image(image, 0)
    assert not tiled_image.is_unnormalized
    stitched = np.vstack(
        [np.hstack([tiled_image.get_tile(left, 0), tiled_image.get_tile(left + 1, 0)]) for left in (0, 2)]
    )
    np.testing.assert_array_equal(stitched, normalise_image(image, method))


def test_a_bright_scan_with_a_saturated_channel_is_still_normalised():
    image = make_stained_image(PURPLE_STAINS)
    image[..., 2] = np.maximum(image[..., 2], 225)
    assert not Preprocess(stain="macenko").tile_image(image, 0).is_unnormalized


def test_a_black_border_does_not_change_the_estimate():
    image = make_stained_image(PURPLE_STAINS, size=100)
    bordered = Macenko.estimate(np.pad(image, ((0, 30), (0, 0), (0, 0))))
    np.testing.assert_allclose(bordered.max_concentrations, Macenko.estimate(image).max_concentrations)


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_a_reference_image_sets_the_colours_and_is_keyed_by_content(method, tmp_path):
    target = make_stained_image(RED_STAINS, 1.4)
    for name, image in {
        "a": target,
        "b": target,
        "c": make_stained_image(PURPLE_STAINS),
        "white": target * 0 + 255,
    }.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), image[..., ::-1])
    with_default = normalise_image(make_stained_image(PURPLE_STAINS), method)
    with_reference = normalise_image(make_stained_image(PURPLE_STAINS), method, stain_reference=tmp_path / "a.png")
    assert (
        compute_absolute_difference(with_reference, target).mean()
        < compute_absolute_difference(with_default, target).mean() / 2
    )
    key_a, key_b, key_c = (
        Preprocess(stain=method, stain_reference=tmp_path / f"{name}.png").get_cache_key_fields() for name in "abc"
    )
    assert key_a == key_b != key_c
    with pytest.raises(BcbenchError, match="no stains can be measured"):
        Preprocess(stain=method, stain_reference=tmp_path / "white.png").check_environment()
    with pytest.raises(ValidationError, match="there is no file"):
        Preprocess(stain=method, stain_reference=tmp_path / "missing.png")


def test_jitter_varies_the_stains_by_its_amount():
    image = make_stained_image(PURPLE_STAINS)
    zero_change, small_change, large_change = (
        compute_absolute_difference(jitter_stains(image, amount, np.random.default_rng(1)), image)
        for amount in (0, 0.05, 0.3)
    )
    assert zero_change.max() == 0
    assert 0.3 < small_change.mean() < large_change.mean() / 3
