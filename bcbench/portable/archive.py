"""A fitted state as a NumPy `.npz` archive: a JSON tree named `state`, and the arrays that it refers to.

Each node of the tree is a JSON scalar, or `[tag, content]`. An object with no tag of its own, such as a user's
estimator, is stored with skops, and loads only with compatible versions of its libraries.
"""

import json
import tempfile
from collections.abc import Collection
from dataclasses import fields
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.portable.conversion import get_class_name
from bcbench.portable.predictors import Array, Predictor

# In addition to scikit-learn's classes, and to the types that skops trusts by default.
_TRUSTED_TYPES = (
    "catboost.core.CatBoostClassifier",
    "collections.OrderedDict",
    "collections.defaultdict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "scipy.interpolate._bsplines.BSpline",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
)
_BOOSTER_CLASS_NAMES = ("xgboost.Booster", "lightgbm.Booster", "catboost.CatBoostClassifier")


class UntrustedTypesError(Exception):
    """Loading a skops archive would instantiate the classes `type_names`, which are not trusted."""

    def __init__(self, type_names: list[str]) -> None:
        super().__init__(type_names)
        self.type_names = type_names


def dump_state(state: object) -> bytes:
    """Return the archive of `state`: nested dicts, lists and tuples of scalars, arrays, `Predictor`s or estimators."""
    arrays: dict[str, Any] = {}

    def add_array(array: Array) -> str:
        name = f"array_{len(arrays)}"
        arrays[name] = array
        return name

    def encode_value(value: Any) -> object:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return ["array", add_array(value)]
        if isinstance(value, np.generic):
            return ["scalar", add_array(np.asarray(value))]
        if type(value) in (list, tuple):
            return [type(value).__name__, [encode_value(item) for item in value]]
        if type(value) is dict:
            return ["dict", [[encode_value(key), encode_value(item)] for key, item in value.items()]]
        if isinstance(value, Predictor):
            content = {field.name: encode_value(getattr(value, field.name)) for field in fields(value)}  # type: ignore[arg-type]
            return [type(value).__name__, content]
        class_name = get_class_name(value)
        tag = class_name if class_name in _BOOSTER_CLASS_NAMES else "skops"
        return [tag, add_array(np.frombuffer(_dump_object(tag, value), np.uint8))]

    tree = json.dumps(encode_value(state)).encode()
    archive = BytesIO()
    np.savez(archive, allow_pickle=False, state=np.frombuffer(tree, np.uint8), **arrays)
    return archive.getvalue()


def load_state(content: bytes, trusted_modules: Collection[str] = ()) -> Any:
    """Invert `dump_state`. `trusted_modules` are the user's modules whose classes may be instantiated."""
    with np.load(BytesIO(content), allow_pickle=False) as archive:
        arrays = dict(archive)

    def decode_node(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, content = node
        if tag == "array":
            return arrays[content]
        if tag == "scalar":
            return arrays[content][()]
        if tag == "list":
            return [decode_node(item) for item in content]
        if tag == "tuple":
            return tuple(decode_node(item) for item in content)
        if tag == "dict":
            return {decode_node(key): decode_node(item) for key, item in content}
        if tag == "skops":
            return load_skops(arrays[content].tobytes(), trusted_modules)
        if tag in _BOOSTER_CLASS_NAMES:
            return load_booster(tag, arrays[content].tobytes())
        predictor_classes = {cls.__name__: cls for cls in Predictor.__subclasses__()}
        return predictor_classes[tag](**{name: decode_node(item) for name, item in content.items()})

    return decode_node(json.loads(arrays["state"].tobytes()))


def load_booster(class_name: str, content: bytes) -> Any:
    """Load a booster from its library's model format: UBJSON, text or CBM."""
    library = import_module(class_name.partition(".")[0])
    if class_name == "xgboost.Booster":
        return library.Booster({"nthread": 1}, model_file=bytearray(content))
    if class_name == "lightgbm.Booster":
        return library.Booster(model_str=content.decode())
    return library.CatBoostClassifier().load_model(blob=content)


def load_skops(content: bytes, trusted_modules: Collection[str]) -> Any:
    """Load a skops archive that holds only classes of scikit-learn, `_TRUSTED_TYPES` or `trusted_modules`."""
    import skops.io

    type_names = skops.io.get_untrusted_types(data=content)
    untrusted_names = [name for name in type_names if not _is_trusted(name, trusted_modules)]
    if untrusted_names:
        raise UntrustedTypesError(untrusted_names)
    return skops.io.loads(content, trusted=type_names)


def _dump_object(tag: str, value: Any) -> bytes:
    if tag == "xgboost.Booster":
        return bytes(value.save_raw("ubj"))
    if tag == "lightgbm.Booster":
        return value.model_to_string().encode()
    if tag == "catboost.CatBoostClassifier":
        with tempfile.TemporaryDirectory() as directory:
            value.save_model(f"{directory}/model.cbm")
            return Path(directory, "model.cbm").read_bytes()
    import skops.io

    return skops.io.dumps(value)


def _is_trusted(type_name: str, trusted_modules: Collection[str]) -> bool:
    if not type_name.startswith("sklearn."):
        return type_name in _TRUSTED_TYPES or type_name.partition(".")[0] in trusted_modules
    # Only classes that scikit-learn defines: no function, and nothing that it imports from elsewhere.
    module_name, _, member_name = type_name.rpartition(".")
    member = getattr(import_module(module_name), member_name, None)
    return isinstance(member, type) and member.__module__.startswith("sklearn.")
