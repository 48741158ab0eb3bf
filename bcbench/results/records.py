"""The JSON records of a run, from which its reports are built. docs/results.md describes the files.

The field names are the keys on disk, so renaming one changes the format.
"""

from typing import Any, Literal

from pydantic import BaseModel

from bcbench.core.experiments import ExperimentKey

FORMAT_VERSION = 2

Scores = dict[str, float | None]
"""Each metric's value, by name. None where the metric is undefined."""


class Trial(BaseModel):
    """One set of parameters that tuning evaluated."""

    params: dict[str, Any]
    score: float | None
    """The mean of the tuning metric over the inner folds that ran. None if the trial raised."""
    state: Literal["complete", "pruned", "failed"]
    error: str | None = None


class LeakageAudit(BaseModel):
    """A fold's leakage check. It compares the test samples with the training samples of every upstream step."""

    steps: int
    """The number of steps that were checked."""
    fitted_samples: int
    """The number of samples that any of those steps was fitted on."""
    shared_samples: int
    """The number of test samples among them."""
    shared_twins: int
    """The number of test samples that are duplicates of a fitted sample."""
    test_groups: int | None
    shared_groups: int | None
    """The number of test groups that have a fitted sample. Both group counts are None if patients are unknown."""


class FoldRecord(BaseModel):
    """One experiment's fit on one outer fold."""

    repeat: int
    fold: int
    n_train: int
    n_test: int
    """`n_train` and `n_test` count samples, whatever the experiment's level."""
    commonest: str
    """The majority class of the training rows."""
    constant: bool = False
    """Whether every row got the same probabilities. Rank-based metrics then tie all rows, even across pooled folds."""
    params: dict[str, Any] = {}
    """The parameters of the final fit, with each `auto` resolved."""
    trials: list[Trial] = []
    train: Scores = {}
    """Scores on the training rows, or on 2,000 of them. Empty for a fixed rule, which fits nothing."""
    notes: dict[str, Any] = {}
    """The learner's `get_fit_metadata`.

    A stack gives `kept` (indices into the experiment's `members`) and `correlation`.
    `best` and `greedy` give `weights`.
    """
    extractors: dict[str, dict[str, Any]] = {}
    """Each extractor's `get_fit_metadata` for this fold, by name, if it is not empty."""
    audit: LeakageAudit


class CurvePoint(BaseModel):
    """A learning-curve point: one fold, refitted on `fraction` of its training groups."""

    fraction: float
    n_train: int
    train: Scores
    test: Scores


class ExperimentRecord(BaseModel):
    """The outcome of one experiment, other than its test predictions."""

    key: ExperimentKey
    family: Literal["classifier", "ensemble"]
    kind: str
    implementation: str = ""
    """The class that was fitted. Format 1 did not record it."""
    external_files: dict[str, str] = {}
    """The digest of each plugin file, data file and set of pretrained weights that the model depends on, by name."""
    members: list[str] = []
    unaudited: list[str] = []
    """The extractors whose features were computed outside bcbench, and so cannot be checked for leakage."""
    status: Literal["ok", "failed", "timeout"] = "ok"
    reason: str = ""
    """The error message, if `status` is not "ok"."""
    n_features: int | None = None
    trials: int = 0
    """The maximum number of tuning trials that ran in one outer fold."""
    member_trials: list[int] = []
    """The distinct numbers of trials that an ensemble's tuned members ran in one outer fold."""
    fit_seconds: float | None = None
    """The fit time per outer fold. It includes tuning, and excludes the extractors and an ensemble's members."""
    predict_ms: float | None = None
    """The prediction time per row. It excludes the extractors and an ensemble's members."""
    folds: list[FoldRecord] = []
    curve: list[CurvePoint] = []


class Exclusion(BaseModel):
    """The number of samples that were excluded for one reason."""

    reason: str
    count: int


