import pytest

from bcbench.core.errors import BcbenchError
from bcbench.datasets.files import find_images, image_dataset
from tests.datasets.file_trees import write_files


def test_non_images_and_hidden_directories_are_ignored(tmp_path):
    images = ["a/1.PNG", "a/deep/er/2.jpeg", "b.png/3.Tiff"]
    ignored_paths = ["a/Thumbs.db", "a/.DS_Store", "a/._1.PNG", ".cache/4.png", "__MACOSX/a/1.PNG", "notes.txt"]
    write_files(tmp_path / ".hidden_root", dict.fromkeys(ignored_paths + images[::-1], b"x"))
    assert find_images(tmp_path / ".hidden_root") == images


def test_symbolic_links_are_followed_once(tmp_path):
    write_files(tmp_path, {"data/z/1.png": b"x", "elsewhere/2.png": b"y"})
    for name, target in {"data/a": "data/z", "data/z/loop": "data", "data/out": "elsewhere"}.items():
        (tmp_path / name).symlink_to(tmp_path / target, target_is_directory=True)
    assert find_images(tmp_path / "data") == ["out/2.png", "z/1.png"]


def test_identical_files_are_duplicates_and_merge_their_groups(tmp_path):
    prefix = bytes(400_000)
    write_files(tmp_path, {"1.png": prefix + b"a", "2.png": prefix + b"b", "3.png": prefix + b"a"})
    dataset = image_dataset(tmp_path, ["1.png", "2.png", "3.png"], ["x", "x", "y"], groups=["p", "q", "r"])
    assert dataset.split_group_ids.tolist() == [0, 1, 0]
    assert "1 with another label (3.png equals 1.png)" in dataset.notices[0]
    distinct_dataset = image_dataset(tmp_path, ["1.png", "2.png"], ["x", "y"])
    assert distinct_dataset.duplicate_ids is None
    assert not distinct_dataset.notices


def test_a_missing_file_is_named_in_the_error(tmp_path):
    with pytest.raises(BcbenchError, match=r"missing\.png"):
        image_dataset(tmp_path, ["missing.png"], ["x"])
