"""Single components against their plain equivalents, by CPU time on one thread, at one size and at ten times that."""

import warnings

import cv2
import mahotas
import numpy as np
from mahotas.features import surf
from scipy.stats import skew
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from threadpoolctl import threadpool_limits

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Table
from bcbench.core.extractor import Extractor
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.datasets.files import find_images
from bcbench.datasets.pixels import read_image
from bcbench.metrics.classification import Auc
from tests.speed.measure import Speedup, get_dataset_directory, make_clinic_table, measure_cpu_seconds
from tests.support import make_training


def _convert_to_grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _compute_glcm(image):
    matrix = graycomatrix(_convert_to_grey(image), [1], np.arange(4) * np.pi / 4, symmetric=True, normed=True)
    return [graycoprops(matrix, name) for name in ("contrast", "homogeneity", "energy", "correlation")]


def _compute_surf(image):
    return surf.surf(cv2.resize(_convert_to_grey(image), np.maximum(image.shape[:2], 150)), descriptor_only=True)


def _compute_colour_statistics(image):
    spaces = [image, cv2.cvtColor(image, cv2.COLOR_RGB2HSV), cv2.cvtColor(image, cv2.COLOR_RGB2LAB)]
    channels = np.dstack(spaces).reshape(-1, 9).T
    moments = channels.mean(1), channels.std(1), skew(channels, 1), np.percentile(channels, [5, 25, 50, 75, 95], 1)
    return moments, [np.histogram(channel, 8, (0, 256)) for channel in channels]


_SMALL_IMAGE_ORB_SETTINGS = {"edgeThreshold": 8, "patchSize": 15, "fastThreshold": 10, "nlevels": 3}
# For each extractor, the name of its baseline, and a function of one image.
IMAGE_BASELINES = {
    "haralick": (
        "mahotas",
        lambda image: mahotas.features.haralick(_convert_to_grey(image), compute_14th_feature=True),
    ),
    "surf": ("mahotas", _compute_surf),
    "sift": ("OpenCV", lambda image: cv2.SIFT_create().detectAndCompute(_convert_to_grey(image), None)),
    "orb": (
        "OpenCV",
        lambda image: cv2.ORB_create(**_SMALL_IMAGE_ORB_SETTINGS).detectAndCompute(_convert_to_grey(image), None),
    ),
    "colour": ("NumPy and SciPy, 9 of 11 channels", _compute_colour_statistics),
    "pftas": ("mahotas", lambda image: [mahotas.features.pftas(image[..., channel]) for channel in range(3)]),
    "glcm": ("scikit-image, 4 statistics", _compute_glcm),
    "lbp": (
        "scikit-image",
        lambda image: [local_binary_pattern(_convert_to_grey(image), 8 * r, r, "uniform") for r in (1, 2, 3)],
    ),
}


def measure_image_extractors(directory):
    patches = [patch for patch in _read_every_nth_image("idc", 60) if patch.shape[:2] == (50, 50)]
    crops = [image[:160, :160].copy() for image in _read_every_nth_image("breakhis", 20)]
    cv2.setNumThreads(1)
    for kind, (baseline_name, describe_baseline) in IMAGE_BASELINES.items():
        for images in (patches, crops):
            with threadpool_limits(1):
                seconds = measure_cpu_seconds(_describe_images, kind, images, repeat_count=3)
                baseline_seconds = measure_cpu_seconds(_apply_to_each, describe_baseline, images, repeat_count=2)
            target = 10 if kind == "haralick" and images is patches else None
            side = len(images[0])
            workload = f"`{kind}`, one {side}x{side} image"
            yield Speedup(workload, seconds / len(images), baseline_name, baseline_seconds / len(images), target)


def _read_every_nth_image(dataset_name, step):
    directory = get_dataset_directory(dataset_name)
    return (read_image(directory / name) for name in find_images(directory)[::step])


def _describe_images(kind, images):
    extractor: Extractor = get_component_class("extractor", kind)()
    return list(extractor.describe(images))


