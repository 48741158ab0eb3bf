"""Notices: facts about a study's data, splits and settings that affect how its results should be read."""

from collections.abc import Iterator

from bcbench.core.errors import format_truncated_list
from bcbench.core.space import Choices, Range
from bcbench.datasets.normalization import format_count
from bcbench.engine.grid import list_source_extractors
from bcbench.engine.plan import Plan
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.store import Store
from bcbench.engine.study import Study
from bcbench.spec.study import Spec


def list_study_notices(study: Study) -> list[str]:
    """Return the notices that are known before any step runs."""
    notices = []
    for loaded in study.loaded_datasets:
        notices += [f"{loaded.entry_name}: {notice}" for notice in loaded.dataset.notices]
    for split_dataset in study.split_datasets:
        prefix = f"{split_dataset.loaded.name}, {split_dataset.protocol_name}"
        notices += [f"{prefix}: {notice}" for notice in split_dataset.notices]
    notices += [
        f"{name}: these features were computed elsewhere, so what they were fitted on is not audited."
        for name, extractor in study.spec.extractors.items()
        if extractor.reads == "samples"
    ]
    notices += _iter_unused_search_notices(study.spec)
    return list(dict.fromkeys(notices))


def list_run_notices(plan: Plan, store: Store) -> list[str]:
    """Return all the notices of a finished plan."""
    return [
        *list_study_notices(plan.study),
        *_list_preprocessing_notices(plan, store),
        *_list_missing_keypoint_notices(plan, store),
    ]


def list_used_extractors(study: Study) -> list[str]:
    """Return the names of the extractors that the experiments use, including the inputs of other extractors."""
    names: list[str] = []
    for configuration in study.grid.values():
        names += configuration.features or list_source_extractors(study.spec, configuration)
    names = list(dict.fromkeys(names))
    for name in names:  # the loop also visits the names that it appends
        names += [input_name for input_name in study.spec.extractors[name].input_names if input_name not in names]
    return names


def _iter_unused_search_notices(spec: Spec) -> Iterator[str]:
    if spec.tuning.trials and any(protocol.tune for protocol in spec.protocols.values()):
        return
    for name, model in (spec.classifiers | spec.ensembles).items():
        # A library's settings are the extra fields of the component that wraps it.
        searched_settings = [
            setting
            for component in model.iter_components()
            for setting, value in (component.model_extra or {}).items()
            if isinstance(value, Range | Choices)
        ]
        if searched_settings:
            yield (
                f"{name}: tuning is off, so there is no search of {format_truncated_list(searched_settings)}, "
                "and one fixed value is used."
            )


def _list_preprocessing_notices(plan: Plan, store: Store) -> list[str]:
    notices = {}  # one of each kind for a dataset, however many protocols it has
    for split_dataset, key in plan.tile_indexes.items():
        name = split_dataset.loaded.name
        tile_index = store.read(key).arrays
        is_unnormalized = tile_index["is_unnormalized"].astype(bool)
        if is_unnormalized.any():
            samples = format_truncated_list(split_dataset.dataset.samples[is_unnormalized])
            notices[name, "stain"] = (
                f"{name}: {int(is_unnormalized.sum()):,} of {len(is_unnormalized):,} images keep their colours: "
                f"no stains were found in {samples}."
            )
        dropped_count = int(tile_index["dropped_tile_counts"].sum())
        if dropped_count:
            tile_count = dropped_count + int(tile_index["tile_counts"].sum())
            notices[name, "tiles"] = (
                f"{name}: {dropped_count:,} of {tile_count:,} tiles are background, and are left out."
            )
    return list(notices.values())


def _list_missing_keypoint_notices(plan: Plan, store: Store) -> list[str]:
    notices = []
    split_datasets_by_name: dict[str, SplitDataset] = {}  # all protocols of a dataset share its descriptors
    for split_dataset in plan.tile_indexes:
        split_datasets_by_name.setdefault(split_dataset.loaded.name, split_dataset)
    for dataset_name, split_dataset in split_datasets_by_name.items():
        noun = "tile" if split_dataset.loaded.preprocess.is_tiled else "image"
        for name in list_used_extractors(plan.study):
            extractor = plan.study.spec.extractors[name]
            if not (extractor.describes_images and extractor.requires_fit):
                continue
            keys = plan.planners[split_dataset].features.plan_descriptors(name)
            empty_count = sum(store.read_info(key).get("empty_count", 0) for key in keys if key in store)
            if empty_count:
                notices.append(
                    f"{dataset_name}: {name} found no keypoint in {format_count(empty_count, noun)}, "
                    "whose features are all 0."
                )
    return notices
