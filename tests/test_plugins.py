"""Users' own classifiers, extractors, ensembles and sources."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import bcbench
from bcbench import BcbenchError
from bcbench.core.registry import find_entry_points
from bcbench.engine.keys import hash_component
from bcbench.report.build import analyse_results
from bcbench.spec.load import load_spec
from bcbench.testing import check_component
from tests.support import export_with_predictions, run_engine, write_patient_table

DOCS = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", DOCS, re.DOTALL))


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, code in EXAMPLES.items():
        Path(name).write_text(code)
    return {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", signal=3)},
        "protocols": {"p": {"split": {"folds": 2}}},
        "plugins": ["my_method.py"],
        "classifiers": ["shrunken_centroid", "lda"],
        "tuning": {"trials": 3},
    }


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)


def test_the_example_is_short_conforms_is_tuned_in_workers_and_exports(spec, tmp_path):
    assert len(EXAMPLES["my_method.py"].splitlines()) <= 20
    check_component(load_spec(spec).classifiers["shrunken_centroid"])
    with pytest.raises(BcbenchError, match='Did you mean "shrink"'):
        load_spec(spec | {"classifiers": {"shrunken_centroid": {"shrnk": 1}}})
    results = bcbench.run(spec, jobs=1, out="out", store="store")
    experiment = results.leaderboard.set_index("model").loc["shrunken_centroid"]
    assert experiment.trials == 3 and experiment.auc > 0.9
    with pytest.raises(BcbenchError, match=r"add --plugin .*my_method\.py"):
        export_with_predictions(results, tmp_path / "m", model="shrunken_centroid")
    _, engine_p = export_with_predictions(results, tmp_path / "m", model="shrunken_centroid", plugins="my_method.py")
    with pytest.raises(BcbenchError, match="comes from a plugin"):
        bcbench.load_model("m")
    predictions = bcbench.load_model("m", "my_method.py").predict("t.csv")
    assert predictions.iloc[: len(engine_p), 2:].to_numpy() == pytest.approx(engine_p)
    Path("my_method.py").write_text("raise SystemExit")
    assert "shrunken" in bcbench.load("out").latex()
    assert export_with_predictions(results, tmp_path / "m", model="lda")[0].manifest.experiment["model"] == "lda"


def test_an_edit_reruns_the_plugins_steps_and_no_others(spec, tmp_path):
    Path("my_method.py").write_text("import my_constants\n" + EXAMPLES["my_method.py"])
    Path("my_constants.py").write_text("")
    spec["tuning"]["trials"] = 0
    run_engine(spec, tmp_path)
    assert not run_engine(spec, tmp_path).executed_keys
    Path("my_constants.py").write_text("A = 1")
    assert run_engine(spec, tmp_path).executed_labels == {"shrunken_centroid on raw"}
    Path("my_method.py").write_text(EXAMPLES["my_method.py"].replace("return -", "return +"))
    assert run_engine(spec, tmp_path).compute_score("shrunken_centroid") < 0.1
    with pytest.raises(BcbenchError, match="unknown classifier"):  # another spec does not inherit it
        load_spec(spec | {"plugins": []})


def test_the_example_source_extractor_and_ensemble_conform_and_run(spec, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    np.savez("rings.npz", x=x, y=np.hypot(*x.T) > 1.2, patient=np.arange(200) // 2)
    spec |= {"plugins": ["my_parts.py"], "datasets": {"d": {"source": "arrays", "path": "rings.npz"}}}
    spec |= {"extractors": ["raw", "squares"], "classifiers": ["lda", "logistic"], "ensembles": ["median"]}
    loaded = load_spec(spec)
    for component in (loaded.extractors["squares"], loaded.ensembles["median"], loaded.datasets["d"].source):
        check_component(component)
    result = run_engine(spec | {"tuning": {"trials": 0}}, tmp_path)
    assert result.compute_score("median", features="squares") > 0.95
    assert result.compute_score("median", features="raw") < 0.7


def test_an_installed_package_adds_a_kind(spec, tmp_path, monkeypatch, request):
    (tmp_path / "site/lab-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/lab-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1\n")
    (tmp_path / "site/lab-1.dist-info/entry_points.txt").write_text("[bcbench.classifiers]\nnsc = lab:ShrunkenCentroid")
    (tmp_path / "site/lab.py").write_text(EXAMPLES["my_method.py"])
    monkeypatch.syspath_prepend(tmp_path / "site")
    find_entry_points.cache_clear()
    request.addfinalizer(find_entry_points.cache_clear)
    result = run_engine(spec | {"plugins": [], "classifiers": ["nsc"]}, tmp_path)
    assert result.get_experiment("nsc").kind == "nsc" and result.compute_score("nsc") > 0.9


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("undefined.py", "a = 1\nb = c", r"undefined\.py:2: NameError"),
        ("typo.py", "a = 1\n\ndef f(:", r"typo\.py:3: SyntaxError"),
        ("json.py", "", 'name of the module "json"'),
        ("clash.py", "from bcbench.plugin import *\nclass Svm(Classifier): ...", 'classifier "svm" already'),
        ("half.py", "from bcbench.plugin import *\nclass Half(Ensemble): ...", "Half lacks apply, fit"),
    ],
)
def test_a_faulty_plugin_raises_one_error(spec, name, code, message):
    Path(name).write_text(code)
    with pytest.raises(BcbenchError, match=message):
        load_spec(spec | {"plugins": name})


def test_a_faulty_plugin_releases_its_module_name_for_a_copy_in_another_directory(spec):
    Path("draft.py").write_text("b = c")
    with pytest.raises(BcbenchError, match="NameError"):
        load_spec(spec | {"plugins": "draft.py"})
    Path("fixed").mkdir()
    Path("fixed/draft.py").write_text(EXAMPLES["my_method.py"])
    assert "shrunken_centroid" in load_spec(spec | {"plugins": "fixed/draft.py"}).classifiers


def test_a_scikit_learn_class_scores_as_it_does_alone_and_is_tuned_from_its_defaults(spec, tmp_path):
    qda = {"kind": "sklearn", "class": "sklearn.discriminant_analysis.QuadraticDiscriminantAnalysis"}
    ridge = {"kind": "sklearn", "class": "sklearn.linear_model.RidgeClassifier", "standardise": True}
    spec["classifiers"] = {"qda": qda, "ridge": ridge | {"alpha": {"low": 0.01, "high": 100, "log": True}}}
    result = run_engine(spec, tmp_path)
    split_dataset = result.plan.study.split_datasets[0]
    dataset = split_dataset.dataset
    fold = split_dataset.folds[0]
    x = np.column_stack(list(dataset.columns.values()))
    expected = QuadraticDiscriminantAnalysis().fit(x[fold.train], dataset.y[fold.train]).predict_proba(x[fold.test])
    assert result.read_predictions("qda").p[: len(fold.test)] == pytest.approx(expected)
    trials = result.get_experiment("ridge").folds[0].trials
    assert len(trials) == 3 and trials[0].params == {"alpha": 1.0} and result.compute_score("ridge") > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "class: this setting is required"),
        ({"class": "NuSVC"}, "with its module"),
        ({"class": "sklearn.svm.NuSvc"}, 'Did you mean "NuSVC"'),
        ({"class": "absent.Model"}, "absent does not import"),
        ({"class": "os.system"}, "no estimator"),
        ({"class": "sklearn.svm.SVR"}, "neither predict_proba nor decision_function"),
        ({"class": "sklearn.svm.NuSVC", "gama": 1}, 'Did you mean "gamma"'),
        ({"class": "sklearn.ensemble.VotingClassifier"}, "required argument"),
    ],
)
def test_a_class_that_cannot_run_is_rejected(spec, settings, message):
    with pytest.raises(BcbenchError, match=message):
        load_spec(spec | {"classifiers": {"custom": {"kind": "sklearn", **settings}}})


def test_a_class_beside_the_spec_runs_and_its_model_loads_only_if_trusted(spec, tmp_path, no_figures):
    Path("my_bayes.py").write_text("from sklearn.naive_bayes import GaussianNB\nclass Mine(GaussianNB): ...")
    spec |= {"plugins": [], "classifiers": {"custom": {"kind": "sklearn", "class": "my_bayes.Mine"}}}
    export_with_predictions(bcbench.run(spec, jobs=0, out="out", store="store"), tmp_path / "m", plugins="my_bayes.py")
    with pytest.raises(BcbenchError, match=r"add --plugin my_bayes\.py"):
        bcbench.load_model("m")
    assert len(bcbench.load_model("m", "my_bayes.py").predict("t.csv")) == 200


def test_a_script_with_no_main_guard_runs_its_own_class_on_a_dataframe(spec):
    script = f"""
