"""Real tables and pure noise, each with a minimal spec and the default settings. It takes several minutes."""

import numpy as np
import pandas as pd
import pytest
import yaml

import bcbench
from bcbench.core.errors import BcbenchError

LABEL_COLUMNS = {
    "wdbc-kaggle.csv": "diagnosis",
    "wdbc.data": 2,
    "wdbc.arff": "Class",
    "wpbc.data": 2,
    "breast-cancer-wisconsin.data": 11,
    "breast.w.arff": "Class",
    "breast.cancer.arff": "Class",
    "dermatology.arff": "class",
    "coimbra.csv": "Classification",
    "coimbra.xlsx": "Classification",
    "ecoli.csv": 8,
    "german.csv": 21,
}


def run_table(directory, path, label, **settings):
    dataset = {"source": "table", "path": str(path), "label": label} | settings
    spec = {"datasets": {"table": dataset}}
    bcbench.run(spec, out=directory / "out", store=directory / "store")
    leaderboard = pd.read_csv(directory / "out" / "leaderboard.csv")
    assert set(leaderboard.status) == {"ok"}
    return leaderboard


@pytest.mark.parametrize("file", LABEL_COLUMNS)
def test_a_table_runs_from_its_path_and_label(real_data, tmp_path, file):
    best = run_table(tmp_path, real_data / "tables" / file, LABEL_COLUMNS[file]).iloc[0]
    assert best.auc > 0.65
    if file.startswith("wdbc"):
        assert best.auc >= 0.99
        assert best.n_features == 30


def test_parkinsons_runs_by_subject_with_the_suggested_line(real_data, tmp_path):
    path = real_data / "tables" / "parkinsons.data"
    with pytest.raises(BcbenchError, match="may be one patient") as raised:
        run_table(tmp_path, path, "status")
    run_table(tmp_path, path, "status", **yaml.safe_load(str(raised.value).splitlines()[1]))
    predictions = pd.read_parquet(tmp_path / "out" / "predictions")
    assert predictions.group.nunique() == 32
    assert predictions.groupby(["repeat", "group"]).fold.nunique().max() == 1


@pytest.mark.parametrize("leakage_source", ["visits", "sorted id", "copies"])
def test_the_default_classifiers_score_at_chance_on_noise(tmp_path, leakage_source):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x").assign(y=np.arange(200) // 100)
    if leakage_source == "sorted id":
        frame["id"] = np.sort(rng.choice(10**6, 200, replace=False))
    else:
        frame = pd.concat([frame] * 2)
    if leakage_source == "visits":
        frame.iloc[:, :8] += rng.normal(0, 0.01, (400, 8))
        frame["patient_id"] = frame.index
    frame.to_csv(tmp_path / "noise.csv", index=False)
    assert run_table(tmp_path, tmp_path / "noise.csv", "y").auc.between(0.4, 0.6).all()
