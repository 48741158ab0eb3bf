"""Parses numbers with any decimal mark, thousands separator, unit or detection limit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.errors import format_truncated_list
from bcbench.datasets.problems import DataError
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.parsing.grid import ArrowColumn, is_text, match_pattern
from bcbench.datasets.table.text_column import ParseOptions, TextColumn

# With either decimal mark, the other may separate thousands.
_WITH_POINT = r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
_WITH_COMMA = r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?$"
_INFINITE = r"(?i)^[-+]?(inf|infinity|∞)$"
_PARTS = (
    r"^(?P<bound>[<>]=?|[≤≥]|) ?(?P<currency>[$€£]?) ?(?P<number>[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)"
    r"(?P<unit> ?[%$€£°\pL][\pL/23]*|)$"
)
_SYMBOLS = ("%", "$", "€", "£")
_UNIT_SYNONYMS = {"year": "years", "yr": "years", "yrs": "years", "y": "years", "month": "months", "day": "days"}
MAX_CODE_COUNT = 10
"""Up to this many distinct numbers may be category codes, in a column that also has values such as "3a" or ">4"."""
_COMMON_MISSING_WORDS = ("", "?", "NA", "N/A")
_NULL = pa.scalar(None, pa.string())
_PRESCREEN_ROW_COUNT = 20
_MIN_UNIT_FRACTION = 0.1
_MIN_SCALE_RATIO = 2


@dataclass(frozen=True)
class NumberParts:
    """The distinct values of a column, split into their parts. Each attribute has one entry for each value.

    Attributes:
        numbers: The number as text, or the whole value if it has no such parts.
        units: The unit or currency in lower case, or "".
        is_bound: Whether the value is a detection limit, such as "<0.5".
    """

    numbers: pa.Array
    units: Array
    is_numeric: Array
    is_bound: Array


@dataclass(frozen=True)
class ParsedNumbers:
    """A column of numbers.

    Attributes:
        values: float64, with NaN for missing.
        decimal: The decimal mark in use, if any.
        bound_count: The number of rows with a detection limit.
        bare_count: The number of rows that are not zero and lack the `unit` that other rows have.
    """

    values: Array
    unit: str = ""
    decimal: Literal[".", ","] | None = None
    bound_count: int = 0
    bare_count: int = 0


def parse_plain_numbers(cells: Cells, name: str, options: ParseOptions) -> ParsedNumbers | None:
    """The fast path, for typed numbers and for text that Arrow can cast. Return None for any other column."""
    column = cells.columns[name]
    mark = None
    if is_text(column):
        mark = "." if name in cells.decimal_point_columns else options.decimal or cells.decimal_marks
        missing_words = pc.SetLookupOptions(pa.array([*_COMMON_MISSING_WORDS, *options.missing]))
        # A failed cast is slow, since Arrow formats a message for each invalid value.
        is_long = len(column) > 10 * _PRESCREEN_ROW_COUNT
        if is_long and _cast_text(column[:_PRESCREEN_ROW_COUNT], mark, missing_words) is None:
            return None
        column = _cast_text(column, mark, missing_words)
    if column is None or pa.types.is_temporal(column.type):
        return None
    if pa.types.is_float32(column.type):  # 0.1 must not become 0.10000000149, or it would not equal a filter's 0.1
        column = column.cast(pa.string())
    values = np.asarray(column.cast(pa.float64(), safe=False))
    if options.missing:
        words = pa.array(options.missing)
        missing_codes = words.filter(match_pattern(words, r"^-?\d+(\.\d+)?$")).cast(pa.float64())
        values = np.where(np.isin(values, missing_codes), np.nan, values)
    return ParsedNumbers(values, decimal="." if mark == "." else "," if mark == "," else None)


def split_numbers(column: TextColumn, must_be_numeric: bool = False) -> NumberParts:
    """Separate each value's number from its unit and bound. With `must_be_numeric`, none is a category code."""
    texts = pc.replace_substring(pc.utf8_normalize(column.values, "NFKC"), "\u2212", "-")
    texts = pc.replace_substring_regex(texts, r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$", r"-\1\2")  # accounting negatives
    has_spaced_thousands = pc.match_substring_regex(texts, r"^[-+]?\d{1,3}([ '\x{2019}]\d{3})+([.,]\d*)?$")
    texts = pc.if_else(has_spaced_thousands, pc.replace_substring_regex(texts, r"[ '\x{2019}]", ""), texts)
    parts = pc.extract_regex(texts, _PARTS)
    is_numeric = np.asarray(parts.is_valid()) & ~column.is_missing
    suffixes = pc.binary_join_element_wise(parts.field("currency"), parts.field("unit"), "")
    encoded_suffixes = pc.dictionary_encode(pc.if_else(pa.array(is_numeric), suffixes, ""))
    suffix_indices = encoded_suffixes.indices.to_numpy()
    distinct_suffixes = encoded_suffixes.dictionary.to_pylist()
    has_many_numbers = must_be_numeric or int(is_numeric.sum()) > MAX_CODE_COUNT
    is_only_suffix = len(np.unique(suffix_indices[is_numeric])) == 1
    is_unit = np.array([_is_unit(suffix, has_many_numbers, is_only_suffix) for suffix in distinct_suffixes])
    units = np.array([_normalize_unit(suffix) for suffix in distinct_suffixes])[suffix_indices]
    is_bound = np.asarray(pc.not_equal(parts.field("bound"), "").fill_null(False)) & is_numeric
    is_numeric &= is_unit[suffix_indices] & (has_many_numbers | ~is_bound)
    numbers = pc.if_else(pa.array(is_numeric), parts.field("number"), texts)
    return NumberParts(numbers, np.where(is_numeric, units, ""), is_numeric | match_pattern(texts, _INFINITE), is_bound)


def convert_numbers(column: TextColumn, parts: NumberParts) -> ParsedNumbers:
    """Return the column as numbers, or raise a `DataError` that names the values that prevent it."""
    is_infinite = match_pattern(parts.numbers, _INFINITE)
    texts = pc.if_else(pa.array(column.is_missing | is_infinite), "0", parts.numbers)
    has_comma = _resolve_decimal_marks(column, texts)
    from_comma = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    normalized = pc.if_else(pa.array(has_comma), from_comma, pc.replace_substring(texts, ",", ""))
    values = np.array(normalized.cast(pa.float64()))
    values[is_infinite] = np.inf
    values[column.is_missing] = np.nan
    has_fraction = match_pattern(normalized, r"\.")
    decimal: Literal[".", ","] | None = None
    if has_fraction.any():
        decimal = "," if has_comma[has_fraction].all() else "."
    unit = _resolve_unit(column, parts.units, values)
    bound_count = int(column.counts[parts.is_bound].sum())
    bare_count = int(column.counts[_mask_bare_numbers(parts, values)].sum()) if unit else 0
    return ParsedNumbers(values[column.indices], unit, decimal, bound_count, bare_count)


def check_partial_unit(column: TextColumn, parts: NumberParts, numbers: ParsedNumbers) -> None:
    """Raise if the numbers without a unit may be in another unit: few rows have the unit, or the scales differ."""
    if not numbers.bare_count:
        return
    # A laboratory prints the unit with a detection limit, which lies outside the measured values.
    has_unit = (parts.units != "") & ~parts.is_bound
    unit_values = np.abs(numbers.values[has_unit[column.indices]])
    bare_values = np.abs(numbers.values[_mask_bare_numbers(parts, numbers.values, column.indices)])
    if not len(unit_values):
        return
    if len(unit_values) < _MIN_UNIT_FRACTION * (len(unit_values) + len(bare_values)):
        evidence = f"only {len(unit_values):,} of {len(column.indices):,} rows have"
    elif _have_different_scales(unit_values, bare_values):
        evidence = f"rows with a median of {np.median(unit_values):g} have"
    else:
        return
    cause = (
        f"has a unit that {evidence}, so the bare numbers (median {np.median(bare_values):g}) may be in another "
        "unit. Convert them, or omit the column."
    )
    raise column.make_error(
        int(has_unit.argmax()), cause, {"drop": [column.name]}, alternative={"numbers": [column.name]}
    )


def is_dotted_text(column: TextColumn, parts: NumberParts) -> bool:
    """Return whether values made of digits and separators are text, such as IP addresses, not malformed numbers."""
    is_valid = match_pattern(parts.numbers, f"{_WITH_POINT}|{_WITH_COMMA}")
    is_malformed = parts.is_numeric & ~is_valid & match_pattern(parts.numbers, r"\d")
    if not is_malformed.any():
        return False
    # Some addresses are valid with thousands separators, such as 192.168.100.101.
    has_several_points = match_pattern(parts.numbers, r"\..*\.")
    return column.is_majority(is_malformed) or bool(has_several_points[parts.is_numeric].all())


def _mask_bare_numbers(parts: NumberParts, values: Array, indices: Array | slice = slice(None)) -> Array:
    """`indices` maps each of `values` to its entry in `parts`. Zero is the same in any unit."""
    return ((parts.units == "") & ~parts.is_bound)[indices] & np.isfinite(values) & (values != 0)


def _have_different_scales(first_values: Array, second_values: Array) -> bool:
    """Return whether the smaller sample's median is far from the larger one's, and outside its usual range."""
    smaller_sample, larger_sample = sorted((first_values, second_values), key=len)
    low, center, high = np.quantile(larger_sample, [0.05, 0.5, 0.95])
    median = np.median(smaller_sample)
    return bool(median < min(low, center / _MIN_SCALE_RATIO) or median > max(high, center * _MIN_SCALE_RATIO))


def _cast_text(column: ArrowColumn, mark: str, missing_words: pc.SetLookupOptions) -> ArrowColumn | None:
    if len(mark) > 1 or (mark != "." and pc.any(pc.match_substring(column, ".")).as_py()):
        return None
    column = pc.if_else(pc.is_in(column, options=missing_words), _NULL, column)
    try:
        return (pc.replace_substring(column, ",", ".") if mark == "," else column).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _is_unit(suffix: str, has_many_numbers: bool, is_only_suffix: bool) -> bool:
    """A single letter is more often part of a code, such as 3a or 1042b, unless every value has it."""
    if suffix.strip() in ("", *_SYMBOLS):
        return True
    return has_many_numbers and (is_only_suffix or len(suffix) > 1)


def _normalize_unit(suffix: str) -> str:
    unit = suffix.strip().lower()
    return _UNIT_SYNONYMS.get(unit, unit)


def _resolve_unit(column: TextColumn, units: Array, values: Array) -> str:
    """Return the column's one unit. A number without a unit is assumed to have that unit."""
    distinct_units = list(dict.fromkeys(units[units != ""].tolist()))
    drop = {"drop": [column.name]}
    if len(distinct_units) > 1:
        cause = f"has another unit than the values above it: the column mixes {format_truncated_list(distinct_units)}."
        raise column.make_error(int(np.argmax(units == distinct_units[1])), f"{cause} Convert them, or omit it.", drop)
    if distinct_units == ["%"]:
        bare_values = values[(units == "") & (values != 0) & ~np.isnan(values)]
        if len(bare_values) and (bare_values <= 1).all() and (bare_values < 1).any():
            index = int(np.argmax((units == "") & (values > 0) & (values < 1)))
            cause = "may be a proportion or a percentage, as other values have a % sign. Write all alike, or omit it."
            raise column.make_error(index, cause, drop)
    return distinct_units[0] if distinct_units else ""


def _resolve_decimal_marks(column: TextColumn, texts: pa.Array) -> Array:
    """Return whether each value has a decimal comma."""
    fits_point = match_pattern(texts, _WITH_POINT)
    fits_comma = match_pattern(texts, _WITH_COMMA)
    if column.name in column.cells.decimal_point_columns:
        fits_comma = fits_comma & ~(fits_point & match_pattern(texts, r"\."))
        if column.options.decimal == ",":  # the setting applies to the cells that a workbook holds as text
            return _require_valid_numbers(column, fits_point | fits_comma) & fits_comma
    elif column.options.decimal == ",":
        return _require_valid_numbers(column, fits_comma)
    if column.options.decimal == ".":
        return ~_require_valid_numbers(column, fits_point)
    _require_valid_numbers(column, fits_point | fits_comma)
    is_ambiguous = fits_point & fits_comma & match_pattern(texts, "[.,]")
    if fits_point.all() and fits_comma.all():
        return np.full(len(texts), is_ambiguous.any() and _infer_decimal_comma(column, texts, is_ambiguous))
    if fits_point.all() or fits_comma.all():
        return np.full(len(texts), not fits_point.all())
    has_two_marks = match_pattern(texts, r"\..*\.|,.*,")
    if is_ambiguous.any() or has_two_marks.any():
        raise _make_mixed_marks_error(column, fits_point, fits_comma, has_two_marks)
    return fits_comma


def _require_valid_numbers(column: TextColumn, is_valid: Array) -> Array:
    if not is_valid.all():
        raise column.make_invalid_values_error(~is_valid, "is not a number")
    return is_valid


def _make_mixed_marks_error(
    column: TextColumn, fits_point: Array, fits_comma: Array, has_two_marks: Array
) -> DataError:
    rarer_style = min(~fits_point, ~fits_comma, key=lambda mask: column.counts[mask].sum())
    index = int((has_two_marks if has_two_marks.any() else rarer_style).argmax())
    other_index = int((~(fits_point if fits_point[index] else fits_comma)).argmax())
    other_line = column.cells.line_numbers[column.find_first_row(other_index)]
    return column.make_error(
        index,
        f'and "{column.values[other_index]}" (line {other_line}) disagree about the decimal mark. A spreadsheet with '
        "other regional settings causes this: export the table again from its origin.",
    )


def _infer_decimal_comma(column: TextColumn, texts: pa.Array, is_ambiguous: Array) -> bool:
    """Resolve a column of numbers like 1,234 from the rest of the file, or else from the training data."""
    file_marks = column.cells.decimal_marks
    if len(file_marks) == 1:
        return file_marks == ","
    if not file_marks and column.options.training_format.decimal is not None:
        return column.options.training_format.decimal == ","
    has_comma = bool(match_pattern(texts, ",").any())
    # A measurement to three decimals would be written 951.000, not 951.
    looks_like_thousands = is_ambiguous.sum() >= 5 and match_pattern(texts, r"^\d{2,3}$").any()
    if not has_comma and not file_marks and not looks_like_thousands:
        return False
    if has_comma and not file_marks and column.cells.separator == ";":
        return True
    raise column.make_error(
        int(is_ambiguous.argmax()),
        "has a mark that may be for decimals or for thousands. Give the decimal mark.",
        {"decimal": "."},
        alternative={"decimal": ","},
    )
