"""Feature selection."""

import warnings
from typing import Any, Literal

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays
from bcbench.core.extractor import Features, LearningScope
from bcbench.core.training import Training
from bcbench.extractors.derived import Derived


class Select(Derived):
    """The `k` features of other extractors with the strongest univariate association with the label.

    The selection uses the labels, so it is refitted in every inner fold, and the inner scores come from held-out rows.
    """

    libraries = ("sklearn",)

    k: int = Field(20, ge=1, description="The maximum number of features to keep.")
    score: Literal["f", "mutual_info"] = Field(
        "f",
        description="ANOVA's F, or mutual information, which is slower but detects more than a difference in means.",
    )

    @property
    def learns(self) -> LearningScope:
        return "labels"

    @property
    def implementation(self) -> str:
        return f"sklearn.feature_selection.{self.score}_classif"

    def fit(self, training: Training) -> Arrays:
        from sklearn.feature_selection import f_classif, mutual_info_classif

        x = training.x
        if self.score == "mutual_info":
            scores = mutual_info_classif(x, training.y, random_state=training.seed % 2**32)
        else:
            with warnings.catch_warnings(action="ignore"):  # it warns of constant features, which rank last below
                # F is computed from raw sums of squares, so centre x, or a large mean cancels a small variance.
                scores = f_classif(x - x.mean(0, dtype=float), training.y)[0]
        # Take the absolute value, since rounding can make the within-class variance of a perfect feature negative.
        scores = np.where(np.isnan(scores) | (np.ptp(x, axis=0) == 0), -1, np.abs(scores))
        return {"kept": np.sort(np.argsort(-scores, kind="stable")[: self.k])}

    def apply(self, state: Arrays, x: Array) -> Features:
        return Features(x[:, state["kept"]])

    def get_fit_metadata(self, state: Arrays) -> dict[str, Any]:
        return {"kept": state["kept"].tolist()}

    def estimate_feature_count(self, input_count: int) -> int:
        return min(input_count, self.k)
