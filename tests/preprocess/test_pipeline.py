import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from bcbench.core.errors import BcbenchError
from bcbench.preprocess.pipeline import Preprocess


def make_noise_image(width, height, seed=0):
    return np.random.default_rng(seed).integers(30, 200, (height, width, 3), np.uint8)


def test_the_defaults_leave_an_image_unchanged():
    preprocess = Preprocess()
    image = make_noise_image(30, 20)
    tiled_image = preprocess.tile_image(image, 0)
    assert (preprocess.is_tiled, preprocess.copy_count, tiled_image.size, tiled_image.dropped_tile_count) == (
        False,
        1,
        (30, 20),
        0,
    )
    assert tiled_image.boxes.tolist() == [[0, 0, 30, 20]]
    np.testing.assert_array_equal(tiled_image.get_tile(0, 0), image)


def test_a_full_bach_image_gives_35_tiles_row_by_row():
    image = make_noise_image(2048, 1536)
    tiled_image = Preprocess(tiles={"size": 512, "stride": 256}).tile_image(image, 0)
    assert tiled_image.boxes.tolist() == [[x, y, 512, 512] for y in range(0, 1025, 256) for x in range(0, 1537, 256)]
    assert len(tiled_image.boxes) == 35
    np.testing.assert_array_equal(tiled_image.get_tile(9, 0), image[256:768, 512:1024])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(8, 80), st.floats(0.1, 1))
def test_tiles_lie_inside_the_image_and_end_within_an_eighth_of_a_stride_of_its_edges(
    width, height, size, relative_stride
):
    stride = max(int(size * relative_stride), 1)
    boxes = Preprocess(tiles={"size": size, "stride": stride}).tile_image(make_noise_image(width, height), 0).boxes
    assert len(np.unique(boxes, axis=0)) == len(boxes) > 0
    assert (boxes[:, 2:] == [min(size, width), min(size, height)]).all()
    uncovered_lengths = [width, height] - (boxes[:, :2] + boxes[:, 2:]).max(0)
    assert (uncovered_lengths >= 0).all()
    assert (uncovered_lengths <= stride / 8).all()


def test_edges_can_be_dropped():
    image = make_noise_image(700, 460)
    assert len(Preprocess(tiles=256).tile_image(image, 0).boxes) == 6
    assert len(Preprocess(tiles={"size": 256, "edges": "drop"}).tile_image(image, 0).boxes) == 2


def test_background_tiles_are_dropped_and_counted():
    image = make_noise_image(128, 32)
    image[:, :32] = 245
    image[:, 32:64] = 0
    image[:, 64:80] = 255
    for max_background, expected_starts in (1, [0, 32, 64, 96]), (0.5, [64, 96]), (0.4, [96]):
        tiled_image = Preprocess(tiles={"size": 32, "background": max_background}).tile_image(image, 0)
        assert (tiled_image.boxes[:, 0].tolist(), tiled_image.dropped_tile_count) == (
            expected_starts,
            4 - len(expected_starts),
        )


def test_an_image_that_is_all_background_keeps_the_tile_with_most_tissue():
    image = np.full((32, 96, 3), 255, np.uint8)
    image[5, 70] = 100
    assert Preprocess(tiles={"size": 32, "background": 0.5}).tile_image(image, 0).boxes.tolist() == [[64, 0, 32, 32]]


@pytest.mark.parametrize(
    ("setting", "size"),
    [
        ({"resize": 30}, (40, 30)),
        ({"resize": [20, 90]}, (20, 90)),
        ({"resize": "20x90"}, (20, 90)),
        ({"scale": 2}, (160, 120)),
    ],
)
def test_resize_and_scale_set_the_size(setting, size):
    tiled_image = Preprocess(**setting).tile_image(make_noise_image(80, 60), 0)
    assert tiled_image.size == size == tiled_image.get_tile(0, 0).shape[1::-1]


def test_shrinking_one_axis_averages_even_while_the_other_grows():
    stripes = np.zeros((10, 90, 3), np.uint8)
    stripes[:, ::3] = 240
    assert (Preprocess(resize=[30, 20]).tile_image(stripes, 0).get_tile(0, 0) == 80).all()


