"""Normalizes, matches and sorts values that users type, whose spelling varies."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from bcbench.core.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

BLANK_CATEGORY = "(blank)"
"""The category of an empty cell, in a checkbox column, where empty means "no"."""
# No leading zero: "007" is a code, and differs from "7".
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,17})([.,]\d{1,18})?")
_BOOLEANS = {"yes": "true", "no": "false"}


def parse_number(text: str) -> float | None:
    """Return the value of a plain number with either decimal mark, or None for any other text."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def normalize_value(value: object) -> str:
    """Return a key that ignores letter case, spacing, Unicode form, a final full stop and trailing decimal zeros."""
    if type(value) is str and value.isascii() and value.isdecimal():  # as most ids are
        return value
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    if text.endswith(".") and text[:-1].replace(" ", "").isalpha():
        return text[:-1]
    return f"{Decimal(text.replace(',', '.')).normalize():f}" if _NUMBER.fullmatch(text) else text


def normalize_values(texts: pa.Array) -> pa.Array:
    """Return `normalize_value` of each text. Texts that only need lowercasing take a fast path in Arrow."""
    import pyarrow as pa
    import pyarrow.compute as pc

    needs_python = pc.invert(pc.ascii_is_alnum(texts))
    if pc.any(needs_python).as_py():
        needs_python = pc.invert(pc.match_substring_regex(texts, r"^[0-9A-Za-z][\w/-]*$"))
    replacements = pa.array(map(normalize_value, texts.filter(needs_python).to_pylist()), pa.string())
    return pc.replace_with_mask(pc.ascii_lower(texts), needs_python, replacements)


def unify_spellings(keys: pa.Array, counts: Array) -> Array:
    """Return, for each distinct value, the index of the most frequent value with the same normalized key.

    If letter case is all that distinguishes the values, as in the genotypes AA, Aa and aa, they stay distinct.
    """
    encoded = keys.dictionary_encode()
    known_keys = [key for key in encoded.dictionary[:3].to_pylist() if key]
    if len(encoded.dictionary) == len(keys) or (len(known_keys) == 1 and len(known_keys[0]) <= 2):
        return np.arange(len(keys))
    key_codes = encoded.indices.to_numpy()
    order = np.argsort(-counts, kind="stable")
    return order[np.unique(key_codes[order], return_index=True)[1]][key_codes]


def convert_to_numpy(texts: pa.Array) -> Array:
    """Return Arrow strings as NumPy's fixed-width text. ASCII is copied without creating Python strings."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if len(texts) < 1000 or not pc.all(pc.string_is_ascii(texts)).as_py():
        return np.array(texts.to_pylist(), str)
    width = max(pc.max(pc.binary_length(texts)).as_py(), 1)
    padded = pc.ascii_rpad(texts, width, "\0").cast(pa.binary(width))
    characters = np.frombuffer(padded.buffers()[1], np.uint8, len(texts) * width)
    return characters.astype(np.uint32).view(f"U{width}")


def find_matching_values(reference: object, values: Iterable[str]) -> list[str]:
    """Return the `values` that a spec means by `reference`. YAML may have turned `yes` into `true`."""
    values = list(values)
    if str(reference) in values:
        return [str(reference)]
    key = normalize_value(reference)
    matches = [value for value in values if normalize_value(value) == key]
    return matches or [value for value in values if _normalize_boolean(value) == _normalize_boolean(reference)]


def _normalize_boolean(value: object) -> str:
    key = normalize_value(value)
    return _BOOLEANS.get(key, key)


def sort_naturally(values: Iterable[str]) -> list[str]:
    """Sort numbers first, in numeric order, and then text, comparing embedded numbers by value: 40X precedes 100X."""

    def get_sort_key(value: str) -> tuple[int, float | list[int | str], str]:
        number = parse_number(value)
        if number is not None:
            return 0, number, value
        parts = re.split(r"(\d{1,18})", value.casefold())
        return 1, [int(part) if index % 2 else part for index, part in enumerate(parts)], value

    return sorted(map(str, values), key=get_sort_key)


def split_words(name: str) -> list[str]:
    """Return the words of a name in lower case. `PatientID`, `patient_id` and `Patient Id` are equivalent."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return re.findall(r"[^\W\d_]+|\d+|#", spaced.casefold())


def is_not_missing(values: Array) -> Array:
    """Return a mask of the `values` that are neither NaN nor empty text."""
    return ~np.isnan(values) if values.dtype.kind == "f" else values != ""


def sample_evenly(values: Array, min_count: int) -> Array:
    """Return a view of evenly spaced `values`: all of them, or between `min_count` and twice as many."""
    return values[:: max(1, len(values) // min_count)]


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row" and "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