import bcbench, pandas
from sklearn.naive_bayes import GaussianNB
class Mine(GaussianNB): ...
print("started")
spec = {json.dumps(spec["protocols"])}
spec = dict(protocols=spec, datasets=dict(t=dict(source="table", label="label")))
spec["classifiers"] = dict(custom={{"kind": "sklearn", "class": Mine}})
print(bcbench.run(spec, data=pandas.read_csv("t.csv"), jobs=1).leaderboard.auc[0] > 0.9)
"""
    Path("script.py").write_text(script)
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "started\nTrue\n"


def test_annotations_may_name_what_only_a_type_checker_imports(spec, tmp_path):
    Path("typed.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "class Typed:\n"
        "    def __init__(self, smoothing: Small = 1e-9): self.smoothing = smoothing\n"
        "    def fit(self, x: Matrix, y): self.model = GaussianNB(var_smoothing=self.smoothing).fit(x, y)\n"
        "    def predict_proba(self, x): return self.model.predict_proba(x)\n"
    )
    settings = {"kind": "sklearn", "class": "typed.Typed", "smoothing": 1e-6, "balance": "weights"}
    result = run_engine(spec | {"plugins": "typed.py", "classifiers": {"custom": settings}}, tmp_path)
    assert result.compute_score("custom") > 0.9


SIGNED_PLUGIN = """
import pathlib, sys
import numpy as np
from bcbench.plugin import Classifier
HERE = pathlib.Path(__file__).parent
{imports}

