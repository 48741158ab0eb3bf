"""Selects the experiment to export or explain from a run's leaderboards."""

from dataclasses import dataclass

from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.core.experiments import Selector, matches_name
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.results import Results


@dataclass(frozen=True)
class SelectedExperiment:
    """A leaderboard entry that had the best score of `candidate_count` candidates."""

    leaderboard: Leaderboard
    entry: LeaderboardEntry
    candidate_count: int

    @property
    def is_selected_by_score(self) -> bool:
        """Whether `entry` is the best of several, which makes its score optimistic even if the user named it."""
        ranked = self.leaderboard.ranked
        return self.candidate_count > 1 or (self.entry is ranked[0] and len(ranked) > 1)


def select_experiment(results: Results, selector: Selector) -> SelectedExperiment:
    """Return the best experiment that `selector` matches.

    Of several leaderboards, prefer the sample level, and then a protocol that keeps each patient in one fold.
    """
    _validate_selector(results, selector)
    selections = []
    for leaderboard in results.leaderboards:
        candidates = [entry for entry in leaderboard.ranked if selector.matches(entry.key)]
        if candidates and leaderboard.level != "tile":
            selections.append(SelectedExperiment(leaderboard, candidates[0], len(candidates)))
    if not selections:
        raise BcbenchError(f"{results.path} has no such model with a score. `bcbench leaderboard` lists the models.")
    dataset_names = dict.fromkeys(selection.leaderboard.dataset.name for selection in selections)
    if len(dataset_names) > 1:
        raise BcbenchError(
            f"{results.path} holds several datasets. "
            f"Choose one with --dataset: {format_truncated_list(dataset_names, 9)}."
        )
    protocols = results.directory.run.spec["protocols"]
    ungrouped_protocols = [name for name, protocol in protocols.items() if protocol["group"] == "none"]
    return min(
        selections,
        key=lambda item: (item.leaderboard.level != "sample", item.leaderboard.protocol.name in ungrouped_protocols),
    )


def _validate_selector(results: Results, selector: Selector) -> None:
    for field, requested_values in vars(selector).items():
        if not requested_values:
            continue
        requested = requested_values[0]
        known_values = list(dict.fromkeys(getattr(key, field) for key in results.records))
        if not any(matches_name(requested, value) for value in known_values):
            hint = suggest_option(requested, known_values)
            raise BcbenchError(f'{results.path} has no {field} "{requested}". {hint}')
    if selector.level == ["tile"]:
        raise BcbenchError(
            "--level tile: a model predicts for whole images or patients. Remove --level, or give sample or group."
        )
