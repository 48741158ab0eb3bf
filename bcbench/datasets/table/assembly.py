"""Builds a dataset from a table: parses each column, profiles it, assigns its role, and applies the spec's settings."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array, Arrays, encode_values, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.source import GroupPattern
from bcbench.datasets.column_names import is_patient_name
from bcbench.datasets.duplicates import link_duplicate_rows
from bcbench.datasets.missing import MISSING_WORDS, find_table_missing_codes
from bcbench.datasets.normalization import BLANK_CATEGORY, convert_to_numpy, is_not_missing, normalize_value
from bcbench.datasets.patients.groups import build_groups, is_grouping_disabled
from bcbench.datasets.patients.selection import IdColumn, select_grouping
from bcbench.datasets.positive import format_code_column_name
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.profile import ColumnProfile
from bcbench.datasets.roles import Assignment, Role, assign_role
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.columns import ParsedColumn, parse_categories, parse_column, parse_numbers
from bcbench.datasets.table.labels import check_numeric_label, get_class_codes, read_labels
from bcbench.datasets.table.parsing.grid import concatenate_columns, convert_to_text
from bcbench.datasets.table.records import find_split_records, merge_rows
from bcbench.datasets.table.settings import TableSettings

_MAX_ID_LENGTH = 255


@dataclass(frozen=True)
class AssembledTable:
    """A dataset, and the id and group columns that were chosen for it.

    Attributes:
        dataset: Valid only if there are no `problems`.
        id_name: The column that names the rows, if any.
        identifiers: The evidence for each column that is an id.
    """

    dataset: Dataset
    id_name: str | None
    grouping: GroupPattern | None
    identifiers: dict[str, Assignment]
    problems: list[Problem]


@dataclass
class _PartitionedColumns:
    features: dict[str, ParsedColumn] = field(default_factory=dict)
    meta: Arrays = field(default_factory=dict)
    identifiers: dict[str, Assignment] = field(default_factory=dict)
    names_by_remark: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def assemble_table(cells: Cells, source: TableSettings) -> AssembledTable:
    """Return the dataset that `cells` holds under the settings of `source`, with every problem in its values."""
    label_name = cells.resolve_name(source.label)
    if source.merge_rows is not None:
        cells = merge_rows(cells, cells.resolve_name(source.merge_rows), label_name)
    id_name, grouping = _resolve_id_and_group(cells, source, label_name)
    group_name = None if grouping is None else grouping.column
    reserved_names = {label_name, id_name, group_name}
    used_names = _list_used_columns(cells, source, label_name, reserved_names)

    labels, notices, exclusions = read_labels(cells, label_name, source.list_missing_words(cells, label_name), source)
    has_label = labels != ""
    problems = find_split_records(cells, has_label, used_names)
    rows = np.flatnonzero(has_label)
    if len(rows) < len(cells):
        cells = cells.take_rows(rows)
        labels = labels[rows]
    classes, y = encode_values(labels)
    problems += check_numeric_label(cells, label_name, classes.tolist(), y, source)
    label_columns = {label_name: labels}
    class_codes = get_class_codes(cells, label_name, classes.tolist())
    if class_codes is not None:
        label_columns[format_code_column_name(label_name)] = np.array(class_codes)[y]

    columns = _partition_columns(cells, source, y, used_names, reserved_names)
    features = {name: column.values for name, column in columns.features.items()}
    problems += [problem for column in columns.features.values() for problem in column.problems]
    problems += _find_missing_code_problems(cells, source, columns.features, labels)
    notices += [f"{_format_columns(names)}: {remark}." for remark, names in columns.names_by_remark.items()]
    incomplete_names = [name for name, values in features.items() if not is_not_missing(values).all()]
    if incomplete_names:
        notices.append(
            f"{_format_columns(incomplete_names)}: missing values are imputed from each fold's training rows."
        )

    ids = _read_id_columns(cells, columns, [id_name, group_name])
    identifiers = columns.identifiers
    if id_name is None:
        unique_names = [name for name in identifiers if name in ids and _is_unique(ids[name])]
        id_name = min(unique_names, key=lambda name: identifiers[name].role is Role.OTHER_ID, default=None)
    else:
        role = Role.PATIENT_ID if is_patient_name(id_name) else Role.RECORD_ID
        identifiers = {id_name: Assignment(role, "the id", is_named=True)} | identifiers
    groups = None
    if not is_grouping_disabled(source.group):
        try:
            grouping = _complete_grouping(grouping, id_name) or select_grouping(_list_id_columns(identifiers, ids), y)
            if grouping is not None:
                name = str(grouping.column)
                requires_ids = is_patient_name(name) or normalize_value(name) == "id"
                groups, group_notices = build_groups(ids[name], grouping, rows + 1, "row", requires_ids)
                notices += group_notices
        except DataError as error:
            problems += error.problems

    if id_name is not None and not _is_unique(ids[id_name]):
        id_name = None
    dataset = Dataset(
        samples=convert_to_numpy(pa.array(rows + 1).cast(pa.string())) if id_name is None else ids[id_name],
        labels=labels,
        groups=groups,
        columns=features,
        dates=frozenset(name for name, column in columns.features.items() if column.kind == "dates"),
        formats={name: column.format for name, column in columns.features.items()},
        meta={name: values for name, values in (columns.meta | ids | label_columns).items() if name not in features},
        notices=(*cells.notices, *notices),
        exclusions=exclusions,
        label_column=label_name,
        group_column=None if groups is None or grouping is None else grouping.column,
    )
    return AssembledTable(link_duplicate_rows(dataset), id_name, grouping, identifiers, problems)


def profile_column(cells: Cells, name: str, column: ParsedColumn) -> ColumnProfile:
    return ColumnProfile(
        name,
        column.values,
        is_date=column.kind == "dates",
        is_first=name == next(iter(cells.columns)),
        is_unnamed=name in cells.unnamed,
        has_parse_errors=bool(column.problems),
    )


def _resolve_id_and_group(
    cells: Cells, source: TableSettings, label_name: str
) -> tuple[str | None, GroupPattern | None]:
    id_name = None if source.id is None else cells.resolve_name(source.id)
    grouping = None
    if source.group is not None and not is_grouping_disabled(source.group):
        group = source.group if isinstance(source.group, GroupPattern) else GroupPattern(column=source.group)
        grouping = GroupPattern(column=group.column and cells.resolve_name(group.column), pattern=group.pattern)
    if label_name in (id_name, grouping and grouping.column):
        raise BcbenchError(f'column "{label_name}" is the label, so it cannot be the `id` or the `group` too.')
    return id_name, grouping


def _complete_grouping(grouping: GroupPattern | None, id_name: str | None) -> GroupPattern | None:
    """A pattern with no column applies to the row id."""
    if grouping is None or grouping.column is not None:
        return grouping
    if grouping.pattern is None:
        return None
    if id_name is None:
        raise BcbenchError("group: give the column that the pattern applies to: {column: NAME, pattern: ...}.")
    return GroupPattern(column=id_name, pattern=grouping.pattern)


def _list_used_columns(
    cells: Cells, source: TableSettings, label_name: str, reserved_names: set[str | None]
) -> list[str]:
    """Return the columns that the spec allows as features, in the order of `columns`."""
    dropped_names = set(map(cells.resolve_name, source.drop))
    if source.columns is None:
        return [name for name in cells.columns if name not in dropped_names and name not in reserved_names]
    names = dict.fromkeys(map(cells.resolve_name, source.columns))
    if label_name in names:
        raise BcbenchError(f'column "{label_name}" is the label, so it cannot be a feature. Remove it from `columns`.')
    return [name for name in names if name not in dropped_names]


def _partition_columns(
    cells: Cells, source: TableSettings, y: Array, used_names: list[str], reserved_names: set[str | None]
) -> _PartitionedColumns:
    """Divide the columns into features and others. A column in `source.columns` is always a feature."""
    numeric_names = set(map(cells.resolve_name, source.numbers))
    categorical_names = set(map(cells.resolve_name, source.categories))
    if numeric_names & categorical_names:
        raise BcbenchError(
            f"{format_truncated_list(numeric_names & categorical_names)}: in both `numbers` and `categories`. Keep one."
        )
    categorical_names |= cells.categorical - numeric_names
    used = set(used_names)
    result = _PartitionedColumns()
    for name in cells.columns:
        if name in reserved_names and name not in used:
            continue
        column = _parse_as_declared(cells, name, source, name in numeric_names, name in categorical_names)
        profile = profile_column(cells, name, column)
        assignment = Assignment(Role.FEATURE) if name in numeric_names else assign_role(profile, y)
        if assignment.role is Role.FEATURE and profile.is_unnamed and cells.has_header and profile.known_fraction < 0.5:
            assignment = Assignment(Role.UNUSABLE, "unnamed and mostly empty")
        is_listed = source.columns is not None and name in used
        if assignment.is_identifier and (not is_listed or assignment.role is Role.PATIENT_ID):
            result.identifiers[name] = assignment
        if is_listed or (name in used and assignment.role is Role.FEATURE):
            column = column if name in numeric_names else _convert_checkbox_column(column, profile)
            result.features[name] = column
            remark = column.remark or ("read as dates, in days" if column.kind == "dates" else "")
        else:
            result.meta[name] = column.values
            remark = f"not used as a feature ({assignment.reason})" if name in used else ""
        if remark:
            result.names_by_remark[remark].append(name)
    result.features = {name: result.features[name] for name in used_names if name in result.features}
    return result


def _parse_as_declared(
    cells: Cells, name: str, source: TableSettings, is_numeric: bool, is_categorical: bool
) -> ParsedColumn:
    options = source.get_parse_options(cells, name)
    if is_categorical:
        return parse_categories(cells, name, options)
    if not is_numeric:
        return parse_column(cells, name, options)
    try:
        return parse_numbers(cells, name, options)
    except DataError as error:
        return replace(parse_categories(cells, name, options), problems=error.problems)


def _convert_checkbox_column(column: ParsedColumn, profile: ColumnProfile) -> ParsedColumn:
    """If a column has one value and empty cells, make empty a category, since imputation would make it constant."""
    if column.kind == "dates" or not 0 < profile.known_fraction < 1:
        return column
    first_value = column.values[profile.is_known.argmax()]
    if (profile.is_numeric and first_value != 1) or (profile.known_values != first_value).any():
        return column
    values = np.where(profile.is_known, "1" if profile.is_numeric else first_value, BLANK_CATEGORY)
    return ParsedColumn(values, "categories", remark="one mark or blank, read as yes or no", problems=column.problems)


def _find_missing_code_problems(
    cells: Cells, source: TableSettings, features: dict[str, ParsedColumn], labels: Array
) -> list[Problem]:
    declared_names = set(map(cells.resolve_name, source.numbers))
    numeric = {name: column.values for name, column in features.items() if column.kind == "numbers"}
    codes_by_name = find_table_missing_codes(
        {name: values for name, values in numeric.items() if name not in declared_names}
    )
    # A code that is a valid value in another column must be declared for its own column only.
    is_valid_elsewhere = {
        code: (labels == f"{code:.15g}").any()
        or any(
            code not in codes_by_name.get(name, ())
            and (column.values == (code if name in numeric else f"{code:.15g}")).any()
            for name, column in features.items()
            if column.kind != "dates"
        )
        for code in {code for column_codes in codes_by_name.values() for code in column_codes}
    }
    problems = []
    for name, column_codes in codes_by_name.items():
        values = numeric[name]
        is_code = np.isin(values, column_codes)
        numbers = [int(code) if code.is_integer() else code for code in column_codes]
        location = cells.format_location(int(is_code.argmax()), name)
        message = (
            f"{location}: {format_truncated_list(numbers)} looks like a code for missing. "
            f"It is in {is_code.sum():,} of {len(values):,} rows, and the other values range from "
            f"{np.nanmin(values[~is_code]):g} to {np.nanmax(values[~is_code]):g}."
        )
        is_local = any(is_valid_elsewhere[code] for code in column_codes)
        fix = {"missing": [{name: numbers}] if is_local else numbers}
        problems.append(Problem(message, fix, {"numbers": [name]}, is_safe=True))
    return problems


def _read_id_columns(cells: Cells, columns: _PartitionedColumns, declared_names: list[str | None]) -> Arrays:
    """Return ids as they are written, with "" for missing. Text columns with the role `OTHER_ID` are omitted."""
    names = [
        name
        for name, assignment in columns.identifiers.items()
        if assignment.role is not Role.OTHER_ID or columns.meta[name].dtype.kind == "f"
    ]
    ids = {}
    for name in dict.fromkeys([*names, *filter(None, declared_names)]):
        if pa.types.is_integer(cells.columns[name].type):
            ids[name] = convert_to_numpy(concatenate_columns([convert_to_text(cells.columns[name])]))
            continue
        values, indices = cells.encode_column(name)
        is_missing = pc.is_in(pc.utf8_lower(values), pa.array(sorted(MISSING_WORDS)))
        values = pc.utf8_slice_codeunits(pc.if_else(is_missing, "", values), 0, _MAX_ID_LENGTH)
        ids[name] = convert_to_numpy(values)[indices]
    return ids


def _list_id_columns(identifiers: dict[str, Assignment], ids: Arrays) -> list[IdColumn]:
    return [IdColumn(name, ids[name], item) for name, item in identifiers.items() if item.role is not Role.OTHER_ID]


def _is_unique(ids: Array) -> bool:
    return bool((ids != "").all() and factorize(ids).max() + 1 == len(ids))


def _format_columns(names: list[str]) -> str:
    return ("column " if len(names) == 1 else "columns ") + format_truncated_list((f'"{name}"' for name in names), 8)
