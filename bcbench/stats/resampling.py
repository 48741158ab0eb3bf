"""Scores over folds, and their variance when whole units (patients, or else independent samples) are resampled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array, factorize

# Random blocks of independent units are independent too. 5,000 blocks estimate a standard error to about 1%.
MAX_BLOCK_COUNT = 5000
# For a metric that must be recomputed without each block. 100 blocks estimate a standard error to about 7%.
MAX_COARSE_BLOCK_COUNT = 100
BOOTSTRAP_RESAMPLE_COUNT = 2000


class UnitCells:
    """Groups consecutive rows into parts (folds or repeats), and each part into cells: the rows of one unit.

    Attributes:
        part_slices: The rows of each part.
        row_parts: The part index of each row.
        row_cells: The cell index of each row.
        cell_parts: The part index of each cell.
        cell_units: The unit index of each cell.
    """

    def __init__(self, row_parts: Array, row_units: Array) -> None:
        unit_count = int(row_units.max()) + 1
        cell_ids, self.row_cells = np.unique(row_parts * unit_count + row_units, return_inverse=True)
        self.cell_parts, self.cell_units = np.divmod(cell_ids, unit_count)
        self.row_parts = row_parts
        part_indices = np.arange(row_parts[-1] + 1)
        self.part_slices = [slice(*bounds) for bounds in np.searchsorted(row_parts, part_indices[:, None] + [0, 1])]
        self._first_cells = np.searchsorted(self.cell_parts, part_indices)

    def sum_by_cell(self, *row_values: Array) -> Array:
        """Return the sums of each array of `row_values`, with shape (len(row_values), cell_count)."""
        return np.stack([np.bincount(self.row_cells, values, len(self.cell_parts)) for values in row_values])

    def count_by_cell(self, row_codes: Array, code_count: int, weights: Array | None = None) -> Array:
        """Return the weighted number of rows with each integer code, with shape (code_count, cell_count)."""
        cell_count = len(self.cell_parts)
        counts = np.bincount(row_codes * cell_count + self.row_cells, weights, code_count * cell_count)
        return counts.reshape(code_count, cell_count).astype(float)

    def sum_by_part(self, cell_sums: Array) -> Array:
        """Reduce the last axis of `cell_sums` from cells to parts."""
        return np.add.reduceat(cell_sums, self._first_cells, axis=-1)


class ResamplingDesign:
    """The fold, unit and stratum of each test prediction. All models of a leaderboard have the same design.

    Attributes:
        unit_count: The number of independent units.
        block_count: The number of sets of units that are resampled. A block is one unit, unless there are too many.
        row_blocks: The block index of each row.
        folds: The (repeat, fold) of each part of `by_fold`.
        patient_weights: Row weights that sum to 1 for each patient in each fold. None without `groups`.
    """

    def __init__(
        self,
        repeats: Array,
        folds: Array,
        units: Array,
        strata: Array,
        stratum_count: int,
        test_fraction: float,
        groups: Array | None = None,
        max_block_count: int = MAX_BLOCK_COUNT,
    ) -> None:
        """Each array has an integer for each prediction. Predictions are sorted by repeat and fold."""
        self.strata = strata.astype(np.intp)
        self.stratum_count = stratum_count
        self._repeats = repeats
        self._folds = folds
        self._test_fraction = test_fraction
        self._units = factorize(units)
        self.unit_count = int(self._units.max()) + 1
        self.block_count = min(self.unit_count, max_block_count)
        self.row_blocks = self._units
        if self.unit_count > max_block_count:
            self.row_blocks = np.random.default_rng(0).permutation(self.unit_count)[self._units] % max_block_count
        self.by_fold = UnitCells(factorize(factorize(repeats) * (int(folds.max()) + 1) + folds), self.row_blocks)
        self.folds = [(int(repeats[rows.start]), int(folds[rows.start])) for rows in self.by_fold.part_slices]
        self.patient_weights = None
        if groups is not None:
            patient_cells = UnitCells(self.by_fold.row_parts, factorize(groups)).row_cells
            self.patient_weights = 1 / np.bincount(patient_cells)[patient_cells]

    @cached_property
    def by_repeat(self) -> UnitCells:
        return UnitCells(factorize(self._repeats), self.row_blocks)

    @cached_property
    def coarse(self) -> ResamplingDesign:
        """The same design with at most `MAX_COARSE_BLOCK_COUNT` blocks."""
        if self.block_count <= MAX_COARSE_BLOCK_COUNT:
            return self
        design = ResamplingDesign(
            self._repeats,
            self._folds,
            self._units,
            self.strata,
            self.stratum_count,
            self._test_fraction,
            max_block_count=MAX_COARSE_BLOCK_COUNT,
        )
        design.stratum_unit_counts = self.stratum_unit_counts  # larger blocks do not make a stratum any smaller
        return design

    @cached_property
    def sample_count(self) -> float:
        """The number of distinct test samples. All samples of a unit are tested once in each repeat that tests it."""
        repeat_counts = np.bincount(self.by_repeat.cell_units, minlength=self.block_count)
        row_counts = np.bincount(self.row_blocks, minlength=self.block_count)
        return float((row_counts / np.maximum(repeat_counts, 1)).sum())

    @cached_property
    def stratum_unit_counts(self) -> Array:
        """Kish's effective number of units in each non-empty stratum. Unequal unit sizes reduce this number."""
        cell_ids = self.strata * self.block_count + self.row_blocks
        row_counts = np.bincount(cell_ids, minlength=self.stratum_count * self.block_count)
        sizes = row_counts.reshape(self.stratum_count, -1).astype(float)
        sizes = sizes[sizes.any(1)]
        return sizes.sum(1) ** 2 / (sizes**2).sum(1)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of a resampled variance, by Welch's approximation for a mean over the strata."""
        unit_counts = self.stratum_unit_counts
        welch = len(unit_counts) ** 2 / (1 / np.maximum(unit_counts - 1, 1)).sum()
        return float(max(min(welch, self.block_count - 1), 1))

    @cached_property
    def bootstrap_counts(self) -> Array:
        """How often each bootstrap resample draws each block, with shape (block_count, resample_count)."""
        probabilities = np.full(self.block_count, 1 / self.block_count)
        counts = np.random.default_rng(0).multinomial(self.block_count, probabilities, BOOTSTRAP_RESAMPLE_COUNT)
        return counts.T.astype(float)

    def combine_variances(
        self, jackknife_variance: Array, fold_variance: Array | float, overlap_factor: float
    ) -> tuple[Array, Array]:
        """Return the variance of a score over several folds, and Satterthwaite's degrees of freedom.

        Args:
            jackknife_variance: The variance due to the sampling of test patients.
            fold_variance: The variance of the folds' scores, or NaN if the score is pooled. Where it exceeds what the
                test patients explain, training is unstable, and the excess is added.
            overlap_factor: Multiplies `jackknife_variance`, because test patients are also training patients.
        """
        # Repeats reuse the same patients, so they do not reduce the variance between folds.
        fold_scale = max(self._test_fraction, 1 / len(self.folds))
        patient_variance = overlap_factor * jackknife_variance
        excess = np.maximum(fold_variance * fold_scale - jackknife_variance, 0)
        # Pooling ranks the predictions of different fits against each other, which adds noise that no fold shows.
        excess = np.where(np.isnan(fold_variance), jackknife_variance, excess)
        total = patient_variance + excess
        with np.errstate(invalid="ignore"):
            denominator = patient_variance**2 / self.degrees_of_freedom + excess**2 / (len(self.folds) - 1)
            satterthwaite = total**2 / denominator
        return total, np.fmin(satterthwaite, self.degrees_of_freedom)


