"""Reports quote only a selection that spans its leaderboard, and `best` does so by default."""

import numpy as np
import pandas as pd
import pytest

import bcbench
from tests.support import export_with_predictions, write_patient_table

FEATURE_SET_COUNT = 20


@pytest.fixture
def run_spec(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    defaults = {"protocols": {"p": {"split": {"folds": 2}, "inner": 2}}, "tuning": {"trials": 0}}
    return lambda spec: bcbench.run(defaults | spec, out=tmp_path / "out", store=tmp_path / "store", jobs=0)


@pytest.fixture
def noise_spec(tmp_path):
    rng = np.random.default_rng(1)
    features = pd.DataFrame(rng.normal(size=(80, FEATURE_SET_COUNT))).add_prefix("f")
    features.assign(label=np.arange(80) % 2).to_csv(tmp_path / "noise.csv", index=False)
    return {
        "datasets": {"noise": {"source": "table", "path": str(tmp_path / "noise.csv"), "label": "label"}},
        "extractors": {name: {"kind": "raw", "columns": [name]} for name in features.columns},
        "classifiers": ["lda"],
    }


def test_by_default_the_verdict_and_the_card_quote_the_selection_across_feature_sets(run_spec, noise_spec, tmp_path):
    results = run_spec(noise_spec | {"ensembles": ["best"]})
    estimates = results.leaderboard.query("model == 'best'").set_index("features").auc
    assert len(estimates) == FEATURE_SET_COUNT + 1
    assert estimates["*"] < estimates.max() - 0.05
    assert f"nested model selection (best across features) scores {estimates['*']:.3f}" in results.verdicts[0].sentence
    model, _ = export_with_predictions(results, tmp_path / "model")
    assert model.manifest.scores["auc"] == estimates["*"]
    assert "Expect the scores of best across features" in model.card


def test_a_selection_over_some_feature_sets_is_not_quoted(run_spec, noise_spec, tmp_path):
    results = run_spec(noise_spec | {"ensembles": {"best": {"features": ["f0", "f1"], "across": "features"}}})
    assert "nested" not in results.verdicts[0].sentence
    assert "optimistic" in results.verdicts[0].sentence
    model, _ = export_with_predictions(results, tmp_path / "model")
    assert "Expect the scores" not in model.card
    assert "For an unbiased estimate" in model.card


def test_an_ensemble_across_features_counts_each_selection_once(run_spec, noise_spec):
    noise_spec["extractors"] = {name: noise_spec["extractors"][name] for name in ("f0", "f1")}
    results = run_spec(noise_spec | {"ensembles": {"best": {}, "vote": {"members": ["best"], "across": "features"}}})
    [vote] = [experiment for experiment in results.directory.experiments if experiment.key.model == "vote"]
    assert set(vote.members) == {"best on f0", "best on f1"}


def test_best_selects_across_aggregations_and_greedy_and_can_be_exported(run_spec, tmp_path):
    spec = {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv")},
        "classifiers": ["lda", "knn"],
        "ensembles": ["greedy", "best"],
        "aggregations": ["mean", "max"],
    }
    results = run_spec(spec)
    [best] = [experiment for experiment in results.directory.experiments if experiment.key.aggregation == "*"]
    assert set(best.members) == {
        f"{model_name} by {aggregation}" for model_name in ("lda", "knn", "greedy") for aggregation in ("mean", "max")
    }
    expected_predictions = []
    for fold in best.folds:
        model_name, aggregation = best.members[np.argmax(fold.notes["weights"])].split(" by ")
        member = results.directory.read_predictions(best.key._replace(model=model_name, aggregation=aggregation))
        expected_predictions.append(member.p[member.fold == fold.fold])
    np.testing.assert_allclose(results.directory.read_predictions(best.key).p, np.vstack(expected_predictions))
    sentences = {verdict.level: verdict.sentence for verdict in results.verdicts}
    assert "selection (best)" in sentences["sample"]
    assert "selection (best by any aggregation)" in sentences["group"]
    model, engine_predictions = export_with_predictions(results, tmp_path / "model", level="group", aggregation="*")
    np.testing.assert_allclose(model.predict(tmp_path / "t.csv").iloc[:, 2:], engine_predictions)
