"""SURF (Bay, Ess, Tuytelaars and Van Gool 2008): the Fast-Hessian detector, and the oriented 64-value descriptor.

The kernels are plain loops over buffers that the caller allocates, because Numba compiles such code fastest.
"""

import math

import numpy as np
from numba import njit

from bcbench.core.arrays import Array

_OCTAVE_COUNT = 4
_LAYER_COUNT = 6
_RESPONSE_THRESHOLD = 0.1
_DESCRIPTOR_RADIUS = 15.5
"""The distance from a keypoint to a corner of its rotated window, plus the wavelet there, in units of its scale."""
_SECTOR_COUNT = 72
_SECTORS_PER_WINDOW = 12
"""The sliding window of the orientation spans 60 degrees."""

_SQUARE_SAMPLES = np.array([(y, x, np.exp(-(y * y + x * x) / 12.5)) for y in range(-6, 7) for x in range(-6, 7)])
_ORIENTATION_SAMPLES = _SQUARE_SAMPLES[np.hypot(_SQUARE_SAMPLES[:, 0], _SQUARE_SAMPLES[:, 1]) < 6]
"""Rows of (y, x, Gaussian weight) within a radius of 6, in units of the keypoint's scale."""
_DESCRIPTOR_OFFSETS = np.arange(20) - 9.5
_DESCRIPTOR_WEIGHTS = np.exp(-(_DESCRIPTOR_OFFSETS**2) / (2 * 3.3**2))


def compute_integral_image(grey: Array) -> Array:
    """Return the int32 integral image of `grey`, of shape (height + 1, width + 1), with zeros in row and column 0.

    The sums may overflow, but the differences that give a box's sum are still exact modulo 2**32.
    """
    integral = np.zeros((grey.shape[0] + 1, grey.shape[1] + 1), np.int32)
    _fill_integral_image(np.array(grey, np.uint8, order="C"), integral)
    return integral


