"""Macenko normalisation against torchstain, on one thread: python tests/speed/macenko.py IMAGE_DIRECTORY

Both sides estimate the stains of each 512x512 tile and then normalise it.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torchstain.base.normalizers import MacenkoNormalizer

from bcbench.datasets.files import find_images
from bcbench.datasets.pixels import read_image
from bcbench.preprocess.pipeline import Preprocess
from bcbench.preprocess.stain import Macenko

TARGET_SPEEDUP = 5


def measure_cpu_ms_per_tile(normalise, tiles):
    """Return the mean for the fastest of five passes."""
    durations = []
    for _ in range(5):
        start_time = time.process_time()
        for tile in tiles:
            normalise(tile)
        durations.append(time.process_time() - start_time)
    return 1000 * min(durations) / len(tiles)


def main(directory):
    files = find_images(directory)
    tiles = [read_image(directory / file)[:512, :512].copy() for file in files[:: max(len(files) // 20, 1)]]
    preprocess = Preprocess(stain="macenko")
    numpy_normalizer = MacenkoNormalizer("numpy")
    torch_normalizer = MacenkoNormalizer("torch")

    def normalise_with_bcbench(tile):
        return preprocess.tile_image(tile, 0).get_tile(0, 0)

    def normalise_with_numpy(tile):
        return numpy_normalizer.normalize(tile, stains=False)[0]

    def normalise_with_torch(tile):
        return torch_normalizer.normalize(torch.from_numpy(tile).permute(2, 0, 1), stains=False)[0]

    tiles = [tile for tile in tiles if not preprocess.tile_image(tile, 0).is_unnormalized]
    same_estimate_errors = []
    end_to_end_errors = []
    for tile in tiles:
        fitted_normalizer = MacenkoNormalizer("numpy")
        fitted_normalizer.fit(tile)
        torchstain_estimate = Macenko(fitted_normalizer.HERef, fitted_normalizer.maxCRef)
        expected = normalise_with_numpy(tile).astype(int)
        same_estimate_errors.append(torchstain_estimate.normalise(tile, Macenko.get_default_reference()) - expected)
        end_to_end_errors.append(normalise_with_bcbench(tile) - expected)
    max_error = np.abs(same_estimate_errors).max()
    print(f"{len(tiles)} tiles. Given the same estimate, the largest difference is {max_error} of 255.")
    print(f"With bcbench's estimate, the mean difference is {np.abs(end_to_end_errors).mean():.2f}.")
    bcbench_ms = measure_cpu_ms_per_tile(normalise_with_bcbench, tiles)
    baseline_ms = {
        "NumPy": measure_cpu_ms_per_tile(normalise_with_numpy, tiles),
        "torch": measure_cpu_ms_per_tile(normalise_with_torch, tiles),
    }
    print(f"bcbench: {bcbench_ms:.2f} ms")
    for backend, ms in baseline_ms.items():
        print(f"torchstain on {backend}: {ms:.2f} ms, {ms / bcbench_ms:.1f}x as long (target {TARGET_SPEEDUP}x)")
    return min(baseline_ms.values()) / bcbench_ms >= TARGET_SPEEDUP and max_error <= 1


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        sys.exit(0 if main(Path(sys.argv[1])) else 1)
