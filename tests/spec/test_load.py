"""Parsing and validating a spec."""

from itertools import pairwise
from pathlib import Path

import pytest

from bcbench.core.errors import BcbenchError
from bcbench.core.space import Choices, Range
from bcbench.spec.document import Document, parse_document_text
from bcbench.spec.load import load_spec

DATASETS = "datasets:\n  wdbc: {source: wdbc}\n"
# Each key is a list of nine aliases of the previous key.
NESTED_ALIASES = "a: &a [1, 1]\n" + "".join(
    f"{key}: &{key} [{f'*{previous_key},' * 9}]\n" for previous_key, key in pairwise("abcdefghijklm")
)


@pytest.fixture
def load_text(tmp_path):
    def load_from_text(text, *overrides, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_spec(tmp_path / "mine.yaml", overrides)

    return load_from_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "classifiers:\n  svm: {}\n  xgboots: {}",
            ':5: classifiers.xgboots: unknown classifier. Did you mean "xgboost"?',
        ),
        ("classifiers:\n  - svm\n  - xgboots", ':5: classifiers.xgboots: unknown classifier. Did you mean "xgboost"?'),
        ("clasifiers: [svm]", ':3: clasifiers: unknown key. Did you mean "classifiers"?'),
        ("tuning:\n  trails: 3", ':4: tuning.trails: unknown key. Did you mean "trials"?'),
        ("tuning: {trials: many}", ":3: tuning.trials: this should be a valid integer"),
        ("metric: acuracy", ':3: metric: unknown metric "acuracy". Did you mean "accuracy"?'),
        ("classifiers:\n  svm:\n    kernl: rbf", ':5: classifiers.svm.kernl: unknown setting. Did you mean "kernel"?'),
        ("classifiers:\n  svm: {C: {low: 5, high: 1}}", ":4: classifiers.svm.C: low (5) must be below high (1)."),
        ("classifiers:\n  a: {kind: smv}", ':4: classifiers.a.kind: unknown classifier "smv". Did you mean "svm"?'),
        ("classifiers:\n  svm: {}\n  svm: {C: 2}", ':5: "svm" is given twice'),
        ("protocols:\n  p: {split: 5x3}", ':4: protocols.p.split: unknown split "5x3". Did you mean "5x2"?'),
        ("protocols:\n  p:\n    split: {fold: 3}", ':5: protocols.p.split.fold: unknown key. Did you mean "folds"?'),
        (
            "protocols:\n  p: {split: {holdout: 30}}",
            ":4: protocols.p.split.holdout: this should be less than 1, not 30",
        ),
        ("ensembles:\n  vote: {rule: maen}", ":4: ensembles.vote.rule: 'maen' is not allowed. Did you mean \"mean\"?"),
        ("ensembles:\n  vote:\n    members: [svn]", ':5: ensembles.vote.members: there is no model named "svn"'),
        (
            "ensembles:\n  vote: {weights: {svn: 2}}",
            ':4: ensembles.vote.weights: "svn" is not a member. Did you mean "svm"?',
        ),
        ("ensembles:\n  stack:\n    meta: [logistc]", ":5: ensembles.stack.meta.logistc: unknown classifier. Did you"),
        ("combinations:\n  - each\n  - [raw, rwa]", ':5: combinations: there is no extractor named "rwa"'),
        ("extractors:\n  a: {kind: pca, of: a}", ":4: extractors.a.of: `of` forms a cycle"),
        ("classifiers:\n\tsvm: {}", ":4: this is indented with a tab"),
        ("classifiers: [svm\ntuning: {}", ":4: this is not valid YAML"),
    ],
)
def test_an_error_names_its_file_line_and_fix(load_text, text, message):
    with pytest.raises(BcbenchError) as raised:
        load_text(DATASETS + text)
    assert f"mine.yaml{message}" in str(raised.value)


def test_scalars_follow_yaml_1_2(load_text):
    spec = load_text(
        "name: 010\ndatasets: {wdbc: {positive: no}}\nclassifiers: {svm: {C: 1e-3}}\nprotocols: {p: {tune: no}}"
    )
    assert spec.name == "010"
    assert spec.datasets["wdbc"].source.positive == "no"
    assert spec.classifiers["svm"].get_default_params(4)["C"] == 0.001
    assert spec.protocols["p"].tune is False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_letter_case_and_whitespace_do_not_change_a_spec(load_text, encoding):
    expected = load_text(
        "name: étude\n" + DATASETS + "classifiers:\n  svm: {kernel: rbf, C: 2}\nmetric: f1\n"
    ).dump_resolved()
    pasted_text = "Name: “étude”\r\n\r\nDatasets:  \r\n\twdbc: {Source: WDBC}\r\n"
    pasted_text += "classifiers:\r\n\tsvm: {Kernel: rbf, c: 2}\r\nMETRIC: F1"
    assert load_text(pasted_text, encoding=encoding).dump_resolved() == expected