@dataclass(frozen=True)
class ScoreEstimate:
    """One model's score in one metric, with its jackknife replicates.

    Attributes:
        value: The mean over folds, or over repeats if `is_pooled`.
        fold_scores: The score in each fold, or NaN where it is undefined.
        is_pooled: Whether each repeat was scored as a whole, because some fold does not define the metric.
        deviations: The change in `value` without each block, scaled so that the squares sum to the jackknife variance.
        design: The design whose blocks were left out.
    """

    value: float
    fold_scores: Array
    is_pooled: bool
    deviations: Array
    design: ResamplingDesign


def compute_jackknife(
    design: ResamplingDesign, score_parts: Callable[[UnitCells], tuple[Array, Array]]
) -> ScoreEstimate:
    """Estimate a score and its variance by leaving out each block of `design` from all folds at once.

    Args:
        design: The folds and blocks.
        score_parts: Returns the score of each part, and for each cell the score of its part without that cell.
            An undefined score is NaN.
    """
    cells = design.by_fold
    fold_scores, replicates = score_parts(cells)
    part_scores = fold_scores
    is_pooled = bool(np.isnan(fold_scores).any() and len(fold_scores) > len(design.by_repeat.part_slices))
    if is_pooled:
        cells = design.by_repeat
        part_scores, replicates = score_parts(cells)
    value = float(part_scores.mean())
    part_count = len(part_scores)
    full_scores = part_scores[cells.cell_parts]
    # If removing a block makes a part's metric undefined, exclude that part from the replicate.
    exclusion_changes = (value - full_scores) / (part_count - 1) if part_count > 1 else np.nan
    cell_changes = np.where(np.isnan(replicates), exclusion_changes, (replicates - full_scores) / part_count)
    block_count = design.block_count
    changes = np.bincount(cells.cell_units, cell_changes, block_count)
    deviations = (changes - changes.mean()) * np.sqrt((block_count - 1) / block_count)
    return ScoreEstimate(round(value, 12), fold_scores, is_pooled and not np.isnan(value), deviations, design)
