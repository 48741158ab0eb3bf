"""Models ranked over several blocks: independent datasets, the related parts of one dataset, or sets of patients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array
from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.report.analysis.comparisons import ACROSS_DATASETS, tabulate_dataset_tests
from bcbench.report.wording import (
    MODEL_FIELDS,
    format_model_label,
    format_p_statement,
    include_if,
    join_items,
    join_sentences,
    list_varying_fields,
    make_slug,
)
from bcbench.spec.report import ReportSpec
from bcbench.stats.ranks import Ranks


@dataclass(frozen=True)
class RankComparison:
    """The mean ranks of the models in `keys`.

    Attributes:
        name: For file names and LaTeX labels.
        scores: Of shape (model_count, dataset_count). Within one dataset, a single column of leaderboard scores.
        block_noun: What the blocks are, in the plural, such as "datasets".
        has_independent_blocks: If false, the ranks are only descriptive, and no test is reported.
        omissions: A sentence that names the models and datasets that are not ranked.
    """

    name: str
    title: str
    keys: list[ExperimentKey]
    labels: list[str]
    scores: Array
    ranks: Ranks
    metric_name: str
    block_noun: str
    has_independent_blocks: bool = True
    note: str = ""
    omissions: str = ""

    @property
    def order(self) -> Array:
        """The indices of the models, best first."""
        return np.argsort(self.ranks.mean, kind="stable")

    def describe_tests(self, alpha: float) -> str:
        ranks = self.ranks
        if not self.has_independent_blocks:
            caveat = f"These {self.block_noun} share patients, so Friedman's and Nemenyi's tests do not apply."
            return join_sentences(caveat, self.omissions, self.note)
        return join_sentences(
            f"Friedman's statistic is {ranks.statistic:.3f} ({format_p_statement(ranks.p)}),",
            f"or {ranks.uncorrected_statistic:.3f} without the correction for ties.",
            f"Nemenyi's critical difference at level {alpha:g} is {ranks.compute_critical_difference(alpha):.4f}.",
            include_if(
                ranks.design_effect > 1,
                f"Both are corrected for a design effect of {ranks.design_effect:.2f}, because test patients are also "
                "training patients in other folds.",
            ),
            self.omissions,
            self.note,
        )

    def describe_verdict(self, alpha: float) -> str:
        """Nemenyi's test is reported only if Friedman's test is significant."""
        ranks = self.ranks
        best, *others = self.order
        opening = (
            f"{self.labels[best]} has the best mean rank over {ranks.block_count} datasets ({ranks.mean[best]:.3f})"
        )
        friedman_p = format_p_statement(ranks.p)
        if not ranks.p < alpha:
            return f"{opening}, but Friedman's test finds no significant difference ({friedman_p})."
        p = ranks.compute_nemenyi_p(ranks.mean - ranks.mean[best])
        tied = join_items((self.labels[index] for index in others if p[index] >= alpha), 5)
        if tied:
            ending = f"but by Nemenyi's test it is not significantly different from {tied}"
        else:
            ending = "and by Nemenyi's test it is significantly better than every other model"
        return f"{opening}; the models differ (Friedman, {friedman_p}), {ending}."

    def tabulate_tests(self, settings: ReportSpec) -> list[pd.DataFrame]:
        """Return the rows of `tests.csv` for a comparison across datasets, or none if they share patients."""
        if not self.has_independent_blocks:
            return []
        return tabulate_dataset_tests(self.keys, self.scores, self.ranks, self.metric_name, settings)


def compare_across_datasets(
    leaderboard: pd.DataFrame, dataset_families: Mapping[str, str], metric: Metric
) -> Iterator[RankComparison]:
    """For each protocol and level, rank the models that have a score on every dataset.

    Datasets of one family share patients, so their scores are averaged if there are several families.
    """
    used_names: list[str] = []
    for (protocol, level), frame in leaderboard.groupby(["protocol", "level"], sort=False):
        by_dataset = _pivot_scores(frame, metric.name).dropna()
        if min(by_dataset.shape) < 2:
            continue
        by_family = by_dataset.T.groupby(by_dataset.columns.map(dataset_families)).mean().T
        family_count = by_family.shape[1]
        scores = (by_family if family_count > 1 else by_dataset).to_numpy()
        keys = [ExperimentKey._make([ACROSS_DATASETS, protocol, *model, level]) for model in by_dataset.index]
        fields = list_varying_fields(keys)
        name = make_slug(["across-datasets", protocol if level == "sample" else f"{protocol} {level}"], used_names)
        used_names.append(name)
        yield RankComparison(
            name=name,
            title=f"Across datasets, protocol {protocol}" + include_if(level != "sample", f", at the {level} level"),
            keys=keys,
            labels=[format_model_label(key, fields) for key in keys],
            scores=scores,
            ranks=Ranks.from_scores(metric.orient_score(scores)),
            metric_name=metric.name,
            block_noun="datasets",
            has_independent_blocks=family_count > 1,
            note=include_if(
                1 < family_count < by_dataset.shape[1], "Datasets that share patients are averaged, and count once."
            ),
            omissions=_describe_omissions(frame, metric.name),
        )


def list_omissions(leaderboard: pd.DataFrame, metric_name: str) -> list[str]:
    """Return a sentence on the unranked models and datasets of each protocol and level with several datasets."""
    frames = (frame for _, frame in leaderboard.groupby(["protocol", "level"], sort=False))
    sentences = (_describe_omissions(frame, metric_name) for frame in frames if frame["dataset"].nunique() > 1)
    return list(filter(None, dict.fromkeys(sentences)))


def _describe_omissions(frame: pd.DataFrame, metric_name: str) -> str:
    """Name the models and datasets of one protocol and level that lack a score."""
    table = _pivot_scores(frame, metric_name)
    keys = [ExperimentKey("", "", *model) for model in table.index]
    fields = list_varying_fields(keys)
    models = [
        f"{format_model_label(key, fields)} (no score on {join_items(table.columns[np.isnan(scores)], 3)})"
        for key, scores in zip(keys, table.to_numpy(float), strict=True)
        if np.isnan(scores).any()
    ]
    datasets = [f"dataset {name} (no model has a score)" for name in frame["dataset"].unique() if name not in table]
    return include_if(models or datasets, f"Not ranked across datasets: {join_items([*datasets, *models], 20)}.")


def _pivot_scores(frame: pd.DataFrame, metric_name: str) -> pd.DataFrame:
    return frame.pivot(index=list(MODEL_FIELDS), columns="dataset", values=metric_name).dropna(axis=1, how="all")
