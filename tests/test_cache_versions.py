"""A built-in component's output may change only together with its `cache_version`.

Otherwise a user's store would return stale results after an upgrade. Each component runs on small seeded inputs, and a
summary of each output is compared with cache_versions.json. After incrementing a `cache_version`, or adding a component
or a case, record the summaries again:

    python -m tests.test_cache_versions
"""

import hashlib
import json
import sys
import tempfile
import warnings
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.gaussian import NaiveBayes
from bcbench.classifiers.linear import Logistic
from bcbench.core.arrays import Ragged, Table
from bcbench.core.dataset import Dataset
from bcbench.core.extractor import Extractor
from bcbench.core.libraries import get_version
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.core.space import Choices, between
from bcbench.datasets.pixels import read_image
from bcbench.ensembles.aggregate import Aggregation
from bcbench.ensembles.context import Context, SpatialPredictions
from bcbench.ensembles.operating import Calibration, Threshold
from bcbench.pipeline.fitted import ImageBatch
from bcbench.preprocess.pipeline import Preprocess
from tests.support import make_training, require_resource

RECORDS_PATH = Path(__file__).with_name("cache_versions.json")
RECORD_COMMAND = "python -m tests.test_cache_versions"

COMPONENT_CLASSES = {
    f"{family}/{kind}": get_component_class(family, kind)
    for family in ("extractor", "classifier", "ensemble", "aggregation")
    for kind in REGISTRY[family]
} | {"context": Context, "calibration": Calibration, "threshold": Threshold, "preprocess": Preprocess}

# The settings of each case. A component that is not listed has one case, with its default settings.
CASES = {
    "extractor/raw": {"default": {}, "variant": {"max_categories": 2}},
    "extractor/pca": {"default": {}, "variant": {"components": 3, "scale": False}},
    "extractor/select": {"default": {}, "variant": {"k": 3, "score": "mutual_info"}},
    "extractor/convolved": {
        "small": {"embedding": 16, "filters": 8},
        "variant": {"embedding": 4, "filters": 3, "kernel": 3, "bins": 4},
    },
    **{
        f"extractor/{kind}": {"default": {}, "variant": {"words": 8, "keypoints": 10}}
        for kind in ("sift", "surf", "orb")
    },
    "extractor/haralick": {"default": {}, "variant": {"distance": 2}},
    "extractor/colour": {"default": {}, "variant": {"spaces": ["grey", "rgb", "hsv", "lab", "he"], "bins": 4}},
    "extractor/lbp": {"default": {}, "variant": {"spaces": ["he"], "radii": [2], "points": 4}},
    "extractor/glcm": {"default": {}, "variant": {"spaces": ["hsv"], "distances": [2], "levels": 8}},
    "extractor/pftas": {"default": {}, "variant": {"spaces": ["lab"]}},
    "extractor/backbone": {
        "default": {"model": "resnet18"},
        "variant": {"model": "resnet18", "stages": 2, "pool": ["mean", "std", "max"], "scales": [1, 2], "flips": True},
        "fine-tuned": {"model": "resnet18", "finetune": {}},
        "fine-tuned variant": {
            "model": "resnet18",
            "finetune": {"head": "conv", "optimizer": "sgd", "augment": {"flips": True, "rotation": 20, "hue": 0.1}},
        },
    },
    "extractor/precomputed": {"default": {"path": "features.npz"}},
    "classifier/sklearn": {"default": {"class": "sklearn.svm.SVC", "C": {"low": 0.1, "high": 10.0}}},
    "ensemble/vote": {
        "default": {},
        **{
            rule: {"rule": rule, "members": list("abc"), "weights": [1, 2, 1.5]}
            for rule in ("product", "max", "majority")
        },
    },
    "ensemble/stack": {
        "default": {"meta": Logistic().copy_as_meta_learner()},
        "variant": {"meta": Logistic().copy_as_meta_learner(), "keep": 2},
    },
    "ensemble/greedy": {"default": {}, "variant": {"rounds": 3}},
    "aggregation/max": {"default": {}, "variant": {"of": "b"}},
    "aggregation/two_stage": {"default": {}, "variant": {"gate": ["a"], "counts": "shares", "hidden": 3, "l2": 1}},
    "calibration": {method: {"method": method} for method in ("sigmoid", "isotonic")},
    "threshold": {
        "balanced": {"target": "balanced"},
        "sensitivity": {"target": {"sensitivity": 0.9}},
        "specificity": {"target": {"specificity": 0.9}},
    },
    "preprocess": {
        "decoding": {},
        "shrink": {"resize": 40},
        "enlarge": {"scale": 1.5},
        "macenko": {"stain": "macenko"},
        "reinhard": {"stain": "reinhard"},
        "tiles": {"tiles": {"size": 32, "stride": 24, "background": 0.5}},
        "augment": {"tiles": 48, "augment": {"copies": 2, "shift": 0.2, "stain": 0.1}},
    },
}

