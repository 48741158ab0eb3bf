"""The sections of a run's report, in order."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from bcbench.metrics import BUILT_IN_METRICS
from bcbench.report.analysis.data import ReportData
from bcbench.report.analysis.leaderboard import Leaderboard
from bcbench.report.analysis.leakage import describe_unaudited_features
from bcbench.report.analysis.rank_comparison import RankComparison, list_omissions
from bcbench.report.document import Plot, Section
from bcbench.report.figures import curves, fitting, gallery, standings
from bcbench.report.sections.methods import build_methods_paragraph
from bcbench.report.tables import leakage, scores, significance, study
from bcbench.report.tables.catalogue import LEADERBOARD_TABLE_BUILDERS
from bcbench.report.tables.view import DEFAULT_DIGITS, ReportView
from bcbench.report.wording import make_printable

_MAX_FAILURE_LENGTH = 500


def build_sections(data: ReportData) -> Iterator[Section]:
    view = ReportView(data)
    yield from build_comparison_sections(view)
    claim_tables = list(study.build_claim_tables(view))
    if claim_tables:
        yield Section("claims", "Claimed against reproduced", tables=claim_tables)
    yield _build_audit_section(view)
    yield Section(
        "study",
        "The study",
        tables=list(study.build_cohort_tables(view)),
        paragraphs=[build_methods_paragraph(data)],
        remarks=[*data.directory.run.notices, *(f"Warning: {line}" for line in data.warnings)],
    )


def build_comparison_sections(view: ReportView) -> Iterator[Section]:
    """Yield a section for each leaderboard, and then those for the ranks across datasets."""
    for leaderboard in view.data.leaderboards:
        yield _build_leaderboard_section(replace(view, leaderboard=leaderboard))
    for comparison in significance.rank_across_datasets(view):
        yield build_rank_section(comparison, view.data.tests, view.alpha)
    omissions = list_omissions(view.data.leaderboard, view.metric_name)
    if omissions:
        yield Section("unranked", "Models and datasets without a rank", omissions)


def build_rank_section(comparison: RankComparison, tests: pd.DataFrame, alpha: float) -> Section:
    """`comparison` is across datasets, and `tests` has the columns of `tests.csv`."""
    tables = list(significance.build_comparison_tables(comparison, tests, alpha, DEFAULT_DIGITS))
    if not comparison.has_independent_blocks:
        return Section(comparison.name, comparison.title, tables=tables)
    plot = standings.build_critical_difference_plot(comparison, alpha)
    return Section(comparison.name, comparison.title, [comparison.describe_verdict(alpha)], tables=tables, plots=[plot])


def _build_audit_section(view: ReportView) -> Section:
    findings = [
        *(overlap.finding for overlap in leakage.list_overlaps(view)),
        describe_unaudited_features(view.data.directory.experiments),
        *(inflation.describe_finding(view.metric_name) for inflation in leakage.list_inflations(view)),
    ]
    tables = [*leakage.build_audit_tables(view), *leakage.build_inflation_tables(view)]
    return Section("audit", "Leakage audit", findings=list(filter(None, findings)), tables=tables)


def _build_leaderboard_section(view: ReportView) -> Section:
    [(leaderboard, entries)] = view.iter_leaderboards()
    overview_metrics = list(dict.fromkeys([*view.select_metrics(entries), *BUILT_IN_METRICS]))
    [overview] = scores.build_leaderboard_tables(replace(view, metrics=overview_metrics))
    failures = [
        f"{leaderboard.get_label(entry.key)}: {entry.values['status']}: {entry.values['reason']}"
        for entry in entries
        if entry.has_failed
    ]
    return Section(
        f"board-{leaderboard.name}",
        leaderboard.title,
        findings=[leaderboard.verdict.sentence],
        overview=overview,
        tables=[table for build in LEADERBOARD_TABLE_BUILDERS.values() for table in build(view)],
        plots=list(_build_leaderboard_plots(view, leaderboard)),
        remarks=[make_printable(failure, _MAX_FAILURE_LENGTH) for failure in failures],
    )


def _build_leaderboard_plots(view: ReportView, leaderboard: Leaderboard) -> Iterator[Plot]:
    if leaderboard.ranked:
        yield from standings.build_standing_plots(view, leaderboard)
        yield from curves.build_prediction_plots(view.data, leaderboard)
    if leaderboard is view.data.list_levels(leaderboard)[0]:  # these plots cover all levels
        yield from fitting.build_fitting_plots(view, leaderboard)
        yield from gallery.build_gallery_plots(view.data.directory, leaderboard)
