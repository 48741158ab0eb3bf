"""Copies, masks and predefined splits cannot leak an image from the training set into the test set."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import bcbench
from bcbench import BcbenchError
from bcbench.datasets.copies import hash_pixels
from bcbench.datasets.images.masks import find_masks
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.images.user_split import find_user_split
from bcbench.datasets.pixels import read_image
from bcbench.spec.starter import write_starter

SPEC = {"extractors": ["colour"], "classifiers": ["lda"], "protocols": {"p": {"split": {"folds": 2}}}}


def make_image(seed):
    return np.random.default_rng(seed).integers(0, 256, (12, 20, 3), np.uint8)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def plan_images(tmp_path, **settings):
    datasets = {"d": {"source": "images", "path": str(tmp_path / "images")} | settings}
    return bcbench.plan(SPEC | {"datasets": datasets}, store=tmp_path / "store")


@pytest.mark.parametrize("border", [0, 9])
def test_the_pixel_hash_is_equal_for_the_eight_orientations_and_for_nothing_else(border):
    image = np.pad(make_image(0), ((border, border), (border, border), (0, 0)), constant_values=255)
    orientations = [np.rot90(base, count) for base in (image, np.fliplr(image)) for count in range(4)]
    assert len(set(map(hash_pixels, orientations))) == 1
    changed = image.copy()
    changed[border + 5, border + 9, 0] ^= 1
    assert len(set(map(hash_pixels, [image, changed, image.reshape(-1, 2, 3), np.roll(image, 1, 0)]))) == 4


def test_rotated_and_resaved_copies_stay_on_one_side_and_are_decoded_once(tmp_path, monkeypatch):
    for index in range(12):
        image = make_image(index)
        for offset, (suffix, copy) in enumerate({"png": image, "tif": np.rot90(image), "bmp": image[::-1]}.items()):
            save_image(tmp_path / f"images/{'ab'[index % 2]}/{3 * index + offset}.{suffix}", copy)
    preview = plan_images(tmp_path)
    [split_dataset] = preview.plan.study.split_datasets
    originals = np.array([int(sample[2:-4]) // 3 for sample in split_dataset.dataset.samples])
    assert all(set(originals[fold.train]).isdisjoint(originals[fold.test]) for fold in split_dataset.folds)
    assert any("flipped, rotated or saved again: 24" in notice for notice in preview.notices)
    monkeypatch.setattr("bcbench.datasets.pixels.read_image", None)
    assert plan_images(tmp_path).notices == preview.notices


def test_a_predefined_split_is_kept_by_init_and_is_not_pooled_silently(tmp_path):
    for index in range(24):
        directory = ("train", "val", "test")[index % 3]
        save_image(tmp_path / f"images/{directory}/{'ab'[index % 2]}/{index}.png", make_image(index))
    with pytest.raises(BcbenchError, match=r'where: {"folder1": \["train", "val"\]}'):
        plan_images(tmp_path)
    assert any("pooled and split again" in notice for notice in plan_images(tmp_path, group="none").notices)
    write_starter(tmp_path / "images", None, tmp_path / "spec.yaml")
    options = {"set": "extractors=[colour]", "store": tmp_path / "store"}
    [split_dataset] = bcbench.plan(tmp_path / "spec.yaml", **options).plan.study.split_datasets
    [fold] = split_dataset.folds
    assert {sample.split("/")[0] for sample in split_dataset.dataset.samples[fold.test]} == {"test"} and len(
        fold.train
    ) == 16
    assert list(yaml.safe_load((tmp_path / "spec.yaml").read_text())["datasets"]) == ["images", "images_test"]
    save_image(tmp_path / "images/test/a/99.png", np.fliplr(make_image(0)))
    with pytest.raises(BcbenchError, match=r'"test/a/99\.png" is training sample "train/a/0\.png"'):
        bcbench.plan(tmp_path / "spec.yaml", **options)


def test_init_keeps_a_split_whose_sets_number_their_files_alike(tmp_path):
    for index, (directory, label, number) in enumerate(product(("train", "test"), "ab", range(12))):
        save_image(tmp_path / f"images/{directory}/{label}/img_{number}.png", make_image(index))
    write_starter(tmp_path / "images", None, tmp_path / "spec.yaml")
    [split_dataset] = bcbench.plan(
        tmp_path / "spec.yaml", set="extractors=[colour]", store=tmp_path / "store"
    ).plan.study.split_datasets
    assert len(split_dataset.folds[0].train) == len(split_dataset.folds[0].test) == 24


def test_a_class_named_mask_and_an_assay_named_test_are_not_misdetected():
    assert not find_masks(["mask/1.png", "no_mask/1.png"])
    assert find_masks(["images/a/1.jpg", "masks/a/1.png"]) == ["masks/a/1.png"]
    assert find_user_split({"assay": np.array(["PCR test", "validation kit"])}) is None


def test_masks_and_skipped_files_are_excluded_and_counted(tmp_path):
    images = ["a/x (1).png", "a/x (2).png", "b/y.png", "b/face_mask.png"]
    masks = ["a/x (1)_mask.png", "a/x (1)_mask_1.png", "a/Masks/x (2).png", "b/y-GT.tif"]
    for index, name in enumerate([*images, *masks, "a/._x.png", ".checkpoints/z.png"]):
        save_image(tmp_path / name, make_image(index))
    (tmp_path / "b/slide.svs").write_bytes(b"0")
    image_list = ImageSource().list_samples(tmp_path)
    assert sorted(image_list.paths) == sorted(images)
    for text in ("4 segmentation masks", "(1 .svs): b/slide.svs", "2 hidden or system items"):
        assert text in " ".join(image_list.notices)


def test_one_message_names_every_unreadable_image(tmp_path):
    for index in range(8):
        save_image(tmp_path / f"images/{'ab'[index % 2]}/{index}.png", make_image(index))
    (tmp_path / "images/a/empty.png").touch()
    (tmp_path / "images/b/truncated.png").write_bytes((tmp_path / "images/a/0.png").read_bytes()[:300])
    with pytest.raises(
        BcbenchError, match=r"(?s)empty\.png: this image file is empty.*truncated\.png: this image is trunc"
    ):
        plan_images(tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_white_is_zero_tiff_is_inverted(tmp_path, dtype):
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, np.iinfo(dtype).max]], dtype), photometric="miniswhite")
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == [255, 0]


def test_ids_that_differ_by_leading_zeros_are_one_patient_across_datasets(tmp_path):
    rng = np.random.default_rng(0)
    datasets = {}
    for name, ids in {
        "internal": [f"{107 + 3 * index:06}" for index in range(20)],
        "external": range(164, 204, 2),
    }.items():
        frame = pd.DataFrame({"patient_id": ids, "x": rng.normal(size=20), "dx": np.arange(20) % 2})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        datasets[name] = {"source": "table", "path": str(tmp_path / f"{name}.csv"), "label": "dx"}
    spec = {"datasets": datasets, "protocols": {"p": {"split": {"test": "external"}}}, "classifiers": ["lda"]}
    with pytest.raises(BcbenchError, match="both datasets hold 1 patient: 164"):
        bcbench.plan(spec, store=tmp_path)
