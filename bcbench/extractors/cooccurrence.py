"""The statistics of the grey-level co-occurrence matrix (Haralick, Shanmugam and Dinstein 1973).

The matrix is sparse and symmetric, so it is stored as the non-zero cells of its upper triangle: `cells` holds
`i * 256 + j` for grey levels i <= j, and `counts` holds the number of pixel pairs in each.

The kernels are plain loops over buffers that the caller allocates, because Numba compiles such code fastest.
"""

import math

import numpy as np
from numba import njit

from bcbench.core.arrays import Array

_LEVEL_COUNT = 256
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
"""(dy, dx) from one pixel of a pair to the other."""
_LOG_TABLE_SIZE = 32
_SIMD_BLOCK_SIZE = 32
"""Vectors are padded to a multiple of this length, so that their loops have no scalar remainder."""
_LANCZOS_START = np.sin(1.0 + np.arange(_LEVEL_COUNT) ** 2)
"""The start vector of the Lanczos iteration. A symmetric one could be orthogonal to an eigenvector."""


def compute_haralick_statistics(grey: Array, distance: int = 1, with_maximal_correlation: bool = True) -> Array:
    """Compute Haralick's statistics f1 to f14 in each of four directions.

    Args:
        grey: uint8 of shape (height, width).
        distance: The offset between the two pixels of a pair.
        with_maximal_correlation: If false, f14 is 0 and its eigenvalue problem is skipped.

    Returns:
        Shape (4, 14). A direction in which the image has no pair of pixels is NaN.
    """
    statistics = np.full((4, 14), np.nan)
    dense_counts = np.zeros(_LEVEL_COUNT * _LEVEL_COUNT, np.int32)
    cell_buffer, count_buffer = np.empty((2, min(grey.size, _LEVEL_COUNT * _LEVEL_COUNT) + 1), np.int32)
    all_distributions = np.zeros((4, 3, 2 * _LEVEL_COUNT))
    for (dy, dx), output, distributions in zip(_DIRECTIONS, statistics, all_distributions, strict=True):
        cell_count = _count_pairs(grey, dy * distance, dx * distance, dense_counts, cell_buffer, count_buffer)
        if cell_count == 0:
            continue
        cells = cell_buffer[:cell_count]
        counts = count_buffer[:cell_count]
        _compute_statistics(cells, counts, distributions, np.zeros(_LOG_TABLE_SIZE), output)
        if not with_maximal_correlation:
            continue
        marginal = distributions[0]
        used_level_count = np.count_nonzero(marginal)
        if used_level_count > 1:
            padded_size = math.ceil(used_level_count / _SIMD_BLOCK_SIZE) * _SIMD_BLOCK_SIZE
            level_indices = np.empty(_LEVEL_COUNT, int)
            matrix = np.zeros((padded_size + 1, padded_size), np.float32)
            basis = np.zeros((used_level_count + 4, padded_size))
            output[13] = _compute_maximal_correlation(cells, counts, marginal, level_indices, matrix, basis)
    return statistics


@njit(cache=True)
def _count_pairs(grey: Array, dy: int, dx: int, dense_counts: Array, cells: Array, counts: Array) -> int:
    """Fill `cells` and `counts` for the pixel pairs at offset (dy, dx), and return the number of non-zero cells.

    `dense_counts` is a scratch buffer that is all zeros on entry and on return.
    """
    height, width = grey.shape
    start_x = -dx if dx < 0 else 0
    stop_x = width - dx if dx > 0 else width
    cell_count = 0
    for y in range(height - dy):
        for x in range(start_x, stop_x):
            i = grey[y, x]
            j = grey[y + dy, x + dx]
            cell = i * _LEVEL_COUNT + j if i < j else j * _LEVEL_COUNT + i
            # Append without a branch: always write the cell, and advance only if it is new.
            cells[cell_count] = cell
            cell_count += dense_counts[cell] == 0
            dense_counts[cell] += 1
    for k in range(cell_count):
        counts[k] = dense_counts[cells[k]]
        dense_counts[cells[k]] = 0
    return cell_count


