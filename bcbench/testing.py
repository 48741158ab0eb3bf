"""The conformance test that every built-in component passes. Plugins can run it too."""

import json
import math
import pickle
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.margins import compute_softmax
from bcbench.core.arrays import Array, Arrays, Ragged, Table, stack_descriptors
from bcbench.core.component import Component
from bcbench.core.dataset import Dataset
from bcbench.core.extractor import Extractor
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.source import Source
from bcbench.core.space import Choices, Params, SearchSpace
from bcbench.core.training import Training
from bcbench.datasets.tissue import generate_tissue
from bcbench.engine.keys import hash_component
from bcbench.ensembles.aggregate import Aggregation
from bcbench.spec.component_registry import ComponentRegistry

_ROW_COUNT = 48
_MEMBER_COUNT = 3
"""The number of members of an ensemble, and of parts in each unit of an aggregation."""
_FEATURE_COUNT = 7
"""The `feature_count` for default parameters and search spaces. A two-class classifier receives this many."""

type _ApplyFunction = Callable[[Any], Array]


def check_component(component: Component, *, dataset: Dataset | None = None) -> None:
    """Check that a component meets the contract that the engine relies on.

    Every component needs a docstring, and the same cache key after pickling. The other checks depend on its family:

    - A source reads its demo data, or else its `path`. It must return the same consistent `Dataset` each time.
    - An extractor must return finite features that are deterministic, and that do not depend on the other rows. One
      that trains on pixels, such as a fine-tuned network, is not run, because that would take too long.
    - A classifier, ensemble or aggregation must do the same. It must also leave its input unchanged, return a column
      for a class that it was not fitted on, predict the same after saving and loading, and work at both ends of its
      search space.
    - A metric must be deterministic, finite or NaN, within `value_range` and independent of the row order. It must
      leave its input unchanged, and score perfect predictions better than shuffled ones.

    Args:
        component: An instance with the settings to check. All but a source run on small generated inputs.
        dataset: The samples to look up. It is required for an extractor with `reads = "samples"`, such as
            `precomputed`, and is otherwise unused.

    Raises:
        AssertionError: A check failed, or there is no data to run it on. The component's own exceptions propagate.
    """
    assert type(component).__doc__, "the class needs a docstring, which is its reference entry"
    _check_cache_key(component)
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as temporary_directory:
        if isinstance(component, Source):
            _check_source(component, Path(temporary_directory))
        elif isinstance(component, Extractor) and component.reads == "samples":
            _check_feature_lookup(component, dataset)
        elif isinstance(component, Extractor):
            _check_extractor(component, Path(temporary_directory))
        elif isinstance(component, Learner):
            for class_count, present_classes in ((2, [0, 1]), (3, [0, 1, 2]), (3, [0, 2])):
                _check_learner(component, class_count, np.resize(present_classes, _ROW_COUNT))
        elif isinstance(component, Metric):
            for class_count in (2, 3):
                _check_metric(component, class_count)


def _check_cache_key(component: Component) -> None:
    is_picklable = "<locals>" not in type(component).__qualname__
    restored = pickle.loads(pickle.dumps(component)) if is_picklable else component
    assert hash_component(restored) == hash_component(component), "the cache key must be the same after pickling"


def _check_source(source: Source, demo_directory: Path) -> None:
    path = source.write_demo(demo_directory) or source.path
    if path is None:
        has_data = not source.needs_path or getattr(source, "frame", None) is not None
        assert has_data, "there is no data to read: set the source's `path`, or implement `write_demo`"
        path = Path()
    dataset = source.read(path)
    assert dataset.modality == source.modality, (
        f'`modality` is "{source.modality}", but `read` returned a dataset of modality "{dataset.modality}"'
    )
    assert len(dataset) > 0, "`read` returned no samples"
    assert len(set(dataset.samples.tolist())) == len(dataset), "each sample needs a unique name"
    arrays = _get_sample_arrays(dataset)
    for name, values in arrays.items():
        assert len(values) == len(dataset), (
            f"`{name}` has {len(values)} entries; expected {len(dataset)}, one per sample"
        )
    if dataset.classes:
        unknown_labels = set(dataset.labels.tolist()) - set(dataset.classes)
        assert not unknown_labels, f"`classes` lacks the labels {sorted(unknown_labels)}"
    if dataset.files is None:
        assert dataset.columns, "a table needs at least one feature in `columns`"
    else:
        for file in dataset.files:
            assert Path(file).is_file(), f"`files` names {file}, which does not exist"
    reread_arrays = _get_sample_arrays(source.read(path))
    assert list(reread_arrays) == list(arrays), "`read` must return the same columns in the same order each time"
    for name, values in arrays.items():
        is_equal = np.array_equal(reread_arrays[name], values, equal_nan=values.dtype.kind == "f")
        assert is_equal, f"`read` must return the same `{name}` in the same order each time"


