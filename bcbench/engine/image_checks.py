"""Checks an image dataset for what would leak across a split, before the split is made."""

import json
from contextlib import suppress

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.libraries import get_version
from bcbench.datasets.copies import scan_images
from bcbench.datasets.images.user_split import find_user_split
from bcbench.datasets.patients.groups import is_grouping_disabled
from bcbench.engine.keys import compute_digest
from bcbench.engine.store import CorruptEntryError, Entry, Key, Store
from bcbench.spec.study import Spec

_MAX_LISTED_ERRORS = 20
_PIXEL_HASH_CACHE_VERSION = 1
"""Increment this when a change to image decoding or to `scan_images` changes the hashes."""


def check_pooled_sets(spec: Spec, name: str, dataset: Dataset) -> Dataset:
    """Refuse to pool and re-split a user's training and test images, unless groups are known or set to `none`.

    A training set often holds augmented copies, which a new split would put in both the training and test sets.
    """
    random_protocols = [
        protocol for protocol in spec.protocols.values() if protocol.split.folds or protocol.split.holdout
    ]
    user_split = find_user_split(dataset.meta) if random_protocols else None
    if user_split is None:
        return dataset
    protocols_ignore_groups = all(protocol.group == "none" for protocol in random_protocols)
    if dataset.groups is not None or is_grouping_disabled(spec.datasets[name].source.group) or protocols_ignore_groups:
        return dataset.with_notice(f"the training and test sets of {user_split.column} are pooled and split again.")
    training_filter = json.dumps({user_split.column: user_split.training_values})
    test_filter = json.dumps({user_split.column: user_split.test_values})
    raise BcbenchError(
        f"{user_split.column} divides its images into training and test sets. A new split could put augmented copies "
        "of one image on both sides. To keep your split, as `bcbench init` does:\n"
        f"  add `where: {training_filter}` to the dataset;\n"
        f"  copy it as a dataset `test`, with `where: {test_filter}`;\n"
        "  and give the protocol `split: {test: test}`.\n"
        "To pool them, give the dataset a `group`, or `group: none` if every image is independent."
    )


def hash_images(dataset: Dataset, store: Store) -> Array:
    """Return each image's pixel hash, from the store if it is there. Refuse all unreadable images at once."""
    assert dataset.files is not None
    key = Key(compute_digest(dataset.digests, _PIXEL_HASH_CACHE_VERSION, get_version("PIL")))
    with suppress(CorruptEntryError):
        if key in store:
            return np.array(store.read(key).arrays["pixel_hashes"])
    scan = scan_images(dataset.files)
    if scan.errors:
        lines = [f"\n  {error}" for error in scan.errors]
        raise BcbenchError(format_truncated_list(lines, _MAX_LISTED_ERRORS).replace(", \n", "\n"))
    with suppress(OSError):
        store.write(key, Entry({"pixel_hashes": scan.pixel_hashes}))
    return scan.pixel_hashes