@njit(cache=True, error_model="numpy")
def _compute_statistics(cells: Array, counts: Array, distributions: Array, log_table: Array, output: Array) -> None:
    """Write f1 to f13 of Haralick et al. 1973, appendix I, to `output`, and 0 for f14.

    The rows of `distributions` are zero on entry, and receive the paper's p_x, p_{x+y} and p_{x-y}.
    """
    marginal = distributions[0]
    sums = distributions[1]
    differences = distributions[2]
    pair_count = 0.0
    for count in counts:
        pair_count += count
    for count in range(1, len(log_table)):  # most counts are small, so their logarithms are computed once
        log_table[count] = math.log2(count / pair_count)

    energy = 0.0
    entropy = 0.0
    for k in range(len(cells)):
        i = cells[k] // _LEVEL_COUNT
        j = cells[k] % _LEVEL_COUNT
        count = counts[k]
        p = count / pair_count
        marginal[i] += p / 2
        marginal[j] += p / 2
        sums[i + j] += p
        differences[j - i] += p
        # Off the diagonal, the full matrix has two cells, (i, j) and (j, i), each with probability p / 2.
        cell_fraction = 0.5 if i != j else 1.0
        log_cell_fraction = -1.0 if i != j else 0.0
        log_p = log_table[count] if count < len(log_table) else math.log2(p)
        energy += p * p * cell_fraction
        entropy -= p * (log_p + log_cell_fraction)

    _, variance, marginal_entropy = _summarise_distribution(marginal)
    sum_mean, sum_variance, sum_entropy = _summarise_distribution(sums)
    difference_mean, difference_variance, difference_entropy = _summarise_distribution(differences)
    contrast = difference_variance + difference_mean * difference_mean
    is_constant = len(cells) == 1 and differences[0] > 0
    homogeneity = 0.0
    for difference in range(_LEVEL_COUNT):
        homogeneity += differences[difference] / (1 + difference * difference)
    # In a symmetric matrix, the paper's HXY1 and HXY2 are both twice the marginal entropy.
    mutual_information = 2 * marginal_entropy - entropy if 2 * marginal_entropy > entropy else 0.0

    output[0] = energy
    output[1] = contrast
    output[2] = 1.0 if is_constant else 1 - contrast / (2 * variance)  # correlation
    output[3] = variance
    output[4] = homogeneity
    output[5] = sum_mean
    output[6] = sum_variance
    output[7] = sum_entropy
    output[8] = entropy
    output[9] = difference_variance
    output[10] = difference_entropy
    # The two information measures of correlation.
    output[11] = 0.0 if is_constant else -mutual_information / marginal_entropy
    output[12] = math.sqrt(1 - math.exp(-2 * mutual_information))
    output[13] = 0.0


