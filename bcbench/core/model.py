"""The settings that all models in a spec have, whether they are classifiers or ensembles."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from bcbench.core.learner import Learner
from bcbench.core.settings import Settings


class OperatingPoint(Settings):
    sensitivity: float | None = Field(None, gt=0, le=1)
    specificity: float | None = Field(None, gt=0, le=1)

    @model_validator(mode="after")
    def _validate_single_target(self) -> Self:
        if (self.sensitivity is None) == (self.specificity is None):
            raise ValueError("give either sensitivity or specificity, such as {sensitivity: 0.95}.")
        return self


class SpecModel(Learner):
    """A learner that a spec names. The engine applies these settings, so they are not in the learner's cache key."""

    engine_settings: ClassVar[set[str]] = {"timeout", "context", "calibration", "threshold"}

    is_baseline: ClassVar[bool] = False
    """Whether the model ignores the features. A baseline is not a default member of ensembles."""

    timeout: float | None = Field(None, gt=0, description="Seconds allowed per outer fold, tuning included.")
    context: bool = Field(False, description="Smooth each patch's score with its neighbours' on the slide.")
    calibration: Literal["sigmoid", "isotonic"] | None = Field(
        None, description="Recalibrate the probabilities on the inner predictions."
    )
    threshold: Literal["balanced"] | OperatingPoint | None = Field(
        None, description="`balanced`, `{sensitivity: S}` or `{specificity: S}`, chosen on the inner predictions."
    )

    def get_cache_key_fields(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=self.engine_settings)