class Signed(Classifier):
    '''The nearest class mean, times a sign.'''
    calibrated = True
    {attributes}

    def train(self, x, y, weights, params, seed):
        return {{"direction": x[y == 1].mean(0) - x[y == 0].mean(0)}}

    def scores(self, state, x):
        p = 1 / (1 + np.exp(-{sign} * (x @ state["direction"])))
        return np.column_stack([1 - p, p])
"""
READ_SIGN = "int(({}).read_text().split()[-1])"
# Each kind of dependency: its file, and the `imports`, `attributes` and `sign` of `SIGNED_PLUGIN`.
DEPENDENCIES = {
    "helper": ("lib/sign_helper.py", "sys.path.append(str(HERE / 'lib')); import sign_helper", "", "sign_helper.SIGN"),
    "literal": ("lib/sign.txt", "", "", READ_SIGN.format("HERE / 'lib' / 'sign.txt'")),
    "declared": ("lib/sign.txt", "", "data_files = ('lib',)", READ_SIGN.format("next(HERE.glob('l*/s*'))")),
    "setting": ("lib/sign.txt", "", "file: pathlib.Path", READ_SIGN.format("self.file")),
}


@pytest.mark.parametrize("kind", DEPENDENCIES)
def test_a_changed_dependency_reruns_the_plugin_and_blocks_export(spec, tmp_path, monkeypatch, no_figures, kind):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file_name, imports, attributes, sign = DEPENDENCIES[kind]
    Path("lib").mkdir()
    Path(file_name).write_text("SIGN = 1")
    Path("signed.py").write_text(SIGNED_PLUGIN.format(imports=imports, attributes=attributes, sign=sign))
    spec |= {
        "plugins": ["signed.py"],
        "classifiers": {"signed": {"file": file_name} if kind == "setting" else {}, "lda": {}},
    }
    options = {"jobs": 0, "out": "out", "store": "store"}
    results = bcbench.run(spec, **options)
    assert results.leaderboard.set_index("model").auc["signed"] > 0.9
    export_with_predictions(results, tmp_path / "model", model="signed", plugins="signed.py")
    Path(file_name).write_text("SIGN = -1")
    with pytest.raises(BcbenchError, match=f"{file_name} has changed since"):
        export_with_predictions(results, tmp_path / "other", model="signed", plugins="signed.py")
    assert f"{file_name} changed after" in bcbench.load_model("model", "signed.py").predict("t.csv").attrs["notices"][0]
    results = bcbench.run(spec, **options)
    assert results.leaderboard.set_index("model").auc["signed"] < 0.1 and results.directory.run.steps_run == 2


@pytest.mark.parametrize(
    ("attributes", "settings"),
    [
        ("data_files = ('../a/w.txt', '../b/w.txt')", {}),
        ("common_settings = ('file',)", {"file": {"choices": ["a/w.txt", "b/w.txt"]}}),
        ("directory: str", {"directory": "a"}),
    ],
)
def test_every_data_file_is_in_a_plugins_key(spec, attributes, settings):
    for name in ("a", "b", "code"):
        Path(name).mkdir()
        Path(name, "w.txt").write_text("1")
    Path("code/signed.py").write_text(SIGNED_PLUGIN.format(imports="", attributes=attributes, sign=1))
    plugin = load_spec(spec | {"plugins": "code/signed.py", "classifiers": {"signed": settings}}).classifiers["signed"]
    before = hash_component(plugin)
    Path("a/w.txt").write_text("-1")
    assert hash_component(plugin) != before


def test_a_file_that_a_plugin_appends_to_is_not_in_its_key(spec):
    imports = "LOG = HERE / 'fits.txt'\nwith LOG.open('a'), open('calls.csv', mode='a'): pass"
    Path("signed.py").write_text(SIGNED_PLUGIN.format(imports=imports, attributes="", sign=1))
    plugin = load_spec(spec | {"plugins": "signed.py", "classifiers": ["signed"]}).classifiers["signed"]
    assert Path("fits.txt").exists() and list(plugin.hash_external_files()) == ["signed.py"]


def test_a_plugin_keeps_its_own_per_class_defaults_and_a_predict_error_gives_its_line(
    spec, tmp_path, monkeypatch, no_figures
):
    attributes = "defaults = {'priors': [1, 3]}"
    sign = "int(os.environ['SIGN'])"
    Path("signed.py").write_text(SIGNED_PLUGIN.format(imports="import os", attributes=attributes, sign=sign))
    monkeypatch.setenv("SIGN", "1")
    results = bcbench.run(spec | {"plugins": "signed.py", "classifiers": ["signed"]}, jobs=0, out="out", store="store")
    model, _ = export_with_predictions(results, tmp_path / "model", plugins="signed.py")
    monkeypatch.delenv("SIGN")
    with pytest.raises(BcbenchError, match=r"signed\.py:\d+: KeyError"):
        model.predict("t.csv")


def test_a_filtered_run_drops_the_experiments_of_a_plugins_old_code(spec, no_figures):
    options = {"jobs": 0, "out": "out", "store": "store"}
    spec |= {"ensembles": ["vote"], "tuning": {"trials": 0}}
    bcbench.run(spec, **options)
    Path("my_method.py").write_text(EXAMPLES["my_method.py"].replace("return -", "return +"))
    results = bcbench.run(spec, only="model=shrunken_centroid", **options)
    assert set(results.leaderboard.model) == {"shrunken_centroid", "lda"}


def test_a_plugins_exception_gives_its_file_and_line_and_in_process_its_traceback(spec, tmp_path, capsys):
    code = EXAMPLES["my_method.py"].replace('state["means"]) ** 2', 'state["medians"]) ** 2')
    Path("my_method.py").write_text(code)
    location = f"my_method.py:{len(code.splitlines())}"
    spec["tuning"]["trials"] = 0
    for jobs in (1, 0):
        reason = run_engine(spec, tmp_path, jobs=jobs).get_experiment("shrunken_centroid").reason
        assert reason.startswith("KeyError: 'medians'") and location in reason
        assert ("Traceback" in capsys.readouterr().err) == (jobs == 0)


def test_a_sources_exception_gives_its_file_and_line(spec):
    np.savez("empty.npz", z=[1])
    spec |= {
        "plugins": ["my_parts.py"],
        "datasets": {"d": {"source": "arrays", "path": "empty.npz"}},
        "classifiers": ["lda"],
    }
    with pytest.raises(BcbenchError, match=r"my_parts\.py:\d+: KeyError"):
        bcbench.check(spec)


GENERATED_SOURCE = """
import numpy as np
from bcbench.plugin import Dataset, Source

