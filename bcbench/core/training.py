"""The rows that the engine gives a component to fit on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric


@dataclass(frozen=True)
class Training:
    """Training rows. A component never receives the target of any other row.

    Attributes:
        x: The inputs, with one entry for each row. `Learner` and `Extractor` give their types.
        y: The target of each row. For classification, it is a class index below `output_count`, and some classes may
            be absent. It is all -1 for an extractor that does not learn from labels.
        output_count: The number of columns that a prediction has.
        split_group_ids: Rows with equal ids stay on one side of any split that the component makes itself.
        is_original: False for augmented copies, which may be fitted on but are never scored.
        seed: The only source of randomness that the component may use.
        metric: The metric by which an ensemble selects members. None for a classifier and for an extractor.
        checkpoint_directory: A path for checkpoints, which the component must create. The directory is kept after an
            interrupted run, and is deleted when the step finishes.
    """

    x: Any
    y: Array
    output_count: int
    split_group_ids: Array
    is_original: Array
    seed: int
    metric: Metric | None = None
    checkpoint_directory: Path | None = None

    def take_rows(self, rows: Array) -> Training:
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            split_group_ids=self.split_group_ids[rows],
            is_original=self.is_original[rows],
        )