def _apply_to_each(function, images):
    return list(map(function, images))


def measure_table_extractors(directory):
    """Measure the extractors that read a table, or other features."""
    baselines = {
        "raw": SimpleImputer(strategy="median"),
        "pca": make_pipeline(StandardScaler(), PCA(0.95)),
        "select": SelectKBest(k=20),
        "convolved": None,
    }
    for kind, baseline in baselines.items():
        settings = {} if kind == "raw" else {"of": "raw"}
        extractor = get_component_class("extractor", kind)(**settings)
        shapes = [(200, 30), (2000, 30)] if kind == "convolved" else [(5000, 100), (50_000, 100)]
        for row_count, marker_count in shapes:
            table = make_clinic_table(row_count, marker_count)
            x = table.filter(like="marker")
            y = table["outcome"] == "yes"
            if kind == "raw":
                inputs = Table({name: x[name].to_numpy(copy=True) for name in x})
            else:
                x = x.fillna(1)
                inputs = x.to_numpy().copy()
            training = make_training(inputs, y.astype(int))
            baseline_seconds = None
            with threadpool_limits(1):
                seconds = measure_cpu_seconds(_fit_and_apply, extractor, training, repeat_count=2)
                if baseline is not None:
                    baseline_seconds = measure_cpu_seconds(baseline.fit_transform, x, y, repeat_count=2)
            yield Speedup(f"`{kind}`, {row_count:,} x {marker_count}", seconds, "scikit-learn", baseline_seconds)


def _fit_and_apply(extractor: Extractor, training):
    return extractor.apply(extractor.fit(training), training.x)


def measure_classifiers(directory):
    x, y = make_classification(20_000, 40, n_informative=15, n_classes=3, flip_y=0.05, random_state=1)
    warm_up_row_count = 200  # this fit imports the library, and is not reported
    for kind in sorted(REGISTRY["classifier"].keys() - {"head", "majority", "sklearn"}):
        for row_count in (warm_up_row_count, 2000, 20_000):
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                measurement = _measure_classifier(kind, x[:row_count], y[:row_count])
            if row_count != warm_up_row_count:
                yield measurement


def _measure_classifier(kind, x, y):
    """Fit on the first half of the rows, and predict the second. The baseline gets bcbench's default parameters."""
    classifier: Classifier = get_component_class("classifier", kind)()
    params = classifier.get_default_params(x.shape[1])
    params |= dict.fromkeys(classifier.iteration_count_settings[:1], 100)
    baseline = _build_baseline(kind, classifier, params)
    x_train, x_test = np.split(x, 2)
    y_train, y_test = np.split(y, 2)
    predictions = {}

    def run_bcbench():
        state = classifier.fit(make_training(x_train, y_train), params)
        predictions["bcbench"] = classifier.apply(state, x_test)

    def run_baseline():
        baseline.fit(x_train, y_train)
        predict = baseline.predict_proba if classifier.calibrated else baseline.decision_function
        predictions["baseline"] = predict(x_test)

    seconds = measure_cpu_seconds(run_bcbench)
    baseline_seconds = measure_cpu_seconds(run_baseline)
    aucs = {name: Auc().compute(y_test, p, p.argmax(1)) for name, p in predictions.items()}
    auc_gain = aucs["bcbench"] - aucs["baseline"]
    workload = f"`{kind}`, {len(y_train):,} rows"
    return Speedup(workload, seconds, "its library", baseline_seconds, note=f"AUC {auc_gain:+.4f}")


def _build_baseline(kind, classifier: Classifier, params):
    scaler = StandardScaler() if classifier.scaled else None
    splines = None
    if kind == "gam":
        splines = SplineTransformer(params["n_knots"])
        params = {"C": params["C"], "max_iter": params["max_iter"]}
    elif kind == "lightgbm":
        params = params | {"n_jobs": 1, "verbose": -1}
    return make_pipeline(scaler, splines, classifier.build_estimator(params, 0))
