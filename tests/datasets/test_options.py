"""The settings that every source takes: `where`, `labels`, `positive`, `each` and `fraction`."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.positive import order_classes
from bcbench.datasets.table.source import TableSource

ROWS = np.arange(240)
DATASET = Dataset(
    samples=ROWS.astype(str),
    labels=np.array(["normal", "insitu", "invasive"])[ROWS // 80],
    groups=np.strings.add("p", (ROWS // 4).astype(str)),
    columns={"age": 20.0 + ROWS % 60, "smokes": np.array(["Yes", "No", ""])[ROWS % 3]},
    meta={"zoom": np.array(["100X", "40X", "400X", "200X"])[ROWS % 4]},
)
CANCER = {"cancer": ["insitu", "Invasive"]}


def apply_options(dataset=DATASET, seed=0, **settings):
    return apply_dataset_options(dataset, TableSource(label="unused", **settings), seed)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["Malignant", "Malignant", "Benign"], "Malignant"),
        (["M", "M", "B"], "M"),
        (["yes", "yes", "no"], "yes"),
        (["TRUE", "TRUE", "FALSE"], "TRUE"),
        (["adenoma", "adenoma", "Normal"], "adenoma"),
        (["AD", "AD", "healthy control"], "AD"),
        (["recurrence", "recurrence", "no-recurrence"], "recurrence"),
        (["cancer", "cancer", "non-cancer"], "cancer"),
        (["10", "10", "9"], "10"),
        (["1", "1", "-1"], "1"),
        (["lobular", "lobular", "ductal"], "ductal"),
        (["nodular", "flat", "flat"], "nodular"),
        (["Recurred/Progressed", "Recurred/Progressed", "DiseaseFree"], "Recurred/Progressed"),
        (["WITH TUMOR", "WITH TUMOR", "TUMOR FREE"], "WITH TUMOR"),
        (["Primary Tumor", "Primary Tumor", "Solid Tissue Normal"], "Primary Tumor"),
        (["Checked", "Checked", "Unchecked"], "Checked"),
        (["2:high", "2:high", "1:low"], "2:high"),
    ],
)
def test_the_positive_class_is_inferred(labels, positive):
    classes, notice = order_classes(Counter(labels))
    assert classes[1] == positive
    assert f'"{positive}"' in notice


def test_positive_is_matched_loosely_and_checked():
    assert order_classes(Counter(["1.0", "2.0"]), "1")[0] == ("2.0", "1.0")
    assert order_classes(Counter(["No", "Yes"]), "false")[0] == ("Yes", "No")
    assert order_classes(Counter(["1:low", "2:high"]), "1")[0] == ("2:high", "1:low")
    with pytest.raises(BcbenchError, match='Did you mean "benign"'):
        order_classes(Counter(["benign", "malignant"]), "bening")
    with pytest.raises(BcbenchError, match="needs two classes"):
        apply_options(positive="insitu")


def test_a_sources_class_order_is_kept_until_the_spec_changes_it():
    declared = replace(DATASET, classes=("normal", "invasive", "insitu"))
    assert apply_options(declared)[""].classes == declared.classes
    assert apply_options(declared, labels=CANCER)[""].classes == ("normal", "cancer")
    assert apply_options(declared, labels=CANCER, positive="normal")[""].classes == ("cancer", "normal")
    assert apply_options(declared, where={"label": ["insitu", "normal"]})[""].classes == ("normal", "insitu")


@pytest.mark.parametrize(
    ("where", "expected_mask"),
    [
        ({"Zoom": "40x"}, ROWS % 4 == 1),
        ({"zoom": ["40X", "100X"], "smokes": True}, (ROWS % 4 < 2) & (ROWS % 3 == 0)),
        ({"smokes": None}, ROWS % 3 == 2),
        ({"age": 21}, ROWS % 60 == 1),
        ({"age": {"min": 30, "max": 39.5}}, ROWS % 60 // 10 == 1),
        ({"group": ["p0", "p59"]}, (ROWS < 4) | (ROWS >= 236)),
    ],
)
def test_where_keeps_matching_samples(where, expected_mask):
    assert apply_options(where=where)[""].samples.tolist() == DATASET.samples[expected_mask].tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": {"zom": "40X"}}, 'Did you mean "zoom"'),
        ({"where": {"zoom": ["40X", "50X"]}}, 'no sample has zoom "50X"'),
        ({"where": {"zoom": {"min": 1}}}, "not all numbers"),
        ({"where": {"age": {"over": 1}}}, "write a range"),
        ({"where": {"label": "normal"}}, "needs two classes"),
        ({"where": {"label": "cancer"}, "labels": CANCER}, 'every sample is "cancer"'),
        ({"labels": {"cancer": ["insito"]}}, 'Did you mean "insitu"'),
        ({"labels": {"a": ["insitu"], "b": ["insitu"]}}, "under both"),
        ({"each": "group"}, 'every sample where group is "p0"'),
    ],
)
def test_invalid_options_are_refused(settings, message):
    with pytest.raises(BcbenchError, match=message):
        apply_options(**settings)


def test_each_gives_parts_in_natural_order():
    parts = apply_options(replace(DATASET, full_size=240), each="zoom", labels=CANCER)
    assert list(parts) == ["40X", "100X", "200X", "400X"]
    assert {(len(part), part.full_size, part.classes) for part in parts.values()} == {(60, 60, ("normal", "cancer"))}


def test_each_takes_its_column_out_of_the_features_and_counts_blanks():
    part = apply_options(each="smokes")["Yes"]
    assert list(part.columns) == ["age"]
    assert "`each` leaves out 80 samples with no smokes." in part.notices


def test_fraction_keeps_whole_groups_of_every_class():
    part = apply_options(fraction=0.25)[""]
    assert np.bincount(part.y).tolist() == [20, 20, 20]
    assert set(np.unique(part.groups, return_counts=True)[1]) == {4}
    assert part.full_size == 240
    assert part.samples.tolist() == apply_options(fraction=0.25)[""].samples.tolist()
    assert part.samples.tolist() != apply_options(fraction=0.25, seed=1)[""].samples.tolist()
    assert len(apply_options(fraction=0.001)[""].classes) == 3
