"""Features that are stored in chunks behave as one matrix."""

from collections import Counter

import numpy as np
import pytest

from bcbench.core.arrays import Ragged
from bcbench.engine.steps.blocks import gather_rows
from bcbench.engine.store import Store
from tests.engine.image_studies import IMAGE_COUNT, write_image_dataset
from tests.support import run_engine

CASE_COUNT = 200


def draw_chunk_sizes_and_rows(rng):
    """Return the sizes of 1 to 6 chunks, some of them empty, and ascending rows: none, some or all of them."""
    chunk_sizes = rng.integers(0, 6, rng.integers(1, 7))
    rows = np.flatnonzero(rng.random(chunk_sizes.sum()) < rng.choice([0, 0.2, 0.7, 1]))
    return chunk_sizes, rows


@pytest.mark.parametrize("row_shape", [(), (3,), (2, 2)])
def test_gathering_dense_rows_equals_indexing_the_concatenated_chunks(row_shape):
    rng = np.random.default_rng(0)
    for _ in range(CASE_COUNT):
        chunk_sizes, rows = draw_chunk_sizes_and_rows(rng)
        dtypes = rng.choice(["uint8", "float32", "float64"], len(chunk_sizes))
        chunks = [
            rng.uniform(0, 255, (size, *row_shape)).astype(dtype)
            for size, dtype in zip(chunk_sizes, dtypes, strict=True)
        ]
        gathered = gather_rows(chunks, rows)
        np.testing.assert_array_equal(gathered, np.concatenate(chunks)[rows], strict=True)
        assert not any(np.shares_memory(gathered, chunk) for chunk in chunks)


def test_gathering_ragged_rows_equals_indexing_the_concatenated_chunks():
    rng = np.random.default_rng(0)
    for _ in range(CASE_COUNT):
        chunk_sizes, rows = draw_chunk_sizes_and_rows(rng)
        chunk_counts = [rng.integers(0, 4, size) for size in chunk_sizes]
        chunks = [Ragged(rng.random((counts.sum(), 2), np.float32), counts) for counts in chunk_counts]
        expected = Ragged(np.concatenate([chunk.values for chunk in chunks]), np.concatenate(chunk_counts))[rows]
        gathered = gather_rows(chunks, rows)
        np.testing.assert_array_equal(gathered.counts, expected.counts, strict=True)
        np.testing.assert_array_equal(gathered.values, expected.values, strict=True)


@pytest.fixture
def spec(tmp_path):
    """A frozen extractor, one that is fitted on its features, and one that is fitted on ragged descriptors."""
    preprocess = {"tiles": 32, "augment": 1}
    return {
        "datasets": {"d": write_image_dataset(tmp_path / "images") | {"preprocess": preprocess}},
        "protocols": {"p": {"split": {"folds": 2}, "inner": 2}},
        "extractors": {
            "colour": {"spaces": "rgb", "bins": 0},
            "select": {"of": "colour", "k": 2},
            "sift": {"words": 4},
        },
        "combinations": ["each", "all"],
        "classifiers": ["logistic"],
        "tuning": {"trials": 2},
    }


def run_in_chunks(spec, directory, chunk_size):
    directory.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bcbench.engine.plan_features._MAX_CHUNK_IMAGES", chunk_size)
        return run_engine(spec, directory)


def list_step_keys(output, label):
    return [step.key for step in output.plan.list_steps() if step.label == label]


def test_several_chunks_give_the_same_predictions_as_one(spec, tmp_path):
    single_output = run_in_chunks(spec, tmp_path / "single", IMAGE_COUNT)
    chunked_output = run_in_chunks(spec, tmp_path / "chunked", 5)
    assert len(list_step_keys(single_output, "extracting colour")) == 1
    assert len(list_step_keys(chunked_output, "extracting colour")) == 4
    assert [experiment.status for experiment in chunked_output.directory.experiments] == ["ok"] * 8
    for experiment in single_output.directory.experiments:
        expected = single_output.directory.read_predictions(experiment.key)
        np.testing.assert_array_equal(chunked_output.directory.read_predictions(experiment.key).p, expected.p)


def test_a_tuned_fit_opens_each_chunk_once(spec, tmp_path, monkeypatch):
    spec |= {"extractors": {"colour": spec["extractors"]["colour"]}, "combinations": ["each"]}
    output = run_in_chunks(spec, tmp_path / "chunked", 5)
    read_counts = Counter()
    read_entry = Store.read

    def read_and_count(store, key):
        read_counts[key] += 1
        return read_entry(store, key)

    monkeypatch.setattr(Store, "read", read_and_count)
    fit_key = list_step_keys(output, "logistic on colour")[0]
    output.plan.graph.steps[fit_key].operation.run(output.store, tmp_path / "scratch")
    assert [read_counts[key] for key in list_step_keys(output, "extracting colour")] == [1] * 4
