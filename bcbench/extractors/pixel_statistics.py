"""The Numba kernels of `colour`, `lbp` and `pftas`.

Each public function takes `channels` as uint8 of shape (channel_count, height, width).
"""

import numpy as np
from numba import njit

from bcbench.core.arrays import Array

_PERCENTILES = np.array([5, 25, 50, 75, 95])
_LBP_BLOCK_PIXELS = 4096
_LBP_TIE_TOLERANCE = 1e-4
"""A neighbour that equals the centre counts as brighter, even if interpolation rounds it down by up to this much."""


@njit(cache=True)
def compute_intensity_statistics(channels: Array, bin_count: int) -> Array:
    """Return shape (channel_count, 8 + `bin_count`): three colour moments, `_PERCENTILES` and a histogram.

    The moments are those of Stricker and Orengo 1995. The percentiles are NumPy's `inverted_cdf`.
    """
    histogram_start = 3 + len(_PERCENTILES)
    features = np.zeros((len(channels), histogram_start + bin_count))
    levels = np.arange(256.0)
    for channel in range(len(channels)):
        counts = _count_levels(channels[channel])
        pixel_count = channels[channel].size
        mean = (counts * levels).sum() / pixel_count
        features[channel, 0] = mean
        features[channel, 1] = np.sqrt((counts * (levels - mean) ** 2).sum() / pixel_count)
        features[channel, 2] = np.cbrt((counts * (levels - mean) ** 3).sum() / pixel_count)
        features[channel, 3:histogram_start] = np.searchsorted(np.cumsum(counts) * 100, _PERCENTILES * pixel_count)
        if bin_count > 0:
            for level in range(256):
                features[channel, histogram_start + level * bin_count // 256] += counts[level] / pixel_count
    return features


@njit(cache=True)
def compute_lbp_histograms(channels: Array, radius: int, point_count: int) -> Array:
    """Return the normalised histogram of each channel's LBP codes, of shape (channel_count, `point_count` + 2).

    The code is the rotation-invariant uniform LBP^riu2 of Ojala, Pietikäinen and Mäenpää 2002, with bilinear
    interpolation of the `point_count` neighbours on a circle of `radius` pixels.
    """
    _, height, width = channels.shape
    histograms = np.zeros((len(channels), point_count + 2))
    angles = 2 * np.pi * np.arange(point_count) / point_count
    margin = radius + 1
    point_ys = np.round(margin - radius * np.sin(angles), 5)
    point_xs = np.round(margin + radius * np.cos(angles), 5)
    # Blocks of rows are flattened, so that the loop over pixels is long enough to vectorise even for a small patch.
    stride = width + 2 * margin
    rows_per_block = max(_LBP_BLOCK_PIXELS // stride, 1)
    bit_counts = np.zeros(rows_per_block * stride, np.int32)
    transition_counts = bit_counts.copy()
    previous_bits = bit_counts.copy()
    for channel in range(len(channels)):
        padded = _pad_with_edge_pixels(channels[channel], margin).ravel().astype(np.float32)
        for top in range(0, height, rows_per_block):
            row_count = min(rows_per_block, height - top)
            block_length = row_count * stride - 2 * margin
            centres = padded[(top + margin) * stride + margin :]
            bit_counts[:] = 0
            transition_counts[:] = 0
            for point in range(point_count):
                y = int(point_ys[point])
                x = int(point_xs[point])
                y_fraction = np.float32(point_ys[point] - y)
                x_fraction = np.float32(point_xs[point] - x)
                upper = padded[(top + y) * stride + x :]
                lower = padded[(top + y + 1) * stride + x :]
                for i in range(block_length):
                    upper_difference = upper[i] - centres[i] + x_fraction * (upper[i + 1] - upper[i])
                    lower_difference = lower[i] - centres[i] + x_fraction * (lower[i + 1] - lower[i])
                    difference = upper_difference + y_fraction * (lower_difference - upper_difference)
                    bit = np.int32(difference > np.float32(-_LBP_TIE_TOLERANCE))
                    bit_counts[i] += bit
                    # The first point has no predecessor. A mask, unlike a branch, keeps the loop vectorised.
                    transition_counts[i] += (bit ^ previous_bits[i]) & (point > 0)
                    previous_bits[i] = bit
            for row in range(row_count):
                for i in range(row * stride, row * stride + width):
                    code = bit_counts[i] if transition_counts[i] <= 2 else point_count + 1
                    histograms[channel, code] += 1
    return histograms / (height * width)


@njit(cache=True)
def compute_pftas(channels: Array) -> Array:
    """Return the parameter-free threshold adjacency statistics of Coelho et al. 2010, of shape (channel_count, 54)."""
    features = np.zeros((len(channels), 2, 3, 9))  # channel, mask or complement, mask, neighbour count
    for channel in range(len(channels)):
        mean, std = _compute_foreground_moments(_count_levels(channels[channel]))
        padded = _pad_with_edge_pixels(channels[channel], 1)
        for mask, (low, high) in enumerate(((mean - std, mean + std), (mean - std, 256.0), (mean, 256.0))):
            counts = _count_neighbours_in_mask(padded, int(np.floor(low)), int(np.ceil(high)))
            features[channel, 0, mask] = counts[:9] / max(counts[:9].sum(), 1)
            # A pixel with k neighbours in the mask has 8 - k in its complement, hence the reversal.
            features[channel, 1, mask] = counts[:8:-1] / max(counts[9:].sum(), 1)
    return features.reshape(len(channels), 54)


@njit(cache=True)
def _count_neighbours_in_mask(padded: Array, low: int, high: int) -> Array:
    """Count pixels by how many of their 8 neighbours are in the mask `low < value < high` (Hamilton et al. 2007).

    Returns 18 counts: for 0 to 8 such neighbours among the pixels outside the mask, then among those inside it.
    """
    height, stride = padded.shape
    pixels = padded.ravel()
    mask = np.empty(pixels.size, np.uint8)
    for i in range(pixels.size):
        mask[i] = (pixels[i] > low) & (pixels[i] < high)
    up = mask
    middle = mask[stride:]
    down = mask[2 * stride :]
    codes = np.empty((height - 2) * stride, np.uint8)
    for i in range(len(codes) - 2):
        neighbours = up[i] + up[i + 1] + up[i + 2] + middle[i] + middle[i + 2] + down[i] + down[i + 1] + down[i + 2]
        codes[i] = neighbours + 9 * middle[i + 1]
    counts = np.zeros(18, np.int64)
    for row in codes.reshape(height - 2, stride):
        for i in range(stride - 2):
            counts[row[i]] += 1
    return counts


@njit(cache=True)
def _compute_foreground_moments(counts: Array) -> tuple[float, float]:
    """Return the mean and standard deviation of the pixels above the threshold of Otsu 1979, from their histogram."""
    levels = np.arange(256.0)
    cumulative_counts = np.cumsum(counts).astype(np.float64)
    cumulative_sums = np.cumsum(counts * levels)
    pixel_count = cumulative_counts[-1]
    # The variance between the two classes at each threshold, up to a constant factor.
    between_variances = (cumulative_sums * pixel_count - cumulative_sums[-1] * cumulative_counts) ** 2 / np.maximum(
        cumulative_counts * (pixel_count - cumulative_counts), 1
    )
    foreground = counts * (levels > between_variances.argmax())
    # As in mahotas, the 1e-8 lowers the mean slightly, so that a pixel equal to the mean counts as above it.
    lowered_mean = (foreground * levels).sum() / (foreground.sum() + 1e-8)
    exact_mean = (foreground * levels).sum() / max(foreground.sum(), 1)
    return lowered_mean, np.sqrt((foreground * (levels - exact_mean) ** 2).sum() / max(foreground.sum(), 1))


@njit(cache=True)
def _count_levels(channel: Array) -> Array:
    counts = np.zeros(256, np.int64)
    for value in channel.ravel():
        counts[value] += 1
    return counts


@njit(cache=True)
def _pad_with_edge_pixels(channel: Array, margin: int) -> Array:
    """Return `np.pad(channel, margin, "edge")`, which Numba does not support."""
    height, width = channel.shape
    padded = np.empty((height + 2 * margin, width + 2 * margin), np.uint8)
    for y in range(len(padded)):
        row = channel[min(max(y - margin, 0), height - 1)]
        for x in range(padded.shape[1]):
            padded[y, x] = row[min(max(x - margin, 0), width - 1)]
    return padded
