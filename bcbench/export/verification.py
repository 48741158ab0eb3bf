"""Checks that a model, once saved and loaded, reproduces the engine's fit for every sample that is compared."""

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Features
from bcbench.pipeline.fitted import Pipeline

# Features in single precision round differently in matrix products of another size.
_PROBABILITY_TOLERANCE = 1e-4
_FEATURE_TOLERANCE = 1e-3
_NETWORK_TOLERANCE = 0.05
"""A network's rounding depends on its batch, most of all in bfloat16."""


def verify_pipeline(pipeline: Pipeline, samples: Dataset, features: dict[str, Features], expected_p: Array) -> None:
    """Raise `BcbenchError` unless `pipeline` reproduces the engine's `features` and its predictions `expected_p`.

    The extractors and the learners are verified separately: rounding in a network can move a feature across a
    tree's threshold, so one end-to-end tolerance would have to be too loose to detect a wrong model.
    """
    batches = list(pipeline.extract_features(samples))
    uses_network = any("torch" in item.extractor.libraries for item in pipeline.extractors.values())
    feature_tolerance = _NETWORK_TOLERANCE if uses_network else _FEATURE_TOLERANCE
    for name, expected_features in features.items():
        array_names = ["values"] if expected_features.head is None else ["values", "head"]
        for array_name in array_names:
            actual = np.concatenate([getattr(batch[name], array_name) for batch, _ in batches]).astype(float)
            error = _compute_relative_error(actual, getattr(expected_features, array_name))
            if not error <= feature_tolerance:  # also true of NaN
                raise _make_mismatch_error(f'the features of "{name}" differ by {error:.2%}')
    sample_indices = np.concatenate([indices for _, indices in batches])
    p = pipeline.predict_from_features([(features, sample_indices)], samples)
    error = float(np.abs(p - expected_p).max())
    if not error <= _PROBABILITY_TOLERANCE:
        raise _make_mismatch_error(f"a probability differs by {error:.3g}")


def _compute_relative_error(actual: Array, expected: Array) -> float:
    """Return the largest error of a row, relative to its norm, or to the mean norm if that is greater."""
    if actual.shape != expected.shape:
        return np.inf
    norms = np.linalg.norm(expected.astype(float), axis=1)
    return float((np.linalg.norm(actual - expected, axis=1) / np.maximum(norms, norms.mean() or 1)).max())


def _make_mismatch_error(difference: str) -> BcbenchError:
    return BcbenchError(
        f"the model was not exported, because saving and loading changes its output: for one sample, {difference}. "
        "Check its plugins with bcbench.testing.check_component."
    )
