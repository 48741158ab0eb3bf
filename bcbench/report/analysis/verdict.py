"""Summarises a leaderboard in one sentence."""

from collections.abc import Sequence

import numpy as np

from bcbench.core.experiments import ExperimentKey
from bcbench.metrics.classification import MeanLoss
from bcbench.report.analysis.comparisons import Comparison
from bcbench.report.analysis.leaderboard import Verdict, list_score_columns
from bcbench.report.analysis.scoring import LeaderboardScores
from bcbench.report.analysis.selection import find_nested_selection, is_baseline
from bcbench.report.wording import (
    TEST_NAMES,
    describe_holm_families,
    format_confidence_level,
    format_metric_name,
    format_model_label,
    format_number,
    get_unit_noun,
    include_if,
    join_items,
    join_sentences,
    list_varying_fields,
)

_MAX_NAMED_MODELS = 4


def assign_standings(
    scores: LeaderboardScores, comparisons: Sequence[Comparison], alpha: float
) -> dict[ExperimentKey, str]:
    """Return "leader", "tied" or "behind" for each ranked model.

    The best model is selected by its test score, so its pairs are corrected within the family of all pairs.
    """
    keys = [model.record.key for model in scores.ranked]
    # The pairs of the best model come first.
    is_significant = comparisons[0].p_holm < alpha if comparisons else np.zeros(len(keys), bool)
    standings = dict.fromkeys(keys[:1], "leader")
    for key, is_worse in zip(keys[1:], is_significant, strict=False):
        standings[key] = "behind" if is_worse else "tied"
    return standings


def build_verdict(scores: LeaderboardScores, comparisons: Sequence[Comparison], alpha: float) -> Verdict:
    key = scores.records[0].key
    return Verdict(
        dataset=key.dataset,
        protocol=key.protocol,
        level=key.level,
        sentence=_describe_outcome(scores, comparisons, alpha),
        method=_describe_method(scores, comparisons, alpha),
        test=comparisons[0].test if comparisons else "",
    )


def _describe_outcome(scores: LeaderboardScores, comparisons: Sequence[Comparison], alpha: float) -> str:
    metric_name = format_metric_name(scores.metric.name)
    if not scores.models:
        return "There is no best model: every experiment failed."
    if not scores.ranked:
        return f"There is no best model: {metric_name} is undefined for these test samples."
    fields = list_varying_fields([record.key for record in scores.records])
    best = scores.ranked[0]
    standings = assign_standings(scores, comparisons, alpha)
    score, low, high = (best.values[column] for column in list_score_columns(scores.metric.name))
    verb = "leads with" if len(standings) > 1 else "scores"
    opening = f"{format_model_label(best.record.key, fields)} {verb} {metric_name} {format_number(score)}"
    if not np.isnan(low):
        opening += f" ({format_confidence_level(alpha)} {format_number(low)} to {format_number(high)})"
    tied_labels = [format_model_label(key, fields) for key, standing in standings.items() if standing == "tied"]
    clauses = [
        opening + _describe_other_models(tied_labels, len(standings) - 1),
        _describe_selection(scores, fields),
        _describe_baseline(scores),
    ]
    if any(fold.audit.shared_groups for fold in best.record.folds):
        clauses.append(
            "test patients were also in the training set, so these scores may not generalise to new patients"
        )
    return "; ".join(filter(None, clauses)) + "."


def _describe_other_models(tied_labels: Sequence[str], other_count: int) -> str:
    if not other_count:
        return ""
    if not tied_labels:
        others = "the other model" if other_count == 1 else f"all {other_count:,} other models"
        return f" and is significantly better than {others}"
    worse_count = other_count - len(tied_labels)
    if not worse_count and other_count > _MAX_NAMED_MODELS:
        return f", but is not significantly different from any of the other {other_count:,} models"
    clause = f", but is not significantly different from {join_items(tied_labels, _MAX_NAMED_MODELS - 1)}"
    if worse_count:
        worse_models = "model" if worse_count == 1 else f"{worse_count:,} models"
        clause += f", though it is significantly better than the remaining {worse_models}"
    return clause


def _describe_selection(scores: LeaderboardScores, fields: Sequence[str]) -> str:
    records = [model.record for model in scores.ranked]
    selection = find_nested_selection(records)
    if selection is None:
        model_count = sum(not is_baseline(record) for record in records)
        return include_if(model_count > 1, f"as the best of {model_count:,} models, its score is optimistic")
    score = scores.ranked[records.index(selection)].estimate.value
    return f"nested model selection ({format_model_label(selection.key, fields)}) scores {format_number(score)}"


def _describe_baseline(scores: LeaderboardScores) -> str:
    phrases = [
        f"{format_metric_name(name)} {format_number(value)}"
        for name, value in scores.baseline_scores.items()
        if not np.isnan(value)
    ]
    probabilities = include_if(isinstance(scores.metric, MeanLoss), ", with the class proportions as probabilities,")
    return f"the majority-class baseline{probabilities} scores {join_items(phrases)}"


def _describe_method(scores: LeaderboardScores, comparisons: Sequence[Comparison], alpha: float) -> str:
    pooling = include_if(
        any(model.estimate.is_pooled for model in scores.ranked),
        f"If {format_metric_name(scores.metric.name)} is undefined in some fold, it is pooled per repeat.",
    )
    if not comparisons:
        return pooling
    comparison = comparisons[0]
    pair_count = len(comparison.is_primary)
    primary_count = int(comparison.is_primary.sum())
    families = describe_holm_families(primary_count, pair_count - primary_count)
    correction = include_if(pair_count > 1, f", with Holm's correction over {families}")
    units = get_unit_noun(scores.dataset)
    method = f"Compared by the {TEST_NAMES[comparison.test]} over {units} at level {alpha:g}{correction}."
    return join_sentences(method, pooling)
