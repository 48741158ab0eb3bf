"""Writes synthetic results directories, as the engine leaves them before the report is built."""

import zlib
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa
from PIL import Image

from bcbench.core.experiments import ExperimentKey, get_member_name
from bcbench.report.analysis.selection import is_nested_selection
from bcbench.report.build import analyse_results
from bcbench.results import records
from bcbench.results.directory import ResultsDirectory, write_experiments, write_galleries, write_run
from bcbench.results.predictions import Predictions, write_predictions
from bcbench.splits.partition import partition_rows, select_holdout

DEFAULT_SKILLS = {"strong": 2.5, "twin": 2.5, "weak": 0.6, "majority": 0}
MARKUP_NAMES = ["<script>alert(1)</script>", "[bold]", "$x^$", "=1+1", "_%&#${}~^\\", 'Ünïçødé ż "β" --中\x1b[31m']
"""Names that are markup in HTML, a terminal, Matplotlib, a spreadsheet or LaTeX."""


@dataclass(frozen=True)
class SplitLayout:
    repeats: int = 5
    folds: int = 2
    """1 is a 30% holdout."""
    grouped: bool = True
    extra_skill: float = 0.0
    """Added to each model's skill."""


DEFAULT_PROTOCOLS = {"strict": SplitLayout()}


