"""Parses dates in their common formats, as days since 1970."""

import datetime
import re

import numpy as np
import pyarrow as pa

from bcbench.core.arrays import Array
from bcbench.datasets.table.parsing.grid import ArrowColumn, match_pattern
from bcbench.datasets.table.text_column import TextColumn

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = r"([ T,:]+\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?)?"
_MONTH_NAME = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"((?:1[89]|2[01])?\d\d)"
_YEAR_FIRST = r"(1[89]|2[01])\d\d[-/.][01]?\d[-/.][0-3]?\d"
_YEAR_LAST = rf"([0-3]?\d)([-/.])([0-3]?\d)[-/.]{_YEAR}"
_DAY_AND_NAME = rf"(\d\d?)(?:st|nd|rd|th)?[-./ ]*{_MONTH_NAME}[-,/ ]*{_YEAR}"
_NAME_AND_DAY = rf"{_MONTH_NAME} \d\d?(st|nd|rd|th)?,? \d{{4}}"
_DATE = rf"(?i)^({_YEAR_FIRST}|{_YEAR_LAST}|{_DAY_AND_NAME}|{_NAME_AND_DAY}){_TIME}$"
_MAX_YEAR_GAP = 5
_DAYS_PER_YEAR = 365.25


def match_dates(texts: pa.Array) -> Array:
    return match_pattern(texts, _DATE)


def convert_timestamps(column: ArrowColumn) -> Array:
    """Return a column of Arrow dates or timestamps as days, with NaN for null."""
    timestamps = np.asarray(column.cast(pa.timestamp("us"), safe=False))
    return np.asarray((timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "D"))


def parse_dates(column: TextColumn) -> tuple[Array, bool | None]:
    """Return each row's date in days, and whether the day precedes the month, if the format has that choice."""
    import pandas as pd

    is_invalid = ~match_dates(column.values) & ~column.is_missing
    if is_invalid.any():
        raise column.make_invalid_values_error(is_invalid, "is not a date")
    texts = np.where(column.is_missing, "", column.values.to_pylist()).tolist()
    matches = (re.match(_YEAR_LAST, text) for text in texts)
    numeric_matches = {index: match for index, match in enumerate(matches) if match is not None}
    day_first = _infer_day_first(column, numeric_matches) if numeric_matches else None
    fields = {}
    for index, match in numeric_matches.items():
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        if int(month) > 12:
            raise column.make_error(index, f"has month {month}. Write all dates alike, as 2024-12-31.")
        fields[index] = int(match[4]), int(month), int(day), texts[index][match.end() :]
    for index, text in enumerate(texts):
        named_match = re.match(_DAY_AND_NAME, text, re.IGNORECASE)
        if named_match:
            month_number = _MONTHS.index(named_match[2].lower()) + 1
            fields[index] = int(named_match[3]), month_number, int(named_match[1]), text[named_match.end() :]
    last_year = _infer_last_year(column, {year for year, *_ in fields.values() if year < 100})
    for index, (year, month_number, day_number, time) in fields.items():
        full_year = year if year >= 100 else last_year - (last_year - year) % 100
        texts[index] = f"{full_year}-{month_number:02}-{day_number:02} {time.lstrip(' T,:')}"
    dates = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    is_invalid = dates.isna() & ~column.is_missing
    if is_invalid.any():
        raise column.make_invalid_values_error(is_invalid, "is not a real date")
    return convert_timestamps(pa.array(dates))[column.indices], day_first


def _infer_day_first(column: TextColumn, matches: dict[int, re.Match[str]]) -> bool:
    if column.options.day_first is not None:
        return column.options.day_first
    if any(int(match[1]) > 12 for match in matches.values()):
        return True
    if any(int(match[3]) > 12 for match in matches.values()):
        return False
    if column.options.training_format.day_first is not None:
        return column.options.training_format.day_first
    for index, match in matches.items():
        if match[2] != "." and int(match[1]) != int(match[3]):
            cause = "may have the day or the month first."
            raise column.make_error(index, cause, {"day_first": True}, alternative={"day_first": False})
    return True


def _infer_last_year(column: TextColumn, two_digit_years: set[int]) -> int:
    """Return the last year of the 100-year window to which two-digit years are mapped.

    No date is in the future, and consecutive years stay in one century: with 1928 and 1930, 26 means 1926.
    """
    last_year = datetime.date.today().year
    training_range = column.options.training_format.value_range
    if training_range is not None:
        return min(last_year, 1970 + round(sum(training_range) / 2 / _DAYS_PER_YEAR) + 50)
    years = sorted(last_year - (last_year - year) % 100 for year in two_digit_years)
    if not years:
        return last_year
    first_year = years[0]
    for year in reversed(years[1:]):
        if first_year - (year - 100) > _MAX_YEAR_GAP:
            return year
        first_year = year - 100
    return last_year
