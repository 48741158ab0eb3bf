"""Context, selection and operating points, in studies that run from a spec."""

import numpy as np
import pytest
from PIL import Image

from bcbench.core.errors import BcbenchError
from tests.support import run_engine, write_patient_table

BASE_SPEC = {"protocols": {"p": {"split": {"folds": 2}}}, "tuning": {"trials": 0}}


def test_context_improves_patch_scores_and_reads_no_test_label(tmp_path):
    rng = np.random.default_rng(0)
    patches = list(np.ndindex(6, 8, 6))
    for slide, x, y in patches:  # a patch's brightness weakly predicts which half of its slide it is in
        grey = rng.normal(110 + 20 * (x < 4), 20) + rng.normal(0, 3, (8, 8))
        Image.fromarray(grey.astype(np.uint8)).save(tmp_path / f"{slide}_{x}_{y}.png")
    (tmp_path / "folds.csv").write_text("group,fold\n" + "".join(f"p{slide},{slide // 3}\n" for slide in range(6)))
    spec = BASE_SPEC | {
        "datasets": {"d": {"source": "images", "path": str(tmp_path / "t.csv"), "label": "label", "group": "patient"}},
        "protocols": {"p": {"split": {"file": str(tmp_path / "folds.csv")}}},
        "extractors": {"colour": {"spaces": ["grey"], "bins": 0}},
        "classifiers": {"lda": {}, "smoothed": {"kind": "lda", "context": True, "threshold": "balanced"}},
    }

    def run_study(flipped_slides):
        lines = [
            f"{slide}_{x}_{y}.png,p{slide},{x},{y},{int((x < 4) != (slide in flipped_slides))}\n"
            for slide, x, y in patches
        ]
        (tmp_path / "t.csv").write_text("image,patient,x,y,label\n" + "".join(lines))
        return run_engine(spec, tmp_path)

    result = run_study(flipped_slides=())
    assert result.compute_score("smoothed") > result.compute_score("lda") + 0.1
    before = result.read_predictions("smoothed")
    after = run_study(flipped_slides=(0, 1, 2)).read_predictions("smoothed")
    is_first_fold = before.fold == 0
    assert (before.y[is_first_fold] != after.y[is_first_fold]).all()
    np.testing.assert_array_equal(before.p[is_first_fold], after.p[is_first_fold])
    np.testing.assert_array_equal(before.predicted[is_first_fold], after.predicted[is_first_fold])


def test_context_is_rejected_where_samples_have_no_coordinates(tmp_path):
    spec = BASE_SPEC | {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv")},
        "classifiers": {"lda": {"context": True}},
    }
    with pytest.raises(BcbenchError, match="no patches with an x and a y"):
        run_engine(spec, tmp_path)


def test_greedy_selects_across_feature_sets(tmp_path):
    spec = BASE_SPEC | {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", patient_count=300, rows_per_patient=1, signal=2)},
        "extractors": {name: {"kind": "raw", "columns": [name]} for name in ("f0", "f1", "f2")},
        "classifiers": ["lda"],
        "ensembles": {"greedy": {"across": "features", "rounds": 5}},
        "metric": "log_loss",
    }
    greedy = run_engine(spec, tmp_path).get_experiment("greedy", features="*")
    assert len(greedy.members) == 3
    assert all(fold.notes["weights"][greedy.members.index("lda on f0")] >= 0.8 for fold in greedy.folds)


def test_operating_points_hold_on_test_rows_although_the_model_memorises_its_own(tmp_path):
    memorising = {"kind": "knn", "n_neighbors": 25, "weights": "distance"}
    spec = BASE_SPEC | {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", patient_count=1000, rows_per_patient=1)},
        "classifiers": {
            "sensitive": memorising | {"threshold": {"sensitivity": 0.9}},
            "specific": memorising | {"threshold": {"specificity": 0.9}},
            "overconfident": memorising | {"n_neighbors": 1},
            "calibrated": memorising | {"n_neighbors": 1, "calibration": "sigmoid"},
        },
    }
    result = run_engine(spec, tmp_path)
    assert result.compute_score("sensitive", "recall") == pytest.approx(0.9, abs=0.05)
    assert result.compute_score("specific", "specificity") == pytest.approx(0.9, abs=0.05)
    assert (
        result.compute_score("calibrated", "log_loss") < np.log(2) < result.compute_score("overconfident", "log_loss")
    )
