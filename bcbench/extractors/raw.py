"""A table's columns, encoded as numbers."""

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays, Table
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Extractor, Features
from bcbench.core.settings import Name, OneOrMany, match_case_insensitive
from bcbench.core.training import Training


class Raw(Extractor):
    """A table's columns, imputed and encoded on the training rows.

    A missing number is replaced by the median, and a missing category by the most frequent one. A column of two
    categories becomes one 0/1 feature, and a column of three or more is one-hot encoded. A category that is rare or
    unseen in training is encoded as all zeros.
    """

    reads = "table"

    columns: OneOrMany[Name] | None = Field(
        None, min_length=1, description="The columns to use. Default: all features."
    )
    max_categories: int = Field(32, ge=2, description="Encode only this many of a column's most frequent categories.")

    def list_used_columns(self, dataset: Dataset) -> list[str]:
        return [match_case_insensitive(name, dataset.columns) for name in self.columns or dataset.columns]

    def check_data(self, dataset: Dataset) -> None:
        if not dataset.columns:
            reasons = " ".join(notice for notice in dataset.notices if "not used as a feature" in notice)
            raise BcbenchError(
                f"no column is left as a feature. {reasons} List the features in the dataset's `columns`."
            )
        for raw_name in self.columns or []:
            name = dataset.resolve_column_name(raw_name)
            if name not in dataset.columns:
                raise BcbenchError(
                    f'column "{name}" is not a feature of the dataset: it is the label, an identifier, constant or '
                    "dropped. Remove it from this extractor's `columns`, or add it to the dataset's `columns`."
                )

    def fit(self, training: Training) -> Arrays:
        """Return each column's name, median and number of features (`widths`), and any `categories_{index}`."""
        columns: Arrays = training.x.columns
        if self.columns:
            names = list(dict.fromkeys(match_case_insensitive(name, columns) for name in self.columns))
        else:
            names = list(columns)
        medians = np.zeros(len(names))
        feature_counts = np.ones(len(names), int)
        state = {"names": np.array(names), "medians": medians, "widths": feature_counts}
        for index, name in enumerate(names):
            values = columns[name]
            if values.dtype.kind == "f":
                observed = values[~np.isnan(values)]
                medians[index] = np.median(observed) if len(observed) else 0
            else:
                categories = _find_most_frequent_categories(values, self.max_categories)
                state[f"categories_{index}"] = categories
                # With two categories or fewer, the most frequent one is the reference level, and has no feature.
                feature_counts[index] = len(categories) if len(categories) > 2 else max(len(categories) - 1, 0)
        return state

    def apply(self, state: Arrays, x: Table) -> Features:
        feature_counts = state["widths"]
        # If every column is a constant category, return one column of zeros, since a model needs at least one feature.
        features = np.zeros((len(x), max(feature_counts.sum(), 1)))
        for index, (name, end) in enumerate(zip(state["names"].tolist(), np.cumsum(feature_counts), strict=True)):
            values = x.columns[name]
            feature_count = feature_counts[index]
            categories = state.get(f"categories_{index}")
            if categories is None:
                features[:, end - 1] = np.where(np.isnan(values), state["medians"][index], values)
            elif feature_count:
                values = np.where(values == "", categories[0], values)
                features[:, end - feature_count : end] = values[:, None] == categories[-feature_count:]
        return Features(features)

    def estimate_feature_count(self, input_count: int) -> int:
        return len(self.columns) if self.columns else input_count


def _find_most_frequent_categories(values: Array, max_count: int) -> Array:
    """Sort by descending frequency. Ties are broken by first appearance, so that renaming a category has no effect."""
    categories, first_indices, counts = np.unique(values[values != ""], return_index=True, return_counts=True)
    return categories[np.lexsort((first_indices, -counts))[:max_count]]
