"""Summarises a dataset's contents and defects, for `bcbench data check`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import format_truncated_list
from bcbench.datasets.copies import link_copies, scan_images
from bcbench.datasets.normalization import format_count, is_not_missing


@dataclass(frozen=True)
class Summary:
    """The output of `bcbench data check` for one dataset.

    Attributes:
        lines: The heading and text of each line.
        decode_errors: A message for each image that cannot be decoded.
    """

    lines: list[tuple[str, str]]
    decode_errors: list[str]


def summarize_dataset(dataset: Dataset, on_progress: Callable[[int, int], None] = lambda done, total: None) -> Summary:
    """Return the summary of `dataset`. Decode every image, and call `on_progress` as `scan_images` does."""
    sample_text = f"{len(dataset):,}"
    if (dataset.full_size or 0) > len(dataset):
        sample_text += f" of the published {dataset.full_size:,}"
    lines = [("samples", sample_text), *_describe_classes(dataset), ("groups", _describe_groups(dataset))]
    decode_errors: list[str] = []
    if dataset.files is None:
        lines += _describe_columns(dataset)
    else:
        scan = scan_images(dataset.files, on_progress)
        dataset = link_copies(dataset, scan.pixel_hashes)
        decode_errors = scan.errors
        sizes = format_truncated_list((f"{size} ({count:,})" for size, count in scan.sizes.most_common()), 4)
        lines.append(("sizes", sizes or "none"))
        lines.append(("unreadable", format_count(len(decode_errors), "file") if decode_errors else "none"))
    lines.append(("duplicates", _describe_duplicates(dataset)))
    return Summary(lines, decode_errors)


def _describe_classes(dataset: Dataset) -> list[tuple[str, str]]:
    lines = []
    for class_index, name in enumerate(dataset.classes):
        is_in_class = dataset.y == class_index
        text = f"{name}: {is_in_class.sum():,} ({is_in_class.mean():.1%})"
        if dataset.groups is not None:
            text += f" in {format_count(len(np.unique(dataset.groups[is_in_class])), 'group')}"
        if len(dataset.classes) == 2 and class_index == 1:
            text += ", positive"
        heading = "classes" if class_index == 0 else ""
        lines.append((heading, text))
    return lines


def _count_mixed_sets(set_ids: Array, values: Array) -> int:
    """Return the number of distinct `set_ids` that occur with more than one of the integer `values`."""
    pairs = np.unique(np.column_stack([set_ids, values]), axis=0)
    return int((np.bincount(pairs[:, 0]) > 1).sum())


def _describe_groups(dataset: Dataset) -> str:
    if dataset.groups is None:
        return "none known: each sample counts as a separate patient"
    group_ids = factorize(dataset.groups)
    sizes = np.bincount(group_ids)
    return (
        f"{len(sizes):,}, of {sizes.min():,} to {sizes.max():,} samples (median {np.median(sizes):g}); "
        f"{_count_mixed_sets(group_ids, dataset.y):,} with more than one class"
    )


def _describe_duplicates(dataset: Dataset) -> str:
    if dataset.duplicate_ids is None:
        return "none"
    duplicate_ids = factorize(dataset.duplicate_ids)
    set_sizes = np.bincount(duplicate_ids)
    has_duplicates = set_sizes > 1
    if not has_duplicates.any():
        return "none"
    sets = format_count(int(has_duplicates.sum()), "identical set")
    example = format_truncated_list(dataset.samples[duplicate_ids == np.argmax(has_duplicates)], 3)
    text = (
        f"{set_sizes[has_duplicates].sum():,} samples in {sets} (such as {example}); "
        f"{_count_mixed_sets(duplicate_ids, dataset.y):,} with more than one class"
    )
    if dataset.groups is not None:
        text += f", {_count_mixed_sets(duplicate_ids, factorize(dataset.groups)):,} across groups"
    return text


def _describe_columns(dataset: Dataset) -> list[tuple[str, str]]:
    numeric_count = sum(values.dtype.kind == "f" for values in dataset.columns.values())
    missing_counts = Counter({name: int((~is_not_missing(values)).sum()) for name, values in dataset.columns.items()})
    missing_text = format_truncated_list(f"{name} ({count:,})" for name, count in missing_counts.most_common() if count)
    return [
        ("features", f"{numeric_count:,} numeric, {len(dataset.columns) - numeric_count:,} categorical"),
        ("missing", missing_text or "none"),
    ]