@njit(cache=True)
def _summarise_distribution(p: Array) -> tuple[float, float, float]:
    """Return the mean, the variance and the entropy in bits of a distribution over 0, 1, ..., len(p) - 1."""
    mean = 0.0
    for value in range(len(p)):
        mean += value * p[value]
    variance = 0.0
    entropy = 0.0
    for value in range(len(p)):
        if p[value] > 0:
            variance += (value - mean) * (value - mean) * p[value]
            entropy -= p[value] * math.log2(p[value])
    return mean, variance, entropy


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _compute_maximal_correlation(
    cells: Array, counts: Array, marginal: Array, level_indices: Array, matrix: Array, basis: Array
) -> float:
    """Return Haralick's f14: the second-largest absolute eigenvalue of P / sqrt(p_x p_x^T).

    The method is Lanczos iteration with full reorthogonalisation (Golub and Van Loan, Matrix Computations, 4th
    edition, chapter 10). The largest eigenvalue is 1, so the basis is kept orthogonal to its eigenvector, sqrt(p_x).

    `level_indices`, `matrix` and `basis` are scratch buffers. The last two are zero on entry, and their extra rows
    hold the working vectors.
    """
    product = matrix[-1]
    residual = basis[-1]
    diagonal = basis[-2]
    off_diagonal = basis[-3]

    # Build the matrix over the n grey levels that occur, with sqrt(p_x) as the first basis vector.
    n = 0
    for level in range(_LEVEL_COUNT):
        if marginal[level] > 0:
            level_indices[level] = n
            basis[0, n] = math.sqrt(marginal[level])
            n += 1
    pair_count = 0.0
    for count in counts:
        pair_count += count
    for k in range(len(counts)):
        i = level_indices[cells[k] // _LEVEL_COUNT]
        j = level_indices[cells[k] % _LEVEL_COUNT]
        half_entry = counts[k] / (2 * pair_count * basis[0, i] * basis[0, j])
        matrix[i, j] += half_entry
        matrix[j, i] += half_entry

    for i in range(n):
        residual[i] = _LANCZOS_START[i] + 3 * basis[0, i] * i / n
    estimate = 0.0
    for step in range(n):
        for earlier_step in range(step + 1):
            projection = _compute_dot_product(residual, basis[earlier_step])
            for i in range(len(residual)):
                residual[i] -= projection * basis[earlier_step, i]
        norm = math.sqrt(_compute_dot_product(residual, residual))
        is_basis_complete = step == n - 1 or norm < 1e-6
        if is_basis_complete or (step >= 12 and step % 6 == 0):
            previous_estimate = estimate
            estimate = _compute_spectral_radius(diagonal[:step], off_diagonal, previous_estimate)
            if is_basis_complete or estimate - previous_estimate < 1e-7:
                break
        off_diagonal[step] = norm if step else 0.0
        vector = basis[step + 1]
        for i in range(len(residual)):
            vector[i] = residual[i] / norm
            product[i] = 0
        # product = matrix @ vector, four columns at a time. The matrix is symmetric, so row i equals column i.
        for i in range(0, n, 4):
            v0 = np.float32(vector[i])
            v1 = np.float32(vector[i + 1])
            v2 = np.float32(vector[i + 2])
            v3 = np.float32(vector[i + 3])
            column0 = matrix[i]
            column1 = matrix[i + 1]
            column2 = matrix[i + 2]
            column3 = matrix[i + 3]
            for j in range(len(product)):
                product[j] += v0 * column0[j] + v1 * column1[j] + v2 * column2[j] + v3 * column3[j]
        for i in range(len(residual)):
            residual[i] = product[i]
        diagonal[step] = _compute_dot_product(residual, vector)
        for i in range(len(residual)):
            residual[i] -= diagonal[step] * vector[i] + off_diagonal[step] * basis[step, i]
    return estimate


@njit(cache=True, fastmath={"reassoc", "contract"})
def _compute_dot_product(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit(cache=True, error_model="numpy")
def _compute_spectral_radius(diagonal: Array, off_diagonal: Array, low: float) -> float:
    """Return the spectral radius of a symmetric tridiagonal matrix T, by bisection on [`low`, 1].

    A value r exceeds the radius if rI - T and rI + T are both positive definite, that is, if all pivots of their LDL^T
    factorisations are positive.
    """
    high = 1.0
    while high - low > 1e-8:
        middle = (low + high) / 2
        minus_pivot = 1.0
        plus_pivot = 1.0
        exceeds_radius = True
        for i in range(len(diagonal)):
            minus_pivot = middle - diagonal[i] - off_diagonal[i] * off_diagonal[i] / minus_pivot
            plus_pivot = middle + diagonal[i] - off_diagonal[i] * off_diagonal[i] / plus_pivot
            if minus_pivot <= 0 or plus_pivot <= 0:
                exceeds_radius = False
                break
        if exceeds_radius:
            high = middle
        else:
            low = middle
    return low
