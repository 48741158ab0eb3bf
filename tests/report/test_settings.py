import pytest
from pydantic import ValidationError

from bcbench.core.experiments import ExperimentKey
from bcbench.spec.report import ReportSpec

CLAIM = {"row": "svm", "metric": "Accuracy", "value": "92.55%", "source": 2021}


def test_short_forms_survive_a_json_round_trip():
    spec = ReportSpec.model_validate({"primary": ["svm", "knn"], "published": CLAIM})
    assert ReportSpec.model_validate(spec.model_dump(mode="json")) == spec
    assert (spec.published[0].value, spec.published[0].metric) == (0.9255, "accuracy")
    assert [selector.model for _, selector in spec.list_selectors()] == [["svm"], ["knn"], ["svm"]]


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"published": CLAIM | {"value": 92.55}}, "write 92.55%"),
        ({"published": CLAIM | {"metric": "acc"}}, "unknown metric"),
        ({"primary": ["svm"]}, "two different models"),
    ],
)
def test_an_invalid_block_names_the_fix(block, message):
    with pytest.raises(ValidationError, match=message):
        ReportSpec.model_validate(block)


def test_a_pair_that_matches_no_experiments_is_detected():
    keys = [ExperimentKey("d", "p", *fields) for fields in [("a", "svm"), ("b", "svm"), ("b", "stack")]]
    primary = [["stack", "svm"], [{"model": "stack"}, {"features": "a"}], [{"protocol": "p"}, {"dataset": "d"}]]
    assert ReportSpec.model_validate({"primary": primary}).find_unmatched_pairs(keys) == [1, 2]
