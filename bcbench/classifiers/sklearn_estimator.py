"""A user's own scikit-learn classifier."""

import hashlib
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, ValidationInfo, field_serializer, field_validator, model_validator

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.class_weights import get_class_index
from bcbench.classifiers.library_settings import get_signature_parameters
from bcbench.core.arrays import Array
from bcbench.core.errors import SettingError, suggest_option
from bcbench.core.plugins import PluginFile, get_loaded_plugin, hash_plugin_source, hash_user_files, load_plugin_file
from bcbench.core.space import Choices, Params, Range
from bcbench.core.training import Training


@dataclass(frozen=True)
class _ClassReference:
    """What a worker process needs in order to load an estimator class.

    Attributes:
        import_path: The module and the name of the class, as in "sklearn.svm.NuSVC".
        code_digest: A digest of the class's code for the cache key, or "" for a class of scikit-learn.
        plugin_file: The file that defines the class, if its module is not importable by name.
        pickled_class: The class itself, if a script or a notebook defines it.
    """

    import_path: str
    code_digest: str
    plugin_file: PluginFile | None = None
    pickled_class: bytes | None = None


@lru_cache(maxsize=64)
def _load_class(reference: _ClassReference) -> type:
    if reference.pickled_class:
        return pickle.loads(reference.pickled_class)
    module_name, _, class_name = reference.import_path.rpartition(".")
    module = reference.plugin_file.load() if reference.plugin_file else import_module(module_name)
    return getattr(module, class_name)


class Sklearn(Classifier):
    """Any class with scikit-learn's classifier interface, at its own defaults. A spec that names one runs its code.

    Only the settings that are given a range or `choices` are tuned. A class with `decision_function` and no
    `predict_proba` is calibrated as `svm` is.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    named: Any = Field(
        alias="class",
        description="As in `sklearn.svm.NuSVC`, or `my_file.MyClass` for a file beside the spec. From Python, also "
        "the class itself.",
    )
    standardise: bool = Field(False, description="Standardise the features first, on the training rows.")

    @field_validator("named")
    @classmethod
    def _resolve_class(cls, raw_value: object, info: ValidationInfo) -> _ClassReference:
        if isinstance(raw_value, _ClassReference):
            return raw_value
        if isinstance(raw_value, type):
            import_path = f"{raw_value.__module__}.{raw_value.__qualname__}"
            if raw_value.__module__ == "__main__" or "<locals>" in import_path:
                import cloudpickle

                pickled_class = cloudpickle.dumps(raw_value)
                code_digest = hashlib.sha256(pickled_class).hexdigest()
                return _ClassReference(import_path, code_digest, pickled_class=pickled_class)
            raw_value = import_path
        context = info.context or {}
        return _resolve_import_path(raw_value, context.get("base", Path()), context.get("trusted"))

    @field_serializer("named")
    def _serialize_class(self, reference: _ClassReference) -> str:
        return reference.import_path

    @model_validator(mode="after")
    def _validate_estimator(self) -> Self:
        for name, value in self.library_settings.items():
            if not isinstance(value, str | int | float | list | tuple | dict | Range | Choices | None):
                message = f"expected a number, text, a list or a mapping, not a {type(value).__name__}."
                raise SettingError(f"{message} Create that object inside a class of your own.", name)
        try:
            estimator = self.build_estimator(self.get_default_params(1), 0)
        except TypeError as error:
            raise SettingError(f"{error}. Give each required argument as a setting.", "class") from None
        if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
            message = "the class has neither predict_proba nor decision_function, and AUC needs scores. Add one."
            raise SettingError(message, "class")
        return self

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        package_name = self.named.import_path.partition(".")[0]
        if self.named.plugin_file or self.named.pickled_class or package_name == "sklearn":
            return ("sklearn",)
        return ("sklearn", package_name)

    @property
    def scaled(self) -> bool:  # type: ignore[override]
        return self.standardise

    @property
    def calibrated(self) -> bool:
        return hasattr(self.build_estimator(self.get_default_params(1), 0), "predict_proba")

    def get_estimator_class(self) -> Any:
        return _load_class(self.named)

    def list_user_classes(self) -> list[type]:
        return [self.get_estimator_class()]

    @property
    def implementation(self) -> str:
        return self.named.import_path

    def build_estimator(self, params: Params, seed: int) -> Any:
        estimator = super().build_estimator(params, seed)
        # Both shapes describe the same fitted SVM, and only "ovr" has a column for each class.
        if getattr(estimator, "decision_function_shape", None) == "ovo":
            estimator.decision_function_shape = "ovr"
        return estimator

    def hash_external_files(self) -> dict[str, str]:
        if self.named.pickled_class or self.named.import_path.startswith("sklearn."):
            return {}
        return hash_user_files(self.get_estimator_class(), self.library_settings.values())

    def get_label_settings(self) -> tuple[str, ...]:
        if self.named.import_path == "sklearn.dummy.DummyClassifier":
            return (*super().get_label_settings(), "constant")
        return super().get_label_settings()

    def index_labels(self, params: Params, class_count: int, present_classes: Array) -> Params:
        indexed_params = super().index_labels(params, class_count, present_classes)
        if "constant" in self.get_label_settings() and params.get("constant") is not None:
            index = get_class_index("constant", str(params["constant"]), self._get_classes(class_count))
            indexed_params["constant"] = present_classes.tolist().index(index)
        return indexed_params

    def takes_scalar(self, name: str) -> bool:
        return False

    def try_params(self, training: Training, params: Params) -> None:
        """Check only the class's `_parameter_constraints`, because generated rows may not suit the class."""
        indexed_params = self.index_labels(params, training.output_count, np.arange(training.output_count))
        estimator = self.build_estimator(indexed_params, training.seed)
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()

    def list_parameter_names(self) -> Iterable[str]:
        """Return the constructor's parameters and, if it takes `**kwargs` as a booster does, every setting."""
        names = list(super().list_parameter_names())
        parameters = get_signature_parameters(self.get_estimator_class()).values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            names += self.library_settings
        return names

    def get_base_params(self, feature_count: int) -> Params:
        """Return the constructor's defaults for the spec's settings, so that a search starts from them."""
        return {
            name: parameter.default
            for name, parameter in get_signature_parameters(self.get_estimator_class()).items()
            if name in self.library_settings and parameter.default is not parameter.empty
        }

    def get_cache_key_fields(self) -> dict[str, Any]:
        return super().get_cache_key_fields() | {"code": self.named.code_digest}


