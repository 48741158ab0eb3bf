"""Compares models over the datasets of a table of scores from any source."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.experiments import ExperimentKey
from bcbench.report.analysis.comparisons import ACROSS_DATASETS, concatenate_tests
from bcbench.report.analysis.rank_comparison import RankComparison
from bcbench.report.compare.direction import is_lower_better
from bcbench.report.compare.output import stage_comparison, write_ranks
from bcbench.report.csv_io import write_csv
from bcbench.report.document import Heading, Section
from bcbench.report.renderers.files import write_document
from bcbench.report.sections.contents import build_rank_section
from bcbench.report.wording import format_count, include_if, join_items, join_sentences
from bcbench.spec.report import ReportSpec
from bcbench.stats.ranks import Ranks

_MAX_MODELS = 1000
_SUMMARY_ROW_NAME = re.compile(
    r"(total|overall|wins|std|sd|(mean|average|avg\.?|median)([ _](rank|score)s?)?|ranks?):?", re.IGNORECASE
)


class ScoreTable(NamedTuple):
    """The scores in the file `source`. Each array has one item per score."""

    source: str
    datasets: Array
    models: Array
    scores: Array
    metric: str | None
    ignored_columns: tuple[str, ...] = ()
    """The columns of a wide table that are not models."""


def rank_score_table(table: ScoreTable, lower_is_better: bool | None) -> RankComparison:
    """Rank the models of `table`. Repeated scores are averaged, and a dataset that lacks any score is excluded.

    If `lower_is_better` is None, the direction is inferred from the name of the metric.
    """
    source = table.source
    frame = pd.DataFrame(
        {"dataset": _unify_spellings(table.datasets), "model": _unify_spellings(table.models), "score": table.scores}
    )
    summary_names = [name for name in frame["dataset"].unique() if _SUMMARY_ROW_NAME.fullmatch(name)]
    frame = frame[~frame["dataset"].isin(summary_names)]
    model_count = frame["model"].nunique()
    if not 2 <= model_count <= _MAX_MODELS:
        raise BcbenchError(
            f"{source}: the table has scores of {format_count(model_count, 'model')}, but a comparison needs 2 to "
            f"{_MAX_MODELS:,}. Give each model a column, or for a long-format table pass --dataset-column, "
            "--model-column and --metric."
        )
    finite_scores = frame["score"].where(np.isfinite(frame["score"]))
    groups = frame.assign(score=finite_scores).groupby(["model", "dataset"])["score"]
    means = groups.mean().where(groups.count() == groups.size()).unstack()
    means = means.reindex(index=frame["model"].unique(), columns=frame["dataset"].unique())
    incomplete_datasets = [
        f"{name} (none for {format_truncated_list(means.index[column.isna()], 3)})"
        for name, column in means.items()
        if column.hasnans
    ]
    means = means.dropna(axis=1)
    if means.shape[1] < 2:
        message = f"{source}: ranking needs two datasets with every model's score, but the table has {means.shape[1]}."
        if incomplete_datasets:
            names = format_truncated_list(incomplete_datasets)
            message += f" Datasets with missing scores: {names}. Add the scores, or remove the model."
        raise BcbenchError(message)
    if lower_is_better is None:
        lower_is_better = is_lower_better(table.metric, source)
    max_repeat_count = groups.size().max()
    note = join_sentences(
        f"{'Lower' if lower_is_better else 'Higher'} scores are better.",
        include_if(max_repeat_count > 1, f"Up to {max_repeat_count} scores of a model on a dataset were averaged."),
        include_if(incomplete_datasets, f"Datasets excluded for a missing score: {join_items(incomplete_datasets)}."),
        include_if(table.ignored_columns, f"Columns not treated as models: {join_items(table.ignored_columns)}."),
        include_if(summary_names, f"Excluded as summary rows: {join_items(summary_names)}."),
    )
    scores = means.to_numpy()
    return RankComparison(
        name="datasets",
        title=f"Source: {Path(source).name}",
        keys=[ExperimentKey(ACROSS_DATASETS, "", "", model, "", "") for model in means.index],
        labels=list(means.index),
        scores=scores,
        ranks=Ranks.from_scores(-scores if lower_is_better else scores),
        metric_name=table.metric or "score",
        block_noun="datasets",
        note=note,
    )


def _unify_spellings(names: Array) -> list[str]:
    """Replace each name by the first one that differs from it only in letter case or spacing."""
    first_spellings: dict[str, str] = {}
    return [first_spellings.setdefault(" ".join(name.casefold().split()), name) for name in names.tolist()]


def compare_scores(comparison: RankComparison, output_directory: Path, alpha: float, force: bool = False) -> Section:
    """Test `comparison` at level `alpha`, write its report, and return the report's only section."""
    tests = concatenate_tests(comparison.tabulate_tests(ReportSpec(alpha=alpha)))
    section = build_rank_section(comparison, tests, alpha)
    with stage_comparison(output_directory, force) as staging_directory:
        write_ranks([comparison], staging_directory)
        write_csv(tests, staging_directory / "tests.csv")
        write_document(staging_directory, Heading("Comparison", is_demo=False), [section])
    return section