def _get_sample_arrays(dataset: Dataset) -> Arrays:
    """Return a copy of every array that should have one entry per sample, by a name for error messages."""
    arrays = {name: getattr(dataset, name) for name in ("samples", "labels", "groups", "files", "digests")}
    arrays |= {f"columns[{name!r}]": values for name, values in dataset.columns.items()}
    arrays |= {f"meta[{name!r}]": values for name, values in dataset.meta.items()}
    return {name: np.array(values) for name, values in arrays.items() if values is not None}


def _check_feature_lookup(extractor: Extractor, dataset: Dataset | None) -> None:
    assert dataset is not None, "this extractor looks up features by sample name: pass those samples as `dataset`"
    if not dataset.classes:  # in a study, the engine fills these in
        dataset = replace(dataset, classes=tuple(np.unique(dataset.labels).tolist()))
    features = extractor.look_up_features(dataset)
    _check_finite_matrix(features, len(dataset))
    assert np.array_equal(extractor.look_up_features(dataset), features), "the same samples must give the same result"
    order = np.random.default_rng(0).permutation(len(dataset))
    assert np.array_equal(extractor.look_up_features(dataset.take_rows(order)), features[order]), (
        "features must be matched by sample name, not by row order"
    )
    assert np.array_equal(extractor.look_up_features(replace(dataset, labels=dataset.labels[order])), features), (
        "features must not depend on the labels"
    )


def _check_extractor(extractor: Extractor, state_directory: Path) -> None:
    rng = np.random.default_rng(0)
    y = np.arange(_ROW_COUNT) % 2
    x: Any = rng.normal(size=(_ROW_COUNT, 40)) + y[:, None]
    if extractor.reads == "table":
        x = Table({f"column {index}": column for index, column in enumerate(x.T)})
    elif extractor.reads == "images":
        if not extractor.describes_images:  # it trains on pixels
            return
        x = _check_descriptors(extractor, y, rng)
        if extractor.learns == "nothing":
            assert x.ndim == 2 and np.isfinite(x).all(), "`describe` must yield one vector of finite numbers per image"
            return
    training_labels = y if extractor.learns == "labels" else np.full(_ROW_COUNT, -1)

    def fit_extractor() -> _ApplyFunction:
        state = extractor.fit(_make_training(x, training_labels, 2))
        # The engine stores both, so each call must succeed.
        json.dumps(extractor.get_fit_metadata(state))
        np.savez(state_directory / "state.npz", *state.values(), allow_pickle=False)
        return lambda rows: extractor.apply(state, rows).values

    _check_outputs(fit_extractor, x)


def _check_descriptors(extractor: Extractor, y: Array, rng: np.random.Generator) -> Array | Ragged:
    """Check `describe` on one generated image for each label in `y`, and return the descriptors."""
    images = [generate_tissue(rng, 50, 50, 0.3 + 0.4 * label) for label in y[:-2]]
    # A tile at the edge of a slide may be one pixel high, and a tile of background is blank.
    images += [images[0][:1], np.full((50, 50, 3), 255, np.uint8)]
    descriptors = list(extractor.describe(iter(images)))
    assert len(descriptors) == len(images), f"`describe` yielded {len(descriptors)} results for {len(images)} images"
    assert np.allclose(next(extractor.describe(images[3:4])), descriptors[3], atol=0.05), (
        "an image's descriptors must not depend on the other images"
    )
    return stack_descriptors(descriptors)


def _check_learner(learner: Learner, class_count: int, y: Array) -> None:
    if isinstance(learner, Aggregation):
        learner = learner.bind_classes(tuple(map(str, range(class_count))))
    x = _generate_learner_input(learner, class_count, y)
    training = _make_training(x, y, class_count)
    params = learner.get_default_params(_FEATURE_COUNT)

    def fit_learner() -> _ApplyFunction:
        state = learner.fit(training, params)
        json.dumps(learner.get_fit_metadata(state))  # the engine stores it as JSON
        return lambda rows: learner.apply(state, rows)

    pickled_input = pickle.dumps(x)
    p = _check_outputs(fit_learner, x)
    assert pickle.dumps(x) == pickled_input, "`fit` and `apply` must not modify their input, which tuning trials share"
    assert p.shape[1] == class_count, (
        f"`apply` returned {p.shape[1]} columns; expected {class_count}, including any class that `fit` did not see"
    )
    if learner.calibrated:
        assert (p >= 0).all() and np.allclose(p.sum(1), 1), (
            "`apply` must return probabilities, which are non-negative and sum to 1, unless `calibrated` is False"
        )
    saved_state = learner.save_state(learner.fit(training, params))
    loaded_state = learner.load_state(saved_state, ComponentRegistry().get_trusted_modules(learner))
    assert np.allclose(learner.apply(loaded_state, x), p), "predictions must be the same after saving and loading"
    if class_count == 2:
        for extreme_params in _list_extreme_params(learner.get_search_space(_FEATURE_COUNT)):
            extreme_p = learner.apply(learner.fit(training, params | extreme_params), x)
            assert np.isfinite(extreme_p).all(), f"predictions must be finite across the search space: {extreme_params}"


