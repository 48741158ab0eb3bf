"""Reads the fitted learners of a format 1 model, which are skops archives, as states of the current format.

No class of scikit-learn is built, because its private attributes change between its versions. The archive's attributes
are read as plain data, and converted like those of a newly fitted estimator.
"""

import json
from collections.abc import Collection
from dataclasses import fields
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import Learner, State, make_untrusted_types_error
from bcbench.core.libraries import import_booster
from bcbench.ensembles.stack import Stack
from bcbench.ensembles.two_stage import TwoStage
from bcbench.portable import predictors
from bcbench.portable.archive import UntrustedTypesError, load_booster, load_skops
from bcbench.portable.conversion import ArchivedObject


def load_format_1_state(learner: Learner, content: bytes, trusted_modules: Collection[str]) -> State:
    """Return the state of `learner` from the skops archive `content`, as `Learner.load_state` would."""
    if type(learner).load_state is not Learner.load_state:  # a plugin that defines its file format
        return learner.load_state(content, trusted_modules)
    with ZipFile(BytesIO(content)) as archive:
        state = _read_node(json.loads(archive.read("schema.json")), archive)
    if isinstance(state, dict):
        state = learner.convert_state(_upgrade_state(learner, state))
    if not _has_archived_objects(state):
        return state
    try:  # an estimator that has no `Predictor`, such as a user's class
        return load_skops(content, trusted_modules)
    except UntrustedTypesError as error:
        raise make_untrusted_types_error(error) from None


def _read_node(node: dict[str, Any], archive: ZipFile) -> Any:
    loader = node["__loader__"]
    class_path = f"{node['__module__']}.{node['__class__']}"
    if loader == "JsonNode":
        return json.loads(node["content"])
    if loader in ("BytesNode", "BytearrayNode"):
        return archive.read(node["file"])
    if loader == "NdArrayNode" and node["type"] == "numpy":
        return np.load(BytesIO(archive.read(node["file"])), allow_pickle=False)[()]
    if loader == "NdArrayNode" or class_path in ("builtins.list", "builtins.tuple"):
        items = [_read_node(item, archive) for item in node["content"]]
        return tuple(items) if class_path == "builtins.tuple" else items
    if class_path == "builtins.dict" and all(key["__class__"] == "str" for key in node["key_types"]["content"]):
        return {key: _read_node(item, archive) for key, item in node["content"].items()}
    has_attributes = loader in ("ObjectNode", "TreeNode") and node.get("content") is not None
    attributes = _read_node(node["content"], archive) if has_attributes else {}
    return _build_object(class_path, attributes if isinstance(attributes, dict) else {})


def _build_object(class_path: str, attributes: dict[str, Any]) -> Any:
    if class_path == "lightgbm.basic.Booster":
        return load_booster("lightgbm.Booster", attributes["_handle"].encode())
    if class_path == "catboost.core.CatBoostClassifier":
        return load_booster("catboost.CatBoostClassifier", attributes["__model"])
    if class_path == "xgboost.core.Booster":  # a memory snapshot, which only unpickling reads
        booster = object.__new__(import_booster("xgboost").Booster)
        booster.__setstate__({"handle": bytearray(attributes["handle"])})
        return booster
    return ArchivedObject(class_path, attributes)


def _has_archived_objects(value: object) -> bool:
    if isinstance(value, predictors.Predictor):
        value = [getattr(value, field.name) for field in fields(value)]  # type: ignore[arg-type]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_has_archived_objects, value))
    return type(value) is ArchivedObject


def _upgrade_state(learner: Learner, state: State) -> State:
    if isinstance(learner, Stack):
        return state | {"meta": _upgrade_state(learner.meta, state["meta"])}
    if isinstance(learner, TwoStage):
        return state | {"present": getattr(state["network"], "classes_", None)}
    if not isinstance(learner, Classifier) or not type(learner).scores.__module__.startswith("bcbench."):
        return state
    predictor = _build_predictor(state)
    if predictor is None:
        return state
    unchanged = {name: state[name] for name in ("present", "n_classes", "mean", "scale") if name in state}
    return unchanged | {"estimator": predictor}


def _build_predictor(state: State) -> predictors.Predictor | None:
    """Convert a model that format 1 saved as plain arrays or a bare booster. Return None if it has an `estimator`."""
    if "trees" in state:
        return _build_tree_predictor(state)
    if "layers" in state:  # the last row of each layer holds its biases
        layers = state["layers"]
        return predictors.MlpPredictor([layer[:-1] for layer in layers], [layer[-1] for layer in layers], "relu")
    if "slopes" in state:
        return predictors.LinearPredictor(state["slopes"].T, state["offsets"], "softmax")
    if "k" in state:
        params = {"n_neighbors": state["k"], "weights": state["weights"], "algorithm": "brute"}
        return predictors.NeighborPredictor(state["rows"], state["y"], params)
    if "missing" in state:
        return predictors.XGBoostPredictor(state["booster"], state["missing"])
    if "booster" in state:
        return predictors.LightGbmPredictor(state["booster"])
    return None


def _build_tree_predictor(state: State) -> predictors.Predictor:
    """In format 1, `left` counts from the tree's root and is 0 for a leaf, and the right child follows the left."""
    trees = state["trees"]
    roots: Array = trees["roots"].astype(np.int64)
    left_children = trees["left"] + roots.repeat(np.diff(roots, append=len(trees["left"])))
    children = np.where(trees["left"][:, None] > 0, left_children[:, None] + np.arange(2), -1)
    is_forest = "prior" not in state and "scale_of_votes" not in state
    divisor = len(roots) if is_forest else state.get("scale_of_votes", 1)
    values = trees["value"] / divisor
    offsets = state.get("prior", np.zeros(values.shape[1]))
    features = trees["feature"].astype(np.int64)
    thresholds = trees["threshold"].astype(np.float64)
    return predictors.TreePredictor(
        roots, features, thresholds, children, values, offsets, "identity" if is_forest else "softmax"
    )
