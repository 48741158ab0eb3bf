"""The kinds of table, by the names that `--table` takes."""

from collections.abc import Callable, Iterator

from bcbench.core.errors import BcbenchError
from bcbench.report.document import ReportTable
from bcbench.report.tables import details, leakage, scores, significance, study
from bcbench.report.tables.view import ReportView, parse_choice

TableBuilder = Callable[[ReportView], Iterator[ReportTable]]

LEADERBOARD_TABLE_BUILDERS: dict[str, TableBuilder] = {
    "leaderboard": scores.build_leaderboard_tables,
    "pivot": scores.build_pivot_tables,
    "differences": significance.build_difference_tables,
    "pvalues": significance.build_p_value_tables,
    "ranks": significance.build_block_rank_tables,
    "classes": details.build_class_tables,
    "folds": details.build_fold_tables,
    "training": details.build_training_tables,
    "hyperparameters": details.build_hyperparameter_tables,
}
TABLE_BUILDERS: dict[str, TableBuilder] = LEADERBOARD_TABLE_BUILDERS | {
    "datasets": significance.build_dataset_rank_tables,
    "claims": study.build_claim_tables,
    "cohort": study.build_cohort_tables,
    "audit": leakage.build_audit_tables,
    "inflation": leakage.build_inflation_tables,
}
_REQUIREMENTS = {
    "pivot": "several values of both keys. Choose others with --rows and --columns",
    "ranks": "two models with scores, and two patients of each class",
    "folds": "scores in 2 to 100 folds",
    "hyperparameters": "a tuned model",
    "datasets": "two models with scores on several datasets",
    "claims": "`report.published` in the spec",
    "inflation": "a protocol that splits by patient, and one with `group: none`",
    "differences": "two models with scores",
    "pvalues": "two models with scores",
}


def build_tables(kind: str, view: ReportView) -> list[ReportTable]:
    """Return the tables of `kind`, which is a key of `TABLE_BUILDERS` or "all". Raise if there are none."""
    kind = parse_choice(kind, [*TABLE_BUILDERS, "all"], "table")
    tables = [table for name, build in TABLE_BUILDERS.items() if kind in (name, "all") for table in build(view)]
    if not tables:
        requirement = _REQUIREMENTS.get(kind, "a model with scores")
        raise BcbenchError(f'the selected experiments give no "{kind}" table. It needs {requirement}.')
    return tables