class Generated(Source):
    '''Rows drawn from a seed.'''
    modality = "table"
    needs_path = False
    data_seed: int = 0
    column_count: int = 3

    def read(self, path):
        rng = np.random.default_rng(self.data_seed)
        y = np.arange(60) % 2
        columns = {f"x{index}": rng.normal(size=60) + y for index in range(self.column_count)}
        meta = {"ward": (np.arange(60) // 6).astype(str)}
        return Dataset(np.arange(60).astype(str), y.astype(str), columns=columns, meta=meta)
"""


def test_datasets_of_a_source_with_no_path_are_one_cohort_only_if_they_share_data(spec, tmp_path):
    Path("generated.py").write_text(GENERATED_SOURCE)
    datasets = {name: {"source": "generated", "data_seed": seed} for seed, name in enumerate("abc")}
    datasets["narrow_a"] = {"source": "generated", "data_seed": 0, "column_count": 2}
    spec |= {"plugins": ["generated.py"], "datasets": datasets, "classifiers": ["lda", "knn"], "tuning": {"trials": 0}}
    results_directory = run_engine(spec, tmp_path).directory
    assert [dataset.family for dataset in results_directory.run.datasets] == ["a", "b", "c", "a"]
    assert "wilcoxon" in set(analyse_results(results_directory).results.tests["test"])


def test_group_takes_effect_for_a_source_that_does_not_read_it(spec, tmp_path):
    Path("generated.py").write_text(GENERATED_SOURCE)
    spec |= {"plugins": ["generated.py"], "classifiers": ["lda"], "tuning": {"trials": 0}}
    result = run_engine(spec | {"datasets": {"d": {"source": "generated", "group": "ward"}}}, tmp_path)
    folds = result.get_experiment("lda").folds
    assert [(fold.audit.test_groups, fold.audit.shared_groups) for fold in folds] == [(5, 0), (5, 0)]
    with pytest.raises(BcbenchError, match='no column "patient"'):
        run_engine(spec | {"datasets": {"wdbc": {"group": "patient"}}}, tmp_path)


@pytest.mark.parametrize(
    ("file_name", "settings", "expected_models"),
    [
        ("my_method.py", {}, {"lda", "majority"}),
        ("my_metric.py", {"metric": "error_cost"}, {"majority"}),
    ],
)
def test_a_filtered_run_drops_experiments_whose_plugin_was_edited(
    spec, no_figures, file_name, settings, expected_models
):
    spec |= {"plugins": ["my_method.py", "my_metric.py"], "classifiers": ["shrunken_centroid", "lda", "majority"]}

    def list_models(**options):
        return set(bcbench.run(spec | settings, out="out", store="store", jobs=0, **options).leaderboard["model"])

    assert list_models() == list_models(only="model=majority") == set(spec["classifiers"])
    Path(file_name).write_text(EXAMPLES[file_name] + "\nEDITED = True\n")
    assert list_models(only="model=majority") == expected_models


def test_a_ranking_plugin_metric_is_in_the_learning_curve_and_the_model_card(spec, no_figures):
    spec |= {"plugins": ["my_metric.py"], "classifiers": ["lda"], "metric": "error_cost"}
    spec["datasets"] = {"t": write_patient_table(Path("t.csv"), signal=1)}
    spec["report"] = {"learning_curve": {"rows": {"model": "lda"}, "fractions": [1]}}
    results = bcbench.run(spec, out="out", store="store", jobs=0)
    [record] = results.records.values()
    fold_scores = results.scores["error_cost"].tolist()
    assert [point.test["error_cost"] for point in record.curve] == pytest.approx(fold_scores)
    for point in record.curve:  # each error costs 1 or 5
        error_rate = 1 - point.train["accuracy"]
        assert 0 < error_rate <= point.train["error_cost"] + 1e-9 <= 5 * error_rate + 2e-9
    bcbench.export_model("out", out="model", plugins=["my_metric.py"], store="store")
    assert f"| Error cost | {np.mean(fold_scores):.3f} (" in Path("model/card.md").read_text(encoding="utf-8")
