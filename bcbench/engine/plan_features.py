"""Plans the steps from data to feature blocks. What an extractor learns from determines how often it is fitted."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.arrays import factorize
from bcbench.engine import costs
from bcbench.engine.graph import Cost, Graph
from bcbench.engine.grid import locate_entry_errors
from bcbench.engine.keys import compute_digest
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.blocks import FeatureBlock
from bcbench.engine.steps.features import (
    ExtractorInput,
    FitExtractor,
    FromDescriptors,
    FromFeatures,
    FromPixels,
    FromTable,
)
from bcbench.engine.steps.folds import FoldReference
from bcbench.engine.steps.images import ExtractDescriptors, ImageFiles, IndexTiles, MergeTileIndexes
from bcbench.engine.store import Entry, Key
from bcbench.spec.study import Spec
from bcbench.splits.inner import assign_inner_folds
from bcbench.splits.outer import Fold

# A chunk is the images of one step: enough to outweigh the step's overhead, and few enough to balance the workers.
_MAX_CHUNK_IMAGES = 500
_CHUNK_BYTES = 3_000_000
_TYPICAL_TILE_COUNT = 20


class FeaturePlanner:
    """Plans for one split dataset. Equal steps have equal keys, so datasets and folds share whatever they can."""

    def __init__(self, spec: Spec, split_dataset: SplitDataset, graph: Graph) -> None:
        self.spec = spec
        self.split_dataset = split_dataset
        self.graph = graph
        self.dataset = split_dataset.dataset
        self.preprocess = split_dataset.loaded.preprocess
        # The number of tiles is not known until the images are read.
        self.rows_per_sample = self.preprocess.copy_count * (_TYPICAL_TILE_COUNT if self.preprocess.is_tiled else 1)
        self.row_count = len(self.dataset) * self.rows_per_sample
        for method in (
            self.plan_fold,
            self.count_inner_folds,
            self.plan_block,
            self.plan_tile_index,
            self.plan_descriptors,
            self.estimate_feature_count,
            self.get_sort_key,
            self.get_scheduling_options,
            self._plan_frozen_block,
            self._add_table,
            self._split_images,
        ):
            setattr(self, method.__name__, cache(method))

    def plan_fold(self, fold: Fold) -> FoldReference:
        task = self.split_dataset.task
        seed = fold.derive_seed(self.spec.seed)
        y = self.split_dataset.y[fold.train]
        split_group_ids = factorize(self.split_dataset.split_group_ids[fold.train])
        inner_fold_ids, stacking_fold_ids = assign_inner_folds(
            task.get_strata(y), split_group_ids, self.split_dataset.protocol.inner, seed
        )
        indices = {
            "train": fold.train,
            "test": fold.test,
            "split_group_ids": split_group_ids,
            "inner_fold_ids": inner_fold_ids,
            "stacking_fold_ids": stacking_fold_ids,
        }
        arrays = {name: array.astype(np.int32) for name, array in indices.items()} | {"y": y}
        fold_key = self.graph.add_input(Entry(arrays, {"sample_count": len(self.dataset), "seed": seed}))
        tile_index_key = self.plan_tile_index() if self.preprocess.is_tiled else None
        return FoldReference(fold_key, task, tile_index_key, self.preprocess.copy_count)

    def count_inner_folds(self, fold: Fold) -> int:
        return int(self.graph.inputs[self.plan_fold(fold).fold_key].arrays["inner_fold_ids"].max()) + 1

    def plan_blocks(
        self, names: Iterable[str], fold: Fold, excluded_inner_fold: int | None = None
    ) -> tuple[FeatureBlock, ...]:
        """Return the blocks of some extractors, in column order.

        No block is fitted on the targets of `excluded_inner_fold`.
        """
        return tuple(
            self.plan_block(name, fold, excluded_inner_fold if self.uses_targets(name) else None)
            for name in self.sort_extractors(names)
        )

    def plan_block(self, name: str, fold: Fold, excluded_inner_fold: int | None) -> FeatureBlock:
        extractor = self.spec.extractors[name]
        if extractor.reads == "samples" or not extractor.requires_fit:
            return self._plan_frozen_block(name)
        extractor_input = self._plan_extractor_input(name, fold, excluded_inner_fold)
        # A network's weights are too large to store for every fold.
        stores_state = excluded_inner_fold is None and (
            fold.keeps_models or not isinstance(extractor_input, FromPixels)
        )
        operation = FitExtractor(extractor, extractor_input, self.plan_fold(fold), excluded_inner_fold, stores_state)
        cost = costs.estimate_extraction_cost(
            extractor,
            self.row_count,
            len(fold.train) * self.rows_per_sample,
            self._estimate_input_count(name),
            self.estimate_feature_count(name),
        )
        key = self.graph.add_step(operation, label=f"fitting {name}", cost=cost, **self.get_scheduling_options(fold))
        return FeatureBlock((key,))

    def plan_tile_index(self) -> Key:
        series = (self.split_dataset.loaded.name,)
        chunk_keys = tuple(
            self.graph.add_step(IndexTiles(images), label="reading images", series=series, cost=Cost(seconds=0.2))
            for images in self._split_images()
        )
        return self.graph.add_step(MergeTileIndexes(chunk_keys), label="counting images")

    def plan_descriptors(self, name: str) -> tuple[Key, ...]:
        extractor = self.spec.extractors[name].get_descriptor_extractor()
        feature_count = self.estimate_feature_count(name)
        return tuple(
            self.graph.add_step(
                ExtractDescriptors(images, extractor),
                label=f"extracting {name}",
                series=(self.split_dataset.loaded.name,),
                cost=costs.estimate_descriptor_cost(extractor, len(images.paths) * self.rows_per_sample, feature_count),
                batch=images.content_digest,
            )
            for images in self._split_images()
        )

    def uses_targets(self, name: str) -> bool:
        extractor = self.spec.extractors[name]
        return extractor.learns == "labels" or any(map(self.uses_targets, extractor.input_names))

    def sort_extractors(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.get_sort_key)

    def get_sort_key(self, name: str) -> tuple[str, str]:
        """Return a key that depends on neither an extractor's name nor its position in the spec.

        The key orders the feature columns, so renaming an extractor's class can change scores.
        """
        extractor = self.spec.extractors[name]
        identity: Any = extractor.get_cache_key_fields()
        if extractor.reads == "samples":
            identity = self._plan_frozen_block(name).chunk_keys
        return type(extractor).__name__, compute_digest(identity, sorted(map(self.get_sort_key, extractor.input_names)))

    def get_scheduling_options(self, fold: Fold) -> dict[str, Any]:
        """Return a step's `series` and `priority`. Folds run in order, so the first calibrates the time estimate."""
        folds = self.split_dataset.folds
        priority = 1 + (fold.repeat - folds[0].repeat) * len(folds) + fold.fold - folds[0].fold
        series = self.split_dataset.loaded.name, self.split_dataset.protocol_name, str(fold.training_fraction)
        return {"series": series, "priority": priority}

    def estimate_feature_count(self, name: str) -> int:
        return self.spec.extractors[name].estimate_feature_count(self._estimate_input_count(name))

    def _estimate_input_count(self, name: str) -> int:
        extractor = self.spec.extractors[name]
        if extractor.reads == "table":
            return len(self.dataset.columns)
        return sum(map(self.estimate_feature_count, extractor.input_names))

    def _plan_frozen_block(self, name: str) -> FeatureBlock:
        """Return the block of an extractor that is the same in every fold."""
        extractor = self.spec.extractors[name]
        if extractor.reads != "samples":
            return FeatureBlock(self.plan_descriptors(name))
        with locate_entry_errors(self.spec, "extractors", name):
            values = extractor.look_up_features(self.dataset)
        return FeatureBlock((self.graph.add_input(Entry({"values": values})),))

    def _plan_extractor_input(self, name: str, fold: Fold, excluded_inner_fold: int | None) -> ExtractorInput:
        extractor = self.spec.extractors[name]
        if extractor.reads == "table":
            return FromTable(self._add_table())
        if extractor.reads == "features":
            return FromFeatures(self.plan_blocks(extractor.input_names, fold, excluded_inner_fold))
        if extractor.describes_images:
            return FromDescriptors(self.plan_descriptors(name))
        return FromPixels(self._select_images(slice(None)))

    def _add_table(self) -> Key:
        # A key ignores the order of a dict, so the order of the columns is recorded too.
        return self.graph.add_input(Entry(self.dataset.columns, {"order": list(self.dataset.columns)}))

    def _select_images(self, samples: slice) -> ImageFiles:
        assert self.dataset.files is not None and self.dataset.digests is not None
        seed = self.spec.seed if self.preprocess.copy_count > 1 else 0
        content_digest = compute_digest(self.dataset.digests[samples])
        return ImageFiles(content_digest, self.preprocess, seed, self.dataset.files[samples].tolist())

    def _split_images(self) -> list[ImageFiles]:
        files = self.dataset.files
        assert files is not None
        # `chunk_size` uses the median file size and is a power of 2, so changing one file seldom changes the chunks.
        median_bytes = np.median([Path(file).stat().st_size for file in files[:: len(files) // 50 + 1]])
        chunk_size = min(_MAX_CHUNK_IMAGES, 2 ** max(0, round(np.log2(_CHUNK_BYTES / median_bytes))))
        return [self._select_images(slice(start, start + chunk_size)) for start in range(0, len(files), chunk_size)]
