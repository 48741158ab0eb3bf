"""One module for each kind of prediction target. The engine uses only the `base.Task` interface."""

from bcbench.core.dataset import Dataset
from bcbench.tasks.base import Task
from bcbench.tasks.classification import Classification


def get_task(dataset: Dataset) -> Task:
    return Classification(output_count=len(dataset.classes))
