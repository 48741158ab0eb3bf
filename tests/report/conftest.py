import pytest

from bcbench.report.build import rebuild_report
from tests.report.synthetic_results import SplitLayout, build_results, write_markup_study


@pytest.fixture(scope="session")
def markup_results(tmp_path_factory):
    """A complete report whose names contain markup. Tests must not modify it."""
    return rebuild_report(write_markup_study(tmp_path_factory.mktemp("markup")))


@pytest.fixture(scope="session")
def analysed_results(tmp_path_factory):
    """Two protocols and two feature sets, with no figures."""
    claims = [
        {"row": {"model": "weak", "features": "a"}, "metric": "accuracy", "value": "92.55%", "source": "Smith 2020"},
        {"row": "strong", "metric": "auc", "value": 0.99, "source": "Jones 2021", "note": "by patch"},
    ]
    protocols = {"strict": SplitLayout(), "leaky": SplitLayout(grouped=False, extra_skill=0.5)}
    options = {"protocols": protocols, "features": ("a", "a+b"), "failed": ["svm"], "report": {"published": claims}}
    return build_results(tmp_path_factory.mktemp("analysed"), **options)
