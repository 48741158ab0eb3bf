"""Joining a training set and an external test set."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.datasets.join import join_datasets
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.source import TableSource


def make_frame(seed, **columns):
    a, b = np.random.default_rng(seed).normal(size=(2, 30))
    return pd.DataFrame({"a": a, "mean_b": b, "sex": ["f", "m", "f"] * 10, "y": ["p", "q"] * 15} | columns)


def join_frames(*frames):
    sources = [TableSource(label="y", frame=frame) for frame in frames]
    return join_datasets(*(apply_dataset_options(source.read(None), source, 0)[""] for source in sources))


def test_columns_and_classes_are_matched_by_name():
    train = make_frame(0, y=["p", "q", "q"] * 10)
    test = make_frame(1, sex="F", y=["P", "P", "P", "P", "Q"] * 6, extra=1.5)
    joined = join_frames(train, test.iloc[:, ::-1].rename(columns={"mean_b": "Mean B"}))
    assert list(joined.columns) == ["a", "mean_b", "sex"]
    assert joined.columns["mean_b"].tolist() == [*train["mean_b"], *test["mean_b"]]
    assert set(joined.columns["sex"][30:]) == {"f"}
    assert joined.classes == ("q", "p")
    assert joined.y[30:35].tolist() == [1, 1, 1, 1, 0]


def test_row_numbers_may_coincide():
    assert len(join_frames(make_frame(0, id=range(1, 31)), make_frame(1, id=range(1, 31)))) == 60


def test_patients_in_one_dataset_form_no_group_with_the_other():
    split_group_ids = join_frames(make_frame(0, patient=np.arange(30) // 3), make_frame(1)).split_group_ids
    assert split_group_ids.tolist() == [*(np.arange(30) // 3), *range(10, 40)]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (make_frame(0), pd.concat([make_frame(1), make_frame(0)[4:5]]), 'test sample "31" is training sample "5"'),
        (make_frame(0, patient=np.arange(30) // 3), make_frame(1, patient=np.arange(9, 39)), "1 patient: 9"),
        (make_frame(0, patient=range(30)), make_frame(1, patient=range(30)), "30 patients"),
        (make_frame(0, id=range(1, 31)), make_frame(1, id=range(29, 59)), "2 row ids: 29, 30"),
        (make_frame(0), make_frame(1).drop(columns="a"), 'no column "a"'),
        (make_frame(0), make_frame(1, a=["low", "high", "low"] * 10), "numbers in the training set"),
        (make_frame(0), make_frame(1, sex=[0, 1, 0] * 10), "Write it the same way"),
        (make_frame(0), make_frame(1, y=[0, 1] * 15), 'class "0" that the training set lacks'),
    ],
)
def test_overlap_and_mismatch_are_refused(train, test, message):
    with pytest.raises(BcbenchError, match=message):
        join_frames(train, test)


def test_images_are_compared_by_content_and_not_by_path():
    paths = np.array(["a/1.png", "b/1.png"])
    train = Dataset(paths, np.array(["a", "b"]), ("a", "b"), files=paths, digests=np.array(["1", "2"]))
    assert len(join_datasets(train, replace(train, digests=np.array(["3", "4"])))) == 4
    with pytest.raises(BcbenchError, match="1 identical image"):
        join_datasets(train, replace(train, digests=np.array(["3", "1"])))