def _generate_learner_input(learner: Learner, class_count: int, y: Array) -> Array | Ragged:
    p = _generate_probabilities(y.repeat(_MEMBER_COUNT), class_count)
    if isinstance(learner, Aggregation):
        return Ragged(p, np.full(_ROW_COUNT, _MEMBER_COUNT))
    member_predictions = p.reshape(_ROW_COUNT, _MEMBER_COUNT, class_count)
    if not isinstance(learner, Classifier):
        return member_predictions
    if not learner.learns:  # `head` reads a network's probabilities
        return member_predictions[:, 0]
    # Include a constant column, which a fold may have.
    return np.column_stack([p.reshape(_ROW_COUNT, -1), np.ones(_ROW_COUNT)])


def _list_extreme_params(search_space: SearchSpace) -> list[Params]:
    """Return two points: every parameter at its lowest value or first choice, and at its highest or last."""
    values_by_name = {
        name: space.choices if isinstance(space, Choices) else [space.low, space.high]
        for name, space in search_space.items()
    }
    return [{name: values[index] for name, values in values_by_name.items()} for index in (0, -1)]


def _check_outputs(fit_component: Callable[[], _ApplyFunction], x: Any) -> Array:
    """Check that the outputs for `x` are finite, deterministic and independent between rows, and return them."""
    apply_component = fit_component()
    outputs = apply_component(x)
    _check_finite_matrix(outputs, _ROW_COUNT)
    assert np.array_equal(fit_component()(x), outputs), "the same rows and seed must give the same result"
    rows = np.arange(5, 0, -1)
    assert np.allclose(apply_component(x[rows]), outputs[rows], atol=1e-4), (
        "a row must give the same result whichever other rows are passed with it"
    )
    return outputs


def _check_finite_matrix(values: Array, row_count: int) -> None:
    assert values.ndim == 2 and len(values) == row_count, (
        f"the result has shape {values.shape}; expected a matrix with {row_count} rows"
    )
    assert np.isfinite(values).all(), f"the result has {np.sum(~np.isfinite(values))} NaN or infinite values"


def _check_metric(metric: Metric, class_count: int) -> None:
    rng = np.random.default_rng(0)
    y = np.arange(_ROW_COUNT) % class_count
    noisy_p = _generate_probabilities(y, class_count)
    _check_score(metric, y, noisy_p)
    _check_score(metric, y[y == 0], noisy_p[y == 0])  # a fold or a subgroup may have only one class
    # A single tree also predicts probabilities of exactly 0 and 1.
    perfect_p = np.eye(class_count)[y]
    perfect_score = _check_score(metric, y, perfect_p)
    shuffled_score = _check_score(metric, y, rng.permutation(perfect_p))
    if class_count > 2 and math.isnan(perfect_score) and math.isnan(shuffled_score):  # a binary-only metric
        return
    assert metric.orient_score(perfect_score) > metric.orient_score(shuffled_score), (
        f"with higher_is_better={metric.higher_is_better}, perfect predictions must score better than shuffled ones, "
        f"but they score {perfect_score:g} and {shuffled_score:g}"
    )


def _check_score(metric: Metric, y: Array, p: Array) -> float:
    """Check the metric's score of the probabilities `p`, and return it."""
    inputs = (y, p, p.argmax(1))
    pickled_inputs = pickle.dumps(inputs)
    score = metric.compute(*inputs)
    assert pickle.dumps(inputs) == pickled_inputs, "`compute` must not modify its input, which other metrics share"
    assert np.array_equal(metric.compute(*inputs), score, equal_nan=True), "the same rows must give the same score"
    assert not math.isinf(score), f"`compute` returned {score}; expected a finite score, or NaN if it is undefined"
    low, high = metric.value_range
    assert math.isnan(score) or low - 1e-9 <= score <= high + 1e-9, (
        f"`compute` returned {score:g}, which is outside value_range={metric.value_range}"
    )
    order = np.random.default_rng(0).permutation(len(y))
    reordered_score = metric.compute(*(values[order] for values in inputs))
    assert np.isclose(reordered_score, score, equal_nan=True), (
        f"the score must not depend on the row order, but it changed from {score:g} to {reordered_score:g}"
    )
    return score


def _generate_probabilities(y: Array, class_count: int) -> Array:
    """Return noisy probabilities of shape (len(y), class_count), which favour the classes `y`."""
    noise = np.random.default_rng(0).normal(size=(len(y), class_count))
    return compute_softmax(2 * np.eye(class_count)[y] + noise)


def _make_training(x: Any, y: Array, class_count: int) -> Training:
    return Training(x, y, class_count, np.arange(_ROW_COUNT), np.ones(_ROW_COUNT, bool), seed=1)
