"""End-to-end runs on tables. Random labels must score at chance, whatever could leak."""

import numpy as np
import pandas as pd
import pytest

import bcbench
from bcbench.core.errors import BcbenchError
from bcbench.core.registry import REGISTRY
from bcbench.results.directory import ResultsDirectory

ONE_SPLIT = {"once": {"split": {"holdout": 0.5}, "inner": 2}}


def make_noise_table(row_count, column_count=8, seed=0):
    rng = np.random.default_rng(seed)
    return (
        pd.DataFrame(rng.normal(size=(row_count, column_count)))
        .add_prefix("x")
        .assign(y=rng.permutation(row_count) % 2)
    )


def run_study(directory, frames, settings=None, **spec):
    for name, frame in frames.items():
        frame.to_csv(directory / f"{name}.csv", index=False)
    datasets = {
        name: {"source": "table", "path": str(directory / f"{name}.csv"), "label": "y"} | (settings or {})
        for name in frames
    }
    bcbench.run(
        {"datasets": datasets, "tuning": {"trials": 0}} | spec, out=directory / "out", store=directory / "store", jobs=0
    )
    leaderboard = pd.read_csv(directory / "out" / "leaderboard.csv")
    assert set(leaderboard.status) == {"ok"}, leaderboard.reason.dropna().tolist()
    return leaderboard


def compute_inner_auc(directory, **key):
    """Return the mean inner AUC of trial 0, which has the default settings and so no selection bias."""
    experiments = [
        experiment
        for experiment in ResultsDirectory.open(directory / "out").experiments
        if key.items() <= experiment.key._asdict().items()
    ]
    return np.mean([fold.trials[0].score for experiment in experiments for fold in experiment.folds])


def test_random_labels_score_at_chance(tmp_path):
    visits = make_noise_table(150).rename_axis("patient_id").loc[np.repeat(range(150), 3)].reset_index()
    visits.iloc[:, 1:-1] += np.random.default_rng(1).normal(0, 0.01, (450, 8))
    ordered = make_noise_table(300).sort_values("y").assign(id=range(5000, 5900, 3))
    frames = {"visits": visits, "ordered": ordered, "copied": pd.concat([make_noise_table(200)] * 2)}
    protocols = {"strict": {}, "leaky": {"split": {"holdout": 0.3}, "group": "none", "tune": False}}
    leaderboard = run_study(
        tmp_path, frames, classifiers={"knn": {"n_neighbors": 1}}, protocols=protocols, tuning={"trials": 2}
    )
    auc = leaderboard.set_index(["dataset", "protocol"]).auc
    for name in frames:
        assert abs(auc[name, "strict"] - 0.5) < 0.07
        assert abs(compute_inner_auc(tmp_path, dataset=name, protocol="strict") - 0.5) < 0.07
    assert set(leaderboard.n_features) == {8}
    # The same data does leak where the spec asks for it, so the checks above can fail.
    assert min(auc["visits", "leaky"], auc["copied", "leaky"]) > 0.75


def test_selecting_among_2000_noise_columns_scores_at_chance_in_inner_and_outer_folds(tmp_path):
    frames = {"wide": make_noise_table(100, 2000)}
    leaderboard = run_study(
        tmp_path, frames, extractors={"select": {"k": 20}}, classifiers=["logistic"], tuning={"trials": 2}
    )
    assert leaderboard.n_features.tolist() == [20]
    assert abs(leaderboard.auc[0] - 0.5) < 0.1
    assert abs(compute_inner_auc(tmp_path) - 0.5) < 0.1


