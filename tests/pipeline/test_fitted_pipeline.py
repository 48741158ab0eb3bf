"""A fitted pipeline gives each learner the input that the engine gave it."""

import numpy as np

from bcbench.core.dataset import Dataset
from bcbench.core.extractor import Features
from bcbench.core.learner import Learner
from bcbench.pipeline.fitted import FittedNode, Pipeline
from bcbench.pipeline.node import FittedLearner, PipelineNode
from bcbench.preprocess.pipeline import Preprocess
from bcbench.tasks.classification import Classification


class InPlaceScaler(Learner):
    """Modifies its input, as a plugin may. In the engine, each learner has a copy of the features."""

    def fit(self, training, params):
        return {}

    def apply(self, state, x):
        x /= 2
        return np.column_stack([1 - x[:, 0], x[:, 0]])


def test_a_learner_that_modifies_its_input_does_not_affect_other_learners():
    learner = InPlaceScaler()
    fitted = FittedLearner(learner, Classification(output_count=2), {}, None)
    node = FittedNode(PipelineNode(learner, "values"), fitted, ["raw"], [])
    pipeline = Pipeline(Preprocess(), {}, [node, node])
    samples = Dataset(samples=np.array(["a", "b"]), labels=np.array(["", ""]))
    batch = {"raw": Features(np.array([[0.5], [1.0]]))}, np.arange(2)
    np.testing.assert_array_equal(pipeline.predict_from_features([batch], samples)[:, 1], [0.25, 0.5])
