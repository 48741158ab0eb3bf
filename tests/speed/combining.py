"""Learners of predictions, against plain equivalents, by CPU time, at one size and at ten times that."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import logit, softmax
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from threadpoolctl import threadpool_limits

from bcbench.classifiers.linear import Logistic
from bcbench.core.arrays import Ragged
from bcbench.core.learner import Learner
from bcbench.ensembles import aggregate
from bcbench.ensembles.context import Context, SpatialPredictions
from bcbench.ensembles.operating import Calibration, Threshold
from bcbench.ensembles.selection import Best, Greedy
from bcbench.ensembles.stack import Stack
from bcbench.ensembles.two_stage import TwoStage
from bcbench.ensembles.vote import Vote
from tests.speed.measure import Speedup, measure_cpu_seconds
from tests.support import make_training

MEMBER_COUNT = 8
TILE_COUNT = 10


def _vote_by_majority(x, y):
    return np.apply_along_axis(lambda labels: np.bincount(labels).argmax(), 1, x.argmax(2))


def _select_greedily(x, y, round_count):
    total = np.zeros(len(y))
    for _ in range(round_count):
        total += max(x[:, :, 1].T, key=lambda p: roc_auc_score(y, total + p))
    return total / round_count


def _stack_log_odds(x, y):
    log_odds = logit(x[:, :, 1])
    return LogisticRegression().fit(log_odds, y).predict_proba(log_odds)


def _calibrate_sigmoid(x, y):
    model = LogisticRegression().fit(x[:50, 0], y[:50])
    return CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(x[:, 0], y).predict_proba(x[:, 0])


def _calibrate_isotonic(x, y):
    return IsotonicRegression().fit_transform(x[:, 0, 1], y)


def _apply_youden_threshold(x, y):
    false_positive_rates, true_positive_rates, thresholds = roc_curve(y, x[:, 0, 1])
    return x[:, 0, 1] >= thresholds[(true_positive_rates - false_positive_rates).argmax()]


def _group_tiles(x: Ragged):
    return pd.DataFrame(x.values).groupby(x.row_indices)


def _count_tile_votes(x: Ragged, y):
    return pd.crosstab(x.row_indices, x.values.argmax(1))


# For each workload: the learner, the type of its input, and its baseline, if it has one.
WORKLOADS = {
    "`vote`, mean": (Vote(), "members", lambda x, y: np.average(x, 1, np.ones(MEMBER_COUNT))),
    "`vote`, product": (Vote(rule="product"), "members", lambda x, y: gmean(x, 1)),
    "`vote`, majority": (Vote(rule="majority"), "members", _vote_by_majority),
    "`stack`": (Stack(meta=Logistic().copy_as_meta_learner()), "members", _stack_log_odds),
    "`best`": (Best(), "members", lambda x, y: _select_greedily(x, y, 1)),
    "`greedy`": (Greedy(), "members", lambda x, y: _select_greedily(x, y, 20)),
    "`calibration: sigmoid`": (Calibration(method="sigmoid"), "one_member", _calibrate_sigmoid),
    "`calibration: isotonic`": (Calibration(method="isotonic"), "one_member", _calibrate_isotonic),
    "`threshold`": (Threshold(target="balanced"), "one_member", _apply_youden_threshold),
    "`context`": (Context(), "spatial", None),
    "`mean`": (aggregate.Mean(), "tiles", lambda x, y: _group_tiles(x).mean()),
    "`max`": (aggregate.Max(), "tiles", lambda x, y: _group_tiles(x).max()),
    "`majority`": (aggregate.MajorityVote(), "tiles", _count_tile_votes),
    "`two_stage`": (TwoStage(), "tiles", None),
}


def measure_ensembles(directory):
    for workload, (learner, input_type, baseline) in WORKLOADS.items():
        for row_count in (5000, 50_000):
            x, y = _make_predictions(row_count, input_type)
            baseline_seconds = None
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                seconds = measure_cpu_seconds(_fit_and_apply, learner, x, y, repeat_count=2)
                if baseline is not None:
                    baseline_seconds = measure_cpu_seconds(baseline, x, y, repeat_count=2)
            yield Speedup(f"{workload}, {row_count:,} rows", seconds, "scikit-learn, NumPy or pandas", baseline_seconds)


def _fit_and_apply(learner: Learner, x, y):
    state = learner.fit(make_training(x, y), learner.get_default_params(MEMBER_COUNT))
    learner.apply(state, x)


def _make_predictions(row_count, input_type):
    """Return correlated two-class predictions in the form that `input_type` names, and their labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, row_count)
    logits = np.eye(2)[y, None] + rng.normal(size=(row_count, 1, 2)) + rng.normal(size=(row_count, TILE_COUNT, 2))
    p = softmax(logits, axis=2)
    coordinates = np.column_stack(np.unravel_index(np.arange(row_count), (row_count // 1000, 25, 40))).astype(float)
    inputs = {
        "members": p[:, :MEMBER_COUNT].copy(),
        "one_member": p[:, :1].copy(),
        "spatial": SpatialPredictions(p[:, 0].copy(), coordinates),
        "tiles": Ragged(p.reshape(-1, 2), np.full(row_count, TILE_COUNT)),
    }
    return inputs[input_type], y
