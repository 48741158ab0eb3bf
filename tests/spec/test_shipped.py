"""The shipped specs, and the schema that they name."""

import json
from pathlib import Path

import jsonschema
import pytest

from bcbench.core.errors import BcbenchError
from bcbench.spec.document import read_document
from bcbench.spec.load import load_spec
from bcbench.spec.schema import generate_schema_text
from bcbench.spec.shipped import SCHEMA_FILE, SPECS_DIRECTORY, list_shipped_specs
from bcbench.spec.starter import write_starter

SCHEMA_TEXT = (SPECS_DIRECTORY / SCHEMA_FILE).read_text(encoding="utf-8")
VALIDATOR = jsonschema.Draft7Validator(json.loads(SCHEMA_TEXT))


def test_the_shipped_schema_is_up_to_date():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert generate_schema_text() == SCHEMA_TEXT, f"bcbench components --schema > specs/{SCHEMA_FILE}"


@pytest.mark.parametrize("name", list_shipped_specs())
def test_a_shipped_spec_references_the_schema_and_conforms_to_it(name):
    spec_file = list_shipped_specs()[name]
    assert spec_file.read_text(encoding="utf-8").startswith(f"# yaml-language-server: $schema={SCHEMA_FILE}\n")
    VALIDATOR.validate(read_document(spec_file).data)


@pytest.mark.parametrize(
    "invalid_settings",
    [
        {"clasifiers": ["svm"]},
        {"metric": "roc"},
        {"tuning": {"trails": 3}},
        {"protocols": {"p": {"split": {"fold": 3}}}},
        {"extractors": {"sift": {"word": 3}}},
        {"extractors": {"net": {"kind": "backbone", "finetune": {"epoch": 3}}}},
        {"datasets": {"mine": {"source": "table", "lable": "y"}}},
        {"only": [{"models": "svm"}]},
    ],
)
def test_the_schema_rejects_invalid_settings(invalid_settings):
    assert VALIDATOR.is_valid({"datasets": ["wdbc"]})
    assert not VALIDATOR.is_valid({"datasets": ["wdbc"]} | invalid_settings)


def test_the_schema_accepts_an_unknown_metric_only_with_plugins():
    spec = {"datasets": ["wdbc"], "metric": "error_cost"}
    assert not VALIDATOR.is_valid(spec)
    assert VALIDATOR.is_valid(spec | {"plugins": ["my_metric.py"]})


def test_a_local_spec_has_precedence_over_the_shipped_spec_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_spec("quickstart").name == "quickstart"
    text = write_starter(Path("quickstart"), None, Path("quickstart.yaml"))
    assert text == list_shipped_specs()["quickstart"].read_text(encoding="utf-8")
    assert Path(SCHEMA_FILE).read_text() == SCHEMA_TEXT
    Path("quickstart.yaml").write_text(text + "seed: 7\n")
    assert load_spec("quickstart").seed == 7
    with pytest.raises(BcbenchError, match='Did you mean "idc_stacking"'):
        load_spec("idc_staking")
