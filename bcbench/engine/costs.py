"""Estimates a step's time, memory and disk space from its rows and features, to within a factor of a few.

The estimates decide what `bcbench plan` prints, and how many steps run at once.
"""

from dataclasses import dataclass

from bcbench.core.extractor import Extractor
from bcbench.core.learner import Learner
from bcbench.engine.graph import Cost

WORKER_BYTES = 250e6
"""The memory of a worker with its libraries loaded."""

_FEATURE_BYTES = 4
_FLOAT64_BYTES = 8
_DECODED_IMAGE_BYTES = 200e6
_DESCRIPTOR_BYTES = 3000
"""The keypoint descriptors of one 50 x 50 patch. Datasets of larger images have too few rows to matter."""
_MAX_CACHED_INNER_FOLDS = 4


@dataclass(frozen=True)
class Workload:
    """The fits of one learner in one step.

    Attributes:
        fits: Pairs of a number of fits, and the fraction of the training rows that each uses.
        training_row_count: The rows of the outer fold's training set.
        total_row_count: The rows of the whole dataset.
    """

    fits: tuple[tuple[int, float], ...]
    training_row_count: float
    total_row_count: float
    feature_count: int
    output_count: int


def estimate_descriptor_cost(extractor: Extractor, row_count: float, feature_count: int) -> Cost:
    bytes_per_row = _DESCRIPTOR_BYTES if extractor.learns == "rows" else feature_count * _FEATURE_BYTES
    disk_bytes = row_count * bytes_per_row
    memory_bytes = _DECODED_IMAGE_BYTES + 2 * disk_bytes + extractor.estimate_model_bytes()
    return Cost(row_count * extractor.estimate_seconds_per_image(), memory_bytes, disk_bytes)


def estimate_extraction_cost(
    extractor: Extractor, row_count: float, training_row_count: float, input_count: int, feature_count: int
) -> Cost:
    if extractor.reads == "images" and not extractor.describes_images:
        # One training pass over an image costs about as much as two inference passes.
        seconds = (row_count + 2 * extractor.max_epochs * training_row_count) * extractor.estimate_seconds_per_image()
    else:
        seconds = 0.01 + row_count * (1e-4 if extractor.describes_images else 1e-5)
    disk_bytes = row_count * feature_count * _FEATURE_BYTES
    input_bytes = row_count * input_count * _FLOAT64_BYTES
    return Cost(seconds, extractor.estimate_model_bytes() + 2 * disk_bytes + 3 * input_bytes, disk_bytes)


def estimate_fit_cost(learner: Learner, workload: Workload) -> Cost:
    row_count = workload.training_row_count
    overhead_bytes = 200 * workload.total_row_count
    disk_bytes = 2000 + _FLOAT64_BYTES * workload.output_count * workload.total_row_count
    if not learner.learns or not workload.fits:
        return Cost(memory_bytes=overhead_bytes, disk_bytes=disk_bytes)
    seconds = 0.01 + sum(
        count * (0.02 + learner.estimate_resources(fraction * row_count, workload.feature_count).seconds)
        for count, fraction in workload.fits
    )
    resources = learner.estimate_resources(row_count, workload.feature_count)
    # A search keeps the rows of each inner fold in memory. Gathering and joining the rows makes two more copies.
    inner_copy_counts = (fraction * min(count, _MAX_CACHED_INNER_FOLDS) for count, fraction in workload.fits[1:])
    inner_copy_count = max(inner_copy_counts, default=0)
    copy_count = (1 + inner_copy_count) * resources.input_copy_count + 2
    feature_bytes = ((copy_count - 1) * row_count + workload.total_row_count) * workload.feature_count * _FEATURE_BYTES
    memory_bytes = feature_bytes + overhead_bytes + resources.extra_bytes * (1 + min(inner_copy_count, 2))
    return Cost(seconds, memory_bytes, disk_bytes, resources.warning)
