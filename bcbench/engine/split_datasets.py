"""Splits each dataset under each protocol. Only experiments of one split dataset are compared on the same folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.experiments import Selector, matches_name
from bcbench.datasets.join import join_datasets
from bcbench.engine.load_datasets import LoadedDataset, list_external_datasets, list_used_columns, prefix_errors
from bcbench.preprocess.pipeline import Preprocess
from bcbench.spec.study import Spec
from bcbench.splits.outer import Fold, get_split_group_ids, make_outer_folds
from bcbench.splits.protocol import Protocol
from bcbench.tasks import get_task
from bcbench.tasks.base import Task


@dataclass(frozen=True, eq=False)
class SplitDataset:
    """One dataset with the folds of one protocol.

    `dataset` differs from `loaded.dataset` if an external test set is appended, or if the `leave_out` column is
    removed from the features.
    """

    loaded: LoadedDataset
    protocol_name: str
    protocol: Protocol
    dataset: Dataset
    task: Task
    folds: list[Fold]
    notices: list[str]

    @cached_property
    def y(self) -> Array:
        return self.task.encode_targets(self.dataset)

    @cached_property
    def split_group_ids(self) -> Array:
        return get_split_group_ids(self.dataset, self.protocol)

    @cached_property
    def group_ids(self) -> Array | None:
        """An integer for each sample's patient, if patients are known."""
        return None if self.dataset.groups is None else factorize(self.dataset.groups)


def split_datasets(
    spec: Spec, loaded_datasets: list[LoadedDataset], experiment_filter: Selector
) -> Iterator[SplitDataset]:
    for loaded in loaded_datasets:
        if loaded.entry_name in list_external_datasets(spec):
            continue
        for protocol_name in spec.protocols:
            if _may_have_experiments(spec, experiment_filter, loaded.name, protocol_name):
                with prefix_errors(f'dataset "{loaded.name}", protocol "{protocol_name}"'):
                    split_dataset = _apply_protocol(spec, loaded, protocol_name, loaded_datasets)
                yield split_dataset


def is_scored_by_group(spec: Spec, dataset: Dataset, is_tiled: bool) -> bool:
    """Return whether the dataset has experiments at the level of groups."""
    return spec.level == "group" or (bool(spec.aggregations) and not is_tiled and dataset.groups is not None)


def _may_have_experiments(spec: Spec, experiment_filter: Selector, dataset_name: str, protocol_name: str) -> bool:
    """Return False if selectors exclude this dataset and protocol. The pair is then not split, so cannot fail."""

    def matches_pair(selector: Selector) -> bool:
        pairs = (selector.dataset, dataset_name), (selector.protocol, protocol_name)
        return all(names is None or any(matches_name(name, value) for name in names) for names, value in pairs)

    pair_exclusions = [selector for selector in spec.exclude if selector.model_fields_set <= {"dataset", "protocol"}]
    is_included = not spec.only or any(map(matches_pair, spec.only))
    return matches_pair(experiment_filter) and is_included and not any(map(matches_pair, pair_exclusions))


def _apply_protocol(
    spec: Spec, loaded: LoadedDataset, protocol_name: str, loaded_datasets: list[LoadedDataset]
) -> SplitDataset:
    protocol = spec.protocols[protocol_name]
    split = protocol.split
    dataset = loaded.dataset
    if split.leave_out:
        dataset = dataset.move_feature_to_meta(split.leave_out)
    if split.test:
        test_dataset = _find_test_dataset(loaded, split.test, loaded_datasets)
        dataset = join_datasets(dataset, test_dataset, list_used_columns(spec, dataset))
    task = get_task(dataset)
    if is_scored_by_group(spec, dataset, loaded.preprocess.is_tiled):
        if dataset.groups is None:
            raise BcbenchError("`level: group` needs patient ids. Give the dataset a `group`, or remove `level`.")
        task.check_group_targets(dataset, loaded.source.group_label)
    noun = "patient" if protocol.keeps_groups(dataset) else "sample"
    if split.folds or split.holdout:
        task.check_split_sizes(dataset, get_split_group_ids(dataset, protocol), split.folds, noun)
    y = task.encode_targets(dataset)
    external_count = len(dataset) - len(loaded.dataset)
    folds, notices = make_outer_folds(dataset, task.get_strata(y), protocol, spec.seed, external_count)
    for fold in folds:
        task.check_training_targets(y[fold.train], fold.fold, noun)
    notices += [notice for notice in dataset.notices if notice not in loaded.dataset.notices]
    return SplitDataset(loaded, protocol_name, protocol, dataset, task, folds, notices)


def _find_test_dataset(loaded: LoadedDataset, entry_name: str, loaded_datasets: list[LoadedDataset]) -> Dataset:
    """Return the external test set of `loaded`. Of several parts, return the one with the same `each` value."""
    parts = [other for other in loaded_datasets if other.entry_name == entry_name]
    matches = [other for other in parts if other.part in ("", loaded.part)]
    if len(matches) != 1:
        names = format_truncated_list(other.name for other in parts)
        raise BcbenchError(f"the test set has the parts {names}. Give both datasets the same `each`.")
    if matches[0].preprocess not in (loaded.preprocess, Preprocess()):
        raise BcbenchError("a test set is preprocessed like the training set. Remove its own `preprocess`.")
    return matches[0].dataset
