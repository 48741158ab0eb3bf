"""Writes an experiment's predictions with the columns that its run's datasets define."""

from bcbench.core.experiments import ExperimentKey
from bcbench.results.directory import ResultsDirectory
from bcbench.results.predictions import Predictions, write_predictions


def write_experiment_predictions(directory: ResultsDirectory, key: ExperimentKey, predictions: Predictions) -> None:
    """Write what `directory.read_predictions(key)` returns. `directory.run` must already list every dataset."""
    all_classes = list(dict.fromkeys(name for dataset in directory.run.datasets for name in dataset.classes))
    write_predictions(directory.path, key, predictions, directory.get_dataset(key.dataset).classes, all_classes)
