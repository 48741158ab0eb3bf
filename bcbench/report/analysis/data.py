"""Reads the analysis of a run back from its results directory."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import TypeAdapter

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.report.analysis.leaderboard import VERDICTS_FILE, Leaderboard, LeaderboardEntry, Verdict
from bcbench.report.analysis.plugin_metrics import MetricEvaluator
from bcbench.report.analysis.tuning import describe_tuning
from bcbench.report.analysis.warnings import summarize_warnings
from bcbench.report.csv_io import make_damaged_file_error, read_csv
from bcbench.report.wording import make_slug
from bcbench.results.directory import RUN_FILE, ResultsDirectory
from bcbench.results.records import ExperimentRecord
from bcbench.spec.report import ReportSpec

if TYPE_CHECKING:
    from bcbench.stats.ranks import Ranks


class ReportData:
    """The records, scores, tests and verdicts of a run. Each file is read when it is first used."""

    def __init__(self, directory: ResultsDirectory, path: Path | None = None) -> None:
        """`path` holds the derived files while they are staged outside `directory`."""
        self.directory = directory
        self.path = path or directory.path

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        frame = read_csv(self.path / "leaderboard.csv")
        return frame if "implementation" in frame else frame.assign(implementation="")  # format 1 lacks this column

    @cached_property
    def scores(self) -> pd.DataFrame:
        return read_csv(self.path / "scores.csv")

    @cached_property
    def tests(self) -> pd.DataFrame:
        return read_csv(self.path / "tests.csv")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The predictions of all experiments, which can be large. For one, use `directory.read_predictions(key)`."""
        from bcbench.results.predictions import get_prediction_file

        keys = [record.key for record in self.directory.experiments if record.status == "ok"]
        frames = [pd.read_parquet(self.directory.path / get_prediction_file(key)) for key in keys]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        try:
            return TypeAdapter(list[Verdict]).validate_json((self.path / VERDICTS_FILE).read_bytes())
        except (OSError, ValueError) as error:
            raise make_damaged_file_error(self.path / VERDICTS_FILE) from error

    @property
    def warnings(self) -> list[str]:
        """One line for each distinct warning of the run, and each failure that did not fail an experiment."""
        return summarize_warnings(self.directory.run.warnings)

    @cached_property
    def records(self) -> dict[ExperimentKey, ExperimentRecord]:
        return {record.key: record for record in self.directory.experiments}

    @cached_property
    def settings(self) -> ReportSpec:
        try:
            return ReportSpec.model_validate(self.directory.run.spec.get("report"))
        except ValueError as error:
            raise BcbenchError(
                f"{self.directory.path / RUN_FILE}: its `report` block is not valid. Undo the edit."
            ) from error

    @property
    def dataset_families(self) -> dict[str, str]:
        return {dataset.name: dataset.family for dataset in self.directory.run.datasets}

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that can have a column in `leaderboard`. Plugin metrics are loaded without their code."""
        return self._evaluator.metrics

    def get_metric(self, name: str) -> Metric:
        """Return the metric that the run's records call `name`."""
        return self._evaluator.get_metric(name)

    @cached_property
    def _evaluator(self) -> MetricEvaluator:
        return MetricEvaluator.load(self.path)

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        required_columns = {*ExperimentKey._fields, "standing", "pooled", self.directory.run.metric}
        if not required_columns <= set(self.leaderboard.columns):
            raise make_damaged_file_error(self.path / "leaderboard.csv")
        entries = [
            LeaderboardEntry(ExperimentKey._make(values[field] for field in ExperimentKey._fields), values)
            for values in self.leaderboard.to_dict("records")
        ]
        leaderboards: list[Leaderboard] = []
        try:
            for verdict in self.verdicts:
                used_names = [leaderboard.name for leaderboard in leaderboards]
                leaderboards.append(self._build_leaderboard(verdict, entries, used_names))
        except (KeyError, StopIteration) as error:
            raise make_damaged_file_error(self.path / "leaderboard.csv") from error
        return leaderboards

    def _build_leaderboard(
        self, verdict: Verdict, all_entries: Sequence[LeaderboardEntry], used_names: Sequence[str]
    ) -> Leaderboard:
        scope = verdict.dataset, verdict.protocol, verdict.level
        name = make_slug(scope[:2] if verdict.level == "sample" else scope, used_names)
        entries = [entry for entry in all_entries if (entry.key.dataset, entry.key.protocol, entry.key.level) == scope]
        dataset = self.directory.get_dataset(verdict.dataset)
        protocol = self.directory.get_protocol(verdict.dataset, verdict.protocol)
        # An aggregated experiment records the trials of its underlying model, so every level reports the same tuning.
        tuning = describe_tuning(protocol, [self.records[entry.key] for entry in entries])
        metric = self.get_metric(self.directory.run.metric)
        return Leaderboard(name, dataset, protocol, verdict.level, metric, verdict, entries, tuning)

    def list_levels(self, leaderboard: Leaderboard) -> list[Leaderboard]:
        """Return the leaderboards with the same dataset and protocol as `leaderboard`, itself included."""
        return [other for other in self.leaderboards if other.protocol == leaderboard.protocol]

    def rank_models(self, leaderboard: Leaderboard, keys: Sequence[ExperimentKey], metric_name: str) -> "Ranks | None":  # noqa: UP037  (`inspect.signature` fails on a bare name that only mypy imports)
        """Rank the models in `keys` over blocks of patients. Return None if a class has too few patients."""
        from bcbench.report.analysis.scoring import rank_experiments

        records = [self.records[key] for key in keys]
        return rank_experiments(self.directory, records, leaderboard.protocol, self._evaluator, metric_name)