class DatasetRecord(BaseModel):
    """A dataset, after its exclusions."""

    name: str
    family: str
    """Datasets of one family share patients or samples, as the parts of `each` do, and are not independent."""
    source: str
    modality: Literal["table", "images"]
    classes: list[str]
    """With two classes, the second is the positive class."""
    class_samples: list[int]
    class_groups: list[int] | None
    """For each class, the number of groups that have a sample of it."""
    n_groups: int | None
    full_size: int | None
    """The number of samples in the published dataset. If it exceeds `sum(class_samples)`, the run used a subset."""
    fingerprint: str
    predictors: list[str] = []
    """A table's columns that the extractors could use. Format 1 did not record them."""
    exclusions: list[Exclusion] = []
    """The samples that were left out, in the order of exclusion."""


class ProtocolRecord(BaseModel):
    """A protocol, as it was applied to one dataset."""

    dataset: str
    name: str
    scheme: Literal["5x2", "folds", "holdout", "leave_one_group_out", "leave_out", "test", "file"]
    repeats: int
    folds: int
    """The number of folds per repeat. Five repeats of two folds are a 5x2 design, whatever the scheme."""
    detail: str = ""
    """The column of `leave_out`, or the dataset of `test`."""
    test_fraction: float
    grouped: bool
    """Whether each group stays on one side of a split. False with `group: none`, or if the dataset has no groups."""
    group_column: str | None = None
    """The column that the groups came from, if any."""
    crossing_columns: list[str] = []
    """Other columns that look like a patient id, and have a value on both sides of some fold."""
    inner: int | float
    """A number of inner folds, or the proportion that one inner split holds out."""
    trials: int
    """The trial budget, or 0 if tuning is off. Each `FoldRecord` has the trials that ran."""
    digest: str
    """A hash that is equal for runs that put the same samples, with the same labels, in the same folds."""


class GalleryImage(BaseModel):
    """One image of a gallery."""

    file: str
    """The path, relative to the results directory."""
    caption: str


class Gallery(BaseModel):
    """Images that the report lays out as one figure."""

    name: str
    dataset: str
    protocol: str
    title: str
    caption: str
    columns: int
    pictures: list[GalleryImage]


class WarningRecord(BaseModel):
    """One message of one model or extractor, over all its folds."""

    dataset: str
    protocol: str
    """Empty for a step that all protocols share."""
    source: str
    """The model or extractor, as in `svm on raw`."""
    kind: Literal["warning", "failed_trial", "failed_step"]
    message: str
    count: int = 0
    """The number of steps, or of trials, that produced the message."""
    trial_count: int | None = None
    """For failed trials, the number of all trials."""


class RunOrigin(BaseModel):
    """What `export` and `explain` need to refit an experiment. Paths are relative to the results directory."""

    spec: dict[str, Any]
    """The unvalidated spec, after `--set`."""
    base: str
    """The directory that the spec's relative paths are resolved against."""
    spec_file: str | None = None
    """None for a spec from Python, and in format 1."""
    data: dict[str, str]
    """Each dataset's path, by name."""


class RunRecord(BaseModel):
    """The contents of `run.json`."""

    format_version: int = FORMAT_VERSION
    name: str
    demo: bool = False
    metric: str
    spec: dict[str, Any]
    """The resolved spec. Each component is `name: {kind, settings}`, with every default filled in."""
    datasets: list[DatasetRecord]
    protocols: list[ProtocolRecord]
    libraries: dict[str, str] = {}
    hardware: dict[str, Any] = {}
    notices: list[str] = []
    warnings: list[WarningRecord] = []
    extractor_implementations: dict[str, str] = {}
    origin: RunOrigin | None = None
    steps_run: int = 0
    steps_reused: int = 0
    study: str = ""
    """A hash of the spec and the data. A filtered run keeps the other experiments of a run with an equal hash."""
    fingerprint: str = ""
    """A hash of every input of the results directory. While it is unchanged, the directory is not rebuilt."""
    files: list[str] = []
    """The relative paths of the files that bcbench wrote in the results directory."""
