"""The base class of classifiers. It handles library settings, scaling, balancing and classes absent from a fold."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, ValidationInfo, model_validator

from bcbench.classifiers.balance import balance_classes
from bcbench.classifiers.class_weights import (
    PER_CLASS_SETTINGS,
    compute_balanced_weights,
    get_class_values,
    index_class_settings,
)
from bcbench.classifiers.library_settings import (
    SEARCH_SYNTAX,
    get_signature_parameters,
    is_quoted_number,
    list_constructor_parameters,
    parse_setting,
)
from bcbench.classifiers.scaling import compute_mean_and_scale, standardise_features
from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchWarning, SettingError, suggest_option
from bcbench.core.learner import Resources, State
from bcbench.core.model import SpecModel
from bcbench.core.settings import match_case_insensitive
from bcbench.core.space import Choices, Params, Range, SearchSpace
from bcbench.core.training import Training
from bcbench.portable.conversion import convert_estimator

_LIST_SETTINGS = ("eval_metric", "hidden_layer_sizes")
_THREAD_SETTINGS = {"n_jobs", "nthread", "nthreads", "num_thread", "num_threads", "thread_count"}
_DEMO_ITERATION_COUNT = 15


# docs/components.md includes this class's docstring.
class Classifier(SpecModel):
    """A classifier predicts class probabilities from a matrix of features.

    A plugin subclasses `Classifier` and implements `train` and `scores`. It may also set `defaults` and `ranges` (its
    parameters and their search space), `scaled` (standardise the features) and `calibrated` (false if `scores` returns
    margins). The base class applies `balance`, and handles classes that are absent from the training rows.

    Any other setting in a spec is passed to the library under the library's own name. A value fixes the parameter, and
    a range or `choices` tunes it.
    """

    model_config = ConfigDict(extra="allow")

    libraries: ClassVar[tuple[str, ...]] = ("sklearn",)
    estimator_path: ClassVar[str] = ""
    """The public import path of the library's class, so that a report can name it without importing it."""
    scaled: ClassVar[bool] = False
    """Whether features are standardised with the mean and standard deviation of the training rows."""
    defaults: ClassVar[Params] = {}
    """The value of each parameter in an untuned fit."""
    ranges: ClassVar[SearchSpace] = {}
    """The search space of each parameter to tune, from `between` or `one_of`."""
    meta_defaults: ClassVar[Params] = {}
    """Overrides `defaults` in a stack, whose few, strong and correlated features need far more regularisation."""
    meta_ranges: ClassVar[SearchSpace | None] = None
    """Replaces `ranges` in a stack."""
    iteration_count_settings: ClassVar[tuple[str, ...]] = ()
    """The parameters that set the number of trees or epochs, which `--demo` reduces."""
    common_settings: ClassVar[tuple[str, ...]] = ()
    """Further library settings. A spec that sets only these and `defaults` is parsed without importing the library."""
    unsupported_settings: ClassVar[dict[str, str]] = {}
    """The library settings that cannot take effect in bcbench, each with the reason."""
    data_dependent_settings: ClassVar[tuple[str, ...]] = ()
    """The settings whose valid values depend on the data or the machine, so generated rows cannot validate them."""

    balance: Literal["weights", "undersample", "smote"] | None = Field(
        None, description="How to balance the classes of the training rows."
    )
    _is_meta_learner: bool = False
    _classes: tuple[str, ...] | None = None

    # Fitting and prediction

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        """Fit the model. The default implementation fits the estimator of `get_estimator_class`.

        Args:
            x: Finite features of shape (row_count, feature_count), standardised if `scaled`. Do not modify them:
                tuning trials share the array.
            y: Class indices of shape (row_count,). There are at least two classes, numbered from 0 with no gap.
            weights: Row weights of shape (row_count,) under `balance: weights`, and otherwise None.
            params: `defaults`, updated with the spec's fixed settings and the values of the current trial.
            seed: The only source of randomness that the fit may use.

        Returns:
            The fitted state, which `scores` receives. The base class reserves the keys `present`, `n_classes`, `mean`,
            `scale` and `fitted_params`.
        """
        estimator = self.build_estimator(params, seed)
        if weights is None:
            estimator.fit(x, y)
        elif "sample_weight" in get_signature_parameters(estimator.fit):
            estimator.fit(x, y, sample_weight=weights)
        else:  # repeat each row in proportion to its weight
            cumulative_counts = np.round(np.cumsum(weights / weights.min())).astype(int)
            rows = np.repeat(np.arange(len(y)), np.diff(cumulative_counts, prepend=0))
            estimator.fit(x[rows], y[rows])
        return {"estimator": estimator}

    def scores(self, state: State, x: Array) -> Array:
        """Score each row for each class that `train` received.

        Args:
            state: The state that `train` returned.
            x: Features of shape (row_count, feature_count), standardised as in `train`.

        Returns:
            Probabilities of shape (row_count, class_count), or margins if `calibrated` is false. For two classes,
            margins may instead be those of the second class alone, of shape (row_count,).
        """
        estimator = state["estimator"]
        return estimator.predict_proba(x) if self.calibrated else estimator.decision_function(x)

    def fit(self, training: Training, params: Params) -> State:
        """Scale and balance the rows, renumber their classes, and call `train`."""
        present_classes = np.unique(training.y)
        state: State = {"present": present_classes, "n_classes": training.output_count}
        if len(present_classes) == 1:
            warnings.warn("the training rows have only one class, so the model always predicts it", BcbenchWarning, 1)
            return state
        x = training.x
        if self.scaled:
            state["mean"], state["scale"] = compute_mean_and_scale(x)
            x = standardise_features(x, state["mean"], state["scale"])
        weights = None
        if self.balance:
            training, weights = balance_classes(replace(training, x=x), self.balance)
            x = training.x
        # Some libraries require the labels 0..K-1, with none missing.
        y = np.searchsorted(present_classes, training.y)
        canonical_params = {self.get_canonical_name(name): value for name, value in params.items()}
        resolved_params = self.resolve_params(canonical_params, *x.shape)
        if resolved_params != canonical_params:
            spec_names = {self.get_canonical_name(name): name for name in params}
            state["fitted_params"] = {spec_names.get(name, name): value for name, value in resolved_params.items()}
        indexed_params = self.index_labels(resolved_params, training.output_count, present_classes)
        return state | self.train(x, y, weights, indexed_params, training.seed)

    def apply(self, state: State, x: Array) -> Array:
        """Return `scores` with a column for every class. An absent class has a probability of 0, or a margin of -1."""
        present_classes = state["present"]
        predictions = np.full((len(x), state["n_classes"]), 0.0 if self.calibrated else -1.0)
        if len(present_classes) == 1:
            predictions[:, present_classes] = 1
            return predictions
        if self.scaled:
            x = standardise_features(x, state["mean"], state["scale"])
        scores = self.scores(state, x)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros(len(x)), scores])
        predictions[:, present_classes] = scores
        return predictions

    def get_fitted_params(self, state: State) -> Params | None:
        return state.get("fitted_params")

    def compute_platt_weights(self, y: Array, params: Params) -> Array | None:
        class_weight = params.get("class_weight")
        is_balanced = self.balance is not None or class_weight in ("balanced", "balanced_subsample")
        weights = compute_balanced_weights(y) if is_balanced else None
        class_values = get_class_values("class_weight", class_weight, self._get_classes(y.max() + 1))
        if class_values is None:
            return weights
        return class_values[y] if weights is None else class_values[y] * weights

    def convert_state(self, state: State) -> State:
        # A plugin's own `scores` may read any attribute of its estimator.
        if "estimator" not in state or not type(self).scores.__module__.startswith("bcbench."):
            return state
        return state | {"estimator": convert_estimator(state["estimator"])}

    def estimate_resources(self, row_count: float, feature_count: int) -> Resources:
        return replace(super().estimate_resources(row_count, feature_count), input_copy_count=2 if self.scaled else 1)

    # The library's estimator

    @property
    def implementation(self) -> str:
        return vars(type(self)).get("estimator_path") or super().implementation

    def get_estimator_class(self) -> Any:
        """Import and return the library's class, or return None if `train` and `scores` use no estimator."""
        return None

    def list_user_classes(self) -> list[type]:
        """Return the Python classes that the settings name. The saved state may hold types from their modules."""
        return []

    def load_libraries(self) -> None:
        self.get_estimator_class()

    def build_estimator(self, params: Params, seed: int) -> Any:
        """Return an unfitted estimator with these `params`, which uses `seed` and one thread."""
        estimator_class = self.get_estimator_class()
        if "random_state" in list_constructor_parameters(estimator_class):
            params = {"random_state": seed} | params
        return estimator_class(**params)

    def list_parameter_names(self) -> Iterable[str]:
        """Return the name of every parameter that the library accepts. This imports the library."""
        estimator_class = self.get_estimator_class()
        return [] if estimator_class is None else list_constructor_parameters(estimator_class)

    def get_canonical_name(self, name: str) -> str:
        """Return the name that `defaults` would use for a setting that has aliases in the library."""
        return name

    # Parameters and their search space

    @property
    def library_settings(self) -> Params:
        """The library settings that the spec fixes or searches."""
        return {} if self.model_extra is None else self.model_extra

    def get_base_params(self, feature_count: int) -> Params:
        """Return the default parameters before the spec's settings apply. Override it to use `feature_count`."""
        return self.defaults | (self.meta_defaults if self._is_meta_learner else {})

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        """Return the search space before the spec's settings apply. Override it to use `feature_count`."""
        if self._is_meta_learner and self.meta_ranges is not None:
            return self.meta_ranges
        return self.ranges

    def get_search_space(self, feature_count: int) -> SearchSpace:
        settings = self._drop_overridden(self.get_base_search_space(feature_count)) | self.library_settings
        return {name: settings[name] for name in sorted(settings) if isinstance(settings[name], Range | Choices)}

    def get_default_params(self, feature_count: int) -> Params:
        base_params = self.get_base_params(feature_count)
        initial_values = {
            name: space.clip(base_params.get(self.get_canonical_name(name)))
            for name, space in self.get_search_space(feature_count).items()
        }
        return self._drop_overridden(base_params) | self.library_settings | initial_values

    def _drop_overridden(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Remove the defaults that the spec sets under an alias."""
        overridden_names = set(map(self.get_canonical_name, self.library_settings)) - self.library_settings.keys()
        return {name: value for name, value in defaults.items() if name not in overridden_names}

    def list_setting_values(self, name: str) -> list[Any]:
        """Return the choices of the setting `name`, or else a list that holds its one value or its `Range`."""
        value = self.library_settings.get(name, self.defaults.get(name))
        return value.choices if isinstance(value, Choices) else [value]

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        """Return `params` with the defaults that depend on the training rows or on other parameters."""
        return params

    def make_demo_version(self) -> Self:
        demo = self.model_copy()
        names = [
            name for name in self.library_settings if self.get_canonical_name(name) in self.iteration_count_settings
        ]
        demo.library_settings.update(dict.fromkeys(names or self.iteration_count_settings[:1], _DEMO_ITERATION_COUNT))
        return demo

    def copy_as_meta_learner(self) -> Self:
        """Return a copy for use as a stack's meta-learner, with `meta_defaults` and `meta_ranges`."""
        meta_learner = self.model_copy()
        meta_learner._is_meta_learner = True
        return meta_learner

    def get_cache_key_fields(self) -> dict[str, Any]:
        fields = super().get_cache_key_fields() | {"meta": self._is_meta_learner}
        if self._classes:
            fields["classes"] = self._classes
        return fields

    # Settings that name classes

    def get_label_settings(self) -> tuple[str, ...]:
        """Return the names of the settings whose values name classes."""
        return PER_CLASS_SETTINGS

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        if not self.library_settings.keys() & self.get_label_settings():
            return self
        bound = self.model_copy()
        bound._classes = classes
        return bound

    def index_labels(self, params: Params, class_count: int, present_classes: Array) -> Params:
        """Replace the class labels in the spec's settings by their indices among `present_classes`."""
        spec_params = {name: value for name, value in params.items() if name in self.library_settings}
        return params | index_class_settings(spec_params, self._get_classes(class_count), present_classes)

    def _get_classes(self, class_count: int) -> tuple[str, ...]:
        """Return the bound classes. Outside a study, each class is named by its index."""
        return self._classes or tuple(map(str, range(class_count)))

    # Validation

    @model_validator(mode="after")
    def _parse_library_settings(self, info: ValidationInfo) -> Self:
        # A saved model must load even if its library has since dropped one of its settings.
        is_fitted = (info.context or {}).get("is_fitted", False)
        names = {name: name for name in self.library_settings} if is_fitted else self._match_setting_names()
        for raw_name, name in names.items():
            self.library_settings[name] = parse_setting(raw_name, self.library_settings.pop(raw_name))
        return self

    def _match_setting_names(self) -> dict[str, str]:
        """Map each setting's name in the spec to the library's spelling, or raise `SettingError`."""
        known_names = [
            *self.get_base_params(1),
            *self.get_base_search_space(1),
            *self.common_settings,
            *self.unsupported_settings,
        ]
        # Importing the library is slow, so do it only for a name that is not known without it.
        if any(match_case_insensitive(name, known_names) not in known_names for name in self.library_settings):
            known_names += sorted(set(self.list_parameter_names()) - _THREAD_SETTINGS)
        names = {raw_name: match_case_insensitive(raw_name, known_names) for raw_name in self.library_settings}
        for raw_name, name in names.items():
            if raw_name in _THREAD_SETTINGS:
                raise SettingError("each fit runs on one thread, and many run at once. Use --jobs instead.", raw_name)
            if name not in known_names:
                supported_names = [other for other in known_names if other not in self.unsupported_settings]
                hint = suggest_option(raw_name, [*type(self).model_fields, *supported_names])
                raise SettingError(f"unknown setting. {hint}", raw_name)
        return names

    def validate_settings(self) -> None:
        spec_names: dict[str, str] = {}
        for name in self.library_settings:
            canonical_name = self.get_canonical_name(name)
            if canonical_name in self.unsupported_settings:
                raise SettingError(f"{self.unsupported_settings[canonical_name]} Remove this setting.", name)
            if canonical_name in spec_names:
                raise SettingError(f'this is another name for "{spec_names[canonical_name]}". Keep one.', name)
            spec_names[canonical_name] = name
            self._validate_value_types(name, canonical_name)

    def _validate_value_types(self, name: str, canonical_name: str) -> None:
        has_range = isinstance(self.get_base_search_space(1).get(canonical_name), Range)
        is_scalar = has_range or self.takes_scalar(canonical_name)
        has_numeric_default = type(self.get_base_params(1).get(canonical_name)) in (int, float)
        for value in self.list_setting_values(name):
            if is_scalar and isinstance(value, list | tuple):
                raise SettingError(f"this takes one value, not {value}. A search is written {SEARCH_SYNTAX}.", name)
            if (is_scalar or has_numeric_default) and is_quoted_number(value):
                raise SettingError(f'"{value}" is text, and this takes a number. Write {float(value):g}.', name)

    def takes_scalar(self, name: str) -> bool:
        """Return whether the setting `name` is known to take no list. This is known only for built-in classifiers."""
        return self.is_built_in and name not in (*PER_CLASS_SETTINGS, *self.data_dependent_settings, *_LIST_SETTINGS)

    def depends_on_data(self, name: str) -> bool:
        """Return whether `try_params` must omit the setting `name`, because generated rows cannot validate it."""
        return self.get_canonical_name(name) in self.data_dependent_settings

    def is_binary_only(self, name: str, params: Params) -> bool:
        """Return whether the library silently ignores the setting `name` in `params` with more than two classes."""
        return False

    def try_params(self, training: Training, params: Params) -> None:
        """Raise any exception if the library rejects `params`. A user's code is not fitted on generated rows."""
        if not self.is_built_in:
            return
        binary_only_names = [name for name in self.library_settings if self.is_binary_only(name, params)]
        if binary_only_names and training.output_count > 2:
            raise ValueError(
                f"{binary_only_names[0]} has no effect with {training.output_count} classes; use `balance` instead"
            )
        p = self.apply(self.fit(training, params), training.x[:20].copy())
        if self.calibrated and not ((p >= 0).all() and np.allclose(p.sum(1), 1, atol=1e-3)):
            raise ValueError("the model does not return class probabilities")