# Absolute tolerances, on the scale that `summarize_array` describes. With the libraries restricted to SSE instead of
# AVX2, most summaries changed by less than 3e-6. The exceptions are listed by a pattern for "component: case, output".
DEFAULT_TOLERANCE = 1e-4
TOLERANCES = {
    "extractor/*, descriptors": 2e-2,  # one keypoint more or fewer
    "extractor/convolved: *": 1e-3,  # training in single precision
    "extractor/colour: variant*": 1e-3,  # stain concentrations are rounded to 8 bits
    "extractor/lbp: *": 3e-3,  # an interpolated neighbour may tie with the centre; measured 3e-4
    "aggregation/two_stage: default*": 5e-2,  # L-BFGS stops at another iteration; measured 1e-2
    "preprocess: enlarge*": 5e-3,  # OpenCV's cubic kernels round differently; measured 1e-3
    **{f"preprocess: {case}*": 1e-3 for case in ("shrink", "macenko", "reinhard", "augment")},  # 8-bit rounding
}

ROW_COUNT = 120
TRAINING_ROWS = np.arange(90)
MEMBER_COUNT = 3
CLASSES = ("a", "b", "c")


# Inputs. They come from `RandomState`, whose stream is the same in every version of NumPy.


def generate_features(class_count, feature_count=6):
    """Return features of unequal scales, and labels of unequal frequencies."""
    rng = np.random.RandomState(0)
    y = np.resize([0, 1, 0, class_count - 1, 0], ROW_COUNT)
    x = rng.normal(size=(ROW_COUNT, feature_count)) + 0.8 * rng.normal(size=(class_count, feature_count))[y]
    return x * np.linspace(0.5, 3, feature_count), y


def generate_probabilities(y, class_count):
    weights = np.random.RandomState(0).uniform(0.02, 1, (len(y), class_count)) + 0.3 * np.eye(class_count)[y]
    return weights / weights.sum(1, keepdims=True)


@cache
def generate_images():
    """Return 12 images of 96 x 80 pixels, with dark discs on a noisy pink background."""
    rng = np.random.RandomState(0)
    rows, columns = np.mgrid[:80, :96]
    images = []
    for index in range(12):
        image = np.full((80, 96, 3), (225, 160, 200))
        for row, column, radius in rng.randint((0, 0, 2), (80, 96, 8), (20 + 20 * (index % 2), 3)):
            image[(rows - row) ** 2 + (columns - column) ** 2 <= radius**2] = rng.randint((50, 30, 100), (130, 90, 170))
        images.append((image + rng.randint(-12, 13, image.shape)).astype(np.uint8))
    return images


