"""The step that fits an extractor on a fold's training rows, and applies it to every row."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.arrays import Arrays, Ragged, Table
from bcbench.core.extractor import Extractor
from bcbench.engine.graph import Operation
from bcbench.engine.steps.blocks import FeatureBlock, gather_rows
from bcbench.engine.steps.folds import FoldData, FoldReference, TrainingRows
from bcbench.engine.steps.images import ImageFiles, ImageRows
from bcbench.engine.store import Entry, Key, Store
from bcbench.pipeline.node import check_finite

_STATE_PREFIX = "state/"


@dataclass(frozen=True)
class FromTable:
    table_key: Key

    def open_chunks(self, store: Store, fold: FoldData) -> list[Any]:
        return [Table(store.read(self.table_key).arrays)]


@dataclass(frozen=True)
class FromDescriptors:
    chunk_keys: tuple[Key, ...]

    def open_chunks(self, store: Store, fold: FoldData) -> list[Any]:
        chunks = (store.read(key).arrays for key in self.chunk_keys)
        return [Ragged(**arrays) if "counts" in arrays else arrays["values"] for arrays in chunks]


@dataclass(frozen=True)
class FromFeatures:
    blocks: tuple[FeatureBlock, ...]

    def open_chunks(self, store: Store, fold: FoldData) -> list[Any]:
        rows = np.arange(len(fold.layout))
        return [np.hstack([block.read_rows(store, rows) for block in self.blocks])]


@dataclass(frozen=True)
class FromPixels:
    images: ImageFiles

    def open_chunks(self, store: Store, fold: FoldData) -> list[Any]:
        return [ImageRows(self.images, fold.layout)]


type ExtractorInput = FromTable | FromDescriptors | FromFeatures | FromPixels


@dataclass(frozen=True)
class FitExtractor(Operation):
    """Fits and applies `extractor`. The rows of `excluded_inner_fold`, if set, are omitted from the fit."""

    activity = "fit extractors"

    extractor: Extractor
    input: ExtractorInput
    fold: FoldReference
    excluded_inner_fold: int | None = None
    stores_state: bool = False

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        fold = self.fold.load(store)
        rows = self._select_training_rows(fold)
        chunks = self.input.open_chunks(store, fold)
        training = fold.make_training(rows, gather_rows(chunks, rows.row_indices), None, scratch_directory)
        state = self.extractor.fit(training)
        del training  # frees the copy of the training rows
        outputs = [vars(self.extractor.apply(state, chunk)) for chunk in chunks]
        arrays = {
            name: array if len(outputs) == 1 else np.concatenate([output[name] for output in outputs])
            for name, array in outputs[0].items()
            if array is not None
        }
        check_finite(arrays["values"], self.extractor)
        if self.stores_state:
            arrays |= {_STATE_PREFIX + name: array for name, array in state.items()}
        info = {"metadata": self.extractor.get_fit_metadata(state)}
        return Entry(arrays, info, fold.pack_sample_mask(rows.sample_indices))

    def _select_training_rows(self, fold: FoldData) -> TrainingRows:
        rows = fold.training_rows
        if self.excluded_inner_fold is not None:
            rows = rows[rows.inner_fold_ids != self.excluded_inner_fold]
        max_row_count = self.extractor.max_training_rows
        if max_row_count and len(rows) > max_row_count:
            rows = rows[np.sort(np.random.default_rng(fold.seed).choice(len(rows), max_row_count, replace=False))]
        return rows if self.extractor.learns == "labels" else replace(rows, y=np.full(len(rows), -1))


def read_extractor_state(store: Store, block: FeatureBlock) -> Arrays:
    """Return a copy of the state that was stored with a block. It is empty for an extractor that is not fitted."""
    arrays = store.read(block.chunk_keys[0]).arrays
    names = (name for name in arrays if name.startswith(_STATE_PREFIX))
    return {name.removeprefix(_STATE_PREFIX): arrays[name].copy() for name in names}
