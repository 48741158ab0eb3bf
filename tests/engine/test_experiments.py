"""Which experiments a spec gives, and how those that fail are recorded."""

import numpy as np
import pytest

from bcbench.classifiers.gaussian import Lda, NaiveBayes
from bcbench.core.errors import BcbenchError
from bcbench.ensembles.aggregate import Max
from bcbench.ensembles.vote import Vote
from bcbench.metrics.classification import Brier
from tests.support import FAILING_CLASSIFIER, run_engine, write_patient_table


@pytest.fixture
def spec(tmp_path):
    return {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", signal=2)},
        "protocols": {"p": {"split": {"folds": 2}}},
        "classifiers": {"logistic": {}, "lda": {}, "majority": {}},
        "tuning": {"trials": 0},
    }


def test_a_classifier_that_raises_is_a_failed_experiment_and_the_others_complete(spec, tmp_path):
    spec["classifiers"]["bad"] = FAILING_CLASSIFIER
    spec["ensembles"] = {"stack": {}, "named": {"kind": "vote", "members": ["lda", "bad"]}, "best": {}}
    output = run_engine(spec, tmp_path)
    failed_models = {item.key.model for item in output.directory.experiments if item.status == "failed"}
    assert failed_models == {"bad", "named"}
    assert "Negative values" in output.get_experiment("bad").reason
    assert output.get_experiment("named").reason.startswith("bad on raw: ")
    assert output.get_experiment("stack/logistic").members == ["lda", "logistic"]
    assert output.get_experiment("best").members == ["lda", "logistic", "stack/logistic"]
    assert output.compute_score("best") > 0.8
    assert not run_engine(spec, tmp_path).executed_keys


def test_an_ensemble_fails_when_no_member_ran(spec, tmp_path):
    output = run_engine(spec | {"classifiers": {"bad": FAILING_CLASSIFIER}, "ensembles": ["vote", "best"]}, tmp_path)
    assert [experiment.reason for experiment in output.directory.experiments[1:]] == ["none of its members ran"] * 2


def test_only_exclude_and_features_filter_the_grid(spec, tmp_path):
    spec |= {
        "extractors": {"a": {"kind": "raw", "columns": ["f0"]}, "b": {"kind": "raw", "columns": ["f1"]}},
        "combinations": ["each", "all"],
        "ensembles": {"vote": {"features": "b+a"}},
        "only": [{"features": "a"}, {"features": "a+b"}],
        "exclude": [{"model": "majority"}, {"features": "a+b", "model": "lda"}],
    }
    output = run_engine(spec, tmp_path)
    assert [(experiment.key.features, experiment.key.model) for experiment in output.directory.experiments] == [
        ("a", "logistic"),
        ("a", "lda"),
        ("a+b", "logistic"),
        ("a+b", "vote"),
    ]
    assert output.get_experiment("vote").members == ["logistic"]
    assert output.get_experiment("logistic", features="a+b").n_features == 2


def test_a_selector_with_an_unknown_name_is_refused(spec, tmp_path):
    with pytest.raises(BcbenchError, match=r'exclude: There is no model "ldb". Did you mean "lda"'):
        run_engine(spec | {"exclude": [{"model": "ldb"}]}, tmp_path)


@pytest.mark.parametrize(
    ("cls", "name"), [(Lda, "lda"), (Vote, "vote"), (NaiveBayes, "stack/naive_bayes"), (Max, "max"), (Brier, "brier")]
)
def test_a_component_that_does_not_support_the_task_is_refused_by_name(cls, name, spec, tmp_path, monkeypatch):
    spec |= {"ensembles": {"vote": {}, "stack": {"meta": "naive_bayes"}}, "aggregations": ["max"], "metric": "brier"}
    monkeypatch.setattr(cls, "supported_tasks", ("regression",))
    with pytest.raises(BcbenchError, match=f'"{name}" does not support classification, the task of dataset "t"'):
        run_engine(spec, tmp_path)


def test_group_level_experiments_aggregate_each_patients_samples(spec, tmp_path):
    spec["classifiers"]["lda"] = {"threshold": {"sensitivity": 1}}
    output = run_engine(spec | {"level": "group"}, tmp_path)
    samples = output.read_predictions("logistic", level="sample")
    groups = output.read_predictions("logistic", level="group")
    sample_patients = np.array(samples.group.to_pylist())
    assert len(groups.y) == 40
    for patient, y, p in zip(groups.sample.to_pylist(), groups.y, groups.p, strict=True):
        assert y == int(patient.removeprefix("p")) % 2
        assert p == pytest.approx(samples.p[sample_patients == patient].mean(0))
    assert all("threshold" in fold.notes for fold in output.get_experiment("lda", level="group").folds)


def test_a_patient_with_two_labels_needs_a_group_label_rule(spec, tmp_path):
    table_path = tmp_path / "t.csv"
    table_path.write_text(table_path.read_text().replace("p0,no", "p0,yes", 1))
    with pytest.raises(BcbenchError, match="groups p0 have samples of more than one class"):
        run_engine(spec | {"level": "group"}, tmp_path)
    for rule, expected_label in (("any", 1), ("majority", 0)):
        spec["datasets"]["t"]["group_label"] = rule
        groups = run_engine(spec | {"level": "group"}, tmp_path).read_predictions("lda", level="group")
        assert groups.y[groups.sample.to_pylist().index("p0")] == expected_label


def test_tuning_starts_from_the_defaults_prunes_and_keeps_the_best_trial(spec, tmp_path):
    spec |= {
        "classifiers": {"knn": {"n_neighbors": {"low": 1, "high": 9}}},
        "tuning": {"trials": 12, "metric": "brier"},
    }
    folds = run_engine(spec, tmp_path).get_experiment("knn").folds
    for fold in folds:
        assert len(fold.trials) == 12
        assert fold.trials[0].params == {"n_neighbors": 9, "weights": "distance"}
        best_trial = min((trial for trial in fold.trials if trial.state == "complete"), key=lambda trial: trial.score)
        assert best_trial.score > 0
        assert best_trial.params.items() <= fold.params.items()
    assert any(trial.state == "pruned" for fold in folds for trial in fold.trials)


def test_a_learning_curve_refits_on_fractions_of_the_patients(spec, tmp_path):
    spec["report"] = {"learning_curve": {"rows": {"model": "lda"}, "fractions": [0.5, 1]}}
    output = run_engine(spec, tmp_path)
    curve = output.get_experiment("lda").curve
    assert [(point.fraction, point.n_train) for point in curve] == [(0.5, 50), (1, 100)] * 2
    assert np.mean([point.test["auc"] for point in curve[1::2]]) == pytest.approx(output.compute_score("lda"))
    assert not output.get_experiment("logistic").curve
