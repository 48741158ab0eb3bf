"""Exports models of tables, and predicts for new files with them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import bcbench
from bcbench import BcbenchError
from bcbench.cli.models import predict_samples
from bcbench.core.registry import get_component_class
from bcbench.portable.archive import dump_state
from bcbench.portable.predictors import LinearPredictor, NeighborPredictor
from tests.support import FAILING_CLASSIFIER, export_with_predictions, make_training

LOGISTIC_SELECTOR = {"model": "logistic", "features": "two"}
CLASS_COUNTING_PLUGIN = """
import numpy as np
from bcbench.plugin import Classifier


class Uniform(Classifier):
    _class_count: int = 0

    def bind_classes(self, classes):
        bound = self.model_copy()
        bound._class_count = len(classes)
        return bound

    def train(self, x, y, weights, params, seed):
        return {}

    def scores(self, state, x):
        return np.full((len(x), self._class_count), 1 / self._class_count)
"""


def make_clinic_table(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    is_sick = np.repeat(np.arange(row_count // 2) % 2, 2) == 1
    return pd.DataFrame(
        {
            "visit_id": [f"v{row:03}" for row in range(row_count)],
            "patient": [f"p{row // 2}" for row in range(row_count)],
            "marker": (rng.normal(size=row_count) + 2 * is_sick).round(3),
            "age": rng.integers(30, 80, row_count),
            "grade": rng.choice(["low", "mid", "high"], row_count),
            "smoker": np.where(rng.random(row_count) < 0.2 + 0.3 * is_sick, "x", ""),
            "seen": np.datetime_as_string(np.datetime64("2020-01-13") + rng.integers(0, 900, row_count)),
            "outcome": np.where(is_sick, "sick, very", "-1"),
        }
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clinic")
    make_clinic_table().to_csv(directory / "clinic.csv", index=False)
    spec = {
        "level": "group",
        "datasets": {"clinic": {"source": "table", "path": "clinic.csv", "label": "outcome", "positive": "sick, very"}},
        "protocols": {"leaky": {"split": {"folds": 2}, "group": "none"}, "strict": {"split": {"folds": 2}}},
        "extractors": {
            "raw": {},
            "two": {"kind": "raw", "columns": ["marker", "age"]},
            "top": {"kind": "select", "k": 3},
        },
        "classifiers": {
            "logistic": {"C": 0.5},
            "svm": {},
            "lightgbm": {"n_estimators": 9},
            "broken": FAILING_CLASSIFIER,
        },
        "ensembles": {
            "vote": {"weights": {"svm": 3}},
            "stack": {"meta": "svm", "keep": 2, "calibration": "isotonic", "threshold": {"sensitivity": 0.95}},
            "best": {"across": "features"},
        },
        "tuning": {"trials": 0},
    }
    (directory / "study.yaml").write_text(json.dumps(spec))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bcbench.report.build.write_report", lambda analysis: None)
        return bcbench.run(directory / "study.yaml", out=directory / "out", store=directory / "store", jobs=0)


@pytest.fixture(scope="module")
def stack_export(results):
    return export_with_predictions(results, results.path.parent / "stack", model="stack", features="raw")


@pytest.fixture(scope="module")
def stack_model(stack_export):
    return stack_export[0]


def test_model_matches_scikit_learn_fitted_on_all_rows(results, tmp_path):
    model, _ = export_with_predictions(results, tmp_path / "m", **LOGISTIC_SELECTOR)
    training_table = make_clinic_table()
    new_features = make_clinic_table(seed=1)[["marker", "age"]]
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=2))
    reference.fit(training_table[["marker", "age"]], training_table.outcome)
    predictions = model.predict(new_features[["age", "marker"]])
    assert list(predictions) == ["sample", "predicted", "p_-1", "p_sick, very"]
    assert predictions.iloc[:, 2:].to_numpy() == pytest.approx(reference.predict_proba(new_features), abs=1e-6)
    assert predictions.predicted.tolist() == reference.predict(new_features).tolist()


def test_stack_reproduces_its_predictions_in_a_new_process_without_a_store(stack_export, tmp_path):
    model, expected = stack_export
    table = make_clinic_table()
    shutil.copytree(model.path, tmp_path / "m")
    table.to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "bcbench", "predict", "m", "new.csv", "--out", "p.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    predictions = pd.read_csv(tmp_path / "p.csv", dtype={"predicted": str})
    assert predictions["sample"].tolist() == table.visit_id.tolist()
    assert predictions.iloc[: len(expected), 2:].to_numpy() == pytest.approx(expected, abs=1e-12)
    is_positive = predictions["p_sick, very"] >= model.manifest.threshold
    assert predictions.predicted.tolist() == np.where(is_positive, "sick, very", "-1").tolist()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".bcbench-files.json", "m", "new.csv", "p.csv"]
    assert [node.kind for node in model.manifest.nodes][2:] == ["stack", "calibration", "threshold"]


@pytest.mark.parametrize("name", ["p.xlsb", "p.feather", "p.DTA", "p.csv.gz"])
def test_predict_rejects_the_suffix_of_a_binary_format(tmp_path, name):
    with pytest.raises(BcbenchError, match="cannot be written in this format"):
        predict_samples(tmp_path / "model", tmp_path / "new.csv", out=tmp_path / name)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("name", ["p.txt", "p"])
def test_predict_writes_csv_for_a_text_suffix_or_no_suffix(stack_model, tmp_path, name):
    make_clinic_table().to_csv(tmp_path / "new.csv", index=False)
    predict_samples(stack_model.path, tmp_path / "new.csv", out=tmp_path / name)
    assert pd.read_csv(tmp_path / name).shape == (120, 4)


def test_manifest_is_written_with_the_keys_of_format_2(stack_model):
    manifest = json.loads((stack_model.path / "model.json").read_bytes())
    assert {"format_version", "row", "stages", "links", "files"} <= manifest.keys()
    assert list(manifest["inputs"]) == ["modality", "columns", "id", "suffix", "settings"]
    assert list(manifest["stages"]["raw"]) == ["family", "kind", "settings", "inputs", "state"]
    assert list(manifest["links"][0]) == ["family", "kind", "settings", "feed", "features", "members", "state", "line"]


@pytest.mark.parametrize("selector", [{"model": "vote", "features": "top"}, {"model": "best"}])
def test_other_ensembles_reproduce_their_predictions(results, tmp_path, selector):
    model, expected = export_with_predictions(results, tmp_path / "m", **selector)
    predictions = model.predict(make_clinic_table()[: len(expected)])
    assert predictions.iloc[:, 2:].to_numpy() == pytest.approx(expected, abs=1e-12)


def test_group_level_model_averages_the_rows_of_each_patient(results, tmp_path):
    table = make_clinic_table(seed=2).sample(frac=1, random_state=0)
    sample_model, _ = export_with_predictions(results, tmp_path / "rows", **LOGISTIC_SELECTOR)
    group_model, _ = export_with_predictions(results, tmp_path / "patients", **LOGISTIC_SELECTOR, level="group")
    expected = sample_model.predict(table)["p_-1"].groupby(table.patient.to_numpy()).mean()
    actual = group_model.predict(table).set_index("sample")["p_-1"]
    assert actual.to_dict() == pytest.approx(expected.to_dict())
    with pytest.raises(BcbenchError, match="whole patients"):
        group_model.predict(table.drop(columns="patient"))


def test_default_is_the_best_model_of_the_grouped_protocol_with_nested_selection_scores(results, tmp_path):
    model, _ = export_with_predictions(results, tmp_path / "m")
    leaderboard = results.leaderboard.query("protocol == 'strict' and level == 'sample'")
    assert model.manifest.experiment == leaderboard.iloc[0][list(model.manifest.experiment)].to_dict()
    [nested_auc] = leaderboard.query("model == 'best'").auc
    assert model.manifest.scores["auc"] == nested_auc
    assert f"| AUC | {nested_auc:.3f} (" in model.card


def test_predictions_are_independent_of_file_formatting(stack_model, tmp_path):
    table = make_clinic_table(seed=3)
    reformatted = table.drop(columns="outcome").rename(columns=str.upper).iloc[:, ::-1].assign(notes="none")
    reformatted["GRADE"] = " " + table.grade.str.title()
    reformatted["SEEN"] = pd.to_datetime(table.seen).dt.strftime("%d.%m.%Y")
    text = "Export of new patients\n\n" + reformatted.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "new.csv").write_bytes(text.encode("utf-16"))
    expected = stack_model.predict(table)
    pd.testing.assert_frame_equal(stack_model.predict(tmp_path / "new.csv"), expected)
    for row in (0, int((table.smoker == "x").argmax())):  # one row is too little to infer a column's format from
        table[row : row + 1].to_csv(tmp_path / "one.csv", index=False)
        assert stack_model.predict(tmp_path / "one.csv")["p_-1"][0] == pytest.approx(expected["p_-1"][row])


@pytest.mark.parametrize(
    ("modify_table", "message"),
    [
        (lambda table: table.drop(columns=["age", "grade"]), '2 more columns: "age", "grade"'),
        (lambda table: table.rename(columns={"marker": "markers"}), 'Did you mean "markers"'),
        (lambda table: table.assign(age="old"), '"old" is not a number'),
        (lambda table: table.assign(age=table.seen), "is not a number"),
        (lambda table: table.assign(seen=43900), '"43900" is not a date'),
        (lambda table: table.assign(smoker="heavy"), "Write it the same way"),
    ],
)
def test_invalid_input_is_named_in_the_error(stack_model, modify_table, message):
    with pytest.raises(BcbenchError, match=message):
        stack_model.predict(modify_table(make_clinic_table()))


def test_missing_values_and_unseen_categories_are_reported(stack_model):
    notices = stack_model.predict(make_clinic_table().assign(age=np.nan, grade="huge")).attrs["notices"]
    assert 'no category "huge"' in notices[0]
    assert 'imputed from the training rows, in "age"' in notices[1]


def test_corrupt_or_newer_model_is_rejected(stack_model, tmp_path):
    model_directory = shutil.copytree(stack_model.path, tmp_path / "m")
    state_file = model_directory / "steps/learner-0.npz"
    state_file.write_bytes(state_file.read_bytes()[:-9])
    with pytest.raises(BcbenchError, match=r"learner-0\.npz: this file is missing or damaged"):
        bcbench.load_model(model_directory)
    (model_directory / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(BcbenchError, match="Upgrade bcbench"):
        bcbench.load_model(model_directory)


@pytest.mark.parametrize("estimator", [shutil.rmtree, FunctionTransformer(shutil.rmtree)])
def test_loading_rejects_untrusted_types(estimator):
    with pytest.raises(BcbenchError, match=r"shutil\.rmtree"):
        get_component_class("classifier", "logistic")().load_state(dump_state({"estimator": estimator}))


def test_export_preserves_user_files(results, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BcbenchError, match="Give --out a new directory"):
        export_with_predictions(results, tmp_path, **LOGISTIC_SELECTOR)
    export_with_predictions(results, tmp_path / "m", model="vote", features="two")
    (tmp_path / "m/notes.txt").write_text("mine")
    export_with_predictions(results, tmp_path / "m", **LOGISTIC_SELECTOR)
    assert (tmp_path / "m/notes.txt").exists()
    assert len(list(tmp_path.glob("m/steps/*"))) == 2


def test_export_rejects_changed_data_and_unknown_or_failed_models(results, tmp_path):
    with pytest.raises(BcbenchError, match="has changed since"):
        export_with_predictions(results, tmp_path / "m", **LOGISTIC_SELECTOR, data=make_clinic_table(seed=1))
    with pytest.raises(BcbenchError, match='Did you mean "logistic"'):
        export_with_predictions(results, tmp_path / "m", model="logistc")
    with pytest.raises(BcbenchError, match="no such model"):
        export_with_predictions(results, tmp_path / "m", model="broken")


def test_explain_ranks_the_informative_column_first(results, tmp_path):
    explanation = bcbench.explain_model(
        results, tmp_path, model="vote", features="raw", store=tmp_path / "store", jobs=0
    )
    importance = explanation.importance.set_index("column").importance
    assert importance.index[0] == "marker"
    assert importance["marker"] > 0.25
    assert abs(importance["age"]) < 0.03
    assert all((tmp_path / name).exists() for name in ("importance.csv", "figures/importance.pdf", "report.html"))


def test_loading_a_table_model_imports_neither_torch_nor_dask(stack_model):
    code = "import sys, bcbench; bcbench.load_model(sys.argv[1]); print({'torch', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, stack_model.path], text=True).strip() == "set()"


def test_export_fails_if_one_prediction_changes_after_reloading(results, tmp_path, monkeypatch):
    predict_proba = LinearPredictor.predict_proba

    def swap_last_row(self, x):
        p = predict_proba(self, x)
        p[-1] = p[-1, ::-1]
        return p

    monkeypatch.setattr(LinearPredictor, "predict_proba", swap_last_row)
    with pytest.raises(BcbenchError, match="for one sample, a probability differs"):
        export_with_predictions(results, tmp_path / "m", **LOGISTIC_SELECTOR)
    assert not (tmp_path / "m").exists()


def test_loaded_plugin_learner_is_bound_to_the_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    plugin_file = tmp_path / "class_counting.py"
    plugin_file.write_text(CLASS_COUNTING_PLUGIN)
    table = make_clinic_table()[["marker", "outcome"]]
    table.to_csv(tmp_path / "rows.csv", index=False)
    spec = {
        "plugins": [str(plugin_file)],
        "datasets": {"d": {"source": "table", "path": str(tmp_path / "rows.csv"), "label": "outcome"}},
        "protocols": {"p": {"split": {"folds": 2}}},
        "classifiers": ["uniform"],
    }
    results = bcbench.run(spec, out=tmp_path / "out", store=tmp_path / "store", jobs=0)
    model, _ = export_with_predictions(results, tmp_path / "m", plugins=[plugin_file])
    assert (model.predict(table)["p_-1"] == 0.5).all()


def test_card_reports_external_validation_and_exclusions(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    table = make_clinic_table(240)[["marker", "age", "outcome"]].assign(marker=lambda frame: frame.marker + 9)
    table["site"] = np.repeat(["home", "reversed", "other"], 80)
    table.loc[table.site == "reversed", "marker"] = (20 - table.marker).round(3)
    table.loc[[0, 1, 80, 81, 82], "outcome"] = ""
    table.to_csv(tmp_path / "rows.csv", index=False)
    source = {"source": "table", "path": str(tmp_path / "rows.csv"), "label": "outcome", "drop": "site"}
    spec = {
        "datasets": {site: source | {"where": {"site": site}, "positive": "-1"} for site in ("home", "reversed")},
        "protocols": {"internal": {"split": {"folds": 2}}, "external": {"split": {"test": "reversed"}}},
        "classifiers": ["logistic"],
        "tuning": {"trials": 0},
    }
    results = bcbench.run(spec, out=tmp_path / "out", store=tmp_path / "store", jobs=0)
    external_auc = results.leaderboard.set_index("protocol").auc["external"]
    card = export_with_predictions(results, tmp_path / "m")[0].card
    assert external_auc < 0.3
    assert f"| AUC | {external_auc:.3f}" in card.partition("External validation on reversed")[2]
    assert "excluded: 160 samples outside the filter (site home) and 2 samples with no label" in card
    assert "home: left out 2 rows with no label (empty)." in results.directory.run.notices
    assert [exclusion.count for exclusion in results.directory.get_dataset("reversed").exclusions] == [160, 3]
    assert "sklearn.linear\\_model.LogisticRegression" in card


def test_nearest_neighbor_ties_are_independent_of_thread_count():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, (1500, 5)).astype(float)
    y = rng.integers(0, 2, 1500)
    params = {"n_neighbors": 15, "algorithm": "brute"}
    reference = KNeighborsClassifier(**params).fit(x, y)
    with threadpool_limits(1):
        expected = reference.predict_proba(x[:300])
    np.testing.assert_array_equal(NeighborPredictor(x, y, params).predict_proba(x[:300]), expected)


def test_conversion_preserves_linear_svm_output_on_float32_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 30)).astype(np.float32)
    y = np.arange(200) % 2
    svm = get_component_class("classifier", "svm")(kernel="linear", C=10)
    state = svm.fit(make_training(x, y), svm.get_default_params(30))
    np.testing.assert_allclose(svm.apply(svm.convert_state(state), x), svm.apply(state, x), atol=1e-8)
