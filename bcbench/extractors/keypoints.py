"""Bags of visual words over SIFT, SURF and ORB descriptors."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays, Image, Ragged
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Extractor, Features, LearningScope
from bcbench.core.training import Training

_DEFAULT_WORD_COUNT = 256
_MIN_IMAGE_SIDE = 50
_MIN_SURF_IMAGE_SIDE = 150
_DESCRIPTORS_PER_WORD = 100
_KMEANS_ITERATIONS = 10
_SEARCH_BATCH_SIZE = 1024


class BagOfWords(Extractor):
    """Counts an image's keypoint descriptors by their nearest word, which is a centroid of a k-means codebook."""

    reads = "images"
    libraries: ClassVar[tuple[str, ...]] = ("cv2", "scipy")
    max_training_rows = 5000

    words: int = Field(
        _DEFAULT_WORD_COUNT, ge=2, le=65_536, description="The size of the codebook, and so the number of features."
    )
    keypoints: int = Field(500, ge=1, description="The maximum number of keypoints per image, strongest first.")

    @property
    def learns(self) -> LearningScope:
        return "rows"

    def make_demo_version(self) -> Self:
        return self.model_copy(update={"words": min(self.words, 16)})

    def get_descriptor_extractor(self) -> Self:
        return self.model_copy(update={"words": _DEFAULT_WORD_COUNT})

    def extract_descriptors(self, grey: Array) -> Array:
        """Return one row per keypoint of the uint8 image `grey`, in the compact type in which it is stored."""
        raise NotImplementedError

    def decode_descriptors(self, descriptors: Array) -> Array:
        """Convert stored descriptors to the float32 vectors that are clustered."""
        return descriptors.astype(np.float32)

    def describe(self, images: Iterable[Image]) -> Iterator[Array]:
        import cv2

        for image in images:
            grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
            # A patch from the edge of a slide can be one pixel wide, so pad it by reflection to the usual patch size.
            bottom_padding, right_padding = (max(0, _MIN_IMAGE_SIDE - side) for side in grey.shape)
            padded = cv2.copyMakeBorder(grey, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT)
            yield self.extract_descriptors(padded)

    def find_nearest_words(self, descriptors: Array, codebook: Array) -> Array:
        """Return the index of the row of `codebook` that is nearest to each stored descriptor."""
        # The word w that minimises |x - w|^2 maximises x . w - |w|^2 / 2.
        half_squared_norms = (codebook**2).sum(1) / 2
        word_indices = np.zeros(len(descriptors), int)
        for start in range(0, len(descriptors), _SEARCH_BATCH_SIZE):
            batch = slice(start, start + _SEARCH_BATCH_SIZE)
            similarities = self.decode_descriptors(descriptors[batch]) @ codebook.T
            similarities -= half_squared_norms
            word_indices[batch] = similarities.argmax(1)
        return word_indices

    def fit(self, training: Training) -> Arrays:
        """Run Lloyd's k-means from random descriptors. An empty cluster restarts from another random descriptor."""
        from scipy.sparse import csc_array

        descriptors = training.x.values
        if not len(descriptors):
            raise BcbenchError("no training image has a keypoint. Use larger images, or another extractor.")
        rng = np.random.default_rng(training.seed)
        sample = descriptors[rng.permutation(len(descriptors))[: _DESCRIPTORS_PER_WORD * self.words]]
        sample_size = len(sample)
        vectors = self.decode_descriptors(sample)
        codebook = vectors[: self.words]
        for _ in range(_KMEANS_ITERATIONS):
            word_indices = self.find_nearest_words(sample, codebook)
            membership = csc_array(
                (np.ones(sample_size, np.float32), word_indices, np.arange(sample_size + 1)),
                shape=(len(codebook), sample_size),
            )
            cluster_sizes = membership.sum(1)[:, None]
            centroids = membership @ vectors / np.maximum(cluster_sizes, 1)
            replacements = vectors[rng.integers(sample_size, size=len(codebook))]
            codebook = np.where(cluster_sizes > 0, centroids, replacements)
        return {"codebook": codebook}

    def apply(self, state: Arrays, x: Ragged) -> Features:
        word_indices = self.find_nearest_words(x.values, state["codebook"])
        counts = np.bincount(x.row_indices * self.words + word_indices, minlength=len(x) * self.words)
        return Features(counts.reshape(len(x), self.words).astype(np.float32))

    def estimate_feature_count(self, input_count: int) -> int:
        return self.words


class Sift(BagOfWords):
    """Counts of SIFT descriptors (Lowe 2004) by their nearest word, in a k-means codebook fitted in each fold."""

    @property
    def implementation(self) -> str:
        return f"{super().implementation}(cv2.SIFT)"

    def extract_descriptors(self, grey: Array) -> Array:
        import cv2

        _, descriptors = cv2.SIFT_create(self.keypoints).detectAndCompute(grey, None)
        if descriptors is None:
            return np.zeros((0, 128), np.uint8)
        return descriptors.astype(np.uint8)  # lossless: OpenCV returns integers from 0 to 255 as float32


class Surf(BagOfWords):
    """Counts of SURF descriptors (Bay et al. 2008) by their nearest word, in a k-means codebook fitted in each fold.

    The detector and descriptor are bcbench's own implementation, tested against mahotas. SURF finds no keypoint in a
    50 x 50 patch, so a small image is enlarged until its shorter side is 150 pixels.
    """

    libraries = ("cv2", "scipy", "numba")

    def extract_descriptors(self, grey: Array) -> Array:
        import cv2

        from bcbench.extractors.surf import compute_descriptors, compute_integral_image, detect_keypoints

        scale = _MIN_SURF_IMAGE_SIDE / min(grey.shape)
        if scale > 1:
            grey = cv2.resize(grey, None, fx=scale, fy=scale)
        integral = compute_integral_image(grey)
        return compute_descriptors(integral, detect_keypoints(integral), self.keypoints).astype(np.float16)


class Orb(BagOfWords):
    """Counts of ORB descriptors (Rublee et al. 2011) by their nearest word, in a k-means codebook fitted in each fold.

    The detector's patch size is 15 pixels and its margin is 8. With OpenCV's default of 31 for both, ORB finds no
    keypoint in a 50 x 50 image.
    """

    libraries = ("cv2", "scipy", "numba")

    @property
    def implementation(self) -> str:
        return f"{super().implementation}(cv2.ORB)"

    def extract_descriptors(self, grey: Array) -> Array:
        import cv2

        detector = cv2.ORB_create(self.keypoints, edgeThreshold=8, patchSize=15, fastThreshold=10, nlevels=3)
        _, descriptors = detector.detectAndCompute(grey, None)
        return np.zeros((0, 32), np.uint8) if descriptors is None else descriptors

    def decode_descriptors(self, descriptors: Array) -> Array:
        return np.unpackbits(descriptors, axis=1).astype(np.float32)

    def find_nearest_words(self, descriptors: Array, codebook: Array) -> Array:
        from bcbench.extractors.binary_descriptors import find_nearest_binary_words

        return find_nearest_binary_words(descriptors, codebook)

    def fit(self, training: Training) -> Arrays:
        """Fit the codebook, and round it to the precision that `find_nearest_words` uses."""
        from bcbench.extractors.binary_descriptors import QUANTIZATION_STEPS

        codebook = super().fit(training)["codebook"]
        return {"codebook": np.rint(codebook * QUANTIZATION_STEPS) / QUANTIZATION_STEPS}
