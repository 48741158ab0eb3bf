"""Stratified partitions that never divide a group, such as a patient or a set of duplicates."""

from collections.abc import Sequence

import numpy as np

from bcbench.core.arrays import Array, factorize

_MAX_GREEDY_GROUP_COUNT = 2000
"""How many groups are assigned one at a time. The remaining groups are small enough to be assigned in bulk."""
_TIE_BREAKER_SCALE = 1e-12


def partition_rows(strata: Array, group_ids: Array, fractions: Sequence[float], rng: np.random.Generator) -> Array:
    """Return each row's part. Part i gets about `fractions[i]` of each stratum.

    Groups are assigned in random order, with large ones tending to go first, each to the part with the largest
    deficit in the group's strata. scikit-learn's `StratifiedGroupKFold` assigns groups in a fixed order, which makes
    its repeats very similar.
    """
    strata = factorize(strata)
    group_ids = factorize(group_ids)
    target_fractions = np.asarray(fractions, float)
    counts = np.zeros((group_ids.max() + 1, strata.max() + 1))
    np.add.at(counts, (group_ids, strata), 1)
    group_fractions = counts / counts.sum(0)  # the fraction of each stratum that is in each group
    order = np.argsort(-group_fractions.sum(1) * rng.lognormal(0, 0.8, len(counts)))
    # Single rows can all be assigned in bulk, with exact counts.
    greedy_count = 0 if counts.sum(1).max() == 1 else _MAX_GREEDY_GROUP_COUNT
    part_ids, part_fractions = _assign_greedily(order[:greedy_count], group_fractions, target_fractions, rng)

    remaining_groups = rng.permutation(order[greedy_count:])
    main_strata = group_fractions[remaining_groups].argmax(1)
    part_sizes = np.zeros(len(target_fractions))
    for stratum in range(counts.shape[1]):
        groups = remaining_groups[main_strata == stratum]
        if len(groups):
            deficits = np.maximum(target_fractions - part_fractions[:, stratum], 1e-12)
            quotas = _allocate_quotas(len(groups), deficits, part_sizes / target_fractions, rng)
            part_ids[groups] = np.repeat(np.arange(len(target_fractions)), quotas)
            part_sizes += quotas
    return part_ids[group_ids]


def select_holdout(strata: Array, group_ids: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return a mask of about `fraction` of each stratum, in whole groups."""
    return partition_rows(strata, group_ids, [1 - fraction, fraction], rng) == 1


def _assign_greedily(
    groups: Array, group_fractions: Array, target_fractions: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Assign `groups` one at a time. Return each group's part, and the fraction of each stratum in each part."""
    group_count, stratum_count = group_fractions.shape
    part_count = len(target_fractions)
    part_ids = np.zeros(group_count, int)
    part_fractions = np.zeros((part_count, stratum_count))
    unassigned_counts = (group_fractions > 0).sum(0)
    tie_breakers = rng.random((len(groups), part_count)) * _TIE_BREAKER_SCALE
    for group, tie_breaker in zip(groups, tie_breakers, strict=True):
        fractions = group_fractions[group]
        costs = (part_fractions + fractions / 2) @ fractions / target_fractions + tie_breaker
        # The last groups of a stratum go to the parts that have no row of that stratum.
        lacks_stratum = (part_fractions == 0) & (fractions > 0)
        costs -= 1e6 * (lacks_stratum & (unassigned_counts <= lacks_stratum.sum(0))).sum(1)
        is_occupied = part_fractions.any(1)
        if group_count <= part_count and not is_occupied.all():
            costs[is_occupied] += 1e9
        part_ids[group] = costs.argmin()
        part_fractions[part_ids[group]] += fractions
        unassigned_counts[fractions > 0] -= 1
    return part_ids, part_fractions


def _allocate_quotas(total: int, weights: Array, loads: Array, rng: np.random.Generator) -> Array:
    """Divide `total` by largest remainder, with at least 1 for each part if possible. A tie goes to the lowest load."""
    exact_quotas = total * weights / weights.sum()
    quotas = np.floor(exact_quotas + 1e-9).astype(int)
    order = np.lexsort((rng.random(len(weights)), loads, np.round(quotas - exact_quotas, 6)))
    quotas[order[: total - quotas.sum()]] += 1
    while quotas.min() == 0 and quotas.max() > 1:
        quotas[[quotas.argmin(), quotas.argmax()]] += [1, -1]
    return quotas
