"""Principal components."""

import numpy as np
from pydantic import Field, field_validator

from bcbench.core.arrays import Array, Arrays
from bcbench.core.extractor import Features
from bcbench.core.training import Training
from bcbench.extractors.derived import Derived


class Pca(Derived):
    """The principal components of other extractors' features, fitted on the training rows."""

    libraries = ("sklearn",)

    components: int | float = Field(
        0.95, gt=0, description="The maximum number of components; or, if below 1, the proportion of variance to keep."
    )
    scale: bool = Field(True, description="Standardise the features first, so that their units do not matter.")

    @field_validator("components")
    @classmethod
    def _validate_components(cls, components: float) -> float:
        if isinstance(components, float) and components >= 1:
            raise ValueError(f"expected an integer number of components, or a proportion below 1, not {components}.")
        return components

    @property
    def implementation(self) -> str:
        return "sklearn.decomposition.PCA"

    def fit(self, training: Training) -> Arrays:
        from sklearn.decomposition import PCA
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler(with_std=self.scale)
        x = scaler.fit_transform(training.x)
        axes = np.zeros((1, x.shape[1]))
        if x.any():  # constant features have no components
            components = self.components if self.components < 1 else min(self.components, len(x) - 1, x.shape[1])
            axes = PCA(components, copy=False, random_state=training.seed % 2**32).fit(x).components_
        if self.scale:
            axes = axes / scaler.scale_
        return {"mean": scaler.mean_, "axes": axes}

    def apply(self, state: Arrays, x: Array) -> Features:
        return Features((x - state["mean"]) @ state["axes"].T)

    def estimate_feature_count(self, input_count: int) -> int:
        return input_count if self.components < 1 else min(input_count, int(self.components))
