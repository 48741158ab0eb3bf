"""Labelled samples, with the groups and duplicates that a split must keep together."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bcbench.core.arrays import Array, Arrays, encode_values, factorize
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.settings import match_case_insensitive

Modality = Literal["table", "images"]


@dataclass(frozen=True)
class ColumnFormat:
    """How a table's column was written. New data for a model is parsed by the same rules.

    Attributes:
        unit: The unit that followed its numbers, such as "mm" or "%".
        decimal: Its decimal mark, if any value had one.
        day_first: Whether its dates had the day before the month, or None if their format has no such order.
        value_range: The minimum and maximum of its training values. Only an exported model records these.
    """

    unit: str = ""
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    value_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Dataset:
    """The samples that `Source.read` returns. Only `samples` and `labels` are required.

    Every array has the shape (sample_count,). Strings have NumPy's fixed-width `str_` type, and keep the spelling of
    the input. A table sets `columns`. For images, `image_dataset` sets `files` and `digests`.

    Attributes:
        samples: The id of each sample, as a string.
        labels: The class name of each sample.
        classes: The class names, in the order of the probability columns. Of two, the second is the positive class.
            If a source leaves this empty, it is derived from `labels`.
        groups: The patient id of each sample, or None if patients are unknown.
        duplicate_ids: Integers that are equal for samples with identical content, which stay on one side of a split.
            None if there are no duplicates.
        columns: A table's features by name, as in `Table.columns`.
        dates: The names in `columns` that were parsed from dates. Their values are in days.
        meta: The columns that are not features, such as magnification. `slide`, `x` and `y` locate a patch.
        files: The path of each image, or None for a table.
        digests: A hexadecimal hash of each image file's bytes.
        pixel_hashes: Integers that are equal for images with the same pixels in any orientation. None until the
            images have been decoded.
        full_size: The sample count of the complete published dataset, so that a report can say that it used a subset.
        notices: One message for each decision that was made automatically while reading.
        exclusions: The number of samples that were excluded for each reason, in the order of exclusion.
        group_column: The column that `groups` came from, if any.
        patient_columns: The columns that look like patient ids, but whose values `groups` does not keep together.
        label_column: The key of `meta` that holds the labels, if any.
        formats: The format of each of `columns`, if it was parsed from a file.
    """

    samples: Array
    labels: Array
    classes: tuple[str, ...] = ()
    groups: Array | None = None
    duplicate_ids: Array | None = None
    columns: Arrays = field(default_factory=dict)
    dates: frozenset[str] = frozenset()
    meta: Arrays = field(default_factory=dict)
    files: Array | None = None
    digests: Array | None = None
    pixel_hashes: Array | None = None
    full_size: int | None = None
    notices: tuple[str, ...] = ()
    exclusions: dict[str, int] = field(default_factory=dict)
    group_column: str | None = None
    patient_columns: tuple[str, ...] = ()
    label_column: str | None = None
    formats: dict[str, ColumnFormat] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def modality(self) -> Modality:
        return "table" if self.files is None else "images"

    @cached_property
    def y(self) -> Array:
        """The index in `classes` of each sample's label."""
        distinct_labels, label_indices = encode_values(self.labels)
        return np.array([self.classes.index(label) for label in distinct_labels])[label_indices]

    @cached_property
    def split_group_ids(self) -> Array:
        """An integer per sample, equal for samples that a split must keep together.

        These are the groups, merged wherever two of them contain duplicates of one sample.
        """
        partitions = [factorize(ids) for ids in (self.groups, self.duplicate_ids) if ids is not None]
        if not partitions:
            return np.arange(len(self))
        if len(partitions) == 1:
            return partitions[0]
        from scipy.sparse import coo_array, csgraph

        # In this bipartite graph, each sample is an edge from its group to its set of duplicates.
        group_ids, duplicate_ids = partitions
        sample_count = len(self)
        edges = (group_ids, duplicate_ids + sample_count)
        graph = coo_array((np.ones(sample_count), edges), shape=(2 * sample_count, 2 * sample_count))
        _, component_ids = csgraph.connected_components(graph, directed=False)
        return factorize(component_ids[group_ids])

    @property
    def has_coordinates(self) -> bool:
        return self._parse_positions() is not None

    @property
    def coordinates(self) -> Array:
        """Each patch's slide index, x and y, of shape (sample_count, 3). An unknown x or y is NaN."""
        slides = np.zeros(len(self)) if self.groups is None else self.groups
        if self.label_column != "slide":
            slides = self.meta.get("slide", slides)
        positions = self._parse_positions()
        if positions is None:
            positions = np.full((len(self), 2), np.nan)
        return np.column_stack([factorize(slides), positions])

    def _parse_positions(self) -> Array | None:
        """Return the `x` and `y` of `meta`, of shape (sample_count, 2), or None if they are absent or not numeric."""
        # With a label named `x` or `y` as a coordinate, a patch's neighbours would be those of its own class.
        if self.label_column in ("x", "y") or not {"x", "y"} <= self.meta.keys():
            return None
        columns = [self.meta[axis] for axis in "xy"]
        columns = [np.where(values == "", "nan", values) if values.dtype.kind == "U" else values for values in columns]
        try:
            return np.column_stack([values.astype(float) for values in columns])
        except ValueError:
            return None

    def resolve_column_name(self, reference: str) -> str:
        """Return the key of `columns` or `meta` that matches `reference` in any letter case, or raise BcbenchError."""
        column_names = [*self.meta, *self.columns]
        name: str = match_case_insensitive(reference, column_names)
        if name not in column_names:
            raise BcbenchError(f'there is no column "{reference}". {suggest_option(reference, column_names)}')
        return name

    def get_column_text(self, column: str) -> Array:
        """Return a feature or `meta` column as strings, with "" for a missing value."""
        values = (self.columns | self.meta)[self.resolve_column_name(column)]
        if values.dtype.kind != "f":
            return values.astype(str)
        distinct_values, inverse = np.unique(values, return_inverse=True)
        return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in distinct_values])[inverse]

    def move_feature_to_meta(self, column: str) -> Dataset:
        """Return a copy with `column` moved from the features to `meta`."""
        name = self.resolve_column_name(column)
        columns = {other_name: values for other_name, values in self.columns.items() if other_name != name}
        return replace(self, columns=columns, meta=self.meta | {name: self.get_column_text(name)})

    def take_rows(self, rows: Array) -> Dataset:
        """Return a copy with only the samples at `rows`, an integer array or a boolean mask. `classes` is unchanged."""
        changes: dict[str, Any] = {}
        for name in ("samples", "labels", "groups", "duplicate_ids", "files", "digests", "pixel_hashes"):
            values = getattr(self, name)
            changes[name] = None if values is None else values[rows]
        for name in ("columns", "meta"):
            changes[name] = {column: values[rows] for column, values in getattr(self, name).items()}
        return replace(self, **changes)

    def with_notice(self, notice: str) -> Dataset:
        """Return a copy with `notice` appended to `notices`."""
        return replace(self, notices=(*self.notices, notice))
