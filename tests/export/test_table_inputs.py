"""New rows are parsed by the rules of the training table."""

import datetime

import numpy as np
import pandas as pd
import pytest

from bcbench import BcbenchError
from bcbench.datasets.table.source import TableSource
from bcbench.export.input_schema import describe_column
from bcbench.export.inputs import read_inputs
from bcbench.export.manifest import InputSchema

RNG = np.random.default_rng(0)
TRAINING_TABLE = pd.DataFrame(
    {
        "size": [f"{value:.1f} mm".replace(".", ",") for value in RNG.uniform(10, 40, 60)],
        "ki67": [f"{value}%" for value in RNG.integers(2, 90, 60)],
        "purity": [f"0,{value}" for value in RNG.integers(10, 99, 60)],
        "born": [f"{1 + index % 28:02}/{1 + index % 12:02}/{20 + index}" for index in range(60)],
        "smoker": np.resize(["1", "", ""], 60),
        "dx": np.resize(["a", "b"], 60),
    }
)
VALID_ROW = {"size": "20 mm", "ki67": "45%", "purity": "1", "born": "01/02/22", "smoker": "1"}


def parse_row(**overrides):
    dataset = TableSource(label="dx", frame=TRAINING_TABLE).read(None)
    columns = {name: describe_column(dataset, name) for name in dataset.columns}
    schema = InputSchema.model_validate_json(InputSchema(modality="table", columns=columns).model_dump_json())
    return read_inputs(schema, pd.DataFrame([VALID_ROW | overrides]), {}, requires_groups=False)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("size", "20 mm", 20),
        ("size", "20,125", 20.125),
        ("ki67", 45, 45),
        ("purity", "45%", 0.45),
        ("born", "01/02/22", (datetime.date(1922, 2, 1) - datetime.date(1970, 1, 1)).days),
        ("smoker", 0, "(blank)"),
        ("smoker", "yes", "1"),
    ],
)
def test_single_row_is_parsed_with_the_training_formats(name, value, expected):
    samples = parse_row(**{name: value})
    assert samples.columns[name].tolist() == [expected]
    assert not samples.notices


def test_unit_mismatches_are_rejected_in_one_error():
    with pytest.raises(BcbenchError, match=r'(?s)"size" is in cm, but .* on mm.*"ki67" may hold proportions'):
        parse_row(size="2 cm", ki67=0.45)


@pytest.mark.parametrize("size", [2, 999, -99])
def test_a_value_far_outside_the_training_range_is_flagged(size):
    [notice] = parse_row(size=size).notices
    assert notice.startswith('column "size": 1 value far outside the training range')
