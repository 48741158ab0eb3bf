"""Nearest-word search for binary descriptors, with a lookup table of squared distances for each nibble (4 bits)."""

import numpy as np
from numba import njit

from bcbench.core.arrays import Array

QUANTIZATION_STEPS = 15
"""With words rounded to multiples of 1/15, a scaled squared distance over 256 bits is an integer below 2**16."""


def find_nearest_binary_words(descriptors: Array, codebook: Array) -> Array:
    """Return the index of the word with the smallest Euclidean distance to each descriptor.

    Args:
        descriptors: Packed bits, as uint8 of shape (descriptor_count, 32).
        codebook: Values in [0, 1], of shape (word_count, 256).
    """
    word_count = len(codebook)
    word_nibbles = np.rint(codebook * QUANTIZATION_STEPS).astype(np.int16).T.reshape(-1, 1, 4, word_count)
    nibble_bits = np.unpackbits(np.arange(16, dtype=np.uint8)[:, None], axis=1)[:, 4:, None].astype(np.int16)
    squared_differences = (word_nibbles - QUANTIZATION_STEPS * nibble_bits) ** 2
    tables = np.ascontiguousarray(squared_differences.sum(2, dtype=np.uint16))
    word_indices = np.empty(len(descriptors), np.int64)
    _search_tables(np.array(descriptors, order="C"), tables, np.empty(word_count, np.uint16), word_indices)
    return word_indices


@njit(cache=True)
def _search_tables(descriptors: Array, tables: Array, distances: Array, word_indices: Array) -> None:
    """Set `word_indices[i]` to the word that minimises the sum over k of `tables[k, nibble k of descriptor i, word]`.

    This is the asymmetric distance computation of Jégou et al. 2011. `distances` is a scratch buffer.
    """
    for i in range(len(descriptors)):
        for word in range(len(distances)):
            distances[word] = 0
        for j in range(0, descriptors.shape[1], 2):
            first_high = tables[2 * j, descriptors[i, j] >> 4]
            first_low = tables[2 * j + 1, descriptors[i, j] & 0xF]
            second_high = tables[2 * j + 2, descriptors[i, j + 1] >> 4]
            second_low = tables[2 * j + 3, descriptors[i, j + 1] & 0xF]
            for word in range(len(distances)):
                distances[word] += first_high[word] + first_low[word] + second_high[word] + second_low[word]
        # Each key holds the distance in its high 16 bits and the word in its low 16: unlike argmin, min is vectorised.
        min_key = np.uint32(2**32 - 1)
        for word in range(len(distances)):
            min_key = min(min_key, np.uint32(np.uint32(distances[word]) << 16 | word))
        word_indices[i] = min_key & 0xFFFF
