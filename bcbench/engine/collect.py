"""Builds an experiment's predictions and record from stored steps.

This is the only engine module that pairs predictions with the test targets.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bcbench.core.arrays import Array, encode_values
from bcbench.core.registry import get_kind
from bcbench.engine.grid import get_model, list_source_extractors
from bcbench.engine.plan import ExperimentPlan, Plan
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.blocks import FeatureBlock
from bcbench.engine.steps.folds import build_row_layout
from bcbench.engine.steps.inputs import MemberInputs
from bcbench.engine.steps.models import Fit
from bcbench.engine.store import Entry, Key, Store
from bcbench.results.predictions import Predictions
from bcbench.results.records import CurvePoint, ExperimentRecord, FoldRecord, LeakageAudit
from bcbench.splits.outer import Fold


class Collector:
    """Collects the experiments of one split dataset."""

    def __init__(self, plan: Plan, split_dataset: SplitDataset, store: Store) -> None:
        self.plan = plan
        self.split_dataset = split_dataset
        self.store = store
        self.dataset = split_dataset.dataset
        for method in (
            self._list_test_rows,
            self._build_shared_columns,
            self._count_overlaps,
            self._read_extractor_metadata,
            self._count_trials,
        ):
            setattr(self, method.__name__, cache(method))

    def collect(self, experiment: ExperimentPlan) -> tuple[ExperimentRecord, Predictions | None]:
        """Return an experiment's record, and its predictions unless it failed."""
        record = self._build_base_record(experiment)
        if experiment.failure:
            return record.model_copy(update=vars(experiment.failure)), None
        chains = [[self.store.read(key) for key in chain] for chain in experiment.chains]
        infos = [entry.info for chain in chains for entry in chain]
        level = experiment.key.level
        measurements = {
            "n_features": round(np.mean([chain[0].info["input_count"] for chain in chains])),
            "trials": max(len(chain[0].info["trials"]) for chain in chains),
            "member_trials": self._count_member_trials(experiment) if record.members else [],
            "fit_seconds": sum(info["fit_seconds"] for info in infos) / len(chains),
            "predict_ms": sum(info["predict_ms"] for info in infos) / len(chains),
            "folds": [self._build_fold_record(experiment, index, chain) for index, chain in enumerate(chains)],
            "curve": [self._build_curve_point(level, fold, key) for fold, key in experiment.curve_keys.items()],
        }
        predictions = Predictions(
            **self._build_shared_columns(level),
            predicted=np.concatenate([chain[-1].arrays["predicted"] for chain in chains]),
            p=np.concatenate([chain[-1].arrays["p"] for chain in chains]),
        )
        return record.model_copy(update=measurements), predictions

    def _build_base_record(self, experiment: ExperimentPlan) -> ExperimentRecord:
        spec = self.plan.study.spec
        model = get_model(spec, experiment.key.model)
        extractors = list_source_extractors(spec, experiment.configuration)
        return ExperimentRecord(
            key=experiment.key,
            family="ensemble" if experiment.key.model in spec.ensembles else "classifier",
            kind=get_kind(model),
            implementation=model.implementation,
            external_files=self.plan.hash_external_files(experiment),
            members=list(experiment.node.chain[0].members) if experiment.node else [],
            unaudited=[name for name, extractor in extractors.items() if extractor.reads == "samples"],
        )

    def _build_fold_record(self, experiment: ExperimentPlan, index: int, chain: list[Entry]) -> FoldRecord:
        fold = self.split_dataset.folds[index]
        keys = experiment.chains[index]
        training_samples = self._select_representatives(experiment.key.level, fold.train)
        training_targets = self._get_targets(experiment.key.level, training_samples)
        metadata = {name: self._read_extractor_metadata(block) for name, block in experiment.blocks[index].items()}
        ancestors = self.plan.graph.iter_ancestors([keys[-1]], self._shared_step_keys)
        training_mask = chain[-1].training_mask
        return FoldRecord(
            repeat=fold.repeat,
            fold=fold.fold,
            n_train=len(fold.train),
            n_test=len(fold.test),
            commonest=self.split_dataset.task.describe_baseline(self.dataset, training_targets),
            constant=self._is_constant(keys[0]),
            params=chain[0].info["fitted_params"],
            trials=chain[0].info["trials"],
            train=chain[-1].info.get("training_scores", {}),
            notes={name: value for entry in chain for name, value in entry.info["metadata"].items()},
            extractors={name: values for name, values in metadata.items() if values},
            audit=LeakageAudit(
                steps=sum(key in self.plan.graph.steps for key in ancestors),
                **self._count_overlaps(fold, b"" if training_mask is None else training_mask.tobytes()),
            ),
        )

    def _build_curve_point(self, level: str, fold: Fold, fit_key: Key) -> CurvePoint:
        entry = self.store.read(fit_key)
        y = self._get_targets(level, self._list_test_rows(level, fold)[0])
        plugin_metric = self.plan.study.spec.ranking_plugin_metric
        return CurvePoint(
            fraction=fold.training_fraction,
            n_train=len(fold.train),
            train=entry.info.get("training_scores", {}),
            test=self.split_dataset.task.compute_scores(y, entry.arrays["p"], entry.arrays["predicted"], plugin_metric),
        )

    @cached_property
    def _shared_step_keys(self) -> set[Key]:
        """The steps that all folds share, which fit nothing."""
        return {key for key, step in self.plan.graph.steps.items() if step.priority == 0}

    def _count_member_trials(self, experiment: ExperimentPlan) -> list[int]:
        graph = self.plan.graph
        model_keys = {chain[0] for chain in experiment.chains}
        trial_counts = set()
        for key in graph.iter_ancestors(model_keys, self._shared_step_keys):
            operation = graph.steps[key].operation if key in graph.steps and key not in model_keys else None
            if isinstance(operation, Fit) and operation.budget and key in self.store:
                trial_counts.add(self._count_trials(key))
        return sorted(trial_counts)

    def _count_trials(self, key: Key) -> int:
        return len(self.store.read_info(key)["trials"])

    def _is_constant(self, fit_key: Key) -> bool:
        """Return whether a fit predicts one value for all rows. A rule that is not fitted does if its members do."""
        info = self.store.read(fit_key).info
        operation = self.plan.graph.steps[fit_key].operation
        assert isinstance(operation, Fit)
        if "is_constant" in info or not isinstance(operation.inputs, MemberInputs):
            return info.get("is_constant", False)
        return all(key in self.store and self._is_constant(key) for key in operation.inputs.test_keys)

    def _read_extractor_metadata(self, block: FeatureBlock) -> dict[str, Any]:
        key = block.chunk_keys[0]
        return {} if key in self.plan.graph.inputs else self.store.read(key).info.get("metadata", {})

    def _count_overlaps(self, fold: Fold, packed_training_mask: bytes) -> dict[str, Any]:
        """Return the fields of a `LeakageAudit` that compare a fold's test samples with those that were fitted on."""
        fitted_samples = np.flatnonzero(np.unpackbits(np.frombuffer(packed_training_mask, np.uint8)))
        duplicate_ids = self.dataset.duplicate_ids
        group_ids = self.split_dataset.group_ids
        counts: dict[str, Any] = {
            "fitted_samples": len(fitted_samples),
            "shared_samples": int(np.isin(fold.test, fitted_samples).sum()),
            "shared_twins": 0,
            "test_groups": None,
            "shared_groups": None,
        }
        if duplicate_ids is not None:
            counts["shared_twins"] = int(np.isin(duplicate_ids[fold.test], duplicate_ids[fitted_samples]).sum())
        if group_ids is not None:
            counts["test_groups"] = len(np.unique(group_ids[fold.test]))
            counts["shared_groups"] = len(np.intersect1d(group_ids[fold.test], group_ids[fitted_samples]))
        return counts

    def _list_test_rows(self, level: str, fold: Fold) -> tuple[Array, Array]:
        """Return the sample index and the tile index of each prediction."""
        if level == "tile":
            tile_counts = self.store.read(self.plan.tile_indexes[self.split_dataset]).arrays["tile_counts"]
            layout = build_row_layout(tile_counts, 1)
            test_layout = layout[np.isin(layout[:, 0], fold.test)]
            return test_layout[:, 0], test_layout[:, 1]
        sample_indices = self._select_representatives(level, fold.test)
        return sample_indices, np.zeros(len(sample_indices), int)

    def _select_representatives(self, level: str, sample_indices: Array) -> Array:
        """At the group level, return the first sample of each group. At any other level, return all samples."""
        group_ids = self.split_dataset.group_ids
        if level != "group" or group_ids is None:
            return sample_indices
        return sample_indices[np.unique(group_ids[sample_indices], return_index=True)[1]]

    def _get_targets(self, level: str, sample_indices: Array) -> Array:
        return (self._group_targets if level == "group" else self.split_dataset.y)[sample_indices]

    @cached_property
    def _group_targets(self) -> Array:
        """The target of each sample's group."""
        group_ids = self.split_dataset.group_ids
        assert group_ids is not None
        rule = self.split_dataset.loaded.source.group_label
        return self.split_dataset.task.aggregate_targets(group_ids, self.split_dataset.y, rule)[group_ids]

    def _build_shared_columns(self, level: str) -> dict[str, Any]:
        """Return the fields of `Predictions` that are the same for every experiment at this level."""
        folds = self.split_dataset.folds
        test_rows = [self._list_test_rows(level, fold) for fold in folds]
        row_counts = [len(fold_samples) for fold_samples, _ in test_rows]
        sample_indices, tile_indices = (np.concatenate(column) for column in zip(*test_rows, strict=True))
        group_names = _encode_names(self.dataset.groups, sample_indices)
        return {
            "repeat": np.repeat([fold.repeat for fold in folds], row_counts),
            "fold": np.repeat([fold.fold for fold in folds], row_counts),
            "sample": group_names if level == "group" else _encode_names(self.dataset.samples, sample_indices),
            "group": group_names,
            "unit": self.dataset.split_group_ids[sample_indices],
            "tile": tile_indices,
            "y": self._get_targets(level, sample_indices),
        }


def _encode_names(names: Array | None, rows: Array) -> pa.DictionaryArray:
    if names is None:
        return pa.nulls(len(rows), pa.string()).dictionary_encode()
    distinct, indices = encode_values(names)
    return pa.DictionaryArray.from_arrays(indices[rows].astype(np.int32), pa.array(distinct.tolist(), pa.string()))
