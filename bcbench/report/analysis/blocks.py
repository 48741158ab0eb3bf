"""Friedman's and Nemenyi's tests within one dataset, over disjoint blocks of patients.

Folds cannot be the blocks: repeats test the same patients again, which would inflate the type I error rate.
"""

from collections.abc import Sequence

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.splits.partition import partition_rows
from bcbench.stats.paired import estimate_design_effect
from bcbench.stats.ranks import Ranks
from bcbench.stats.resampling import ResamplingDesign, ScoreEstimate

# More blocks give more power. Above the default count, each block must hold several units of the smallest stratum.
_DEFAULT_BLOCK_COUNT = 20
_MAX_BLOCK_COUNT = 60
_RARE_UNITS_PER_BLOCK = 3


def assign_blocks(design: ResamplingDesign) -> list[Array]:
    """Return the indices of the test predictions in each block. Blocks are stratified, and no unit is split."""
    rare_unit_count = int(design.stratum_unit_counts.min() + 1e-9)
    preferred_count = max(_DEFAULT_BLOCK_COUNT, rare_unit_count // _RARE_UNITS_PER_BLOCK)
    block_count = min(preferred_count, rare_unit_count, _MAX_BLOCK_COUNT)
    if block_count < 2:
        return []
    blocks = partition_rows(design.strata, design.row_blocks, [1 / block_count] * block_count, np.random.default_rng(0))
    return [np.flatnonzero(blocks == block) for block in np.unique(blocks)]


def rank_over_blocks(metric: Metric, block_scores: Array, estimates: Sequence[ScoreEstimate]) -> Ranks:
    """`block_scores` has shape (model_count, block_count). A score that is undefined in a block ranks last there."""
    oriented = metric.orient_score(block_scores)
    worst = np.min(oriented, initial=0, where=~np.isnan(oriented)) - 1
    return Ranks.from_scores(np.nan_to_num(oriented, nan=worst), estimate_design_effect(estimates))
