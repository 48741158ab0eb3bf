"""The base class of everything that predicts: models of features, ensembles and aggregations."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from bcbench.core.arrays import Array
from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.extractor import Extractor
from bcbench.core.space import Params, SearchSpace
from bcbench.core.training import Training
from bcbench.portable.archive import UntrustedTypesError, dump_state, load_state

State = dict[str, Any]


@dataclass(frozen=True)
class Resources:
    """A rough cost of one fit with its predictions. No result depends on it.

    Attributes:
        seconds: The time on one core.
        input_copy_count: The number of copies of the input that the fit keeps in memory.
        extra_bytes: Any further memory, such as a kernel matrix.
        warning: Why the fit is unlikely to finish on any machine.
    """

    seconds: float
    input_copy_count: int = 1
    extra_bytes: float = 0.0
    warning: str = ""


class Learner(Component):
    """Fits on training rows and predicts. The engine tunes, fits and cross-fits every learner in the same way.

    | Family | `x` |
    | --- | --- |
    | classifier | Features, of shape (row_count, feature_count) |
    | ensemble | The members' predictions, of shape (row_count, member_count, output_count) |
    | aggregation | A `Ragged` that holds, for each image or patient, the predictions for its parts |

    In `fit`, the predictions of other learners are out-of-fold.
    """

    supported_tasks: ClassVar[tuple[str, ...]] = ("classification",)
    feature_array: ClassVar[Literal["values", "head"]] = "values"
    """The attribute of `Features` that the learner reads, if its input is features."""
    fit_cost: ClassVar[tuple[float, float]] = (1e-5, 0.5)
    """(a, b), where one fit takes about `a * row_count * feature_count ** b` seconds.

    The built-in values were fitted to CPU times for 3,000 random rows of 16 and of 256 features.
    """

    @property
    def learns(self) -> bool:
        """False for a fixed rule. `fit` then receives no rows, so the rule's members need no inner fits."""
        return True

    @property
    def calibrated(self) -> bool:
        """False if `apply` returns margins, which the engine converts to probabilities on the inner predictions."""
        return True

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        """Return a copy for a dataset with these classes. Raise `BcbenchError` if its settings do not suit them."""
        return self

    def accepts_extractors(self, extractors: Sequence[Extractor]) -> bool:
        """Return whether the learner can be fitted on the features of `extractors`."""
        return True

    def get_search_space(self, feature_count: int) -> SearchSpace:
        """Return the range or the choices of each parameter to tune."""
        return {}

    def get_default_params(self, feature_count: int) -> Params:
        """Return the parameters of an untuned fit, which are also those of the first trial."""
        return {}

    def get_subsample_params(self) -> Params:
        """Return cheaper parameters for the trials on a `tuning.max_rows` sample. The final fit does not use them."""
        return {}

    def estimate_resources(self, row_count: float, feature_count: int) -> Resources:
        coefficient, exponent = self.fit_cost
        return Resources(coefficient * row_count * feature_count**exponent)

    @abstractmethod
    def fit(self, training: Training, params: Params) -> State:
        """Return the fitted state. `params` has a value for each key of `get_default_params`."""

    @abstractmethod
    def apply(self, state: State, x: Any) -> Array:
        """Return predictions of shape (row_count, output_count), including classes absent from the training rows."""

    def predict_labels(self, state: State, p: Array) -> Array:
        """Return the predicted class index for each row of the predictions `p`."""
        return p.argmax(1)

    def get_used_members(self, state: State, member_count: int) -> list[int]:
        """Return the indices of the members that `apply` needs. An exported model omits the others."""
        return list(range(member_count))

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        """Return metadata about the fit for the report, as JSON."""
        return {}

    def get_fitted_params(self, state: State) -> Params | None:
        """Return the parameters that the fit used, if they differ from those that `fit` received."""
        return None

    def compute_platt_weights(self, y: Array, params: Params) -> Array | None:
        """Return the row weights for Platt scaling, which would otherwise undo the learner's class weights."""
        return None

    def convert_state(self, state: State) -> State:
        """Return an equivalent state in which a `Predictor` replaces each estimator of a library."""
        return state

    def save_state(self, state: State) -> bytes:
        return dump_state(self.convert_state(state))

    def load_state(self, content: bytes, trusted_modules: Collection[str] = ()) -> State:
        """Return the state that `save_state` wrote. Loading may instantiate classes from `trusted_modules`."""
        try:
            return load_state(content, trusted_modules)
        except UntrustedTypesError as error:
            raise make_untrusted_types_error(error) from None


def make_untrusted_types_error(error: UntrustedTypesError) -> BcbenchError:
    module_name = error.type_names[0].partition(".")[0]
    return BcbenchError(
        f"loading would build {format_truncated_list(error.type_names)}, from outside bcbench. "
        f"If you trust that code, add --plugin {module_name}"
    )