def test_every_classifier_takes_every_kind_of_column(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    frame = pd.DataFrame(
        {
            'size [mm], "max"': np.where(
                rng.random(150) < 0.1, "?", (y + rng.normal(0, 0.3, 150)).round(3).astype(str)
            ),
            "site": rng.choice(["left", "Right", "right ", "NA", "both"], 150),
            "smokes": rng.choice(["TRUE", "FALSE", ""], 150),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=150), "D"),
            "y": np.array(["None", "mild", "severe"])[y],
        }
    )
    kinds = [kind for kind in REGISTRY["classifier"] if kind not in ("head", "majority", "sklearn")]
    leaderboard = run_study(tmp_path, {"mixed": frame}, classifiers=kinds, protocols=ONE_SPLIT)
    assert len(leaderboard) == len(kinds) and leaderboard.auc.min() > 0.65


def test_a_marker_raises_auc_and_balancing_raises_recall(tmp_path):
    frame = make_noise_table(400, 3)
    frame["y"] = (frame.x0 + 2 * frame.x2 + np.random.default_rng(1).normal(size=400) > 2.5).astype(int)
    leaderboard = run_study(
        tmp_path,
        {"clinic": frame},
        extractors={"clinical": {"kind": "raw", "columns": ["x0", "x1"]}, "marker": {"kind": "raw", "columns": "x2"}},
        combinations=[["clinical"], ["clinical", "marker"]],
        classifiers={
            "logistic": {},
            "even": {"kind": "logistic", "balance": {"each": ["weights", "undersample", "smote"]}},
        },
    ).set_index(["features", "model"])
    assert leaderboard.auc["clinical+marker", "logistic"] > leaderboard.auc["clinical", "logistic"] + 0.15
    for balance in ("weights", "undersample", "smote"):
        assert leaderboard.recall["clinical", f"even/{balance}"] > leaderboard.recall["clinical", "logistic"] + 0.3
    assert pd.read_parquet(tmp_path / "out" / "predictions").groupby(["features", "model"]).size().eq(5 * 400).all()


def test_an_external_test_set_is_tested_on_and_never_trained_on(tmp_path):
    train = make_noise_table(100)
    train["y"] = train.x0 > 0
    other = make_noise_table(60, seed=1)
    other["y"] = other.x0 < 0
    spec = {"classifiers": ["logistic"], "protocols": {"external": {"split": {"test": "other"}}}}
    spec["settings"] = {"columns": list(train.columns[:-1])}  # x0 determines the label
    leaderboard = run_study(tmp_path, {"train": train, "other": other.iloc[:, ::-1]}, **spec)
    assert leaderboard.dataset.tolist() == ["train"] and leaderboard.auc[0] < 0.05
    assert len(pd.read_parquet(tmp_path / "out" / "predictions")) == 60
    with pytest.raises(BcbenchError, match="1 identical row"):
        run_study(tmp_path, {"train": train, "other": pd.concat([other, train[:1]])}, **spec)


def test_leave_out_tests_on_one_hospital_at_a_time(tmp_path):
    frame = make_noise_table(60).rename_axis("patient").loc[np.repeat(range(60), 3)].reset_index()
    frame.iloc[:, 1:-1] += np.random.default_rng(1).normal(0, 0.01, (180, 8))
    frame["hospital"] = np.array(["north", "south", "east"])[frame.patient % 3]
    spec = {"classifiers": {"knn": {"n_neighbors": 1}}, "protocols": {"sites": {"split": {"leave_out": "Hospital"}}}}
    leaderboard = run_study(tmp_path, {"clinic": frame}, **spec, tuning={"trials": 2})
    predictions = pd.read_parquet(tmp_path / "out" / "predictions")
    assert leaderboard.n_features.tolist() == [8]
    assert predictions.groupby("fold").group.agg(lambda groups: len(set(groups.astype(int) % 3))).tolist() == [1, 1, 1]
    assert compute_inner_auc(tmp_path) < 0.7


def test_a_class_too_small_for_the_split_is_refused(tmp_path):
    frame = make_noise_table(60).assign(y=["rare"] * 2 + ["a", "b"] * 29)
    with pytest.raises(BcbenchError, match=r'"rare" has 2 samples, too few for 5 folds\. Use \{folds: 2\}'):
        run_study(tmp_path, {"small": frame}, protocols={"five": {"split": {"folds": 5}}})
