"""Validates the library settings of a spec's classifiers against the classes of the datasets that they run on."""

from collections.abc import Mapping

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.validation import validate_classifier
from bcbench.core.dataset import Dataset
from bcbench.spec.study import Spec

type _Location = tuple[str, str, str]
"""A section of the spec, an entry in it, and the name of one of that entry's variants."""


def validate_library_settings(spec: Spec, datasets_by_model: Mapping[str, list[tuple[Dataset, int]]]) -> None:
    """Raise `BcbenchError`, with the spec's line, for a setting that a library rejects.

    `datasets_by_model` lists each dataset with its number of rows. A model need not suit any other dataset.
    """
    classifiers = {
        (section, name.split("/")[0], name): component
        for section, models in (("classifiers", spec.classifiers), ("ensembles", spec.ensembles))
        for name, model in models.items()
        for component in model.iter_components()
        if name in datasets_by_model and isinstance(component, Classifier)
    }
    for section, entry_name, name in _select_extreme_variants(classifiers):
        classifier = classifiers[section, entry_name, name]
        datasets = sorted(datasets_by_model[name], key=lambda item: item[1])
        max_row_counts = {dataset.classes: row_count for dataset, row_count in datasets}
        meta_keys = ("meta", name.split("/")[-1]) if section == "ensembles" else ()
        for classes, row_count in max_row_counts.items():
            with spec.document.locate_errors(section, entry_name, *meta_keys):
                validate_classifier(classifier.bind_classes(classes), classes, row_count)


def _select_extreme_variants(classifiers: dict[_Location, Classifier]) -> list[_Location]:
    """Of an entry's variants that differ only in one number, select the lowest and the highest, as for a range."""
    sweeps: dict[tuple[str, ...], dict[_Location, tuple[float, ...]]] = {}
    for location, classifier in classifiers.items():
        numbers = {name: value for name, value in classifier.library_settings.items() if type(value) in (int, float)}
        other_settings = classifier.library_settings | {name: type(value) for name, value in numbers.items()}
        sweep_key = (*location[:2], type(classifier).__name__, classifier.implementation, repr(other_settings))
        sweeps.setdefault(sweep_key, {})[location] = tuple(numbers.values())
    selected: list[_Location] = []
    for sweep in sweeps.values():
        varying_count = sum(len(set(values)) > 1 for values in zip(*sweep.values(), strict=True))
        ordered = sorted(sweep, key=sweep.__getitem__)
        selected += [ordered[0], ordered[-1]] if varying_count == 1 else ordered
    return selected
