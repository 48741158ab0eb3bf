"""Reads and writes `predictions/`: a Parquet dataset with one schema, and one file for each experiment."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bcbench.core.arrays import Array
from bcbench.core.experiments import ExperimentKey

_INTEGER_COLUMNS = ["repeat", "fold", "unit", "tile"]
_TEXT_COLUMNS = ["sample", "group", "label", "predicted"]


@dataclass(frozen=True)
class Predictions:
    """One experiment's test predictions, sorted by repeat and fold.

    Experiments with the same dataset, protocol and level have the same rows in the same order.

    Attributes:
        repeat: The index of each row's repeat.
        fold: The index of each row's fold in that repeat.
        sample: The sample's id. At the group level, it is the group's.
        group: The group's id, or null where patients are unknown.
        unit: The index of the independent unit that intervals resample: a patient, or else a sample with its
            duplicates and tiles.
        tile: The tile's index in its image at the tile level, and otherwise 0.
        y: The true class, as an index into the dataset's classes.
        predicted: The predicted class, as an index into the dataset's classes.
        p: Probabilities, of shape (row_count, class_count).
    """

    repeat: Array
    fold: Array
    sample: pa.DictionaryArray
    group: pa.DictionaryArray
    unit: Array
    tile: Array
    y: Array
    predicted: Array
    p: Array


def get_prediction_file(key: ExperimentKey) -> str:
    """Return a path relative to the results directory. The file name is a hash, so no spec name becomes a path."""
    return f"predictions/{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}.parquet"


def write_predictions(
    directory: Path, key: ExperimentKey, predictions: Predictions, classes: Sequence[str], all_classes: Sequence[str]
) -> None:
    """Write one experiment's file.

    Args:
        directory: The results directory.
        key: The experiment, whose fields become constant columns.
        predictions: The rows to write.
        classes: The classes of the experiment's dataset.
        all_classes: The classes of every dataset in the run. Each gets a probability column, because files with
            different columns cannot be read as one Parquet dataset.
    """
    row_count = len(predictions.y)
    class_names = pa.array(classes)
    columns = {
        name: pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [value])
        for name, value in key._asdict().items()
    }
    columns |= {
        "repeat": predictions.repeat.astype(np.int32),
        "fold": predictions.fold.astype(np.int32),
        "sample": predictions.sample,
        "group": predictions.group,
        "label": pa.DictionaryArray.from_arrays(predictions.y.astype(np.int32), class_names),
        "predicted": pa.DictionaryArray.from_arrays(predictions.predicted.astype(np.int32), class_names),
    }
    for name in all_classes:
        if name in classes:
            columns[f"p_{name}"] = predictions.p[:, classes.index(name)]
        else:
            columns[f"p_{name}"] = pa.nulls(row_count, pa.float64())
    columns |= {"tile": predictions.tile.astype(np.int32), "unit": predictions.unit.astype(np.int32)}
    path = directory / get_prediction_file(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table(columns),
        path,
        store_schema=False,  # so that the dictionary columns read back as plain text
        compression="zstd",
        use_dictionary=[name for name in columns if not name.startswith("p_")],
    )


def read_predictions(directory: Path, key: ExperimentKey, classes: Sequence[str]) -> Predictions:
    """Read one experiment's file. `classes` are its dataset's, and give the order of the class indices."""
    probability_columns = [f"p_{name}" for name in classes]
    with pq.ParquetFile(directory / get_prediction_file(key), read_dictionary=_TEXT_COLUMNS) as file:
        table = file.read(use_threads=False)
    table = table.select([*_INTEGER_COLUMNS, *_TEXT_COLUMNS, *probability_columns]).unify_dictionaries()
    return Predictions(
        **{name: table[name].to_numpy() for name in _INTEGER_COLUMNS},
        sample=table["sample"].combine_chunks(),
        group=table["group"].combine_chunks(),
        y=_convert_to_class_indices(table["label"].combine_chunks(), classes),
        predicted=_convert_to_class_indices(table["predicted"].combine_chunks(), classes),
        p=np.column_stack([table[name].to_numpy() for name in probability_columns]),
    )


def _convert_to_class_indices(labels: pa.DictionaryArray, classes: Sequence[str]) -> Array:
    class_indices = np.array([classes.index(name) for name in labels.dictionary.to_pylist()])
    return class_indices[labels.indices.to_numpy()]
