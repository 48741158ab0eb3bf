"""Feature standardisation. The results are cached, because the tuning trials of a fold scale the same arrays."""

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.memo import cache_by_array_identity

_VALUES_PER_CHUNK = 2**16


@cache_by_array_identity
def compute_mean_and_scale(x: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, in the dtype of `x`. A constant column has a scale of 1."""
    mean = x.mean(0, dtype=np.float64)
    # Sum in chunks, because `x.std` would copy all of `x` as float64.
    sum_of_squares = np.zeros(x.shape[1])
    chunk_size = max(_VALUES_PER_CHUNK // x.shape[1], 1)
    for start in range(0, len(x), chunk_size):
        centred = x[start : start + chunk_size] - mean
        sum_of_squares += np.einsum("ij,ij->j", centred, centred)
    scale = np.where(np.ptp(x, axis=0) > 0, np.sqrt(sum_of_squares / len(x)), 1)
    return mean.astype(x.dtype), np.maximum(scale, np.finfo(x.dtype).tiny).astype(x.dtype)


@cache_by_array_identity
def standardise_features(x: Array, mean: Array, scale: Array) -> Array:
    """Return `(x - mean) / scale` as a new array, in at least single precision."""
    centred = np.subtract(x, mean, dtype=np.result_type(x, mean, np.float32))
    return np.divide(centred, scale, out=centred)
