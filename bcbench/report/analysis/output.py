"""Analyses every leaderboard of a run, and writes the CSV files and the verdicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from bcbench.core.experiments import ExperimentKey
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.report.analysis.comparisons import compare_models, concatenate_tests, tabulate_leaderboard_tests
from bcbench.report.analysis.data import ReportData
from bcbench.report.analysis.leaderboard import VERDICTS_FILE, Verdict, list_score_columns
from bcbench.report.analysis.plugin_metrics import MetricEvaluator
from bcbench.report.analysis.rank_comparison import compare_across_datasets
from bcbench.report.analysis.scoring import LeaderboardScores, score_leaderboard
from bcbench.report.analysis.verdict import assign_standings, build_verdict
from bcbench.report.csv_io import write_csv
from bcbench.results.records import ExperimentRecord

_LEVELS = ("sample", "group", "tile")


def write_analysis(data: ReportData, evaluator: MetricEvaluator) -> None:
    """Write the files in `data.path` from which `data` reads its scores, tests and verdicts."""
    run = data.directory.run
    settings = data.settings
    metric = evaluator.get_metric(run.metric)
    # These metrics have columns even if every experiment failed. The patient score is added only where it applies.
    metric_names = [*BUILT_IN_METRICS, *(name for name, each in evaluator.metrics.items() if not each.is_built_in)]
    leaderboard_rows = []
    fold_frames = []
    test_frames = []
    verdicts = []
    for records in _group_by_leaderboard(data.directory.experiments):
        scores = score_leaderboard(data.directory, records, evaluator, settings.alpha)
        comparisons = compare_models(scores, settings)
        standings = assign_standings(scores, comparisons, settings.alpha)
        leaderboard_rows += _list_leaderboard_rows(scores, standings, metric_names)
        fold_frames.append(_tabulate_fold_scores(scores, metric_names))
        test_frames += tabulate_leaderboard_tests(scores, comparisons)
        verdicts.append(build_verdict(scores, comparisons, settings.alpha))
    leaderboard = pd.DataFrame(leaderboard_rows)
    for rank_comparison in compare_across_datasets(leaderboard, data.dataset_families, metric):
        test_frames += rank_comparison.tabulate_tests(settings)
    frames = {
        "leaderboard.csv": leaderboard,
        "scores.csv": pd.concat([frame for frame in fold_frames if len(frame)] or fold_frames[:1]),
        "tests.csv": concatenate_tests(test_frames),
    }
    for file_name, frame in frames.items():
        write_csv(frame.assign(synthetic=True) if run.demo else frame, data.path / file_name)
    (data.path / VERDICTS_FILE).parent.mkdir(exist_ok=True)
    (data.path / VERDICTS_FILE).write_bytes(TypeAdapter(list[Verdict]).dump_json(verdicts, indent=2))
    evaluator.save(data.path)


def _group_by_leaderboard(records: Sequence[ExperimentRecord]) -> list[list[ExperimentRecord]]:
    """Groups are in the spec's order of datasets and protocols, and then in the order of `_LEVELS`."""
    groups: dict[tuple[str, str, str], list[ExperimentRecord]] = {
        (record.key.dataset, record.key.protocol, level): [] for record in records for level in _LEVELS
    }
    for record in records:
        groups[record.key.dataset, record.key.protocol, record.key.level].append(record)
    return [group for group in groups.values() if group]


def _list_leaderboard_rows(
    scores: LeaderboardScores, standings: dict[ExperimentKey, str], metric_names: Sequence[str]
) -> list[dict[str, Any]]:
    values_by_key = {model.record.key: model.values for model in scores.models}
    failed_records = [record for record in scores.records if record.status != "ok"]
    missing_scores = {column: np.nan for name in metric_names for column in list_score_columns(name)}
    return [
        record.key._asdict()
        | record.model_dump(include={"status", "reason"})
        | missing_scores
        | record.model_dump(include={"n_features", "trials", "fit_seconds", "predict_ms"})
        | {"standing": standings.get(record.key, ""), "pooled": "", "implementation": record.implementation}
        | values_by_key.get(record.key, {})
        for record in [*(model.record for model in scores.models), *failed_records]
    ]


def _tabulate_fold_scores(scores: LeaderboardScores, metric_names: Sequence[str]) -> pd.DataFrame:
    if scores.design is None:
        return pd.DataFrame(columns=[*ExperimentKey._fields, "repeat", "fold", *metric_names])
    models = scores.models
    repeats, folds = np.array(scores.design.folds).T
    keys = pd.DataFrame([model.record.key for model in models]).loc[np.repeat(np.arange(len(models)), len(folds))]
    columns = {name: np.concatenate([model.fold_scores[name] for model in models]) for name in models[0].fold_scores}
    return keys.assign(repeat=np.tile(repeats, len(models)), fold=np.tile(folds, len(models)), **columns)
