"""The compiled loop of `TreePredictor`, in a module of its own so that Numba is imported only when it is needed."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True)
def sum_leaf_values(
    roots: NDArray[np.integer],
    features: NDArray[np.integer],
    thresholds: NDArray[np.floating],
    children: NDArray[np.integer],
    values: NDArray[np.floating],
    x: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the sum over the trees of the value of each row's leaf, of shape (row_count, output_count).

    `x` has shape (row_count, feature_count). The other parameters are the fields of `TreePredictor`.
    """
    totals = np.zeros((len(x), values.shape[1]))
    for root in roots:
        for row in range(len(x)):
            node = root
            while children[node, 0] >= 0:
                goes_right = x[row, features[node]] > thresholds[node]
                node = children[node, int(goes_right)]
            for output in range(values.shape[1]):
                totals[row, output] += values[node, output]
    return totals
