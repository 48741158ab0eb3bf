"""Progress reports, and the estimate of the remaining time that they carry."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from bcbench.engine.graph import Step

type _StepGroup = tuple[object, ...]


@dataclass(frozen=True)
class Progress:
    """What an observer receives: the current activity, such as the label of a running step, and the step counts.

    Attributes:
        total_count: The number of steps to run. It is 0 for an activity that has no steps.
        is_warning: Whether `description` is a warning, which the user should see before the work continues.
    """

    description: str
    finished_count: int = 0
    total_count: int = 0
    remaining_seconds: float | None = None
    is_warning: bool = False


Observer = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    pass


class RemainingTimeEstimator:
    """Scales the cost estimates of the remaining steps by the measured times of similar steps."""

    def __init__(self, steps: list[Step]) -> None:
        self.remaining_seconds: dict[_StepGroup, float] = defaultdict(float)
        # The estimated and the measured time of the steps that have finished.
        self.estimated_seconds: dict[_StepGroup, float] = defaultdict(float)
        self.measured_seconds: dict[_StepGroup, float] = defaultdict(float)
        for step in steps:
            self.remaining_seconds[_get_group(step)] += step.cost.seconds

    def record_step(self, step: Step, seconds: float) -> None:
        """`seconds` is 0 for a step that failed, or that another run had already stored."""
        group = _get_group(step)
        self.remaining_seconds[group] -= step.cost.seconds
        if seconds:
            for similar_group in _list_similar_groups(group):
                self.estimated_seconds[similar_group] += step.cost.seconds
                self.measured_seconds[similar_group] += seconds

    def estimate_seconds(self) -> float:
        """Return the remaining time on one core."""
        return max(0.0, sum(seconds * self._get_time_ratio(group) for group, seconds in self.remaining_seconds.items()))

    def _get_time_ratio(self, group: _StepGroup) -> float:
        for similar_group in _list_similar_groups(group):
            if self.estimated_seconds[similar_group]:
                return self.measured_seconds[similar_group] / self.estimated_seconds[similar_group]
        return 1.0


def _get_group(step: Step) -> _StepGroup:
    return type(step.operation), step.label, step.series


def _list_similar_groups(group: _StepGroup) -> list[_StepGroup]:
    """Return the group itself, and then the wider group of all steps with its type of operation."""
    return [group, group[:1]]
