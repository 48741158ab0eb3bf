"""Copied rows are distinguished from rows that match by chance."""

import numpy as np
import pytest

from bcbench.core.dataset import Dataset
from bcbench.datasets.duplicates import find_duplicates, find_shared_rows, link_partial_duplicates


def find_duplicate_ids(x):
    return find_duplicates({str(index): column for index, column in enumerate(x.T)}, np.arange(len(x)) % 2)


@pytest.mark.parametrize("column_count", [1, 2, 20])
def test_copies_of_measured_rows_are_duplicates(column_count):
    x = np.random.default_rng(0).normal(size=(200, column_count))
    assert find_duplicate_ids(x) is None
    x[::7, 1:2] = np.nan
    assert find_duplicate_ids(np.tile(x, (3, 1))).tolist() == list(range(200)) * 3


def test_copies_of_many_categories_are_duplicates():
    x = np.random.default_rng(0).choice(list("abc"), (200, 20))
    assert find_duplicate_ids(np.tile(x, (2, 1))).tolist() == list(range(200)) * 2


@pytest.mark.parametrize(("column_count", "level_count"), [(1, 60), (3, 2), (3, 10), (10, 2)])
def test_chance_matches_in_coarse_columns_are_not_duplicates(column_count, level_count):
    assert (
        find_duplicate_ids(np.random.default_rng(0).integers(level_count, size=(500, column_count)).astype(float))
        is None
    )


def test_a_common_pattern_of_correlated_columns_is_not_a_duplicate():
    rng = np.random.default_rng(0)
    symptoms = (rng.random((500, 100)) < 0.5) & (rng.random((500, 1)) < 0.6)
    assert find_duplicate_ids(symptoms.astype(float)) is None


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("is_random", [False, True])
def test_an_oversampled_class_is_found_in_coarse_columns(seed, is_random):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(230, 10)).astype(float)
    y = np.arange(230) < 30
    assert find_duplicates(dict(enumerate(x.T)), y) is None
    rows = np.r_[np.arange(230), rng.integers(30, size=90) if is_random else np.arange(30)]
    duplicate_ids = find_duplicates(dict(enumerate(x[rows].T)), y[rows])
    assert duplicate_ids[230:].tolist() == duplicate_ids[rows[230:]].tolist()


def test_two_cohorts_may_share_coarse_rows_but_not_be_copies():
    rng = np.random.default_rng(0)
    refused_count = 0
    for _ in range(50):
        size = rng.lognormal(3, 0.5, 1500).round()
        x = np.column_stack(
            [rng.normal(60, 12, 1500).round(), size, rng.poisson(size / 10), rng.integers(3, size=1500)]
        )
        if len(find_shared_rows(dict(enumerate(x.T)), 1000)):
            refused_count += 1
    assert refused_count <= 1
    x[1000:] = x[:500]
    assert len(find_shared_rows(dict(enumerate(x.T)), 1000)) == 500


def test_rows_that_differ_only_in_an_unused_column_stay_together():
    x = np.tile(np.random.default_rng(0).normal(size=(3, 50)), 2)
    columns = {"a": x[0], "b": x[1], "c": x[2], "exported": np.arange(100.0), "sex": x[0].round() % 2}
    dataset = Dataset(np.arange(100).astype(str), np.resize(["p", "q"], 100), columns=columns)
    assert link_partial_duplicates(dataset, ["a", "b", "c"]).split_group_ids.tolist() == [*range(50)] * 2
    assert link_partial_duplicates(dataset, ["sex"]).duplicate_ids is None