def test_a_value_fixes_a_setting_and_a_range_searches_it(load_text):
    text = "classifiers:\n  svm: {gamma: 0.5, C: {low: 10, high: 1e3, log: true}, kernel: {choices: [poly, rbf]}}"
    svm = load_text(DATASETS + text).classifiers["svm"]
    assert svm.get_search_space(4) == {
        "C": Range(low=10, high=1000.0, log=True),
        "kernel": Choices(choices=["poly", "rbf"]),
    }
    assert svm.get_default_params(4) == {"gamma": 0.5, "C": 10, "kernel": "rbf"}  # the default, clipped


def test_each_makes_one_component_for_each_value(load_text):
    spec = load_text(DATASETS + "classifiers: {svm: {C: {each: [1, 10]}}, knn: }\nensembles: {vote: {members: [svm]}}")
    assert [(name, classifier.library_settings) for name, classifier in spec.classifiers.items()] == [
        ("svm/1", {"C": 1}),
        ("svm/10", {"C": 10}),
        ("knn", {}),
    ]
    assert spec.ensembles["vote"].members == ["svm/1", "svm/10"]


def test_combinations_are_distinct_and_in_the_specs_order(load_text):
    spec = load_text(
        "datasets: [idc]\nextractors: [sift, surf, orb]\ncombinations: [[orb, sift], {subsets: 2}, all, surf]"
    )
    names = ["+".join(feature_set) for feature_set in spec.combinations]
    assert names == ["sift+orb", "sift+surf", "surf+orb", "sift+surf+orb", "surf"]


def test_set_modifies_list_entries_and_creates_missing_blocks(load_text, tmp_path):
    spec = load_text(
        DATASETS + "classifiers: [svm, knn]", "classifiers.svm.C=3", "tuning.trials=0", "protocols.p.split.file=f.csv"
    )
    assert spec.classifiers["svm"].library_settings == {"C": 3}
    assert list(spec.classifiers) == ["svm", "knn"]
    assert spec.tuning.trials == 0
    assert spec.protocols["p"].split.file == tmp_path / "f.csv"
    with pytest.raises(BcbenchError, match=r'--set tuning.trails=1: tuning.trails: unknown key. Did you mean "trials"'):
        load_text(DATASETS, "tuning.trails=1")


@pytest.mark.parametrize(
    "text",
    [
        NESTED_ALIASES,
        "a: &a [*a]",
        "a: " + "[" * 5000 + "]" * 5000,
        "#" * 300_000,
        DATASETS
        + "classifiers: {xgboost: {"
        + ", ".join(f"{key}: {{each: {list(range(99))}}}" for key in "abcde")
        + "}}",
        f"datasets: [idc]\nextractors: {{sift: {{words: {{each: {[*range(2, 99)]}}}}}}}\ncombinations: {{subsets: 9}}",
    ],
    ids=["aliases", "loop", "nesting", "size", "each", "subsets"],
)
def test_a_spec_that_exceeds_a_limit_is_rejected(load_text, text):
    with pytest.raises(BcbenchError, match=r"at most|the limit is"):
        load_text(text)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("specs/*.yaml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("demo", [False, True])
def test_shipped_specs_are_valid(path, demo, monkeypatch):
    monkeypatch.setattr("bcbench.spec.load.require_library", lambda library, needed_by: None)  # torch may be absent
    expected_name = f"{path.stem}-demo" if demo else path.stem
    assert load_spec(path, demo=demo).name == expected_name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 'Paget\u2019s'", "Paget\u2019s"),
        ('a: "the \u201cnew\u201d one:\u00a0\u2018x\u2019"', "the \u201cnew\u201d one:\u00a0\u2018x\u2019"),
        ("a: Paget\u2019s", "Paget\u2019s"),
        ("a:\u00a0\u2018Paget\u2019s\u2019 # pasted", "Paget\u2019s"),
        ("a: [\u201c007\u201d,\t\u2018it's\u2019]", ["007", "it's"]),
        ("a: {\u201cb\u201d: \u2018\\d\u2019}", {"b": "\\d"}),
    ],
)
def test_typographic_quotes_delimit_a_value_and_stay_inside_one(text, expected):
    assert parse_document_text(text, Document("spec", None)) == {"a": expected}
