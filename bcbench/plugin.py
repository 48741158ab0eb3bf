"""All that a plugin imports. docs/extending.md describes it."""

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Ragged, Table
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Extractor, Features
from bcbench.core.metric import Metric
from bcbench.core.source import Source
from bcbench.core.space import between, one_of
from bcbench.core.training import Training
from bcbench.datasets.files import image_dataset
from bcbench.ensembles.aggregate import Aggregation
from bcbench.ensembles.base import Ensemble

__all__ = [
    "Aggregation",
    "BcbenchError",
    "Classifier",
    "Dataset",
    "Ensemble",
    "Extractor",
    "Features",
    "Metric",
    "Ragged",
    "Source",
    "Table",
    "Training",
    "between",
    "image_dataset",
    "one_of",
]
