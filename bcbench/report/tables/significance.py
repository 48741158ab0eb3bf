"""Tables of paired tests and of ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bcbench.core.experiments import ExperimentKey
from bcbench.report import wording
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.analysis.rank_comparison import RankComparison, compare_across_datasets
from bcbench.report.document import Cell, ReportTable
from bcbench.report.tables.cells import make_number_cell, make_p_value_cell
from bcbench.report.tables.view import DEFAULT_MODEL_COUNT, ReportView, build_p_value_matrix, build_pair_matrix
from bcbench.report.wording import MODEL_FIELDS, TEST_NAMES, format_metric_name, include_if, join_sentences


def build_p_value_tables(view: ReportView) -> Iterator[ReportTable]:
    for leaderboard, entries in view.iter_leaderboards():
        keys = [entry.key for entry in view.select_best(entries)]
        if len(keys) < 2:
            continue
        labels = [leaderboard.get_label(key) for key in keys]
        verdict_test_name = leaderboard.verdict.test
        for test_name, tests in view.get_tests(leaderboard).groupby("test", sort=False):
            if test_name not in TEST_NAMES:
                continue
            table = _build_p_value_table(
                leaderboard.name, tests, keys, labels, leaderboard.caption_suffix, view.alpha, view.digits
            )
            note = join_sentences(
                table.note,
                include_if(str(test_name).startswith("5x2"), "This test can have an inflated type I error rate."),
                include_if(test_name != verdict_test_name, f"The verdict uses the {TEST_NAMES[verdict_test_name]}."),
            )
            yield replace(table, note=note)


def _build_p_value_table(
    name_suffix: str,
    tests: pd.DataFrame,
    keys: Sequence[ExperimentKey],
    labels: Sequence[str],
    caption_suffix: str,
    alpha: float,
    digits: int,
) -> ReportTable:
    """`tests` has the rows of `tests.csv` for one kind of test, including pairs that are not in `keys`."""
    test_name = tests["test"].iloc[0]
    p_values = build_p_value_matrix(tests, keys)
    rows = [
        [
            Cell(f"{index + 1}. {label}"),
            *(make_p_value_cell(p, digits, bold_below=alpha) for p in p_values[index, :index]),
            Cell(""),
            *(make_p_value_cell(p, digits) for p in p_values[index, index + 1 :]),
        ]
        for index, label in enumerate(labels)
    ]
    primary_count = int((tests["family"] == "primary").sum())
    families = wording.describe_holm_families(primary_count, len(tests) - primary_count)
    note = (
        f"Above the diagonal: unadjusted p-values. Below it: p-values after Holm's correction over {families}, "
        f"with those under {alpha:g} in bold."
    )
    metric_name = format_metric_name(tests["metric"].iloc[0])
    caption = f"p-values of the {TEST_NAMES[test_name]} on {metric_name}. {caption_suffix}"
    header = ["", *(str(index + 1) for index in range(len(keys)))]
    name = f"{wording.make_slug(['pvalues', test_name])}-{name_suffix}"
    return ReportTable(name, f"p-values: {TEST_NAMES[test_name]}", caption, header, rows, note=note)


def build_difference_tables(view: ReportView) -> Iterator[ReportTable]:
    """Tabulate the pre-specified pairs, and the best model in `view` against the next best models."""
    for leaderboard, entries in view.iter_leaderboards():
        tests = view.get_tests(leaderboard)
        tests = tests[tests["test"] == leaderboard.verdict.test]
        primary_tests = tests[tests["family"] == "primary"]
        if len(primary_tests):
            yield _build_difference_table(view, leaderboard, primary_tests, "primary", "Pre-specified comparisons")
        keys = [entry.key for entry in view.select_best(entries)]
        if len(keys) < 2:
            continue
        test_indices = build_pair_matrix(tests, keys, np.arange(len(tests)))[0]
        best_model_tests = tests.iloc[test_indices[~np.isnan(test_indices)].astype(int)]
        if len(best_model_tests):
            title = "The best model against the next best"
            yield _build_difference_table(view, leaderboard, best_model_tests, "differences", title)


def _build_difference_table(
    view: ReportView, leaderboard: Leaderboard, tests: pd.DataFrame, name_prefix: str, title: str
) -> ReportTable:
    rows = []
    for pair in tests.to_dict("records"):
        keys = [ExperimentKey("", "", *(pair[f"{field}_{side}"] for field in MODEL_FIELDS)) for side in "ab"]
        rows.append(
            [
                *(Cell(leaderboard.get_label(key)) for key in keys),
                make_number_cell(pair["diff"], view.digits, "+"),
                Cell(wording.format_interval(pair["diff_lo"], pair["diff_hi"], view.digits, "+")),
                make_p_value_cell(pair["p"], view.digits),
                make_p_value_cell(pair["p_holm"], view.digits, bold_below=view.alpha),
            ]
        )
    header = ["A", "B", "A \N{MINUS SIGN} B", wording.format_confidence_level(view.alpha), "p", "Holm p"]
    caption = f"{title}: differences in {format_metric_name(tests['metric'].iloc[0])}. {leaderboard.caption_suffix}"
    note = f"{leaderboard.verdict.method} Intervals are not adjusted for multiple comparisons."
    return ReportTable(f"{name_prefix}-{leaderboard.name}", title, caption, header, rows, stub=2, note=note)


def rank_within_dataset(
    view: ReportView, leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry]
) -> RankComparison | None:
    """Rank the best of `entries` among themselves in each block of patients."""
    best_entries = view.select_best(entries)
    keys = [entry.key for entry in best_entries]
    ranks = view.data.rank_models(leaderboard, keys, view.metric_name) if len(keys) > 1 else None
    if ranks is None:
        return None
    total_count = len(leaderboard.ranked)
    subset_note = f"Ranks are computed among these {len(keys)} of the {total_count} models."
    return RankComparison(
        name=leaderboard.name,
        title=leaderboard.title,
        keys=keys,
        labels=[leaderboard.get_label(key) for key in keys],
        scores=np.array([[entry.values[view.metric_name]] for entry in best_entries]),
        ranks=ranks,
        metric_name=view.metric_name,
        block_noun=f"disjoint blocks of {wording.get_unit_noun(leaderboard.dataset)}",
        note=join_sentences(include_if(len(keys) < total_count, subset_note), leaderboard.caption_suffix),
    )


def rank_across_datasets(view: ReportView) -> Iterator[RankComparison]:
    """Rank all the models that `view.only` selects, whatever `view.top` is."""
    rows = [entry.values for _, entries in replace(view, top=None).iter_leaderboards() for entry in entries]
    metric = view.data.get_metric(view.metric_name)
    return compare_across_datasets(pd.DataFrame(rows), view.data.dataset_families, metric)


def build_rank_table(comparison: RankComparison, alpha: float, digits: int) -> ReportTable:
    ranks = comparison.ranks
    best_rank = ranks.mean.min()
    mean_scores = comparison.scores.mean(1)
    metric_name = format_metric_name(comparison.metric_name)
    header = ["Model", "Mean rank", f"Mean {metric_name}"]
    rows = [
        [
            Cell(comparison.labels[index]),
            make_number_cell(ranks.mean[index], digits)._replace(bold=ranks.mean[index] == best_rank),
            make_number_cell(mean_scores[index], digits),
        ]
        for index in comparison.order
    ]
    note = comparison.describe_tests(alpha)
    if comparison.has_independent_blocks:
        header.append("Nemenyi p")
        p_values = ranks.compute_nemenyi_p(ranks.mean - best_rank)[comparison.order]
        rows[0].append(Cell(""))
        for row, p in zip(rows[1:], p_values[1:], strict=True):
            row.append(make_p_value_cell(p, digits + 1, bold_below=alpha))
        note = f"Each p-value compares a model with the one that has the best mean rank. {note}"
    caption = f"Mean ranks by {metric_name} over {ranks.block_count:,} {comparison.block_noun}."
    caption += include_if(comparison.block_noun == "datasets", f" {comparison.title}.")
    return ReportTable(f"ranks-{comparison.name}", "Mean ranks", caption, header, rows, note=note)


def build_comparison_tables(
    comparison: RankComparison, tests: pd.DataFrame, alpha: float, digits: int
) -> Iterator[ReportTable]:
    """Tabulate the ranks across datasets, and any Wilcoxon tests in `tests` of the best models."""
    yield build_rank_table(comparison, alpha, digits)
    first_key = comparison.keys[0]
    is_in_scope = (tests["protocol"] == first_key.protocol) & (tests["level"] == first_key.level)
    wilcoxon_tests = tests[is_in_scope & (tests["test"] == "wilcoxon")]
    if len(wilcoxon_tests):
        indices = comparison.order[:DEFAULT_MODEL_COUNT]
        keys = [comparison.keys[index] for index in indices]
        labels = [comparison.labels[index] for index in indices]
        yield _build_p_value_table(comparison.name, wilcoxon_tests, keys, labels, f"{comparison.title}.", alpha, digits)


def build_block_rank_tables(view: ReportView) -> Iterator[ReportTable]:
    for leaderboard, entries in view.iter_leaderboards():
        comparison = rank_within_dataset(view, leaderboard, entries)
        if comparison is not None:
            yield build_rank_table(comparison, view.alpha, view.digits)


def build_dataset_rank_tables(view: ReportView) -> Iterator[ReportTable]:
    for comparison in rank_across_datasets(view):
        # The saved Wilcoxon tests are over all datasets, so they do not apply to a subset.
        if view.only.dataset is None:
            yield from build_comparison_tables(comparison, view.data.tests, view.alpha, view.digits)
        else:
            yield build_rank_table(comparison, view.alpha, view.digits)
