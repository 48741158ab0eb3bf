"""A leaderboard: the models of one dataset, protocol and level, best first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.report.wording import MODEL_FIELDS, describe_split, format_model_label, include_if, list_varying_fields
from bcbench.results.records import DatasetRecord, ProtocolRecord

VERDICTS_FILE = "artifacts/verdicts.json"


class Verdict(BaseModel):
    dataset: str
    protocol: str
    level: str
    sentence: str
    method: str
    """Describes the test, significance level and correction that `sentence` reports."""
    test: str
    """A key of `TEST_NAMES`, or empty if no models were compared."""


def list_score_columns(metric_name: str) -> tuple[str, str, str]:
    """Return the columns of `leaderboard.csv` for a score and for the lower and upper bounds of its interval."""
    return metric_name, f"{metric_name}_lo", f"{metric_name}_hi"


def get_model_identity(key: ExperimentKey) -> tuple[str, ...]:
    """Return the part of `key` that is equal for the same model on different leaderboards."""
    return tuple(getattr(key, field) for field in MODEL_FIELDS)


class LeaderboardEntry(NamedTuple):
    key: ExperimentKey
    values: dict[str, Any]
    """The experiment's row of `leaderboard.csv`."""

    @property
    def is_ranked(self) -> bool:
        return bool(self.values["standing"])

    @property
    def has_failed(self) -> bool:
        return bool(self.values["status"] != "ok")

    def get_score_with_interval(self, metric_name: str) -> tuple[float, float, float]:
        score, low, high = (self.values[column] for column in list_score_columns(metric_name))
        return score, low, high

    def is_pooled(self, metric_name: str) -> bool:
        return metric_name in self.values["pooled"].split()


@dataclass(frozen=True)
class Leaderboard:
    name: str
    """For file names and LaTeX labels."""
    dataset: DatasetRecord
    protocol: ProtocolRecord
    level: str
    metric: Metric
    """The run's metric, which orders the entries."""
    verdict: Verdict
    entries: list[LeaderboardEntry]
    tuning: str
    """A phrase that describes the tuning that ran."""

    @cached_property
    def ranked(self) -> list[LeaderboardEntry]:
        """The entries that have a score in `metric`."""
        return [entry for entry in self.entries if entry.is_ranked]

    @cached_property
    def varying_fields(self) -> list[str]:
        return list_varying_fields([entry.key for entry in self.entries])

    def get_label(self, key: ExperimentKey) -> str:
        """Return a name for the model that distinguishes it from the others on this leaderboard."""
        return format_model_label(key, self.varying_fields)

    @property
    def fold_count(self) -> int:
        """The number of outer folds in all repeats."""
        return self.protocol.repeats * self.protocol.folds

    @property
    def level_suffix(self) -> str:
        return include_if(self.level != "sample", f", by {'patient' if self.level == 'group' else self.level}")

    @property
    def title(self) -> str:
        return f"{self.dataset.name}, protocol {self.protocol.name}{self.level_suffix}"

    @property
    def caption_suffix(self) -> str:
        """The sentences that end each caption: the data, the protocol and the level."""
        level_sentences = {"sample": "", "group": " Each patient is scored once."}
        level = level_sentences.get(self.level, f" Each {self.level} is scored.")
        split = describe_split(self.protocol, self.dataset)
        features = include_if("features" not in self.varying_fields, f" Features: {self.entries[0].key.features}.")
        return f"Data: {self.dataset.name}.{features} Protocol {self.protocol.name}: {split}; {self.tuning}.{level}"
