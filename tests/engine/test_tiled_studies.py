"""End-to-end runs with tiles, stain normalisation, augmentation and aggregations."""

import numpy as np
import pytest
from PIL import Image

import bcbench
from bcbench.datasets.tissue import generate_tissue
from bcbench.illustrations.maps import CLASS_COLOURS, paint_predictions


def run_image_study(directory, images, labels, preprocess, **spec_overrides):
    image_directory = directory / "images"
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (image_directory / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(image_directory / label / f"{index}.png")
    spec = {
        "datasets": {"d": {"source": "images", "path": str(image_directory), "preprocess": preprocess}},
        "protocols": {"strict": {"split": {"folds": 3}}},
        "extractors": {"colour": {"spaces": "rgb", "bins": 0}},
        "classifiers": {"knn": {"n_neighbors": 3}},
        "tuning": {"trials": 0},
    }
    return bcbench.run(spec | spec_overrides, jobs=0, out=directory / "out", store=directory / "store")


def read_gallery(results, name):
    """Return a gallery's record and the pixels of its images."""
    [gallery] = [gallery for gallery in results.directory.galleries if gallery.name == name]
    return gallery, [np.array(Image.open(results.path / picture.file)) for picture in gallery.pictures]


def test_images_of_unique_colours_with_random_labels_score_at_chance(tmp_path):
    """A test image's tile or augmented copy in the training set would leak that image's label."""
    rng = np.random.default_rng(0)
    colours = np.stack(np.meshgrid(*[np.linspace(30, 225, 6)] * 3), -1).reshape(-1, 3)
    pattern = np.tile(rng.integers(-9, 9, (8, 8, 1)), (2, 2, 3))
    images = [(colour + pattern).astype(np.uint8) for colour in colours]
    labels = rng.permutation(np.repeat(["normal", "benign", "insitu", "invasive"], 54))
    results = run_image_study(
        tmp_path,
        images,
        labels,
        {"tiles": 8, "augment": {"copies": 2, "rotate": 0}},
        # Even a protocol that ignores patients must keep all rows of an image on one side.
        protocols={"strict": {"split": {"folds": 3}, "group": "none"}},
        aggregations={"mean": {}, "two_stage": {"gate": ["insitu", "invasive"]}},
    )
    leaderboard = results.leaderboard.set_index("aggregation")
    assert leaderboard.level.to_dict() == {"none": "tile", "mean": "sample", "two_stage": "sample"}
    assert leaderboard.accuracy.between(0.16, 0.34).all()  # three standard errors
    assert leaderboard.auc.between(0.42, 0.58).all()
    assert results.predictions.level.value_counts().to_dict() == {"tile": 216 * 4, "sample": 216 * 2}
    # The classifier memorises its training images. If two_stage were fitted on in-sample predictions, it would be
    # overconfident, and its log loss would be far above the chance level of log(4).
    tile_experiment = next(item for item in results.directory.experiments if item.key.level == "tile")
    assert all(fold.train["accuracy"] == 1 for fold in tile_experiment.folds)
    assert leaderboard.log_loss["two_stage"] < np.log(4) + 0.15


@pytest.fixture(scope="module")
def stain_results(tmp_path_factory):
    """A study of 24 tissue images, the first of which is one third background, and 3 images of one colour."""
    rng = np.random.default_rng(0)
    images = [generate_tissue(rng, 96, 64, (0.1, 0.5)[index % 2], rng.lognormal(0, 0.1)) for index in range(24)]
    images[0][:, :32] = 255
    images += [np.full((64, 96, 3), colour, np.uint8) for colour in (255, 0, (200, 120, 170))]
    labels = [("benign", "malignant")[index % 2] for index in range(27)]
    preprocess = {"tiles": {"size": 32, "background": 0.9}, "stain": "macenko", "augment": 1}
    return run_image_study(tmp_path_factory.mktemp("stain"), images, labels, preprocess)


def test_blank_images_are_left_unnormalised_and_are_counted(stain_results):
    notices = stain_results.directory.run.notices
    assert set(stain_results.leaderboard.status) == {"ok"}
    assert any("3 of 27" in notice and "stain" in notice for notice in notices)
    assert any("12 " in notice and "background" in notice for notice in notices)
    assert stain_results.predictions.level.value_counts().to_dict() == {"tile": 27 * 6 - 12, "sample": 27}


def test_the_stain_gallery_shows_tiles_before_and_after_normalisation(stain_results):
    gallery, images = read_gallery(stain_results, "stain")
    assert (gallery.columns, len(images)) == (5, 15)
    assert "24 of 27" in gallery.caption
    for original, normalised in zip(images[:5], images[5:10], strict=True):
        assert np.abs(original.astype(int) - normalised).mean() > 5


def test_a_tile_map_uses_the_class_colours_of_its_caption(stain_results):
    gallery, images = read_gallery(stain_results, "tile_maps")
    assert 'Blue is "benign", orange is "malignant"' in gallery.caption
    benign_red, _, benign_blue = images[1].mean((0, 1))
    malignant_red, _, malignant_blue = images[5].mean((0, 1))
    assert benign_blue > benign_red + 50
    assert malignant_red > malignant_blue + 50


def test_a_slide_map_draws_patches_at_their_coordinates(tmp_path):
    rng = np.random.default_rng(0)
    for patient_index, column, row in np.ndindex(4, 4, 2):
        patient = patient_index + 1
        label = int(column == 3 and row == 0)
        path = tmp_path / f"idc/{patient}/{label}/{patient}_idx5_x{1 + 50 * column}_y{1 + 50 * row}_class{label}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generate_tissue(rng, 50, 50, (0.05, 0.8)[label])).save(path)
    datasets = {"idc": {"source": "idc", "path": str(tmp_path / "idc")}}
    protocols = {"strict": {"split": {"folds": 2}, "inner": 2}}
    results = run_image_study(tmp_path, [], [], {}, datasets=datasets, protocols=protocols)
    _, (label_map, prediction_map, *_) = read_gallery(results, "slide_maps")
    patch_centres = np.s_[105:210:70, 35::70]
    expected_positives = [[False, False, False, True], [False] * 4]
    assert (label_map[patch_centres] == CLASS_COLOURS["orange"]).all(2).tolist() == expected_positives
    predicted_colours = prediction_map[patch_centres]
    assert (predicted_colours[..., 0] > predicted_colours[..., 2]).tolist() == expected_positives


def test_overlapping_tiles_are_averaged():
    background = np.full((1, 4, 3), 255, np.uint8)
    boxes = np.array([[0, 0, 2, 1], [1, 0, 2, 1]])
    first_only, overlap, second_only, uncovered = paint_predictions(boxes, np.eye(2), background)[0].tolist()
    assert (first_only, second_only, uncovered) == (
        list(CLASS_COLOURS["blue"]),
        list(CLASS_COLOURS["orange"]),
        [255] * 3,
    )
    assert min(overlap) > 200
