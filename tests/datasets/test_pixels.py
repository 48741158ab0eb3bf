import cv2
import numpy as np
import pytest
from PIL import Image

from bcbench.core.errors import BcbenchError
from bcbench.datasets import pixels
from bcbench.datasets.pixels import read_image

RGB_IMAGE = np.random.default_rng(0).integers(0, 256, (30, 44, 3), np.uint8)
GREY_IMAGE = RGB_IMAGE[..., 0]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits_give_the_same_image(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"colour{suffix}"), RGB_IMAGE[..., ::-1].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / f"grey{suffix}"), GREY_IMAGE.astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / f"colour{suffix}"), RGB_IMAGE)
    assert np.array_equal(read_image(tmp_path / f"grey{suffix}"), np.dstack([GREY_IMAGE] * 3))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("values", [RGB_IMAGE, GREY_IMAGE], ids=["colour", "grey"])
def test_twelve_bits_in_sixteen_are_rejected_and_not_read_as_black(tmp_path, values, suffix):
    cv2.imwrite(str(tmp_path / f"camera{suffix}"), values.astype(np.uint16) * 16)
    with pytest.raises(BcbenchError, match=r"camera.*at most 12"):
        read_image(tmp_path / f"camera{suffix}")


def test_floats_are_read_only_between_zero_and_one(tmp_path):
    Image.fromarray(GREY_IMAGE / np.float32(255)).save(tmp_path / "unit.tif")
    Image.fromarray(GREY_IMAGE * np.float32(3)).save(tmp_path / "wide.tif")
    assert np.array_equal(read_image(tmp_path / "unit.tif")[..., 1], GREY_IMAGE)
    with pytest.raises(BcbenchError, match=r"wide\.tif.*to 765"):
        read_image(tmp_path / "wide.tif")


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.bmp"), ("RGBA", "a.png"), ("CMYK", "a.tif"), ("RGB", "a.jpg")])
def test_colour_modes_and_a_wrong_extension_give_the_same_image(tmp_path, mode, name):
    Image.fromarray(RGB_IMAGE).convert(mode).save(tmp_path / name, "PNG" if name == "a.jpg" else None)
    image = read_image(tmp_path / name)
    assert image.dtype == np.uint8
    assert np.array_equal(image, RGB_IMAGE)


def test_palette_indices_are_converted_to_colours(tmp_path):
    palette_image = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette_image.putpalette([200, 10, 30, 5, 6, 7])
    palette_image.save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[200, 10, 30], [5, 6, 7]]]


def test_transparent_pixels_become_white(tmp_path):
    Image.fromarray(np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "rotation_count"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_once(tmp_path, name, orientation, rotation_count):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RGB_IMAGE, rotation_count)).save(tmp_path / name, exif=exif, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), RGB_IMAGE)


@pytest.mark.parametrize("name", ["truncated.png", "truncated.jpg", "truncated.tif", "truncated.bmp"])
@pytest.mark.parametrize("size_fraction", [0, 0.01, 0.6])
def test_a_truncated_file_is_named_in_the_error(tmp_path, name, size_fraction):
    path = tmp_path / name
    Image.fromarray(RGB_IMAGE).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * size_fraction)])
    with pytest.raises(BcbenchError, match=name):
        read_image(path)


def test_a_missing_or_oversized_file_is_named_in_the_error(tmp_path, monkeypatch):
    with pytest.raises(BcbenchError, match=r"missing\.png: No such file"):
        read_image(tmp_path / "missing.png")
    Image.fromarray(RGB_IMAGE).save(tmp_path / "big.png")
    monkeypatch.setattr(pixels, "MAX_PIXELS", 1000)
    with pytest.raises(BcbenchError, match=r"big\.png.*over 1,000 pixels"):
        read_image(tmp_path / "big.png")