def write_input_files(directory):
    x, _ = generate_features(2)
    np.savez(directory / "features.npz", ids=np.arange(ROW_COUNT, 0, -1).astype(str), features=x)
    pixels = generate_images()[0].copy()
    pixels[:30, :40] = 250  # background, for the tile filter
    image = Image.fromarray(pixels)
    image.save(directory / "image-rgb.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: rotated by 90 degrees
    image.save(directory / "image-rotated.jpg", exif=exif)
    Image.fromarray(np.dstack([pixels, pixels[..., 0]])).save(directory / "image-transparent.png")
    Image.fromarray(pixels[..., 1].astype(np.uint16) * 250).save(directory / "image-16-bit.tif")


# Each `run_` function returns a component's outputs by name. An output is an array, or else a digest.


def run_learner(learner):
    if isinstance(learner, Threshold) and learner.target != "balanced":
        return {"2 classes": fit_and_predict(learner, 2)}
    outputs = {f"{class_count} classes": fit_and_predict(learner, class_count) for class_count in (2, 3)}
    search_space = learner.get_search_space(6)
    if search_space:
        trial_params = {name: get_trial_value(space) for name, space in search_space.items()}
        outputs["trial"] = fit_and_predict(learner, 2, trial_params)
    if isinstance(learner, Classifier) and learner.learns:
        variants = [learner.model_copy(update={"balance": method}) for method in ("weights", "undersample", "smote")]
        outputs["balance"] = np.hstack([fit_and_predict(variant.make_demo_version(), 2) for variant in variants])
    return outputs | {"parameters": hash_parameters(learner)}


def get_trial_value(space):
    if isinstance(space, Choices):
        return space.choices[-1]
    return space.clip(space.low + 0.1 * (space.high - space.low))


def fit_and_predict(learner, class_count, trial_params=None):
    """Return the predictions for training and test rows. For a threshold, the last column is the predicted class."""
    x, y = generate_features(class_count)
    if isinstance(learner, Classifier):
        if not learner.learns:
            x = generate_probabilities(y, class_count)
    elif isinstance(learner, Context):
        slide, row, column = np.mgrid[:4, :5, :6].reshape(3, -1)
        y = column * class_count // 6
        x = SpatialPredictions(
            generate_probabilities(y, class_count), np.column_stack([slide, 50.0 * row, 50.0 * column])
        )
    elif isinstance(learner, Aggregation):
        part_counts = np.resize([1, 4, 7], ROW_COUNT)
        x = Ragged(generate_probabilities(y.repeat(part_counts), class_count), part_counts)
    else:
        x = generate_probabilities(y.repeat(MEMBER_COUNT), class_count).reshape(ROW_COUNT, MEMBER_COUNT, class_count)
    learner = learner.bind_classes(CLASSES[:class_count])
    params = learner.get_default_params(6) | (trial_params or {})
    state = learner.fit(make_training(x[TRAINING_ROWS], y[TRAINING_ROWS]), params)
    p = learner.apply(state, x)
    if isinstance(learner, Threshold):
        return np.column_stack([p, learner.predict_labels(state, p)])
    return p


def hash_parameters(learner):
    """Hash the defaults and the search spaces, at sizes on each side of the thresholds that they depend on."""
    variants = [learner, learner.copy_as_meta_learner()] if isinstance(learner, Classifier) else [learner]
    parameters = [learner.get_subsample_params(), learner.calibrated, learner.learns]
    for variant in variants:
        for feature_count in (3, 30, 300, 3000):
            params = variant.get_default_params(feature_count)
            spaces = {name: space.model_dump() for name, space in variant.get_search_space(feature_count).items()}
            parameters += [params, spaces]
            if isinstance(variant, Classifier):
                parameters += [variant.resolve_params(params, count, feature_count) for count in (20, 2000, 200_000)]
    # The last digits of a power may differ between platforms.
    rounded_parameters = json.loads(json.dumps(parameters), parse_float=lambda text: f"{float(text):.9g}")
    return hashlib.sha256(json.dumps(rounded_parameters, sort_keys=True).encode()).hexdigest()[:12]


def run_extractor(extractor):
    if extractor.is_network:
        extractor = extractor.make_demo_version()
    x, y = generate_features(2, feature_count=24)
    if extractor.reads == "samples":
        dataset = Dataset(np.arange(1, ROW_COUNT + 1).astype(str), np.array(CLASSES)[y], CLASSES[:2])
        return {"features": extractor.look_up_features(dataset)}
    if extractor.reads == "table":
        numbers = np.where(np.arange(ROW_COUNT) % 7 == 0, np.nan, x[:, 0])
        categories = np.resize(["p", "q", "p", "r", "", "q", "p"], ROW_COUNT)
        return fit_and_extract(extractor, Table({"a": numbers, "b": x[:, 1], "c": categories}), y)
    if extractor.reads == "features":
        return fit_and_extract(extractor, x, y)
    images = generate_images()
    image_labels = np.arange(len(images)) % 2
    if not extractor.describes_images:
        return fit_and_extract(extractor, ImageBatch(images, np.arange(len(images))), image_labels)
    descriptors = list(extractor.describe(images))
    if not extractor.requires_fit:
        return {"features": np.stack(descriptors)}
    # On another CPU, a keypoint near the detection threshold may appear or vanish, and k-means would then find another
    # codebook. So compare the descriptors' means, and fit the codebook on generated descriptors of the same type.
    all_descriptors = np.concatenate(descriptors)
    generated = (
        np.random.RandomState(0).randint(256, size=(360, all_descriptors.shape[1])).astype(all_descriptors.dtype)
    )
    outputs = fit_and_extract(extractor, Ragged(generated, np.full(len(images), 30)), image_labels)
    return outputs | {"descriptors": np.r_[len(all_descriptors), np.abs(all_descriptors).mean(0)]}


def fit_and_extract(extractor, x, y):
    training_rows = np.arange(len(y) * 3 // 4)
    labels = y[training_rows] if extractor.learns == "labels" else np.full(len(training_rows), -1)
    features = extractor.apply(extractor.fit(make_training(x[training_rows], labels, class_count=2)), x)
    outputs = {"features": features.values, "head": features.head, "saliency": features.saliency_maps}
    return {name: values for name, values in outputs.items() if values is not None}


def run_preprocess(preprocess, directory):
    is_decoding_only = preprocess == Preprocess()
    outputs = {}
    for path in sorted(directory.glob("image-*" if is_decoding_only else "image-rgb.png")):
        image = preprocess.tile_image(read_image(path), 0)
        tile_count = len(image.boxes)
        tiles = [image.get_tile(tile, copy) for tile in range(tile_count) for copy in range(preprocess.copy_count)]
        outputs[path.stem] = np.stack(tiles)
    return outputs


# Records


def summarize_array(values):
    """Return the shape, and three random projections that depend on every value and its position.

    `arcsinh` is logarithmic above about 0.01, so features of all scales count alike. The difference between two
    summaries is then about the root mean square of the relative changes.
    """
    compressed = np.arcsinh(100 * np.asarray(values, float).ravel())
    projections = np.random.RandomState(0).normal(size=(3, len(compressed))) @ compressed / np.sqrt(len(compressed))
    return ["x".join(map(str, values.shape)), *projections.round(6).tolist()]


def compute_record(name, directory):
    """Run every case of a component. `directory` holds the files of `write_input_files`."""
    component_class = COMPONENT_CLASSES[name]
    libraries = {"PIL"} if component_class is Preprocess else set()
    summaries = {}
    for case, settings in CASES.get(name, {"default": {}}).items():
        component = component_class.model_validate(settings, context={"base": directory})
        libraries.update(library for part in component.iter_components() for library in part.libraries)
        require_resource(all(map(find_spec, libraries)), "needs the deep extra")
        with warnings.catch_warnings(action="ignore"):
            if isinstance(component, Preprocess):
                outputs = run_preprocess(component, directory)
            elif isinstance(component, Extractor):
                outputs = run_extractor(component)
            else:
                outputs = run_learner(component)
        for output_name, output in outputs.items():
            summaries[f"{case}, {output_name}"] = [output] if isinstance(output, str) else summarize_array(output)
    return {
        "cache_version": component_class.cache_version,
        "libraries": {library: get_version(library) for library in sorted(libraries)},
        "outputs": summaries,
    }


def get_tolerance(output_path):
    tolerances = (tolerance for pattern, tolerance in TOLERANCES.items() if fnmatchcase(output_path, pattern))
    return next(tolerances, DEFAULT_TOLERANCE)


def list_changed_outputs(name, expected, actual):
    """Return the names of the outputs that both records have, and whose summaries differ.

    A summary starts with text, a shape or a digest, which must match exactly. Any numbers follow.
    """
    changed_outputs = []
    for output_name in sorted(expected["outputs"].keys() & actual["outputs"].keys()):
        tolerance = get_tolerance(f"{name}: {output_name}")
        expected_text, *expected_numbers = expected["outputs"][output_name]
        actual_text, *actual_numbers = actual["outputs"][output_name]
        if actual_text != expected_text or not np.allclose(actual_numbers, expected_numbers, rtol=0, atol=tolerance):
            changed_outputs.append(output_name)
    return changed_outputs


def describe_unversioned_change(name, changed_outputs, version):
    return (
        f"The output of {name} changed ({'; '.join(changed_outputs)}), but its cache_version is still {version}. "
        f"If the change is intended, increment `cache_version` of {COMPONENT_CLASSES[name].__name__} to {version + 1}, "
        f"and record again with: {RECORD_COMMAND}"
    )


def check_record(name, expected, actual):
    """Fail, skip or return, according to how the `actual` record differs from the `expected` one."""
    version = actual["cache_version"]
    if expected is None or expected["cache_version"] != version:
        pytest.fail(f"{name} has no record for cache_version {version}. Record it with: {RECORD_COMMAND}")
    if expected["outputs"].keys() != actual["outputs"].keys():
        pytest.fail(f"The cases of {name} differ from the recorded ones. Record them with: {RECORD_COMMAND}")
    changed_outputs = list_changed_outputs(name, expected, actual)
    if not changed_outputs:
        return
    if expected["libraries"] != actual["libraries"]:  # these are in the cache key, so no stale result is possible
        pytest.skip(f"{name} was recorded with {expected['libraries']}. Record it again with: {RECORD_COMMAND}")
    pytest.fail(describe_unversioned_change(name, changed_outputs, version))


def update_record(name, previous, actual):
    """Return the record to save. Raise `ValueError` if that would hide a change of output under the same cache key."""
    if previous is None:
        return actual
    version = actual["cache_version"]
    if version < previous["cache_version"]:
        raise ValueError(f"The cache_version of {name} decreased from {previous['cache_version']} to {version}.")
    if version > previous["cache_version"] or previous["libraries"] != actual["libraries"]:
        return actual
    changed_outputs = list_changed_outputs(name, previous, actual)
    if changed_outputs:
        raise ValueError(describe_unversioned_change(name, changed_outputs, version))
    # Keep the recorded summaries, so that changes within the tolerance cannot accumulate.
    outputs = {output: previous["outputs"].get(output, summary) for output, summary in actual["outputs"].items()}
    return actual | {"outputs": outputs}


def read_records():
    return json.loads(RECORDS_PATH.read_text(encoding="utf-8"))


def record_components():
    """Update cache_versions.json, with one line for each component. Nothing is written if any update is refused."""
    previous_records = read_records()
    lines = []
    errors = []
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(Path(directory))
        for name in COMPONENT_CLASSES:
            try:
                actual = compute_record(name, Path(directory))
            except pytest.skip.Exception:  # its libraries are not installed
                print(f"{name} needs the deep extra, so its record is unchanged.")
                actual = previous_records[name]
            try:
                lines.append(f'"{name}": {json.dumps(update_record(name, previous_records.get(name), actual))}')
            except ValueError as error:
                errors.append(str(error))
    if errors:
        sys.exit("\n".join(errors))
    RECORDS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


# Tests


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_input_files(directory)
    return directory


@pytest.mark.parametrize("name", COMPONENT_CLASSES)
def test_output_matches_the_record_of_its_cache_version(name, input_directory):
    check_record(name, read_records().get(name), compute_record(name, input_directory))


def test_every_record_and_case_names_a_component():
    assert read_records().keys() == COMPONENT_CLASSES.keys()
    assert CASES.keys() <= COMPONENT_CLASSES.keys()


NAIVE_BAYES = "classifier/naive_bayes"


@pytest.fixture
def original_record(input_directory):
    return compute_record(NAIVE_BAYES, input_directory)


@pytest.fixture
def changed_record(original_record, input_directory, monkeypatch):
    monkeypatch.setattr(NaiveBayes, "scores", lambda self, state, x: Classifier.scores(self, state, 1.001 * x))
    return compute_record(NAIVE_BAYES, input_directory)


def test_a_changed_output_fails_and_cannot_be_recorded_under_the_same_version(original_record, changed_record):
    message = f"2 classes.*increment `cache_version` of NaiveBayes.*{RECORD_COMMAND}"
    with pytest.raises(pytest.fail.Exception, match=message):
        check_record(NAIVE_BAYES, original_record, changed_record)
    with pytest.raises(ValueError, match=message):
        update_record(NAIVE_BAYES, original_record, changed_record)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("defaults", {"var_smoothing": 1.00001e-3}), ("ranges", {"var_smoothing": between(1e-10, 1.0, log=True)})],
)
def test_changed_defaults_or_search_spaces_fail(attribute, value, original_record, input_directory, monkeypatch):
    monkeypatch.setattr(NaiveBayes, attribute, value)
    with pytest.raises(pytest.fail.Exception, match=r"changed \(default, parameters\)"):
        check_record(NAIVE_BAYES, original_record, compute_record(NAIVE_BAYES, input_directory))


def test_an_incremented_version_fails_until_it_is_recorded(original_record, changed_record):
    changed_record["cache_version"] += 1
    with pytest.raises(pytest.fail.Exception, match="no record for cache_version"):
        check_record(NAIVE_BAYES, original_record, changed_record)
    assert update_record(NAIVE_BAYES, original_record, changed_record) == changed_record
    with pytest.raises(ValueError, match="decreased"):
        update_record(NAIVE_BAYES, changed_record, original_record)


def test_another_library_version_skips_only_a_changed_output(original_record, changed_record):
    old_record = original_record | {"libraries": {"sklearn": "0.1"}}
    try:
        check_record(NAIVE_BAYES, old_record, original_record)
    except pytest.skip.Exception:
        pytest.fail("an unchanged output was skipped")
    with pytest.raises(pytest.skip.Exception, match="was recorded with"):
        check_record(NAIVE_BAYES, old_record, changed_record)
    assert update_record(NAIVE_BAYES, old_record, changed_record) == changed_record


if __name__ == "__main__":
    record_components()
