"""Resolves and checks the references between the entries of a spec."""

from collections.abc import Collection, Iterable

from bcbench.core.errors import SettingError, format_truncated_list, suggest_option
from bcbench.core.extractor import Extractor
from bcbench.core.registry import get_component_class
from bcbench.ensembles.base import Ensemble
from bcbench.spec.combinations import expand_combination
from bcbench.spec.document import Document, prefix_error_path
from bcbench.spec.entries import resolve_component_names
from bcbench.spec.study import Spec
from bcbench.splits.protocol import Protocol

_MAX_EXTRACTOR_DEPTH = 10


def link_extractors(document: Document, extractors: dict[str, Extractor]) -> dict[str, Extractor]:
    """Check that each `of` names an extractor, with no cycle. Return `extractors`, plus `raw` if an `of` names it."""
    linked = dict(extractors)

    def collect_modalities(name: str, dependents: tuple[str, ...]) -> set[str]:
        if name in dependents or len(dependents) > _MAX_EXTRACTOR_DEPTH:
            chain = format_truncated_list(dependents)
            raise SettingError(f"`of` forms a cycle, or a chain that is too long: {chain}. Change one.", "of")
        if name == "raw":
            linked.setdefault("raw", get_component_class("extractor", "raw")())
        if name not in linked:
            raise SettingError(f'there is no extractor named "{name}". {suggest_option(name, linked)}', "of")
        extractor = linked[name]
        if not extractor.input_names:
            return {extractor.reads}
        modalities: set[str] = set()
        for input_name in extractor.input_names:
            modalities |= collect_modalities(input_name, (*dependents, name))
        if {"table", "images"} <= modalities:
            raise SettingError(
                "these extractors read both tables and images, and no dataset has both. Keep one kind.", "of"
            )
        return modalities

    for name in extractors:
        with document.locate_errors("extractors", name.split("/")[0]):
            collect_modalities(name, ())
    return linked


def link_ensembles(
    document: Document, ensembles: dict[str, Ensemble], classifier_names: Collection[str]
) -> dict[str, Ensemble]:
    """Return the ensembles with their members' full names. A member is a classifier or an earlier ensemble."""
    linked: dict[str, Ensemble] = {}
    for name, ensemble in ensembles.items():
        with document.locate_errors("ensembles", name.split("/")[0]):
            if name in classifier_names:
                raise SettingError("a classifier has this name too. Rename one of them.")
            model_names = [*classifier_names, *linked]
            member_names: list[str] = []
            with prefix_error_path("members"):
                for raw_name in ensemble.members or []:
                    member_names += resolve_component_names(raw_name, model_names, "model")
            linked[name] = ensemble.copy_with_members(member_names) if member_names else ensemble
            linked[name].check_members(model_names)
    return linked


def check_test_datasets(document: Document, protocols: dict[str, Protocol], dataset_names: list[str]) -> None:
    """Check that each protocol's `split.test` names a dataset, and leaves another to train on."""
    for name, protocol in protocols.items():
        test_name = protocol.split.test
        if test_name is not None and (test_name not in dataset_names or len(dataset_names) < 2):
            hint = suggest_option(test_name, dataset_names) if len(dataset_names) > 1 else "Add it under `datasets`."
            key_path = ("protocols", name.split("/")[0], "split", "test")
            raise document.make_error(key_path, f'"{test_name}" must be a second dataset of this spec. {hint}')


def reject_unusable_features(
    spec: Spec, declared_names: list[str], combinable_names: list[str], combination_items: list[object]
) -> None:
    """Raise `BcbenchError` for an extractor or an item of `combinations` that suits no dataset's modality.

    Args:
        spec: The validated spec.
        declared_names: The extractors under the spec's `extractors`.
        combinable_names: The extractors that `combinations` may name, which may include an implicit `raw`.
        combination_items: The items of `combinations`, before expansion.
    """
    modalities = {dataset.source.modality for dataset in spec.datasets.values()}

    def is_usable(feature_set: Iterable[str]) -> bool:
        return any(all(spec.supports_modality(name, modality) for name in feature_set) for modality in modalities)

    for name in declared_names:
        if not is_usable([name]):
            needed, available = ("images", "a table") if "table" in modalities else ("a table", "images")
            message = f"this reads {needed}, and every dataset is {available}. Remove it, or add such a dataset."
            raise spec.document.make_error(("extractors", name.split("/")[0]), message)
    for index, item in enumerate(combination_items):
        if combinable_names and not any(map(is_usable, expand_combination(item, combinable_names))):
            message = "this joins extractors of tables and of images, and no dataset has both. Keep one kind."
            raise spec.document.make_error(("combinations", index), message)
