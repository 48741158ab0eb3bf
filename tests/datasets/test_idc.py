import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_breast_cancer

from bcbench.core.errors import BcbenchError, MissingDataError
from bcbench.datasets.idc import Idc
from bcbench.datasets.locate import locate_data
from bcbench.datasets.wdbc import Wdbc


@pytest.fixture
def root(tmp_path):
    for index, (patient, label, size) in enumerate([("9", 0, (50, 50)), ("9", 1, (50, 1)), ("10", 1, (50, 50))]):
        directory = tmp_path / "idc" / patient / str(label)
        directory.mkdir(parents=True)
        Image.new("RGB", size, (index, 0, 0)).save(directory / f"{patient}_idx5_x{index}01_y51_class{label}.png")
    return tmp_path / "idc"


def test_a_repeated_patch_is_read_once_and_edge_patches_are_kept(root, tmp_path):
    shutil.move(shutil.copytree(root, tmp_path / "copy"), root / "IDC_regular_ps50_idx5")
    (root / "9/0/._x.png").write_bytes(b"junk")
    (root / "9/0/Thumbs.db").write_bytes(b"junk")
    dataset = Idc().read(root)
    assert dataset.samples.tolist() == [
        "10/1/10_idx5_x201_y51_class1.png",
        "9/0/9_idx5_x001_y51_class0.png",
        "9/1/9_idx5_x101_y51_class1.png",
    ]
    assert dataset.groups.tolist() == ["10", "9", "9"]
    assert dataset.y.tolist() == [1, 0, 1]
    assert dataset.meta["x"].tolist() == [201, 1, 101]
    assert dataset.notices == ("3 patches appear twice, and are read once.",)
    assert Idc().read(tmp_path).digests.tolist() == dataset.digests.tolist()  # at any depth


def test_inconsistent_layouts_are_rejected(root):
    file = root / "9/0/9_idx5_x001_y51_class0.png"
    (root / "again/9/0").mkdir(parents=True)
    Image.new("RGB", (50, 50), "blue").save(root / "again/9/0" / file.name)
    with pytest.raises(BcbenchError, match="name one patch, but differ"):
        Idc().read(root)
    shutil.rmtree(root / "again")
    shutil.move(file, root / "9/1")
    with pytest.raises(BcbenchError, match="its name gives class 0, but its directory gives class 1"):
        Idc().read(root)
    with pytest.raises(BcbenchError, match="no IDC patches here"):
        Idc().read(root / "9/1")


def test_data_locations_follow_their_precedence(root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(MissingDataError, match=r"(?s)data fetch idc.*--data mine=PATH.*--demo"):
        locate_data("mine", Idc())
    (root / "data/idc").mkdir(parents=True)
    assert locate_data("mine", Idc()).resolve() == root / "data/idc"
    monkeypatch.setenv("BCBENCH_DATA", str(tmp_path))
    assert locate_data("mine", Idc()) == root
    assert locate_data("mine", Idc(path=root / "9")) == root / "9"
    assert locate_data("mine", Idc(path=root / "9"), root / "10") == root / "10"


def test_the_real_sample_has_its_expected_counts(real_data):
    dataset = Idc().read(real_data / "idc")
    assert (len(dataset), len(set(dataset.groups)), round(dataset.y.mean(), 3)) == (13_083, 140, 0.284)


def test_wdbc_equals_the_scikit_learn_copy_with_malignant_as_positive():
    dataset = Wdbc().read(locate_data("wdbc", Wdbc()))
    expected = load_breast_cancer()
    assert (list(dataset.columns), dataset.classes) == (expected.feature_names.tolist(), ("benign", "malignant"))
    np.testing.assert_array_equal(np.column_stack(list(dataset.columns.values())), expected.data)
    np.testing.assert_array_equal(dataset.y, 1 - expected.target)
