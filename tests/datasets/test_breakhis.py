from collections import Counter

import pytest

from bcbench.core.errors import BcbenchError
from bcbench.datasets.breakhis import BreakHis
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.pixels import read_image
from tests.datasets.file_trees import write_placeholder_images


def test_the_full_dataset_has_its_published_counts(real_data, tmp_path):
    write_placeholder_images(tmp_path, (real_data / "listings/breakhis_all_7909_paths.txt").read_text().split())
    dataset = BreakHis(label="subtype").read(tmp_path)
    assert (len(dataset), len(set(dataset.groups)), len(set(dataset.meta["slide"]))) == (7909, 70, 81)
    assert Counter(dataset.meta["class"]) == {"benign": 2480, "malignant": 5429}
    assert Counter(dataset.meta["magnification"]) == {"40X": 1995, "100X": 2081, "200X": 2013, "400X": 1820}
    # The subtype codes in the file names agree with the directory names.
    assert dataset.labels.tolist() == [sample.split("/")[5] for sample in dataset.samples]
    assert len(dataset.classes) == len(set(dataset.labels)) == 8


def test_a_case_is_one_group_across_slide_suffixes_and_subtypes(tmp_path):
    names = ["SOB_B_A-14-22549AB-40-001.png", "a/sob_b_a-14-22549cd-400-001.PNG", "b/SOB_M_DC-14-22549-100-002.jpg"]
    dataset = BreakHis().read(write_placeholder_images(tmp_path, [*names, "logo.png", "Thumbs.db"]))
    assert dataset.groups.tolist() == ["14-22549"] * 3
    assert dataset.labels.tolist() == ["benign", "benign", "malignant"]
    assert dataset.classes == ("benign", "malignant")
    assert dataset.meta["magnification"].tolist() == ["40X", "400X", "100X"]
    assert "logo.png" in dataset.notices[0]
    assert BreakHis(group="Slide").read(tmp_path).groups.tolist() == ["14-22549AB", "14-22549CD", "14-22549"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat.png"], "no image named like"),
        (["a/SOB_B_A-14-1-40-001.png", "b/SOB_B_A-14-1-40-001.jpg"], "appears again as b/"),
    ],
)
def test_another_dataset_or_a_repeated_image_is_rejected(tmp_path, names, message):
    with pytest.raises(BcbenchError, match=message):
        BreakHis().read(write_placeholder_images(tmp_path, names))


def test_demo_data_is_deterministic_and_has_enough_patients_at_each_magnification(tmp_path):
    source = BreakHis(each="magnification")
    first, second = (source.read(source.write_demo(tmp_path / name)) for name in "ab")
    assert first.digests.tolist() == second.digests.tolist()
    assert read_image(first.files[0]).std() > 10
    subsets = apply_dataset_options(first, source, 0)
    assert list(subsets) == ["40X", "100X", "200X", "400X"]
    assert all(len(set(subset.groups[subset.y == label])) >= 10 for subset in subsets.values() for label in (0, 1))