def write_results_directory(
    path,
    skills=DEFAULT_SKILLS,
    protocols=DEFAULT_PROTOCOLS,
    features=("raw",),
    datasets=("clinic",),
    classes=("benign", "malignant"),
    patients=80,
    size=3,
    seed=0,
    report=None,
    failed=(),
    **run_fields,
):
    """Write the records and predictions of a study at `path`, and return the directory.

    Args:
        skills: What each model adds to the logit of the true class. A model with 0 predicts the class proportions.
        datasets: Their names. Those of the form `family/part` are related.
        size: The number of samples per patient. With 1, patients are unknown.
        failed: The names of further models, which failed.
    """
    class_count = len(classes)
    units = np.repeat(np.arange(patients), size)
    y = np.maximum(units % (class_count + 1) - 1, 0)
    sample_ids = pa.array([f"s{index}" for index in range(len(y))]).dictionary_encode()
    group_ids = pa.array([f"p{unit}" if size > 1 else None for unit in units], pa.string()).dictionary_encode()
    experiments = []
    protocol_records = []
    for dataset, (protocol, layout) in product(datasets, protocols.items()):
        split_units = units if layout.grouped else np.arange(len(y))
        test_masks, fold_ids = draw_folds(y, split_units, layout.repeats, layout.folds, np.random.default_rng(seed))
        fold_indices, samples = np.nonzero(test_masks)
        protocol_records.append(
            records.ProtocolRecord(
                dataset=dataset,
                name=protocol,
                scheme="holdout" if layout.folds == 1 else "folds",
                repeats=layout.repeats,
                folds=layout.folds,
                test_fraction=test_masks.mean(),
                grouped=layout.grouped and size > 1,
                inner=3,
                trials=3,
                digest=f"{dataset}{zlib.crc32(test_masks.tobytes())}",
            )
        )
        folds = [
            _make_fold_record(fold_id, is_test, units, classes[0], size)
            for fold_id, is_test in zip(fold_ids, test_masks, strict=True)
        ]
        for feature_set, (model, skill) in product(features, skills.items()):
            key = ExperimentKey(dataset, protocol, feature_set, model)
            if skill:
                rng = np.random.default_rng(list(f"{dataset}{feature_set}{model}".encode()))
                patient_noise = rng.normal(size=(patients, class_count))[units[samples]]
                noise = patient_noise + rng.normal(size=(len(samples), class_count)) / 2
                p = np.exp((skill + layout.extra_skill) * np.eye(class_count)[y[samples]] + noise)
            else:
                training_counts = [np.bincount(y[~is_test], minlength=class_count) for is_test in test_masks]
                p = np.array(training_counts, float)[fold_indices]
            p /= p.sum(1, keepdims=True)
            predictions = Predictions(
                *fold_ids[fold_indices].T,
                sample=sample_ids.take(samples),
                group=group_ids.take(samples),
                unit=units[samples],
                tile=np.zeros_like(samples),
                y=y[samples],
                predicted=p.argmax(1),
                p=p,
            )
            write_predictions(path, key, predictions, classes, classes)
            model_folds = [fold.model_copy(update={"constant": not skill}) for fold in folds]
            experiments.append(
                records.ExperimentRecord(
                    key=key, family="classifier", kind=model, n_features=5, trials=3, folds=model_folds
                )
            )
        experiments += [
            records.ExperimentRecord(
                key=ExperimentKey(dataset, protocol, features[0], model),
                family="classifier",
                kind="svm",
                status="failed",
                reason=f"{model} broke",
            )
            for model in failed
        ]
    for selection in filter(is_nested_selection, experiments):
        candidates = [
            other.key
            for other in experiments
            if not is_nested_selection(other) and selection.key.features in ("*", other.key.features)
        ]
        selection.members = list(dict.fromkeys(get_member_name(key, selection.key) for key in candidates))
    dataset_records = [
        records.DatasetRecord(
            name=name,
            family=name.partition("/")[0],
            source="table",
            modality="table",
            classes=list(classes),
            class_samples=np.bincount(y).tolist(),
            class_groups=(np.bincount(y) // size).tolist() if size > 1 else None,
            n_groups=patients if size > 1 else None,
            full_size=10_000,
            fingerprint=name,
        )
        for name in datasets
    ]
    fields = {"name": "study", "metric": "auc", "spec": {"report": report}} | run_fields
    write_experiments(path, experiments)
    write_run(path, records.RunRecord(datasets=dataset_records, protocols=protocol_records, **fields))
    return ResultsDirectory.open(path)


def draw_folds(y, units, repeat_count, fold_count, rng):
    """Return a test mask and a (repeat, fold) for each fold. One fold is a 30% holdout."""
    test_masks = []
    for _ in range(repeat_count):
        if fold_count == 1:
            row_folds = ~select_holdout(y, units, 0.3, rng)
        elif fold_count > units.max():
            row_folds = units
        else:
            row_folds = partition_rows(y, units, [1 / fold_count] * fold_count, rng)
        test_masks += [row_folds == fold for fold in range(fold_count)]
    return np.array(test_masks), np.array(list(product(range(repeat_count), range(fold_count))))


def _make_fold_record(fold_id, is_test, units, majority_class, samples_per_patient):
    repeat, fold = fold_id
    test_units = set(units[is_test])
    group_counts = {"test_groups": len(test_units), "shared_groups": len(test_units & set(units[~is_test]))}
    audit = {"steps": 1, "fitted_samples": (~is_test).sum(), "shared_samples": 0, "shared_twins": 0}
    trials = [records.Trial(params={"C": c, "kernel": "rbf"}, score=0.7 + c / 50, state="complete") for c in (1, 3, 2)]
    return records.FoldRecord(
        repeat=repeat,
        fold=fold,
        n_train=(~is_test).sum(),
        n_test=is_test.sum(),
        commonest=majority_class,
        params={"C": 1 + int(repeat), "kernel": "rbf"},
        trials=trials,
        train={"auc": 0.99, "accuracy": 0.95},
        audit=audit | (group_counts if samples_per_patient > 1 else dict.fromkeys(group_counts)),
    )


def build_results(path, **options):
    """Write a study, and return its results with no figures."""
    return analyse_results(write_results_directory(path, **options)).results


def write_markup_study(path):
    """Write a study that has every kind of table and figure, and markup in every name."""
    claim = {
        "row": {"model": MARKUP_NAMES[3]},
        "metric": "accuracy",
        "value": 0.9255,
        "source": MARKUP_NAMES[4],
        "note": MARKUP_NAMES[0],
    }
    directory = write_results_directory(
        path,
        skills={name: 3 - index / 2 for index, name in enumerate(MARKUP_NAMES)},
        protocols={MARKUP_NAMES[4]: SplitLayout(), "leaky": SplitLayout(1, 1, grouped=False, extra_skill=1)},
        features=("sift+surf+orb+haralick", MARKUP_NAMES[2]),
        datasets=[MARKUP_NAMES[0]],
        classes=MARKUP_NAMES[:4],
        failed=["[/red]"],
        report={"published": [claim], "primary": [MARKUP_NAMES[:2]]},
        name=MARKUP_NAMES[0],
        notices=[MARKUP_NAMES[0]],
        demo=True,
    )
    record = directory.experiments[0]
    record.members = MARKUP_NAMES[1:4]
    record.curve = [
        records.CurvePoint(fraction=fraction, n_train=100 * fraction, train={"auc": 1}, test={"auc": fraction})
        for fraction in (0.5, 1)
    ]
    epochs = [
        {"epoch": epoch, "loss": 1 / epoch, "accuracy": epoch / 4, "val_loss": 2 / epoch, "val_accuracy": None}
        for epoch in (1, 2, 3)
    ]
    for fold in record.folds:
        fold.notes = {"kept": [0, 2], "correlation": [[1, 0.9, None], [0.9, 1, 0.5], [None, 0.5, 1]]}
        fold.extractors = {MARKUP_NAMES[2]: {"epochs": epochs}}
    write_experiments(path, directory.experiments)
    Image.new("RGB", (50, 40), "pink").save(path / "artifacts/picture.png")
    gallery = records.Gallery(
        dataset=record.key.dataset,
        protocol=record.key.protocol,
        name="errors",
        title="Errors",
        caption=MARKUP_NAMES[2],
        columns=4,
        pictures=[records.GalleryImage(file="artifacts/picture.png", caption=name) for name in MARKUP_NAMES],
    )
    write_galleries(path, [gallery])
    return path
