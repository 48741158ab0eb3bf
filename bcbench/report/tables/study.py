"""Tables about the study as a whole: its cohort, and its results beside published ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from bcbench.report import wording
from bcbench.report.analysis.leaderboard import LeaderboardEntry
from bcbench.report.document import Cell, ReportTable
from bcbench.report.tables.cells import make_count_cell
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import MODEL_FIELDS, describe_subsample, format_number, include_if, join_sentences
from bcbench.results.records import DatasetRecord
from bcbench.spec.report import Claim

_BEST_OF_SEVERAL_MARK = "\N{DOUBLE DAGGER}"


def build_cohort_tables(view: ReportView) -> Iterator[ReportTable]:
    datasets = view.data.directory.run.datasets
    rows = [row for dataset in datasets for row in _iter_cohort_rows(dataset)]
    has_multiclass_patients = any(sum(dataset.class_groups or []) > (dataset.n_groups or 0) for dataset in datasets)
    note = join_sentences(
        include_if(has_multiclass_patients, "A patient with samples of several classes is counted in each."),
        *map(describe_subsample, datasets),
    )
    header = ["Dataset", "Class", "Patients", "Samples", "Prevalence"]
    yield ReportTable("cohort", "Cohort", "Patients, samples and prevalence.", header, rows, stub=2, note=note)


def _iter_cohort_rows(dataset: DatasetRecord) -> Iterator[list[Cell]]:
    """Yield a row for the dataset, and then one for each class."""
    names = ["all", *dataset.classes]
    if len(dataset.classes) == 2:
        names[-1] += " (positive)"
    total_count = sum(dataset.class_samples)
    sample_counts = [total_count, *dataset.class_samples]
    patient_counts = [dataset.n_groups, *dataset.class_groups] if dataset.class_groups else [None] * len(names)
    for index, name in enumerate(names):
        yield [
            Cell(include_if(index == 0, dataset.name)),
            Cell(name),
            make_count_cell(patient_counts[index]),
            make_count_cell(sample_counts[index]),
            Cell(f"{sample_counts[index] / total_count:.1%}"),
        ]


class _ClaimMatch(NamedTuple):
    """The entries that a claim selects on one dataset and level, under any protocol."""

    claim: Claim
    dataset: DatasetRecord
    level: str
    entries: list[LeaderboardEntry]


def build_claim_tables(view: ReportView) -> Iterator[ReportTable]:
    matches = list(_match_claims(view))
    if not matches:
        return
    leaderboard_by_protocol = {leaderboard.protocol.name: leaderboard for leaderboard, _ in view.iter_leaderboards()}
    # Keep every published digit, and pad the other claims to align with it.
    claim_digits = max(view.digits, *(len(f"{match.claim.value:g}".partition(".")[2]) for match in matches))
    source_numbers: dict[str, int] = {}
    rows = []
    for claim, dataset, level, entries in matches:
        source = claim.source.rstrip(".") + include_if(claim.note, f": {claim.note.rstrip('.')}")
        source_number = source_numbers.setdefault(source, len(source_numbers) + 1)
        row = [
            Cell(dataset.name + include_if(describe_subsample(dataset), " (sample)")),
            Cell(_describe_method(claim, entries) + include_if(level != "sample", f", {level} level")),
            Cell(wording.format_metric_heading(claim.metric)),
            Cell(f"[{source_number}]"),
            Cell(format_number(claim.value, claim_digits), claim.value),
        ]
        for protocol_name in leaderboard_by_protocol:
            protocol_entries = [entry for entry in entries if entry.key.protocol == protocol_name]
            row.append(_make_reproduced_cell(view, claim.metric, protocol_entries))
        rows.append(row)
    caption = join_sentences(
        f"Published and reproduced scores ({wording.format_confidence_level(view.alpha)}) under each protocol.",
        *(
            f"{name}: {wording.describe_split(leaderboard.protocol, leaderboard.dataset)}; {leaderboard.tuning}."
            for name, leaderboard in leaderboard_by_protocol.items()
        ),
    )
    datasets = {match.dataset.name: match.dataset for match in matches}
    has_marks = any(cell.mark for row in rows for cell in row)
    note = join_sentences(
        *map(describe_subsample, datasets.values()),
        include_if(has_marks, f"{_BEST_OF_SEVERAL_MARK} The best score of several models, which is optimistic."),
        *(f"[{number}] {source}." for source, number in source_numbers.items()),
    )
    header = ["Dataset", "Method", "Metric", "Source", "Claimed", *leaderboard_by_protocol]
    yield ReportTable("claims", "Claimed against reproduced", caption, header, rows, stub=4, note=note)


def _match_claims(view: ReportView) -> Iterator[_ClaimMatch]:
    all_entries = [entry for _, entries in view.iter_leaderboards() for entry in entries]
    for claim in view.data.settings.published:
        entries = [entry for entry in all_entries if claim.row.matches(entry.key)]
        if claim.row.level is None:
            entries = [entry for entry in entries if entry.key.level == "sample"] or entries
        groups: dict[tuple[str, str], list[LeaderboardEntry]] = {}
        for entry in entries:
            groups.setdefault((entry.key.dataset, entry.key.level), []).append(entry)
        for (dataset_name, level), group in groups.items():
            yield _ClaimMatch(claim, view.data.directory.get_dataset(dataset_name), level, group)


def _describe_method(claim: Claim, entries: Sequence[LeaderboardEntry]) -> str:
    descriptions = {}
    for field in MODEL_FIELDS:
        values = {getattr(entry.key, field) for entry in entries}
        if len(values) == 1:
            descriptions[field] = values.pop()
        else:
            descriptions[field] = " or ".join(getattr(claim.row, field) or [f"any {field}"])
    return wording.format_model_label(entries[0].key._replace(**descriptions), MODEL_FIELDS)


def _make_reproduced_cell(view: ReportView, metric_name: str, entries: Sequence[LeaderboardEntry]) -> Cell:
    """Return the best score among `entries`, with its interval."""
    scored_entries = [entry for entry in entries if pd.notna(entry.values.get(metric_name))]
    if not scored_entries:
        return Cell(next((entry.values["status"] for entry in entries if entry.has_failed), wording.MISSING))
    metric = view.data.get_metric(metric_name)
    best = max(scored_entries, key=lambda entry: metric.orient_score(entry.values[metric_name]))
    score, low, high = best.get_score_with_interval(metric_name)
    text = f"{format_number(score, view.digits)} {wording.format_interval(low, high, view.digits)}"
    mark = include_if(len(scored_entries) > 1, _BEST_OF_SEVERAL_MARK)
    return Cell(text, score, mark=mark, hint=f"{best.key.model} on {best.key.features}")
