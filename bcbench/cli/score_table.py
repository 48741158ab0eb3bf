"""Reads a table of scores for `bcbench compare`. It is here because `report` must not import the data readers."""

from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.experiments import ExperimentKey
from bcbench.datasets.problems import DataError
from bcbench.datasets.table.cells import Cells, read_cells
from bcbench.datasets.table.columns import parse_numbers
from bcbench.report.compare.scores import ScoreTable

_REPETITION_COLUMNS = ("fold", "repeat", "repetition", "run", "seed")
_LONG_TABLE_HINT = "For a long table, give --dataset-column, --model-column and --metric."


def read_scores(path: Path, dataset_column: str | None, model_column: str | None, metric: str | None) -> ScoreTable:
    """Read a long table if it has a column of models, and otherwise a wide table with one column for each model.

    Args:
        dataset_column: The default is `dataset`, or else the first column.
        model_column: The default is `model`, if it exists.
        metric: A long table's column of scores, or the name of a wide table's metric.
    """
    expected_names = [name for name in (dataset_column, model_column, metric) if name]
    cells = read_cells(path, header=True, expected_names=expected_names)
    if dataset_column:
        dataset_column = cells.resolve_name(dataset_column)
    else:
        dataset_column = cells.find_name("dataset") or _get_first_column(cells)
    model_column = cells.resolve_name(model_column) if model_column else cells.find_name("model")
    for name in filter(None, (dataset_column, model_column)):
        is_empty = cells.get_text(name) == ""
        if is_empty.any():
            location = cells.format_location(int(is_empty.argmax()), name)
            raise BcbenchError(f"{location}: the cell is empty. Fill in the dataset or model name.")
    if model_column is None:
        return _parse_wide_table(cells, dataset_column, metric)
    return _parse_long_table(cells, dataset_column, model_column, metric)


def _get_first_column(cells: Cells) -> str:
    """Return the first column's name, or raise `BcbenchError` if that column cannot hold names of datasets."""
    name = cells.names[0]
    if name == cells.find_name("model"):
        raise BcbenchError(
            f"{cells.source_name}: the rows seem to be models. Expected a row per dataset and a column per model. "
            f"{_LONG_TABLE_HINT}"
        )
    if not any(text.isdigit() or any(map(str.isalpha, text)) for text in cells.get_text(name)):
        raise BcbenchError(
            f'{cells.source_name}: column "{name}" holds scores. Put the datasets first, or give --dataset-column.'
        )
    return name


def _parse_scores(cells: Cells, name: str) -> Array:
    try:
        column = parse_numbers(cells, name)
    except DataError as error:  # the error's suggested fix is a spec setting, and this command has no spec
        cause = error.problems[0].message.partition(" Correct ")[0]
        raise BcbenchError(f"{cause} Write one plain number in each cell.") from error
    if column.remark:
        raise BcbenchError(f'{cells.source_name}: column "{name}" has bounds or infinite values. Write plain numbers.')
    return column.values


def _parse_long_table(cells: Cells, dataset_column: str, model_column: str, metric: str | None) -> ScoreTable:
    if metric is None:
        raise BcbenchError(
            f"{cells.source_name}: name the column of scores with --metric, "
            f"from {format_truncated_list(cells.names, 20)}."
        )
    key_columns = set(ExperimentKey._fields)
    is_from_run = key_columns <= set(cells.names)
    if is_from_run and any(len(set(cells.get_text(name))) > 1 for name in key_columns - {dataset_column, model_column}):
        raise BcbenchError(
            f"{cells.source_name}: different experiments of a run would be averaged. "
            "Give the results directory instead."
        )
    score_column = cells.resolve_name(metric)
    scores = _parse_scores(cells, score_column)
    return ScoreTable(
        cells.source_name, cells.get_text(dataset_column), cells.get_text(model_column), scores, score_column
    )


def _parse_wide_table(cells: Cells, dataset_column: str, metric: str | None) -> ScoreTable:
    dataset_names = cells.get_text(dataset_column)
    scores_by_model = {}
    ignored_columns = []
    for name in cells.names:
        if name == dataset_column:
            continue
        if name in cells.unnamed or name.lower() in _REPETITION_COLUMNS:
            ignored_columns.append(name)
            continue
        try:
            scores_by_model[name] = _parse_scores(cells, name)
        except BcbenchError as error:
            # If datasets repeat, this may be a long table, and a column of text may name its models.
            has_repeated_datasets = len(set(dataset_names)) < len(dataset_names)
            if has_repeated_datasets or any(text[:1].isdigit() for text in cells.get_text(name)):
                raise BcbenchError(f"{error} {_LONG_TABLE_HINT}") from error
            ignored_columns.append(name)
    datasets = np.tile(dataset_names, len(scores_by_model))
    models = np.repeat(list(scores_by_model), len(cells))
    scores = np.array(list(scores_by_model.values())).ravel()
    return ScoreTable(cells.source_name, datasets, models, scores, metric, tuple(ignored_columns))
