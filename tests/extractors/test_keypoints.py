import cv2
import numpy as np
import pytest
from mahotas.features import surf
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from bcbench.core.arrays import Ragged
from bcbench.datasets.files import find_images
from bcbench.datasets.pixels import read_image
from bcbench.datasets.tissue import generate_tissue
from bcbench.extractors.keypoints import Orb, Sift, Surf
from bcbench.extractors.surf import compute_descriptors, compute_integral_image, detect_keypoints
from tests.support import make_training


@pytest.mark.parametrize("extractor_class", [Sift, Surf, Orb])
def test_features_count_each_images_descriptors_by_nearest_word(extractor_class):
    rng = np.random.default_rng(0)
    extractor = extractor_class(words=8)
    images = [*(generate_tissue(rng, 50, 50, 0.7) for _ in range(12)), np.zeros((1, 50, 3), np.uint8)]
    descriptors_by_image = list(extractor.describe(images))
    x = Ragged.from_rows(descriptors_by_image)
    state = extractor.fit(make_training(x[np.arange(8)], [-1] * 8, class_count=2))
    counts = extractor.apply(state, x).values
    assert counts[:-1].sum(1).mean() > 3
    assert not counts[-1].any()
    for image_counts, descriptors in zip(counts, descriptors_by_image, strict=True):
        word_indices = cdist(extractor.decode_descriptors(descriptors), state["codebook"]).round(5).argmin(1)
        assert image_counts.tolist() == np.bincount(word_indices, minlength=8).tolist()


@pytest.mark.parametrize("extractor_class", [Sift, Orb])
def test_the_codebook_inertia_is_within_5_percent_of_scikit_learn(extractor_class):
    rng = np.random.default_rng(0)
    extractor = extractor_class(words=16)
    x = Ragged.from_rows(list(extractor.describe(generate_tissue(rng, 50, 50, 0.7) for _ in range(12))))
    vectors = extractor.decode_descriptors(x.values)
    codebook = extractor.fit(make_training(x, [-1] * 12, class_count=2))["codebook"]
    reference_inertia = KMeans(16, init="random", n_init=1, random_state=0).fit(vectors).inertia_
    assert cdist(vectors, codebook, "sqeuclidean").min(1).sum() < 1.05 * reference_inertia


@pytest.mark.parametrize("extractor_class", [Sift, Surf, Orb])
def test_real_patches_have_keypoints(extractor_class, real_data):
    files = find_images(real_data / "idc")[::130]
    images = (read_image(real_data / "idc" / file) for file in files)
    keypoint_counts = np.array([len(descriptors) for descriptors in extractor_class().describe(images)])
    assert np.mean(keypoint_counts > 0) > 0.9
    assert np.median(keypoint_counts) > 10


def test_the_surf_detector_finds_blobs_at_their_position_and_scale():
    rows, columns = np.mgrid[:300, :300]
    blobs = [(100.3, 80.0, 3.5, -1), (120.0, 200.6, 5.0, 1), (200.0, 140.0, 10.0, -1)]
    image = 128 + sum(
        sign * 100 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * sigma**2)) for y, x, sigma, sign in blobs
    )
    integral = compute_integral_image(image.round().astype(np.uint8))
    np.testing.assert_array_equal(integral[1:, 1:], image.round().cumsum(0).cumsum(1))
    keypoints = detect_keypoints(integral)
    max_response = keypoints[0, 3]
    for y, x, sigma, _ in blobs:
        nearby_keypoints = keypoints[np.hypot(keypoints[:, 0] - y, keypoints[:, 1] - x) < 0.3]
        _, _, scale, response = nearby_keypoints[0]
        assert response > max_response / 2
        assert scale / sigma == pytest.approx(0.7, abs=0.1)  # box filters peak at a scale below the blob's sigma


@pytest.mark.parametrize(("degrees", "zoom"), [(90, 1), (35, 1), (200, 1.4)])
def test_surf_descriptors_match_after_rotation_and_zoom_as_often_as_mahotas(degrees, zoom):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(400, 400)), None, 4)
    image = (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    transform = cv2.getRotationMatrix2D((200, 200), degrees, zoom)
    positions = []
    descriptors = []
    mahotas_descriptors = []
    for integral in map(compute_integral_image, (image, cv2.warpAffine(image // 2 + 30, transform, (400, 400)))):
        keypoints = detect_keypoints(integral)
        keypoints = keypoints[(np.abs(keypoints[:, :2] - 200).max(1) < 100) & (keypoints[:, 2] < 6)][:100]
        positions.append(keypoints[:, 1::-1])
        descriptors.append(compute_descriptors(integral, keypoints, 100))
        signed_keypoints = np.column_stack([keypoints, np.ones(len(keypoints))])
        mahotas_descriptors.append(
            surf.descriptors(integral[1:, 1:].astype(float), signed_keypoints, is_integral=True, descriptor_only=True)
        )
    pixel_distances = cdist(positions[0] @ transform[:, :2].T + transform[:, 2], positions[1])
    is_in_both_images = pixel_distances.min(1) < 2
    match_rate, mahotas_match_rate = (
        (cdist(*pair).argmin(1) == pixel_distances.argmin(1))[is_in_both_images].mean()
        for pair in (descriptors, mahotas_descriptors)
    )
    assert is_in_both_images.sum() > 20
    assert match_rate > max(0.5, mahotas_match_rate - 0.05)
