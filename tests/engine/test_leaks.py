"""No fit, tuning or selection uses test rows."""

import numpy as np
import pandas as pd
import pytest

import bcbench
from bcbench.engine.steps.models import Fit
from tests.support import run_engine, write_patient_table

ENSEMBLES = {
    "vote": {},
    "stack": {"meta": ["logistic", "decision_tree"], "keep": 2},
    "greedy": {"rounds": 3},
    "best": {},
}


def write_fold_file(path, fold_numbers):
    """Write the fold of each patient of `write_patient_table`, and return the split that reads the file."""
    path.write_text("group,fold\n" + "".join(f"p{patient},{fold}\n" for patient, fold in enumerate(fold_numbers)))
    return {"file": str(path)}


def test_random_labels_score_at_chance_through_tuning_and_stacking(tmp_path):
    spec = {
        "datasets": {"noise": write_patient_table(tmp_path / "t.csv", patient_count=200, rows_per_patient=3, signal=0)},
        "protocols": {
            "strict": {"split": {"folds": 2, "repeats": 2}, "inner": 2},
            "leaky": {"split": {"folds": 2}, "group": "none", "tune": False},
        },
        "classifiers": ["knn", "svm", "decision_tree"],
        "ensembles": ENSEMBLES,
        "tuning": {"trials": 4},
    }
    output = run_engine(spec, tmp_path)
    strict_experiments = [item for item in output.directory.experiments if item.key.protocol == "strict"]
    scores = [output.compute_score(experiment.key.model, protocol="strict") for experiment in strict_experiments]
    assert scores == pytest.approx([0.5] * 8, abs=0.07)
    audits = [fold.audit for experiment in strict_experiments for fold in experiment.folds]
    assert {(audit.shared_groups, audit.shared_samples) for audit in audits} == {(0, 0)}
    # A positive control: the same data leaks when it is split by row, and the audit detects that.
    assert output.compute_score("knn", protocol="leaky") > 0.65
    assert all(fold.audit.shared_groups > 100 for fold in output.get_experiment("vote", protocol="leaky").folds)


def test_changing_a_folds_test_labels_leaves_its_predictions_unchanged(tmp_path):
    dataset_entry = write_patient_table(tmp_path / "t.csv")
    spec = {
        "datasets": {"t": dataset_entry},
        "protocols": {"p": {"split": write_fold_file(tmp_path / "folds.csv", np.arange(40) // 20)}},
        "extractors": {"top": {"kind": "select", "k": 2}},
        "classifiers": {
            "svm": {"threshold": "balanced"},
            "knn": {"calibration": "isotonic"},
            "sgd": {"balance": "smote"},
        },
        "ensembles": ENSEMBLES,
        "tuning": {"trials": 3, "max_rows": 60},
    }
    original_output = run_engine(spec, tmp_path)
    table = pd.read_csv(dataset_entry["path"])
    table.loc[:99, "label"] = np.random.default_rng(0).permutation(table.label[:100])
    table.to_csv(dataset_entry["path"], index=False)
    (tmp_path / "permuted").mkdir()
    permuted_output = run_engine(spec, tmp_path / "permuted")
    for experiment in original_output.directory.experiments:
        original = original_output.directory.read_predictions(experiment.key)
        permuted = permuted_output.directory.read_predictions(experiment.key)
        is_first_fold = original.fold == 0
        assert (original.y != permuted.y)[is_first_fold].any()
        assert (original.p == permuted.p)[is_first_fold].all()
        assert (original.predicted == permuted.predicted)[is_first_fold].all()
        assert (original.p != permuted.p)[~is_first_fold].any()


def test_the_majority_baseline_has_auc_one_half_under_every_split(tmp_path):
    dataset_entry = write_patient_table(tmp_path / "t.csv", patient_count=12, rows_per_patient=2)
    file_split = write_fold_file(tmp_path / "folds.csv", np.arange(12) % 3)
    splits = ["5x2", {"folds": 3}, {"holdout": 0.3}, "leave_one_group_out", file_split]
    spec = {
        "datasets": {"grouped": dataset_entry, "ungrouped": dataset_entry | {"group": "none"}},
        "protocols": {f"p{index}": {"split": split} for index, split in enumerate(splits)},
        "exclude": [{"dataset": "ungrouped", "protocol": ["p0", "p1", "p2", "p4"]}],
        "classifiers": ["majority"],
    }
    leaderboard = bcbench.run(spec, out=tmp_path / "out", store=tmp_path / "store", jobs=0).leaderboard
    assert leaderboard.auc.tolist() == [0.5] * 6


def test_best_prefers_a_weak_real_feature_to_noise_features_selected_by_their_labels(tmp_path):
    dataset_entry = write_patient_table(
        tmp_path / "t.csv", patient_count=120, rows_per_patient=1, signal=1.2, feature_count=801
    )
    spec = {
        "datasets": {"t": dataset_entry},
        "protocols": {"p": {"split": {"folds": 5}}},
        "extractors": {
            "real": {"kind": "raw", "columns": ["f0"]},
            "noise": {"kind": "raw", "columns": [f"f{index}" for index in range(1, 801)]},
            "selected_noise": {"kind": "select", "of": "noise", "k": 20},
        },
        "combinations": ["real", "selected_noise"],
        "classifiers": ["logistic"],
        "ensembles": {
            # This tree memorises its members' out-of-fold predictions, so it must be cross-fitted too.
            "stack": {"meta": {"decision_tree": {"max_depth": 99, "min_samples_leaf": 1}}},
            "best": {"across": "features"},
        },
        "tuning": {"trials": 0},
    }
    best = run_engine(spec, tmp_path).get_experiment("best")
    assert len(best.members) == 4
    assert [best.members[np.argmax(fold.notes["weights"])] for fold in best.folds] == ["logistic on real"] * 5


def test_no_test_label_is_in_the_store(tmp_path):
    spec = {"datasets": {"t": write_patient_table(tmp_path / "t.csv")}, "classifiers": ["majority"]}
    output = run_engine(spec, tmp_path)
    fold_references = {step.operation.fold for step in output.plan.list_steps() if isinstance(step.operation, Fit)}
    assert len(fold_references) == 10
    for fold_reference in fold_references:
        arrays = output.store.read(fold_reference.fold_key).arrays
        assert len(arrays["y"]) == len(arrays["train"])
        assert set(arrays["train"]).isdisjoint(arrays["test"])