def _resolve_import_path(
    import_path: object, spec_directory: Path, trusted_modules: frozenset[str] | None
) -> _ClassReference:
    """Import the class to validate it. `trusted_modules` is None when running a spec, which trusts all modules."""
    if not isinstance(import_path, str) or not all(import_path.rpartition(".")):
        raise ValueError("give the class with its module, as in sklearn.svm.NuSVC. Settings go beside `class`.")
    module_name, _, class_name = import_path.rpartition(".")
    package_name = module_name.partition(".")[0]
    if package_name == "__main__" or "<locals>" in import_path:
        raise ValueError(
            f"{class_name} was defined in a script or notebook. Move it to a file, and run the study again."
        )
    if trusted_modules is not None and package_name not in trusted_modules:
        raise ValueError(
            f"{import_path} is code from outside bcbench. "
            f"If you trust it, add --plugin {package_name}.py or {package_name}."
        )
    local_path = spec_directory / f"{module_name}.py"
    is_local = trusted_modules is None and local_path.is_file()
    plugin_file = load_plugin_file(local_path) if is_local else get_loaded_plugin(module_name)
    try:
        members = vars(plugin_file.load() if plugin_file else import_module(module_name))
        estimator_class = getattr(sys.modules[module_name], class_name, None)
    except Exception as error:
        raise ValueError(
            f"{module_name} does not import ({error}). Install it, or put its file beside the spec."
        ) from None
    if not _is_estimator_class(estimator_class):
        estimator_names = [name for name, value in members.items() if _is_estimator_class(value)]
        hint = suggest_option(class_name, estimator_names)
        raise ValueError(f'{module_name} has no estimator "{class_name}". {hint}')
    code_digest = "" if package_name == "sklearn" else hash_plugin_source(module_name)
    return _ClassReference(import_path, code_digest, plugin_file)


def _is_estimator_class(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "fit")