def detect_keypoints(integral: Array) -> Array:
    """Return the keypoints of an integral image as rows of (y, x, scale, response), in descending order of response."""
    octave_keypoints = [np.zeros((0, 4))]
    for octave in range(_OCTAVE_COUNT):
        step = 2**octave
        margin = 3 * (2 * step * _LAYER_COUNT + 1) // 2 + 1  # half of the octave's largest filter
        row_count, column_count = ((side - 1 - 2 * margin) // step for side in integral.shape)
        if min(row_count, column_count) < 3:
            break
        responses = np.empty((_LAYER_COUNT, row_count, column_count), np.float32)
        _compute_hessian_responses(integral, margin, step, np.empty((4, column_count * step), np.float32), responses)
        keypoints = np.empty(((_LAYER_COUNT - 2) * row_count * column_count // 2, 4))
        keypoint_count = _find_maxima(responses, margin, step, np.empty(column_count, np.bool_), keypoints)
        octave_keypoints.append(keypoints[:keypoint_count])
    keypoints = np.concatenate(octave_keypoints)
    return keypoints[np.argsort(-keypoints[:, 3], kind="stable")]


def compute_descriptors(integral: Array, keypoints: Array, max_count: int) -> Array:
    """Describe the first `max_count` of the `keypoints` whose window lies inside the image.

    Returns:
        Unit vectors, of shape (descriptor_count, 64).
    """
    positions = keypoints[:, :2]
    edge_distances = np.minimum(positions, np.array(integral.shape) - 2 - positions).min(1)
    keypoints = keypoints[edge_distances >= _DESCRIPTOR_RADIUS * keypoints[:, 2]][:max_count]
    subregion_sums = np.zeros((len(keypoints), 4, 4, 4))
    _sum_wavelet_responses(integral, keypoints, np.empty((_SECTOR_COUNT, 2)), subregion_sums)
    descriptors = subregion_sums.reshape(-1, 64)
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=1, keepdims=True), 1e-12)


@njit(cache=True)
def _fill_integral_image(grey: Array, integral: Array) -> None:
    """Set `integral[y, x]` to `grey[:y, :x].sum()`."""
    for y in range(grey.shape[0]):
        row_sum = 0
        for x in range(grey.shape[1]):
            row_sum += grey[y, x]
            integral[y + 1, x + 1] = integral[y, x + 1] + row_sum


@njit(cache=True)
def _compute_hessian_responses(integral: Array, margin: int, step: int, row_buffers: Array, responses: Array) -> None:
    """Fill `responses` with det(H) = Dxx Dyy - (0.9 Dxy)^2 for each layer of one octave (Bay et al., section 3.2).

    Box filters approximate the Gaussian's second derivatives. `row_buffers` holds Dxx, Dyy, Dxy and det(H) for a row.
    """
    sums = integral.ravel()
    stride = integral.shape[1]
    row_length = row_buffers.shape[1]
    for layer in range(_LAYER_COUNT):
        lobe = 2 * step * (layer + 1) + 1
        half_length = 3 * lobe // 2
        half_breadth = lobe - 1
        half_lobe = lobe // 2
        inverse_area = np.float32(1 / (3 * lobe) ** 2)
        # (derivative, weight, top, left, height, width), with the position relative to the filter's centre.
        boxes = (
            (0, 1, -half_breadth, -half_length, 2 * half_breadth + 1, 3 * lobe),
            (0, -3, -half_breadth, -half_lobe, 2 * half_breadth + 1, lobe),
            (1, 1, -half_length, -half_breadth, 3 * lobe, 2 * half_breadth + 1),
            (1, -3, -half_lobe, -half_breadth, lobe, 2 * half_breadth + 1),
            (2, 1, -lobe, 1, lobe, lobe),
            (2, 1, 1, -lobe, lobe, lobe),
            (2, -1, -lobe, -lobe, lobe, lobe),
            (2, -1, 1, 1, lobe, lobe),
        )
        for row in range(responses.shape[1]):
            for derivative in range(3):
                for x in range(row_length):
                    row_buffers[derivative, x] = 0
            for derivative, weight, top, left, height, width in boxes:
                # Unsigned indices skip Numba's check for negative ones, which would prevent vectorisation.
                top_left = np.uint64((margin + row * step + top) * stride + margin + left)
                top_right = top_left + np.uint64(width)
                bottom_left = top_left + np.uint64(height * stride)
                bottom_right = bottom_left + np.uint64(width)
                box_weight = np.float32(weight)
                buffer_index = np.uint64(derivative)
                for i in range(np.uint64(row_length)):
                    box_sum = sums[bottom_right + i] - sums[bottom_left + i] - sums[top_right + i] + sums[top_left + i]
                    row_buffers[buffer_index, i] += box_weight * np.float32(np.int32(box_sum))
            for x in range(row_length):
                dxx = row_buffers[0, x] * inverse_area
                dyy = row_buffers[1, x] * inverse_area
                dxy = row_buffers[2, x] * inverse_area
                row_buffers[3, x] = dxx * dyy - np.float32(0.81) * dxy * dxy
            for column in range(responses.shape[2]):
                responses[layer, row, column] = row_buffers[3, np.uint64(column * step)]


@njit(cache=True, error_model="numpy")
def _find_maxima(responses: Array, margin: int, step: int, is_candidate: Array, keypoints: Array) -> int:
    """Write the local maxima of `responses` to `keypoints`, and return their number (Bay et al., section 3.4).

    Each is refined to the peak of the quadratic through its 3 x 3 x 3 block (Brown and Lowe 2002), and is dropped if
    that peak is half a sample away or more. `is_candidate` is a scratch buffer.
    """
    keypoint_count = 0
    for layer in range(1, _LAYER_COUNT - 1):
        for row in range(1, responses.shape[1] - 1):
            up = responses[layer, row - 1]
            middle = responses[layer, row]
            down = responses[layer, row + 1]
            # A vectorised comparison with 4 neighbours rejects most samples before the comparison with all 26.
            for x in range(len(middle) - 2):
                value = middle[x + 1]
                is_peak = (value > middle[x]) & (value > middle[x + 2]) & (value >= up[x + 1]) & (value >= down[x + 1])
                is_candidate[x] = is_peak & (value > _RESPONSE_THRESHOLD)
            for x in range(len(middle) - 2):
                if not is_candidate[x]:
                    continue
                block = responses[layer - 1 : layer + 2, row - 1 : row + 2, x : x + 3]
                is_maximum = True
                for k in range(27):
                    is_maximum &= block[1, 1, 1] >= block[k // 9, k // 3 % 3, k % 3]
                if not is_maximum:
                    continue

                # The negated gradient g and the Hessian h, by finite differences in scale (s), y and x.
                twice_centre = 2.0 * block[1, 1, 1]
                g_s = (block[0, 1, 1] - block[2, 1, 1]) / 2
                g_y = (block[1, 0, 1] - block[1, 2, 1]) / 2
                g_x = (block[1, 1, 0] - block[1, 1, 2]) / 2
                h_ss = block[2, 1, 1] + block[0, 1, 1] - twice_centre
                h_yy = block[1, 2, 1] + block[1, 0, 1] - twice_centre
                h_xx = block[1, 1, 2] + block[1, 1, 0] - twice_centre
                h_sy = (block[2, 2, 1] + block[0, 0, 1] - block[2, 0, 1] - block[0, 2, 1]) / 4
                h_sx = (block[2, 1, 2] + block[0, 1, 0] - block[2, 1, 0] - block[0, 1, 2]) / 4
                h_yx = (block[1, 2, 2] + block[1, 0, 0] - block[1, 2, 0] - block[1, 0, 2]) / 4
                # Solve h @ offset = g by Cramer's rule, with the cofactors c.
                c_ss = h_yy * h_xx - h_yx * h_yx
                c_yy = h_ss * h_xx - h_sx * h_sx
                c_xx = h_ss * h_yy - h_sy * h_sy
                c_sy = h_sx * h_yx - h_sy * h_xx
                c_sx = h_sy * h_yx - h_sx * h_yy
                c_yx = h_sy * h_sx - h_ss * h_yx
                determinant = h_ss * c_ss + h_sy * c_sy + h_sx * c_sx
                layer_offset = (c_ss * g_s + c_sy * g_y + c_sx * g_x) / determinant
                y_offset = (c_sy * g_s + c_yy * g_y + c_yx * g_x) / determinant
                x_offset = (c_sx * g_s + c_yx * g_y + c_xx * g_x) / determinant

                if abs(layer_offset) < 0.5 and abs(y_offset) < 0.5 and abs(x_offset) < 0.5:
                    keypoints[keypoint_count, 0] = margin + step * (row + y_offset)
                    keypoints[keypoint_count, 1] = margin + step * (x + 1 + x_offset)
                    # A lobe of 3 pixels approximates a Gaussian with sigma = 1.2.
                    keypoints[keypoint_count, 2] = 1.2 / 3 * (2 * step * (layer + 1 + layer_offset) + 1)
                    keypoints[keypoint_count, 3] = block[1, 1, 1]
                    keypoint_count += 1
    return keypoint_count


@njit(cache=True, inline="always")
def _compute_haar_responses(integral: Array, y: float, x: float, half_size: int) -> tuple[float, float]:
    """Return the Haar wavelet responses (dy, dx) of a square centred on the pixel corner nearest to (y, x)."""
    row = np.uint64(np.int64(y + 1))
    column = np.uint64(np.int64(x + 1))
    offset = np.uint64(half_size)
    top = row - offset
    bottom = row + offset
    left = column - offset
    right = column + offset
    top_left = integral[top, left]
    top_right = integral[top, right]
    bottom_left = integral[bottom, left]
    bottom_right = integral[bottom, right]
    dy = bottom_right - bottom_left + top_right - top_left - 2 * (integral[row, right] - integral[row, left])
    dx = bottom_right - top_right + bottom_left - top_left - 2 * (integral[bottom, column] - integral[top, column])
    return np.float64(np.int32(dy)), np.float64(np.int32(dx))


@njit(cache=True, error_model="numpy")
def _sum_wavelet_responses(integral: Array, keypoints: Array, sector_sums: Array, subregion_sums: Array) -> None:
    """Orient each keypoint, and sum the wavelet responses in its 4 x 4 subregions (Bay et al., sections 4.1 and 4.2).

    `subregion_sums[k, i, j]` is zero on entry, and receives the sums of (dx, dy, |dx|, |dy|) in the rotated axes of
    keypoint k. `sector_sums` is a scratch buffer.
    """
    for k in range(len(keypoints)):
        y = keypoints[k, 0]
        x = keypoints[k, 1]
        scale = keypoints[k, 2]

        # The orientation is that of the longest sum of responses within any window of 60 degrees.
        for sector in range(_SECTOR_COUNT):
            sector_sums[sector, 0] = 0
            sector_sums[sector, 1] = 0
        for i in range(len(_ORIENTATION_SAMPLES)):
            sample_y = y + scale * _ORIENTATION_SAMPLES[i, 0]
            sample_x = x + scale * _ORIENTATION_SAMPLES[i, 1]
            dy, dx = _compute_haar_responses(integral, sample_y, sample_x, int(2 * scale + 0.5))
            angle = math.atan2(np.float32(dy), np.float32(dx))
            sector = int((angle / math.pi + 1) * _SECTOR_COUNT / 2) % _SECTOR_COUNT
            sector_sums[sector, 0] += _ORIENTATION_SAMPLES[i, 2] * dy
            sector_sums[sector, 1] += _ORIENTATION_SAMPLES[i, 2] * dx
        sine = 0.0
        cosine = 1.0
        max_length = 1e-6
        window_dy = 0.0
        window_dx = 0.0
        for last_sector in range(_SECTOR_COUNT + _SECTORS_PER_WINDOW):
            window_dy += sector_sums[last_sector % _SECTOR_COUNT, 0]
            window_dx += sector_sums[last_sector % _SECTOR_COUNT, 1]
            if last_sector >= _SECTORS_PER_WINDOW:
                window_dy -= sector_sums[last_sector - _SECTORS_PER_WINDOW, 0]
                window_dx -= sector_sums[last_sector - _SECTORS_PER_WINDOW, 1]
                length = math.sqrt(window_dy * window_dy + window_dx * window_dx)
                if length > max_length:
                    sine = window_dy / length
                    cosine = window_dx / length
                    max_length = length

        # Sample a rotated grid of 20 x 20 points, which gives each subregion 5 x 5.
        for i in range(20):
            for j in range(20):
                grid_y = scale * _DESCRIPTOR_OFFSETS[i]
                grid_x = scale * _DESCRIPTOR_OFFSETS[j]
                sample_y = y + cosine * grid_y + sine * grid_x
                sample_x = x + cosine * grid_x - sine * grid_y
                dy, dx = _compute_haar_responses(integral, sample_y, sample_x, int(scale + 0.5))
                weight = _DESCRIPTOR_WEIGHTS[i] * _DESCRIPTOR_WEIGHTS[j]
                rotated_dx = weight * (cosine * dx + sine * dy)
                rotated_dy = weight * (cosine * dy - sine * dx)
                subregion_sums[k, i // 5, j // 5, 0] += rotated_dx
                subregion_sums[k, i // 5, j // 5, 1] += rotated_dy
                subregion_sums[k, i // 5, j // 5, 2] += abs(rotated_dx)
                subregion_sums[k, i // 5, j // 5, 3] += abs(rotated_dy)