def test_a_tile_depends_only_on_the_image_the_seed_and_its_indices():
    preprocess = Preprocess(tiles=32, stain="macenko", augment={"copies": 2, "shift": 0.2, "stain": 0.1})
    image = make_noise_image(64, 64)
    original = image.copy()
    tiled_image = preprocess.tile_image(image, 7)
    tiles = {indices: tiled_image.get_tile(*indices) for indices in np.ndindex(4, preprocess.copy_count)}
    assert len({tile.tobytes() for tile in tiles.values()}) == 12
    for indices in reversed(tiles):
        np.testing.assert_array_equal(preprocess.tile_image(image, 7).get_tile(*indices), tiles[indices])
    assert not np.array_equal(preprocess.tile_image(image, 8).get_tile(0, 1), tiles[0, 1])
    np.testing.assert_array_equal(
        Preprocess(tiles=32, stain="macenko").tile_image(image, 8).get_tile(3, 0), tiles[3, 0]
    )
    np.testing.assert_array_equal(image, original)


def test_flips_are_exact_and_all_four_occur():
    tiled_image = Preprocess(tiles=16, augment={"copies": 30, "rotate": 0}).tile_image(make_noise_image(48, 48), 0)
    tile = tiled_image.get_tile(4, 0)
    expected = {tile[::y_step, ::x_step].tobytes() for y_step in (1, -1) for x_step in (1, -1)}
    assert {tiled_image.get_tile(4, copy_index).tobytes() for copy_index in range(1, 31)} == expected


def test_rotations_and_shifts_stay_within_their_limits():
    y, x = np.mgrid[:243, :243]
    coordinate_image = np.dstack([x, y, x]).astype(np.uint8)
    augment = {"copies": 60, "flips": False, "rotate": 30, "shift": 0.1}
    tiled_image = Preprocess(tiles=81, augment=augment).tile_image(coordinate_image, 0)
    tiles = np.array([tiled_image.get_tile(4, copy_index)[..., :2] for copy_index in range(1, 61)], float)
    shifts = tiles[:, 40, 40] - 121
    x_axes = tiles[:, 40, -1] - tiles[:, 40, 0]
    assert 6 <= np.abs(shifts).max() <= 8
    assert 25 < np.abs(np.degrees(np.arctan2(x_axes[:, 1], x_axes[:, 0]))).max() < 31


@pytest.mark.parametrize("size", [(50, 1), (1, 50), (1, 1), (50, 50)])
def test_every_step_accepts_one_pixel_wide_patches(size):
    preprocess = Preprocess(
        stain="macenko", tiles={"size": 64, "background": 0.5}, augment={"shift": 0.5, "stain": 0.1}
    )
    tiled_image = preprocess.tile_image(make_noise_image(*size), 0)
    assert [tiled_image.get_tile(0, copy_index).shape for copy_index in (0, 1)] == [(*size[::-1], 3)] * 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"resize": 0.5}, "scale: 0.5"),
        ({"resize": 100, "scale": 0.5}, "Keep one"),
        ({"tiles": {"size": 64, "strid": 2}}, 'Did you mean "stride"'),
        ({"tiles": {"size": 64, "stride": 0}}, "greater than or equal to 1"),
        ({"stain_reference": "x.png"}, "stain: macenko"),
    ],
)
def test_invalid_settings_are_rejected(setting, message):
    with pytest.raises(ValidationError, match=message):
        Preprocess(**setting)


def test_excessive_tile_counts_and_image_sizes_are_rejected():
    with pytest.raises(BcbenchError, match="longer stride"):
        _ = Preprocess(tiles={"size": 8, "stride": 1}).tile_image(make_noise_image(700, 460), 0).boxes
    with pytest.raises(BcbenchError, match="would enlarge"):
        _ = Preprocess(resize=1000).tile_image(make_noise_image(50, 1), 0).boxes


def test_the_demo_keeps_every_step_but_is_small():
    preprocess = Preprocess(tiles={"size": 512, "stride": 256}, stain="macenko", augment=5).make_demo_version()
    assert (
        len(preprocess.tile_image(make_noise_image(200, 150), 0).boxes),
        preprocess.copy_count,
        preprocess.stain,
    ) == (6, 2, "macenko")
    assert Preprocess().make_demo_version() == Preprocess()
