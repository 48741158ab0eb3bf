import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from bcbench.core.arrays import Ragged
from bcbench.core.errors import BcbenchError
from bcbench.ensembles.aggregate import MajorityVote, Max, Mean
from bcbench.ensembles.two_stage import TwoStage
from tests.support import make_training

CLASSES = ("normal", "benign", "insitu", "invasive")


def generate_tile_predictions(vote_probabilities, image_count=200, seed=0, tile_count_range=(35, 36)):
    """Return `x` and `y`. A tile of an image of class i votes for class j with `vote_probabilities[i][j]`."""
    rng = np.random.default_rng(seed)
    class_count = len(vote_probabilities)
    y = np.arange(image_count) % class_count
    votes = [rng.choice(class_count, rng.integers(*tile_count_range), p=vote_probabilities[label]) for label in y]
    return Ragged.from_rows([np.eye(class_count)[image_votes] * 0.6 + 0.4 / class_count for image_votes in votes]), y


def test_the_rules_match_pandas():
    rng = np.random.default_rng(0)
    x = Ragged.from_rows([rng.dirichlet(np.ones(3), count) for count in rng.integers(1, 9, 50)])
    parts = pd.DataFrame(x.values).groupby(x.row_indices)
    np.testing.assert_allclose(Mean().apply({}, x), parts.mean())
    np.testing.assert_allclose(Max().apply({}, x), parts.max().div(parts.max().sum(axis=1), axis=0))
    np.testing.assert_allclose(Max(of="B").bind_classes(("a", "b", "c")).apply({}, x), x.values[parts.idxmax()[1]])
    vote_proportions = pd.crosstab(x.row_indices, x.values.argmax(1), normalize="index")
    np.testing.assert_allclose(MajorityVote().apply({}, x), vote_proportions, atol=1e-3)


def test_the_mean_probability_breaks_only_tied_votes():
    tied = [[0.55, 0.45], [0.1, 0.9]]
    outvoted = [[0.51, 0.49], [0.51, 0.49], [0.0, 1.0]]
    undecided = [[0.5, 0.5], [0.5, 0.5], [0.4, 0.6]]
    p = MajorityVote().apply({}, Ragged.from_rows([np.array(rows) for rows in (tied, outvoted, undecided)]))
    assert p.argmax(1).tolist() == [1, 0, 1]


@pytest.mark.parametrize("counts", ["softmax", "shares"])
def test_two_stage_learns_a_class_permutation_that_a_majority_vote_cannot(counts):
    vote_probabilities = np.roll(np.eye(4) * 0.6 + 0.1, 1, axis=1)
    x, y = generate_tile_predictions(vote_probabilities)
    test_x, test_y = generate_tile_predictions(vote_probabilities, seed=1)
    model = TwoStage(gate=["InSitu", "invasive"], counts=counts).bind_classes(CLASSES)
    assert (MajorityVote().apply({}, test_x).argmax(1) == test_y).mean() < 0.05
    assert (model.apply(model.fit(make_training(x, y), {}), test_x).argmax(1) == test_y).mean() > 0.95


def test_two_stage_with_proportions_learns_that_a_few_malignant_parts_are_enough():
    vote_probabilities = [[0.98, 0.02], [0.75, 0.25]]
    x, y = generate_tile_predictions(vote_probabilities, tile_count_range=(50, 400))
    test_x, test_y = generate_tile_predictions(vote_probabilities, seed=1, tile_count_range=(50, 400))
    model = TwoStage(counts="shares").bind_classes(("no", "yes"))
    assert (model.apply(model.fit(make_training(x, y), {}), test_x).argmax(1) == test_y).mean() > 0.97


def test_two_stage_follows_the_papers_formulas():
    x, y = generate_tile_predictions(np.eye(4) * 0.2 + 0.2)
    model = TwoStage(gate=["insitu", "invasive"]).bind_classes(CLASSES)
    state = model.fit(make_training(x, y), {})
    counts = pd.crosstab(x.row_indices, x.values.argmax(1)).to_numpy()
    cancer_p = state["gate"].predict_proba(softmax(counts.reshape(-1, 2, 2).sum(2), axis=1))[:, 1]
    weighted_counts = counts * np.column_stack([1 - cancer_p, 1 - cancer_p, cancer_p, cancer_p])
    np.testing.assert_allclose(model.apply(state, x), state["network"].predict_proba(softmax(weighted_counts, axis=1)))
    assert ((cancer_p > 0.5) == (y >= 2)).mean() > 0.8


def test_two_stage_with_no_gate_splits_the_classes_where_they_are_least_confused():
    vote_probabilities = [
        [0.6, 0.05, 0.3, 0.05],
        [0.05, 0.6, 0.05, 0.3],
        [0.3, 0.05, 0.6, 0.05],
        [0.05, 0.3, 0.05, 0.6],
    ]
    model = TwoStage().bind_classes(CLASSES)
    assert model.get_fit_metadata(model.fit(make_training(*generate_tile_predictions(vote_probabilities)), {})) == {
        "gate": [1, 3]
    }


@pytest.mark.parametrize("counts", ["softmax", "shares"])
@pytest.mark.parametrize(
    ("class_count", "present_classes"), [(2, [0, 1]), (2, [1]), (3, [0, 1, 2]), (4, [0, 1]), (6, [0, 2, 3, 5])]
)
def test_two_stage_gives_probabilities_for_any_classes_and_survives_saving(class_count, present_classes, counts):
    x, y = generate_tile_predictions(
        np.eye(class_count) * 0.7 + 0.3 / class_count, image_count=60, tile_count_range=(1, 3000)
    )
    model = TwoStage(counts=counts).bind_classes(tuple("abcdef"[:class_count]))
    is_present = np.isin(y, present_classes)
    state = model.fit(make_training(x, y, class_count=class_count).take_rows(np.flatnonzero(is_present)), {})
    p = model.apply(state, x)
    np.testing.assert_allclose(p.sum(1), 1)
    assert np.flatnonzero(p.any(0)).tolist() == present_classes
    assert (p.argmax(1) == y)[is_present].mean() > 0.9
    np.testing.assert_allclose(model.apply(model.load_state(model.save_state(state)), x), p, rtol=1e-12)
    np.testing.assert_allclose(model.apply(state, x[np.array([5])]), p[[5]])


def test_class_names_are_checked_and_omitted_from_the_cache_key():
    with pytest.raises(BcbenchError, match='Did you mean "insitu"'):
        TwoStage(gate="in situ").bind_classes(CLASSES)
    with pytest.raises(BcbenchError, match="every class"):
        TwoStage(gate=list(CLASSES)).bind_classes(CLASSES)
    with pytest.raises(BcbenchError, match="no such class"):
        Max(of="cancer").bind_classes(CLASSES)
    bound = pickle.loads(pickle.dumps(TwoStage(gate=["insitu", "invasive"]).bind_classes(CLASSES)))
    assert bound.get_cache_key_fields() == TwoStage(gate=["d", "c"]).bind_classes(tuple("abcd")).get_cache_key_fields()
    assert bound.get_cache_key_fields() != TwoStage(gate="insitu").bind_classes(CLASSES).get_cache_key_fields()
    assert bound.bind_classes(("benign", "cancer")).get_cache_key_fields() == TwoStage().get_cache_key_fields()
