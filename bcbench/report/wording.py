"""The phrases and number formats that all reports share. Every function returns plain text."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from bcbench.core.experiments import ACROSS_AGGREGATIONS, ACROSS_FEATURES, NO_AGGREGATION, ExperimentKey
from bcbench.metrics import REPORTED_METRICS
from bcbench.results.records import DatasetRecord, ProtocolRecord

SYNTHETIC = "SYNTHETIC DEMO DATA"
MISSING = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"

MODEL_FIELDS = ("features", "model", "aggregation")
"""The fields of `ExperimentKey` that identify a model within a leaderboard."""

TEST_NAMES = {
    "5x2_t": f"5{TIMES}2 paired t-test",
    "5x2_f": f"5{TIMES}2 combined F-test",
    "corrected_t": "corrected resampled t-test",
    "jackknife_t": "jackknife t-test",
    "mcnemar": "exact McNemar test",
    "delong": "DeLong test",
    "group_bootstrap": "paired bootstrap test",
    "wilcoxon": "Wilcoxon signed-rank test",
}


def include_if(condition: object, text: str) -> str:
    return text if condition else ""


def join_sentences(*sentences: str) -> str:
    """Empty strings are skipped."""
    return " ".join(filter(None, sentences))


def join_items(items: Iterable[str], max_count: int = 1000) -> str:
    """Return "a, b and c", or "a, b and 5 more" if at least two items would follow the first `max_count`."""
    texts = list(items)
    if len(texts) > max_count + 1:
        texts = [*texts[:max_count], f"{len(texts) - max_count:,} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def capitalize_first(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters unchanged."""
    return text[:1].upper() + text[1:]


def make_printable(text: str, max_length: int = 1_000_000) -> str:
    """Return `text` on one line, with control characters escaped, and truncated to `max_length`."""
    if not text.isprintable():
        text = "".join(map(_escape_control_character, text))
    return text if len(text) <= max_length else text[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _escape_control_character(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character.isspace() else ascii(character)[1:-1]


def make_slug(parts: Iterable[str], used_slugs: Collection[str] = ()) -> str:
    """Return a name that is safe as a file name and as a LaTeX label, and is not in `used_slugs`."""
    ascii_parts = (unicodedata.normalize("NFKD", part).encode("ascii", "ignore").decode().lower() for part in parts)
    stem = "-".join(re.sub(r"[^a-z0-9]+", "-", part).strip("-")[:40] or "x" for part in ascii_parts)
    slug = stem
    suffix = 1
    while slug in used_slugs:
        suffix += 1
        slug = f"{stem}-{suffix}"
    return slug


def format_number(value: float | None, digits: int = 3, sign: str = "-") -> str:
    """`sign` is the sign option of Python's format specification: "+" also shows the sign of a positive number."""
    return MISSING if value is None or math.isnan(value) else f"{value:{sign}z.{digits}f}"


def format_interval(low: float, high: float, digits: int = 3, sign: str = "-") -> str:
    if math.isnan(low + high):
        return MISSING
    return f"[{format_number(low, digits, sign)}, {format_number(high, digits, sign)}]"


def format_p_value(p: float, digits: int = 3) -> str:
    return f"<{10**-digits:.{digits}f}" if p < 10**-digits else format_number(p, digits)


def format_p_statement(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.4f}"


def format_confidence_level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}% CI"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the plural of `noun`, such as "1 class" or "1,200 classes"."""
    if count == 1:
        return f"1 {noun}"
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def format_metric_name(name: str) -> str:
    """Return the name of a metric as it appears in a sentence."""
    metric = REPORTED_METRICS.get(name)
    return metric.display_name if metric and metric.display_name else name.replace("_", " ")


def format_metric_heading(name: str) -> str:
    """Return the name of a metric as it appears above a column."""
    metric = REPORTED_METRICS.get(name)
    return metric.column_heading if metric and metric.column_heading else capitalize_first(format_metric_name(name))


def list_varying_fields(keys: Sequence[ExperimentKey]) -> list[str]:
    """Return "model", and the other `MODEL_FIELDS` that differ among `keys`."""
    return [field for field in MODEL_FIELDS if field == "model" or len({getattr(key, field) for key in keys}) > 1]


def format_model_label(key: ExperimentKey, fields: Collection[str]) -> str:
    """Return a label such as "svm on sift by mean", which mentions only those `MODEL_FIELDS` that are in `fields`."""
    label = key.model
    if "features" in fields:
        label += " across features" if key.features == ACROSS_FEATURES else f" on {key.features}"
    if "aggregation" in fields and key.aggregation != NO_AGGREGATION:
        label += " by any aggregation" if key.aggregation == ACROSS_AGGREGATIONS else f" by {key.aggregation}"
    return label


def get_unit_noun(dataset: DatasetRecord) -> str:
    """Return the plural noun for the independent units of `dataset`."""
    return "patients" if dataset.n_groups else "samples"


def is_five_by_two(protocol: ProtocolRecord) -> bool:
    return (protocol.repeats, protocol.folds) == (5, 2)


def describe_split(protocol: ProtocolRecord, dataset: DatasetRecord) -> str:
    """Return a noun phrase such as "5-fold cross-validation, split by patient"."""
    if protocol.scheme == "test":
        return f"an external test on {protocol.detail}"
    scheme = _describe_scheme(protocol) + include_if(protocol.scheme == "file", " from a file")
    if protocol.grouped:
        return f"{scheme}, split by patient"
    return f"{scheme}, split by sample " + ("without regard to patients" if dataset.n_groups else "(patients unknown)")


def _describe_scheme(protocol: ProtocolRecord) -> str:
    if protocol.scheme == "leave_one_group_out":
        return f"leave-one-{'patient' if protocol.grouped else 'sample'}-out cross-validation"
    if protocol.scheme == "leave_out":
        return f"{protocol.folds} folds that each leave out one {protocol.detail}"
    if is_five_by_two(protocol):
        return f"5{TIMES}2 cross-validation"
    repetition = include_if(protocol.repeats > 1, f" repeated {protocol.repeats} times")
    if protocol.folds == 1:
        return f"a {protocol.test_fraction:.0%} holdout{repetition}"
    return f"{protocol.folds}-fold cross-validation{repetition}"


def describe_holm_families(primary_count: int, other_count: int) -> str:
    """Describe the families of pairs for Holm's correction: the pre-specified pairs, and all others."""
    families = []
    if primary_count:
        families.append(f"the {format_count(primary_count, 'pre-specified pair')}")
    if other_count:
        families.append(include_if(primary_count, "the other ") + format_count(other_count, "pair"))
    return " and, separately, ".join(families)


def describe_subsample(dataset: DatasetRecord) -> str:
    """Return a sentence if the run used only part of a published dataset, and otherwise an empty string."""
    sample_count = sum(dataset.class_samples)
    if dataset.full_size is None or dataset.full_size <= sample_count:
        return ""
    return f"We used a subsample of {dataset.name}: {sample_count:,} of its {dataset.full_size:,} samples."


def describe_exclusions(dataset: DatasetRecord) -> str:
    """Return a sentence if samples were excluded, and otherwise an empty string."""
    parts = [f"{format_count(exclusion.count, 'sample')} {exclusion.reason}" for exclusion in dataset.exclusions]
    return include_if(parts, f"These counts omit the samples that we excluded: {join_items(parts)}.")
