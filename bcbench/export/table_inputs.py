"""Parses a table of new samples by the rules of a model's training table."""

from dataclasses import replace

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.dataset import ColumnFormat, Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.core.source import GroupPattern
from bcbench.datasets.join import match_categories
from bcbench.datasets.normalization import format_count, is_not_missing
from bcbench.datasets.problems import DataError, Problem, format_options
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.columns import ParsedColumn, parse_categories, parse_date_column, parse_numbers
from bcbench.datasets.table.records import merge_rows
from bcbench.datasets.table.source import TableSource
from bcbench.export.manifest import InputSchema, TrainingColumn

_MIN_SHIFTED_ROW_COUNT = 10
"""The fewest values from which to conclude that a whole column has shifted from its training range."""


def parse_samples(schema: InputSchema, cells: Cells, source: TableSource) -> Dataset:
    """Return the rows of `cells` as unlabelled samples, or raise one error that names every problem."""
    if source.merge_rows is not None:
        cells = merge_rows(cells, cells.resolve_name(source.merge_rows), "")
    columns = {}
    notices = list(cells.notices)
    problems: list[Problem] = []
    for training_name, name in _match_columns(schema, cells).items():
        try:
            columns[training_name] = _parse_column(cells, name, schema.columns[training_name], source, notices)
        except DataError as error:  # `drop` is no fix here, since the model needs every column
            problems += [replace(problem, fix={}) if "drop" in problem.fix else problem for problem in error.problems]
    if problems:
        raise BcbenchError(format_options(problems, source.model_dump()))
    incomplete_names = [f'"{name}"' for name, values in columns.items() if not is_not_missing(values).all()]
    if incomplete_names:
        notices.append(
            f"missing values are imputed from the training rows, in {format_truncated_list(incomplete_names, 8)}."
        )
    sample_ids = _read_sample_ids(schema, cells, source)
    group_column = source.group.column if isinstance(source.group, GroupPattern) else source.group
    meta = {}
    if group_column and cells.find_name(group_column):
        meta[group_column] = cells.get_text(group_column)
    return Dataset(sample_ids, np.full(len(cells), ""), columns=columns, meta=meta, notices=tuple(notices))


def _read_sample_ids(schema: InputSchema, cells: Cells, source: TableSource) -> Array:
    """Return each row's value in the id column, or its 1-based row number if it has no id."""
    row_numbers = np.arange(1, len(cells) + 1).astype(str)
    id_column = None
    if source.id:
        id_column = cells.resolve_name(source.id)
    elif schema.id_column:
        id_column = cells.find_name(schema.id_column)
    if not id_column:
        return row_numbers
    ids = cells.get_text(id_column)
    return np.where(ids == "", np.strings.add("row ", row_numbers), ids)


def _match_columns(schema: InputSchema, cells: Cells) -> dict[str, str]:
    """Return the name in `cells` of each training column. A column that is named "3" need not be the third."""
    named_cells = replace(cells, names_by_number={})
    matches = {}
    for training_name in schema.columns:
        name = named_cells.find_name(training_name)
        if name is not None:
            matches[training_name] = name
    missing_names = [name for name in schema.columns if name not in matches]
    if not missing_names:
        return matches
    hint = suggest_option(missing_names[0], [name for name in cells.names if name not in matches.values()])
    quoted_names = format_truncated_list((f'"{name}"' for name in missing_names), 30)
    fix = "Add or rename it." if len(missing_names) == 1 else "Add or rename them."
    if hint.startswith("Did"):
        fix = f"{hint} {fix}"
    raise BcbenchError(
        f"{cells.source_name}: the model needs {format_count(len(missing_names), 'more column')}: {quoted_names}. {fix}"
    )


def _parse_column(
    cells: Cells, name: str, training_column: TrainingColumn, source: TableSource, notices: list[str]
) -> Array:
    options = replace(source.get_parse_options(cells, name), training_format=training_column.format)
    if training_column.kind == "categories":
        unique_values, indices = np.unique(parse_categories(cells, name, options).values, return_inverse=True)
        texts = match_categories(name, unique_values.tolist(), training_column.categories)
        unseen_values = [f'"{text}"' for text in texts if text and text not in training_column.categories]
        if unseen_values:
            notices.append(
                f'column "{name}": the training data has no category {format_truncated_list(unseen_values)}.'
            )
        return np.array(texts, str)[indices]
    if training_column.kind == "dates":  # no range check: new samples are usually later than the training ones
        return parse_date_column(cells, name, options).values
    column = parse_numbers(cells, name, options)
    values = _convert_units(cells, name, column, training_column.format)
    remarks = [column.remark, _describe_outliers(cells, values, training_column.format)]
    if column.format.unit not in ("", "%", training_column.format.unit):
        remarks.append(f"its unit, {column.format.unit}, is assumed to be that of the training data, which has no unit")
    notices += [f'column "{name}": {remark}.' for remark in remarks if remark]
    return values


def _convert_units(cells: Cells, name: str, column: ParsedColumn, training_format: ColumnFormat) -> Array:
    """Return the values on the training scale. Percentages and proportions are converted, and other units refused."""
    unit = column.format.unit
    values = column.values
    training_unit = training_format.unit
    training_range = training_format.value_range
    if unit and training_unit and unit != training_unit:
        cause = f'column "{name}" is in {unit}, but the model was trained on {training_unit}'
        raise DataError(Problem(f"{cells.source_name}: {cause}. Convert it."))
    if unit == "%" and not training_unit:
        # Format 1 records no range, and its models read a workbook's percentages as proportions.
        expects_proportions = bool(cells.sheet) if training_range is None else training_range[1] <= 1
        return values / 100 if expects_proportions else values
    known_values = values[is_not_missing(values)]
    may_be_proportions = (known_values <= 1).all() and (known_values % 1 > 0).any()
    if training_unit == "%" and not unit and may_be_proportions and training_range and training_range[1] > 1:
        cause = f'column "{name}" may hold proportions, but the model was trained on percentages'
        raise DataError(Problem(f"{cells.source_name}: {cause}. Write them with a % sign, as in 45%."))
    return values


def _describe_outliers(cells: Cells, values: Array, training_format: ColumnFormat) -> str:
    """Return a remark on the values that are far outside the training range, or "" if there are none.

    A value is an outlier if its distance from the range exceeds `width`, or if it is below `minimum / 3` where
    `minimum > width / 20`. If over half of the values are outside the range, each of those is an outlier.
    """
    if training_format.value_range is None:
        return ""
    minimum, maximum = training_format.value_range
    width = maximum - minimum
    lower_limit = max(minimum - width, minimum / 3 if minimum > width / 20 else -np.inf)
    rows = np.flatnonzero((values < lower_limit) | (values > maximum + width))
    known_values = values[is_not_missing(values)]
    if (
        len(known_values) >= _MIN_SHIFTED_ROW_COUNT
        and np.mean((known_values < minimum) | (known_values > maximum)) > 0.5
    ):
        rows = np.flatnonzero((values < minimum) | (values > maximum))
    if not len(rows):
        return ""
    return (
        f"{format_count(len(rows), 'value')} far outside the training range of {minimum:g} to {maximum:g}, such as "
        f"{values[rows[0]]:g} in row {cells.line_numbers[rows[0]]}; check its unit, and any missing-value codes"
    )
