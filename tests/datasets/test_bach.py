from collections import Counter

import numpy as np
import pytest

from bcbench.core.errors import BcbenchError
from bcbench.datasets.bach import CLASSES, Bach
from bcbench.datasets.pixels import read_image
from bcbench.preprocess.pipeline import Preprocess
from tests.datasets.file_trees import write_files, write_placeholder_images

LABELS_BY_STEM = {
    f"{prefix}{number:03}": label
    for prefix, label in {"b": "Benign", "is": "InSitu", "iv": "Invasive", "n": "Normal"}.items()
    for number in (1, 2, 3)
}
LABELS = [label.lower() for label in LABELS_BY_STEM.values()]
LABEL_ROWS = "".join(f"{name}.tif,{label}\n" for name, label in LABELS_BY_STEM.items())
FLAT_PATHS = [f"{name}.tif" for name in LABELS_BY_STEM]
NESTED_PATHS = [f"{label}/{name}.tif" for name, label in LABELS_BY_STEM.items()]


def write_dataset(root, image_paths, **tables):
    """Write the images, and a CSV file named after each keyword argument."""
    write_files(root, {f"{name}.csv": text.encode() for name, text in tables.items()})
    return write_placeholder_images(root, image_paths)


def test_the_challenge_archive_is_read_without_its_whole_slide_images(tmp_path):
    write_dataset(tmp_path / "ICIAR2018_BACH_Challenge/Photos", NESTED_PATHS, microscopy_ground_truth=LABEL_ROWS)
    write_dataset(tmp_path / "ICIAR2018_BACH_Challenge/WSI", ["thumbnails/A01_thumb.png"])
    dataset = Bach().read(tmp_path)
    assert (dataset.labels.tolist(), dataset.classes, dataset.groups) == (LABELS, CLASSES, None)
    assert dataset.samples[0] == "ICIAR2018_BACH_Challenge/Photos/Benign/b001.tif"
    assert "left out 1 image" in dataset.notices[0]
    assert "splits are by image" in dataset.notices[1]


def test_class_directories_are_read_in_any_spelling(tmp_path):
    images = [name.replace("InSitu", "In situ carcinoma").replace("Normal", "NORMAL") for name in NESTED_PATHS]
    assert Bach().read(write_dataset(tmp_path, images)).labels.tolist() == LABELS


@pytest.mark.parametrize(
    "rows",
    [
        LABEL_ROWS,
        "image,class\n" + LABEL_ROWS,
        "BACH labels\n\nFile;Diagnosis\n"
        + LABEL_ROWS.replace(",", ";").replace("InSitu", "in situ ").replace("\n", "\r\n\r\n"),
        LABEL_ROWS.upper().replace(",", "\t"),
        "".join(f"{label},Photos\\{name}.jpg\n" for name, label in LABELS_BY_STEM.items()),
        LABEL_ROWS.replace(".tif", "") + "n099,Normal\n",
    ],
)
def test_a_flat_directory_is_labelled_by_the_label_file(rows, tmp_path):
    dataset = Bach().read(write_dataset(tmp_path, FLAT_PATHS, microscopy_ground_truth=rows))
    assert (dataset.samples.tolist(), dataset.labels.tolist(), dataset.groups) == (FLAT_PATHS, LABELS, None)


def test_the_patient_file_may_be_incomplete(tmp_path):
    write_dataset(
        tmp_path,
        NESTED_PATHS,
        patients="image,patient\nb001.tif,7\nis002.tif,7.0\nn001.tif,007\nn002.tif,NA\nn003.tif,NA\n",
    )
    dataset = Bach().read(tmp_path)
    assert dataset.groups[[0, 4, 9]].tolist() == ["7", "7", "007"]
    assert len(set(dataset.groups)) == 11
    assert "9 images with no patient id" in dataset.notices[0]
    assert Bach(group="none").read(tmp_path).groups is None


def test_patients_are_read_from_the_label_file_or_a_pattern(tmp_path):
    rows = "".join(f"{name}.tif,{label},P{name[-1]}\n" for name, label in LABELS_BY_STEM.items())
    write_dataset(tmp_path, FLAT_PATHS, labels="file,class,Patient ID\n" + rows)
    assert Bach().read(tmp_path).groups.tolist() == ["P1", "P2", "P3"] * 4
    write_dataset(tmp_path, FLAT_PATHS, labels=rows)
    with pytest.raises(BcbenchError, match="unclear which column names the patient"):
        Bach().read(tmp_path)
    assert Bach(group=3).read(tmp_path).groups.tolist() == ["P1", "P2", "P3"] * 4
    assert Bach(group={"pattern": r"(\d)\.tif"}).read(tmp_path).groups.tolist() == ["1", "2", "3"] * 4


@pytest.mark.parametrize(
    ("images", "tables", "message"),
    [
        ([], {}, "no BACH images"),
        (FLAT_PATHS, {}, "microscopy_ground_truth.csv"),
        (
            FLAT_PATHS,
            {"labels": LABEL_ROWS.replace("b002.tif,Benign", "b002.tif,Benin")},
            'line 2.*Did you mean "benign"',
        ),
        (FLAT_PATHS, {"labels": LABEL_ROWS.replace("b002.tif,Benign\n", "")}, "no class for b002.tif"),
        (FLAT_PATHS, {"labels": LABEL_ROWS + "b001.tif,Normal\n"}, '"normal" here and "benign" above'),
        (FLAT_PATHS, {"labels": "x.tif,Normal\ny.tif,Benign\n"}, "no column names these images"),
        (FLAT_PATHS, {"labels": LABEL_ROWS, "labels_old": LABEL_ROWS + "\n"}, "several tables"),
        (
            NESTED_PATHS,
            {"labels": LABEL_ROWS.replace("b002.tif,Benign", "b002.tif,Normal")},
            'its directory gives the class "benign"',
        ),
        ([*NESTED_PATHS, "jpeg/Benign/b001.jpg"], {}, "appears 2 times"),
    ],
)
def test_invalid_layouts_are_rejected(images, tables, message, tmp_path):
    with pytest.raises(BcbenchError, match=message):
        Bach().read(write_dataset(tmp_path, images, **tables))


def test_demo_data_is_deterministic_and_supports_stain_normalization(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    first, second = (Bach().read(Bach().write_demo(tmp_path / name)) for name in "ab")
    assert first.digests.tolist() == second.digests.tolist()
    assert min(len(set(first.groups[first.y == label])) for label in range(4)) >= 10
    assert not any(Preprocess(stain="macenko").tile_image(read_image(file), 0).is_unnormalized for file in first.files)


def test_the_real_sample_and_label_file_have_balanced_classes(real_data, tmp_path):
    assert Counter(Bach().read(real_data / "bach").labels.tolist()) == dict.fromkeys(CLASSES, 50)
    label_file = real_data / "listings/bach_microscopy_ground_truth.csv"
    names = np.loadtxt(label_file, str, delimiter=",")[:, 0].tolist()
    dataset = Bach(label_file=label_file).read(write_dataset(tmp_path, names))
    assert Counter(dataset.labels.tolist()) == dict.fromkeys(CLASSES, 100)
    assert dataset.full_size == len(dataset)
