"""Finds the image files in a directory, and builds a dataset from them."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.normalization import format_count

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jp2", ".pgm", ".ppm")
DUPLICATE_POLICY_NOTICE = "Copies stay on one side of a split, unless its protocol says `group: none`."

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

Texts = Sequence[str] | Array


def find_images(root: Path) -> list[str]:
    """Return the non-hidden images at any depth under `root`, as sorted POSIX paths relative to it."""
    return scan_directory(root)[0]


def describe_skipped_paths(paths: list[str]) -> list[str]:
    """Return a notice for the hidden paths, and one for the other files, that `scan_directory` skipped."""
    hidden_paths = [path for path in paths if Path(path).name[0] == "." or path.endswith("/")]
    unsupported_paths = sorted(set(paths) - set(hidden_paths))
    notices = []
    if unsupported_paths:
        suffix_counts = Counter(Path(path).suffix.lower() or "no extension" for path in unsupported_paths)
        suffixes = format_truncated_list(f"{count:,} {suffix}" for suffix, count in suffix_counts.most_common())
        notices.append(
            f"skipped {format_count(len(unsupported_paths), 'file')} in no supported image format ({suffixes}): "
            f"{format_truncated_list(unsupported_paths, 3)}."
        )
    if hidden_paths:
        notices.append(
            f"skipped {format_count(len(hidden_paths), 'hidden or system item')}: "
            f"{format_truncated_list(hidden_paths, 3)}."
        )
    return notices


def scan_directory(root: Path) -> tuple[list[str], list[str]]:
    """Return the images under `root` and the skipped paths, as sorted POSIX paths relative to it.

    The path of a skipped directory ends in "/". A directory that several symbolic links lead to is read once, under
    its real path if that is inside `root`.
    """
    image_paths: list[str] = []
    skipped_paths: list[str] = []
    visited_directories: set[Path] = set()
    pending_prefixes = deque([""])
    while pending_prefixes:
        prefix = pending_prefixes.popleft()
        directory = root / prefix
        try:
            real_directory = directory.resolve()
            if real_directory in visited_directories:
                continue
            visited_directories.add(real_directory)
            with os.scandir(directory) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
            for entry in entries:
                path = prefix + entry.name
                is_hidden = entry.name[0] == "." or entry.name in _SYSTEM_DIRECTORIES
                if entry.is_dir():
                    if is_hidden:
                        skipped_paths.append(f"{path}/")
                    elif entry.is_symlink():  # visited last, so that a real path takes precedence
                        pending_prefixes.append(f"{path}/")
                    else:
                        pending_prefixes.appendleft(f"{path}/")
                elif entry.name.lower().endswith(IMAGE_EXTENSIONS) and not is_hidden:
                    image_paths.append(path)
                else:
                    skipped_paths.append(path)
        except OSError as error:
            raise BcbenchError(f"{directory}: {error.strerror}. Give a readable directory of images.") from error
    return sorted(image_paths), sorted(skipped_paths)


def image_dataset(
    root: Path,
    relative_paths: Texts,
    labels: Texts,
    *,
    groups: Texts | None = None,
    meta: Mapping[str, Texts | Sequence[float]] | None = None,
    classes: Sequence[str] = (),
    full_size: int | None = None,
) -> Dataset:
    """Build a dataset with one sample per image file. Each file is hashed, but not decoded.

    Args:
        root: The directory that contains the images.
        relative_paths: Each image's path relative to `root`, which is also its sample id. Of length sample_count.
        labels: Each image's class name, of length sample_count.
        groups: Each image's patient id, of length sample_count, or None if patients are unknown.
        meta: Further columns by name, each of length sample_count. `slide`, `x` and `y` locate a patch.
        classes: The class names in order, as in `Dataset.classes`. By default they are derived from `labels`.
        full_size: The sample count of the complete published dataset, if this may be a subset of it.

    Returns:
        A `Dataset` in the order of `relative_paths`. Files with identical bytes have equal `duplicate_ids`, so they
        stay on one side of a split.

    Raises:
        BcbenchError: If a file cannot be read.
    """
    root_text = str(root.absolute())
    # Creating a `Path` for each file would take longer than hashing it.
    files = [os.path.join(root_text, path) for path in relative_paths]  # noqa: PTH118
    digests = np.array([_hash_image_file(file) for file in files], str)
    duplicate_ids = factorize(digests)
    has_duplicates = len(duplicate_ids) > 0 and duplicate_ids.max() + 1 < len(duplicate_ids)
    dataset = Dataset(
        samples=np.array(relative_paths, str),
        labels=np.array(labels, str),
        classes=tuple(classes),
        groups=None if groups is None else np.array(groups, str),
        duplicate_ids=duplicate_ids if has_duplicates else None,
        meta={name: np.asarray(values) for name, values in (meta or {}).items()},
        files=np.array(files, str),
        digests=digests,
        full_size=full_size,
    )
    return dataset.with_notice(_describe_duplicates(dataset, duplicate_ids)) if has_duplicates else dataset


def _hash_image_file(file: str) -> str:
    try:
        file.encode()  # raises for a name with undecodable bytes
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            digest = hashlib.sha256(stream.read(1 << 16))
            while block := stream.read(1 << 18):
                digest.update(block)
    except UnicodeError as error:
        raise BcbenchError(f"{file!a}: this file's name is not valid Unicode. Rename it.") from error
    except OSError as error:
        raise BcbenchError(f"{file}: {error.strerror}. Check the path.") from error
    return digest.hexdigest()[:32]


def _describe_duplicates(dataset: Dataset, duplicate_ids: Array) -> str:
    original_indices = find_original_indices(duplicate_ids)
    copy_indices = np.flatnonzero(original_indices != np.arange(len(duplicate_ids)))
    conflict_indices = copy_indices[dataset.labels[copy_indices] != dataset.labels[original_indices[copy_indices]]]
    counts = f"{len(copy_indices):,}"
    example_index = copy_indices[0]
    if len(conflict_indices):
        counts += f", including {len(conflict_indices):,} with another label"
        example_index = conflict_indices[0]
    example = f"{dataset.samples[example_index]} equals {dataset.samples[original_indices[example_index]]}"
    return f"Exact copies of another image: {counts} ({example}). {DUPLICATE_POLICY_NOTICE}"


def find_original_indices(duplicate_ids: Array) -> Array:
    """Return, for each sample, the index of the first sample with the same id. The ids are from `factorize`."""
    _, first_indices = np.unique(duplicate_ids, return_index=True)
    return first_indices[duplicate_ids]
