"""Makes and saves every gallery of a run."""

from bcbench.core.experiments import ExperimentKey
from bcbench.engine.plan import Plan
from bcbench.engine.store import Store
from bcbench.illustrations.context import FigureContext
from bcbench.illustrations.errors import iter_error_galleries
from bcbench.illustrations.gradcam import iter_gradcam_galleries
from bcbench.illustrations.maps import iter_map_galleries
from bcbench.illustrations.stain import iter_stain_galleries
from bcbench.results.directory import ResultsDirectory, write_galleries
from bcbench.results.records import Gallery
from bcbench.results.staging import copy_previous_files

_GALLERY_GENERATORS = (iter_stain_galleries, iter_map_galleries, iter_error_galleries, iter_gradcam_galleries)


def save_run_galleries(
    plan: Plan,
    store: Store,
    directory: ResultsDirectory,
    best_keys: list[ExperimentKey],
    previous: ResultsDirectory | None,
) -> None:
    """Save the galleries of each image dataset and protocol of `plan` in `directory`.

    Args:
        best_keys: The best experiment of each leaderboard.
        previous: The results that this run updates. A previous gallery is copied if this run does not regenerate it,
            and `directory` has an experiment of the same dataset and protocol that is not in `plan`.
    """
    galleries: dict[tuple[str, str, str], Gallery] = {}
    for split_dataset in plan.tile_indexes:
        scope = (split_dataset.loaded.name, split_dataset.protocol_name)
        best_by_level = {key.level: key for key in best_keys if (key.dataset, key.protocol) == scope}
        context = FigureContext(plan, split_dataset, store, directory, best_by_level)
        for iter_galleries in _GALLERY_GENERATORS:
            for gallery in iter_galleries(context):
                galleries[*scope, gallery.name] = gallery
    if previous is not None:
        retained_keys = [record.key for record in directory.experiments if record.key not in plan.study.grid]
        retained_scopes = {(key.dataset, key.protocol) for key in retained_keys}
        for gallery in previous.galleries:
            scope = (gallery.dataset, gallery.protocol)
            if scope in retained_scopes and (*scope, gallery.name) not in galleries:
                galleries[*scope, gallery.name] = gallery
                copy_previous_files(previous, directory.path, [image.file for image in gallery.pictures])
    write_galleries(directory.path, list(galleries.values()))
