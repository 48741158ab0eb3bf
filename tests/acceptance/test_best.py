"""The four recipes of docs/recipes.md on the real samples, over three seeds that they were not developed on.

It takes about fifteen minutes on one core, and downloads pretrained weights.
"""

from pathlib import Path

import pandas as pd
import pytest

import bcbench

SPECS = Path(__file__).parents[2] / "specs"
SEEDS = (101, 102, 103)
TARGETS = {
    "idc": {"balanced_accuracy": 0.86, "auc": 0.93},
    "breakhis": {"accuracy": 0.86, "auc": 0.92},
    "bach": {"accuracy": 0.85},
    "wdbc": {"accuracy": 0.975, "auc": 0.995},
}


class TargetMissedError(AssertionError):
    """The only failure that `xfail` may excuse. A failed experiment or leakage check still fails the test."""


BREAKHIS_XFAIL = pytest.mark.xfail(
    reason="BreakHis reaches accuracy 0.859 against a target of 0.86, and AUC 0.917 against 0.92 (docs/recipes.md)",
    raises=TargetMissedError,
    strict=True,
)


@pytest.mark.parametrize("dataset", ["idc", pytest.param("breakhis", marks=BREAKHIS_XFAIL), "bach", "wdbc"])
def test_nested_model_selection_reaches_the_target_scores(dataset, request, tmp_path):
    data = {} if dataset == "wdbc" else {dataset: request.getfixturevalue("real_data") / dataset}
    paths = {"data": data, "out": tmp_path / "out", "store": tmp_path / "store"}
    best_entries = []
    for seed in SEEDS:
        results = bcbench.run(SPECS / f"{dataset}_best.yaml", set=f"seed={seed}", **paths)
        leaderboard = results.leaderboard
        assert set(leaderboard.status) == {"ok"}
        assert set(leaderboard.protocol) == {"strict"}
        assert results.scores.fold.nunique() >= 5
        audits = [fold.audit for experiment in results.directory.experiments for fold in experiment.folds]
        assert audits
        assert not any(audit.shared_groups or audit.shared_samples for audit in audits)
        best_entry = leaderboard.query("model == 'best' and level == 'sample'")
        assert len(best_entry) == 1
        best_entries.append(best_entry)
    targets = pd.Series(TARGETS[dataset])
    mean_scores = pd.concat(best_entries)[targets.index].mean()
    if not (mean_scores >= targets).all():
        raise TargetMissedError(f"mean scores: {mean_scores.to_dict()}; targets: {targets.to_dict()}")
