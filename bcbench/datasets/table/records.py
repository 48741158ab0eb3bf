"""Tables that spread one record over several rows, as REDCap's exports of repeating forms do."""

from dataclasses import replace

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.errors import BcbenchError
from bcbench.datasets.column_names import NameHint, classify_name
from bcbench.datasets.normalization import format_count
from bcbench.datasets.patients.groups import encode_groups
from bcbench.datasets.problems import Problem
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.parsing.grid import mask_non_empty


def find_split_records(cells: Cells, has_label: Array, used_names: list[str]) -> list[Problem]:
    """Return a problem if some of `used_names` are filled in only on unlabelled rows of records that have a label."""
    id_name = next((name for name in cells.names if classify_name(name) in (NameHint.PATIENT, NameHint.ID)), None)
    if id_name is None or has_label.all():
        return []
    record_codes = encode_groups(cells.get_text(id_name))
    is_continuation = ~has_label & np.isin(record_codes, record_codes[has_label])
    if not is_continuation.any():
        return []
    masks = {name: mask_non_empty(cells.columns[name]) for name in used_names}
    lost_names = [name for name, mask in masks.items() if mask[is_continuation].any() and not mask[has_label].any()]
    if not lost_names:
        return []
    message = (
        f'{cells.source_name}: {format_count(len(lost_names), "column")}, such as "{lost_names[-1]}", are filled in '
        f'only on rows without a label, which continue the row with the same "{id_name}". Merge those rows, or the '
        "columns are lost."
    )
    return [Problem(message, {"merge_rows": id_name}, is_safe=True)]


def merge_rows(cells: Cells, id_name: str, label_name: str) -> Cells:
    """Return one row for each value of column `id_name`, with the first value that is not empty in each column."""
    record_codes = encode_groups(cells.get_text(id_name))
    first_rows = np.unique(record_codes, return_index=True)[1]
    columns = {}
    conflicting_names = []
    for name, column in cells.columns.items():
        filled_rows = np.flatnonzero(mask_non_empty(column))
        records, first_indices = np.unique(record_codes[filled_rows], return_index=True)
        rows = first_rows.copy()
        rows[records] = filled_rows[first_indices]
        columns[name] = column.take(rows)
        value_codes = factorize(cells.encode_column(name)[1])
        conflicting_rows = filled_rows[value_codes[filled_rows] != value_codes[rows[record_codes[filled_rows]]]]
        if len(conflicting_rows) and name == label_name:
            location = cells.format_location(conflicting_rows[0], name)
            raise BcbenchError(f"{location}: this record has another label above. Keep one, or remove `merge_rows`.")
        if len(conflicting_rows):
            conflicting_names.append(name)
    notice = f'merged {len(cells):,} rows into {len(first_rows):,}, by column "{id_name}"'
    if conflicting_names:
        notice += (
            f"; a record has several values in {format_count(len(conflicting_names), 'column')}, and keeps its first"
        )
    line_numbers = cells.line_numbers[first_rows]
    return replace(cells, columns=columns, line_numbers=line_numbers, notices=(*cells.notices, f"{notice}."))
