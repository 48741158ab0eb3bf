"""A learned aggregation: a two-class gate weights the parts' votes, and a small network classifies them."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr

from bcbench.classifiers.margins import compute_softmax
from bcbench.core.arrays import Array, Ragged
from bcbench.core.errors import BcbenchError
from bcbench.core.learner import State
from bcbench.core.settings import Name, OneOrMany
from bcbench.core.space import Params
from bcbench.core.training import Training
from bcbench.ensembles.aggregate import Aggregation, count_votes, find_class_index, normalise_rows
from bcbench.portable.conversion import convert_estimator


class TwoStage(Aggregation):
    """The image model of "A Multi-Stage Approach to Breast Cancer Classification Using Histopathology Images".

    The input is the number of parts that predict each class. `gate` divides the classes into two sides. From the total
    count of each side, a logistic unit estimates P, the probability that the class is in `gate`. The counts of those
    classes are multiplied by P and the others by 1 - P, and a network with one sigmoid layer converts them to
    probabilities. Both stages are fitted on out-of-fold predictions.
    """

    libraries: ClassVar[tuple[str, ...]] = ("sklearn", "scipy")

    gate: OneOrMany[Name] | None = Field(
        None,
        min_length=1,
        description="The classes on one side, such as `[insitu, invasive]`. By default, the classes are split where "
        "the training parts are least confused. A dataset with two classes has only one split, and ignores this.",
    )
    counts: Literal["softmax", "shares"] = Field(
        "softmax",
        description="How each stage scales its counts. The paper's `softmax` is dominated by the largest count. "
        "`shares` uses proportions, and can learn that a minority of parts determines the class.",
    )
    hidden: int | None = Field(
        None, ge=1, le=1024, description="The number of sigmoid units. Default: one per class, and at least 4."
    )
    l2: float = Field(0.03, gt=0, allow_inf_nan=False, description="The weight penalty of both stages.")
    _gate_indices: list[int] | None = PrivateAttr(None)

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        bound = self.model_copy()
        bound._gate_indices = None
        if self.gate and len(classes) > 2:
            bound._gate_indices = sorted({find_class_index(name, classes, "gate") for name in self.gate})
            if len(bound._gate_indices) == len(classes):
                raise BcbenchError("`gate` names every class. Name only the classes on one of its sides.")
        return bound

    def get_cache_key_fields(self) -> dict[str, Any]:
        return super().get_cache_key_fields() | {"gate": self._gate_indices}

    def fit(self, training: Training, params: Params) -> State:
        from sklearn.linear_model import LogisticRegression
        from sklearn.neural_network import MLPClassifier

        vote_counts = count_votes(training.x)
        y = training.y
        class_count = training.output_count
        if self._gate_indices:
            is_gate_class = np.isin(np.arange(class_count), self._gate_indices)
        else:
            is_gate_class = _split_least_confused_classes(normalise_rows(vote_counts), y)
        gate = LogisticRegression(alpha=self.l2, max_iter=500)
        network = MLPClassifier(
            (self.hidden or max(class_count, 4),),
            activation="logistic",
            solver="lbfgs",
            alpha=self.l2,
            max_iter=500,
            random_state=training.seed % 2**32,
        )
        gate_input = self._build_gate_input(vote_counts, is_gate_class)
        state = {"side": is_gate_class, "gate": _fit_stage(gate, gate_input, is_gate_class[y].astype(int))}
        network_input = self._build_network_input(state, vote_counts)
        return state | {"network": _fit_stage(network, network_input, y), "present": np.unique(y)}

    def apply(self, state: State, x: Ragged) -> Array:
        network_input = self._build_network_input(state, count_votes(x))
        return _predict_stage(state["network"], network_input, len(state["side"]), state["present"])

    def convert_state(self, state: State) -> State:
        return state | {name: convert_estimator(state[name]) for name in ("gate", "network")}

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        return {"gate": np.flatnonzero(state["side"]).tolist()}

    def _build_gate_input(self, vote_counts: Array, is_gate_class: Array) -> Array:
        side_counts = np.column_stack([vote_counts[:, ~is_gate_class].sum(1), vote_counts[:, is_gate_class].sum(1)])
        return self._scale_counts(side_counts, vote_counts)

    def _build_network_input(self, state: State, vote_counts: Array) -> Array:
        is_gate_class = state["side"]
        gate_input = self._build_gate_input(vote_counts, is_gate_class)
        side_probabilities = _predict_stage(state["gate"], gate_input, 2, np.arange(2))
        return self._scale_counts(vote_counts * side_probabilities[:, is_gate_class.astype(int)], vote_counts)

    def _scale_counts(self, values: Array, vote_counts: Array) -> Array:
        if self.counts == "shares":
            return values / vote_counts.sum(1, keepdims=True)
        return compute_softmax(values)


def _split_least_confused_classes(vote_proportions: Array, y: Array) -> Array:
    """Bisect the graph of class confusions by its Fiedler vector. Return a mask of the side with the last class."""
    class_count = vote_proportions.shape[1]
    confusion = np.array(
        [vote_proportions[y == label].sum(0) / max((y == label).sum(), 1) for label in range(class_count)]
    )
    affinities = confusion + confusion.T + 1e-6  # the constant keeps the graph connected
    _, eigenvectors = np.linalg.eigh(np.diag(affinities.sum(1)) - affinities)
    is_positive = eigenvectors[:, 1] > 0
    return is_positive == is_positive[-1]


def _fit_stage(estimator: Any, x: Array, y: Array) -> Any:
    """Return the fitted estimator, or the class index if `y` has only one class."""
    if (y == y[0]).all():
        return int(y[0])
    return estimator.fit(x, y)


def _predict_stage(stage: Any, x: Array, class_count: int, present_classes: Array) -> Array:
    """Return probabilities of shape (row_count, class_count) from a result of `_fit_stage`."""
    p = np.zeros((len(x), class_count))
    if isinstance(stage, int):
        p[:, stage] = 1
    else:
        p[:, present_classes] = stage.predict_proba(x)
    return p
