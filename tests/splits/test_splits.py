from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.splits.inner import NO_VALIDATION_FOLD, assign_inner_folds
from bcbench.splits.outer import make_outer_folds
from bcbench.splits.partition import partition_rows
from bcbench.splits.protocol import InnerProtocol, Protocol
from bcbench.tasks.classification import Classification


def make_cohort(group_count=40, class_count=2, has_mixed_groups=False, seed=0, **options):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(group_count), rng.integers(1, 30, group_count))
    y = (groups + (rng.random(len(groups)) < 0.3) * has_mixed_groups) % class_count
    classes = tuple(map(str, range(class_count)))
    return Dataset(np.arange(len(y)).astype(str), y.astype(str), classes, groups.astype(str), **options)


def make_folds(dataset, split, seed=0, **options):
    return make_outer_folds(dataset, dataset.y, Protocol(split=split, **options), seed)[0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["5x2", {"folds": 5}, {"folds": 3, "repeats": 2}, {"holdout": 0.2, "repeats": 3}]),
    st.sampled_from([InnerProtocol(folds=2), InnerProtocol(folds=5), InnerProtocol(holdout=0.25)]),
    st.integers(15, 50),
    st.integers(2, 3),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_group_is_on_both_sides_of_an_outer_or_inner_split(
    split, inner, group_count, class_count, has_mixed_groups, seed
):
    dataset = make_cohort(group_count, class_count, has_mixed_groups, seed)
    for fold in make_folds(dataset, split, seed):
        assert not set(dataset.groups[fold.train]) & set(dataset.groups[fold.test])
        assert sorted([*fold.train, *fold.test]) == list(range(len(dataset)))
        assert len(set(dataset.y[fold.train])) == len(set(dataset.y[fold.test])) == class_count
        groups = dataset.groups[fold.train]
        inner_fold_ids, stacking_fold_ids = assign_inner_folds(
            dataset.y[fold.train], dataset.split_group_ids[fold.train], inner, seed
        )
        assert (
            len(set(inner_fold_ids)) > 1
            and not (stacking_fold_ids != NO_VALIDATION_FOLD)[inner_fold_ids == NO_VALIDATION_FOLD].any()
        )
        for fold_ids in (inner_fold_ids, stacking_fold_ids):
            assert len(set(zip(groups, fold_ids, strict=True))) == len(set(groups))


def test_repeats_are_no_more_alike_than_chance():
    dataset = make_cohort(70)
    first = np.unique(dataset.groups, return_index=True)[1]
    sides = [np.isin(first, fold.test) for fold in make_folds(dataset, "5x2") if fold.fold == 0]
    agreement = [max((a == b).mean(), (a != b).mean()) for a, b in combinations(sides, 2)]
    assert np.mean(agreement) < 0.6 and max(agreement) < 0.72  # random halves of 70 agree about 55%


@pytest.mark.parametrize("group_count", [60, 5000])
def test_classes_balance_across_grouped_folds(group_count):
    dataset = make_cohort(group_count, 3, has_mixed_groups=True)
    for fold in make_folds(dataset, {"folds": 5}):
        np.testing.assert_allclose(np.bincount(dataset.y[fold.test]) / np.bincount(dataset.y), 0.2, atol=0.04)


def test_single_rows_are_divided_exactly():
    y = np.repeat([0, 1, 2], [103, 22, 7])
    part_ids = partition_rows(y, np.arange(len(y)), [0.2] * 5, np.random.default_rng(0))
    assert all(np.ptp(np.bincount(part_ids[y == label], minlength=5)) <= 1 for label in range(3))
    assert np.ptp(np.bincount(part_ids)) <= 1


def test_folds_depend_on_the_seed_and_not_on_names_or_the_positive_class():
    dataset = make_cohort()
    renamed = replace(dataset, classes=("1", "0"), groups=np.char.add("z", dataset.groups))
    tests = [
        [f.test.tolist() for f in make_folds(d, "5x2", seed)] for d, seed in ((dataset, 0), (renamed, 0), (dataset, 1))
    ]
    assert tests[0] == tests[1] != tests[2]


def test_duplicates_stay_together_unless_the_protocol_says_otherwise():
    ungrouped = replace(make_cohort(), groups=None)
    dataset = replace(ungrouped, duplicate_ids=np.arange(len(ungrouped)) // 2)

    def find_divided_duplicates(**options):
        return [
            set(dataset.duplicate_ids[f.train]) & set(dataset.duplicate_ids[f.test])
            for f in make_folds(dataset, "5x2", **options)
        ]

    assert not any(find_divided_duplicates()) and all(find_divided_duplicates(group="none"))


def test_leaving_out_a_site_never_trains_on_its_patients():
    dataset = make_cohort(12)
    sites = np.where(dataset.groups.astype(int) < 6, "north", "south")
    sites[np.flatnonzero(dataset.groups == "0")[0]] = "south"
    folds, notices = make_outer_folds(
        replace(dataset, meta={"site": sites}), dataset.y, Protocol(split={"leave_out": "site"}), 0
    )
    assert [len(set(sites[fold.test])) for fold in folds] == [1, 1] and "share a patient" in notices[0]
    assert not any(set(dataset.groups[fold.train]) & set(dataset.groups[fold.test]) for fold in folds)


def test_a_small_class_is_refused_with_the_fix():
    dataset = make_cohort(4)
    with pytest.raises(BcbenchError, match=r'class "0" has 2 patients, too few for 5 folds. Use \{folds: 2\}'):
        Classification(2).check_split_sizes(dataset, dataset.split_group_ids, 5, "patient")


@pytest.mark.parametrize(
    "text",
    [
        "group,fold\n0,1\n1,1\n2,2\n3,2\n9,2\n",
        "My folds\r\n\r\nFold;Group\r\n1;0\r\n1; 1\r\n\r\n2;2\r\n2;3\r\n",
        "group\tfold\n3\tb\n2\tb\n1\ta\n0\ta\n",
    ],
)
def test_a_folds_file_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "f.csv").write_bytes(text.encode())
    dataset = make_cohort(4)
    folds = make_folds(dataset, {"file": tmp_path / "f.csv"})
    assert [(f.repeat, f.fold, set(dataset.groups[f.test])) for f in folds] == [(0, 0, {"0", "1"}), (0, 1, {"2", "3"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("group,fold\n0,0\n1,0\n2,1\n", "no fold is given for group 3"),
        ("group,fold\n0,0\n0,1\n1,0\n2,1\n3,1\n", 'group "0" is in folds 0 and 1'),
        ("group,fold\n0,0\n1,0\n2,0\n3,0\n", "every sample is in one fold"),
        ("group,fold\n0,train\n1,train\n2,test\n3,test\n", "would swap their roles"),
        ("who,fold\n0,0\n1,1\n", "either `group` or `sample`"),
        ("sample,fold\n" + "".join(f"{i},{i % 2}\n" for i in range(200)), "samples in more than one fold"),
    ],
)
def test_a_bad_folds_file_is_refused(tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(BcbenchError, match=message):
        make_folds(make_cohort(4), {"file": tmp_path / "f.csv"})
