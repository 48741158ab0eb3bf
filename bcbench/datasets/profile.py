"""The lazily computed statistics of one column, from which its role is assigned."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.datasets.column_names import NameHint, classify_name
from bcbench.datasets.normalization import is_not_missing, sample_evenly

TCGA_PATIENT = r"(?i)TCGA[-._]\w\w[-._]\w{4}"
MAX_ROWS_PER_PATIENT = 12
"""The maximum mean group size at which size alone is evidence that the groups are patients."""
NEARLY_ALL_FRACTION = 0.9
"""The proportion of a column's values from which a property counts as that of the whole column."""
MOSTLY_DISTINCT_FRACTION = 0.75
"""The `distinct_fraction` above which a column may identify rows, although some of its values repeat."""
_MIN_SMALL_GROUP_COUNT = 20
_PRESCREEN_ROW_COUNT = 100
_SAMPLE_ROW_COUNT = 1000
_NUMBER_PAIR = re.compile(
    r"[1-9]\d{1,2} ?/ ?[1-9]\d{1,2}|\d{1,3}([.,]\d+)?( ?[x\u00d7] ?\d{1,3}([.,]\d+)?){1,2}( ?[cm]m)?"
)


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """A parsed column, and what its values and its name show.

    Attributes:
        values: Numbers with NaN for missing, or text with "".
        is_first: Whether this is the table's first column, where ids usually are.
        is_unnamed: Whether the file gives the column no name.
        has_parse_errors: Whether `values` is the text of a column that is mostly numbers or dates.
    """

    name: str
    values: Array
    is_date: bool = False
    is_first: bool = False
    is_unnamed: bool = False
    has_parse_errors: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind == "f"

    @cached_property
    def name_hint(self) -> NameHint | None:
        return classify_name(self.name)

    @cached_property
    def is_known(self) -> Array:
        return is_not_missing(self.values)

    @cached_property
    def known_count(self) -> int:
        return int(np.count_nonzero(self.is_known))

    @property
    def known_fraction(self) -> float:
        return self.known_count / len(self.values)

    @cached_property
    def known_values(self) -> Array:
        return self.values if self.known_count == len(self.values) else self.values[self.is_known]

    @cached_property
    def value_codes(self) -> Array:
        """An integer for each of `known_values`, equal for equal values."""
        return factorize(self.known_values)

    @cached_property
    def distinct_count(self) -> int:
        return int(self.value_codes.max(initial=-1)) + 1

    @property
    def distinct_fraction(self) -> float:
        return self.distinct_count / max(self.known_count, 1)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the values are text or integers, as ids are. This excludes the radiomics feature named Id."""
        if self.is_date:
            return False
        if not self.is_numeric:
            return True
        return not any(
            (values > np.floor(values)).any() for values in (self.values[:_PRESCREEN_ROW_COUNT], self.values)
        )

    @cached_property
    def is_alphanumeric_code(self) -> bool:
        """Whether text that failed to parse as numbers is like 1041 and 1042b, and not numbers with a few errors."""
        texts = self.known_values
        return bool(np.strings.isalnum(texts).all() and np.strings.isdecimal(texts).mean() < NEARLY_ALL_FRACTION)

    @cached_property
    def has_number_pairs(self) -> bool:
        """Whether the cells hold several measurements, such as 120/80 or 12 x 8."""
        texts = [] if self.is_numeric else self.known_values[:_PRESCREEN_ROW_COUNT].tolist()
        return sum(bool(_NUMBER_PAIR.fullmatch(text)) for text in texts) > NEARLY_ALL_FRACTION * len(texts)

    @cached_property
    def has_tcga_barcodes(self) -> bool:
        if self.is_numeric:
            return False
        texts = sample_evenly(self.known_values, _PRESCREEN_ROW_COUNT).tolist()
        return 2 * sum(bool(re.match(TCGA_PATIENT, text)) for text in texts) > len(texts)

    @cached_property
    def has_many_small_groups(self) -> bool:
        """Whether the values divide the rows as patients do, and not into a few large groups as hospitals do."""
        sample = sample_evenly(self.values, _SAMPLE_ROW_COUNT)
        sample = sample[is_not_missing(sample)]
        if len(set(sample.tolist())) * MAX_ROWS_PER_PATIENT < len(sample):  # avoids encoding a long, coarse column
            return False
        if self.distinct_count < _MIN_SMALL_GROUP_COUNT:
            return False
        group_sizes = np.bincount(self.value_codes)
        max_mean_size = min(MAX_ROWS_PER_PATIENT, self.distinct_count / 5)
        return bool(group_sizes.mean() <= max_mean_size and group_sizes.max() <= self.known_count / 5)

    @cached_property
    def is_row_counter(self) -> bool:
        """Whether the values count up or down, perhaps restarting in each class, shuffled, or with rows removed."""
        if not self.is_numeric or self.known_fraction <= NEARLY_ALL_FRACTION:
            return False
        steps = np.diff(self.known_values)
        if max((steps == 1).mean(), (steps == -1).mean()) >= NEARLY_ALL_FRACTION:
            return True
        if self.distinct_count < self.known_count:
            return False
        max_range = 2 * self.distinct_count if self.distinct_count >= 30 else self.distinct_count
        return bool(np.ptp(self.known_values) < max_range or (self.is_first and (steps > 0).all()))

    @cached_property
    def is_long_number(self) -> bool:
        """Whether the values are distinct numbers of one length, nine or more digits, like telephone numbers."""
        if not self.is_numeric or self.known_values.min() < 1e8:
            return False
        return bool(np.ptp(np.floor(np.log10(self.known_values))) == 0 and self.distinct_fraction > NEARLY_ALL_FRACTION)

    def has_one_label_per_value(self, y: Array) -> bool:
        """Return whether many values repeat, and all rows with the same value have the same class index in `y`."""
        class_count = y.max() + 1
        if self.distinct_count < max(20, 3 * class_count) or self.distinct_fraction > MOSTLY_DISTINCT_FRACTION:
            return False
        return len(np.unique(self.value_codes * class_count + y[self.is_known])) == self.distinct_count
