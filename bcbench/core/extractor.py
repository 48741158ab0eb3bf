"""The base class of feature extractors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from bcbench.core.arrays import Array, Arrays, Image
from bcbench.core.component import Component
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.core.training import Training

LearningScope = Literal["nothing", "rows", "labels"]


@dataclass(frozen=True)
class Features:
    """The output of a fitted extractor for some rows.

    Attributes:
        values: Finite numbers of shape (row_count, feature_count).
        head: A trained network's own predictions, of shape (row_count, output_count), which the `head` model reports.
        saliency_maps: A coarse Grad-CAM map for each prediction of `head`, of shape (row_count, height, width).
    """

    values: Array
    head: Array | None = None
    saliency_maps: Array | None = None


class Extractor(Component):
    """Turns samples into features. `learns` determines how often the engine fits an extractor.

    | `learns` | Runs |
    | --- | --- |
    | `nothing` | `describe`, once per image; or `look_up_features`, if `reads` is `samples` |
    | `rows` | `fit` and `apply`, once per outer fold |
    | `labels` | `fit` and `apply`, once per outer fold and once per inner fold |

    The type of `x`, in `fit` and `apply`, depends on `reads`. It is a `Table`; the matrix of the extractors in
    `input_names`; or, for images, the output of `describe` (a matrix or a `Ragged`). If `describes_images` is false,
    it is the `Pixels` themselves.
    """

    reads: ClassVar[Literal["images", "table", "features", "samples"]]
    max_training_rows: ClassVar[int | None] = None
    """If `fit` gains nothing from more rows than this, the engine loads a random sample of that size."""
    typical_feature_count: ClassVar[int | None] = None
    """The number of features under the default settings, for the plan's estimate."""

    @property
    def learns(self) -> LearningScope:
        return "rows" if self.reads in ("table", "features") else "nothing"

    @property
    def describes_images(self) -> bool:
        return self.reads == "images"

    @property
    def requires_fit(self) -> bool:
        """False if the output of `describe` is already the feature vector."""
        return self.learns != "nothing" or not self.describes_images

    @property
    def has_head(self) -> bool:
        """Whether `apply` returns `Features.head` and `Features.saliency_maps`."""
        return False

    @property
    def is_network(self) -> bool:
        """Whether the extractor is a neural network on pixels, with saliency maps and batch-dependent rounding."""
        return False

    @property
    def reports_saliency(self) -> bool:
        """Whether a run's report should show the extractor's saliency maps."""
        return False

    @property
    def input_names(self) -> list[str]:
        """The names of the extractors whose features this one reads. Omit them from `get_cache_key_fields`."""
        return []

    @property
    def max_epochs(self) -> int:
        """The maximum number of passes that `fit` makes over the pixels."""
        return 0

    def estimate_seconds_per_image(self) -> float:
        """Return a rough time for one image or tile on one core."""
        return 0.002

    def estimate_feature_count(self, input_count: int) -> int:
        """Return the approximate number of features for `input_count` columns, which is 0 for images."""
        return self.typical_feature_count or input_count or 256

    def estimate_model_bytes(self) -> float:
        """Return the extractor's fixed memory cost, which does not depend on the number of rows."""
        return 0.0

    def get_descriptor_extractor(self) -> Extractor:
        """Return a copy that resets each setting that `describe` ignores, so that variants share cached descriptors."""
        return self

    def list_used_columns(self, dataset: Dataset) -> list[str]:
        """Return the names of the table columns that the extractor reads directly."""
        return list(dataset.columns) if self.reads == "table" else []

    def check_data(self, dataset: Dataset) -> None:
        """Raise `BcbenchError` if the settings do not suit `dataset`, as when a column is missing."""

    def check_saliency(self) -> None:
        """Raise `BcbenchError` or a validation error if `compute_saliency_map` cannot work with these settings."""
        raise BcbenchError(f"{self.implementation} has no saliency maps.")

    def describe(self, images: Iterable[Image]) -> Iterator[Array]:
        """Yield, for each RGB image in turn, one vector, or a matrix with any number of vectors as its rows."""
        raise NotImplementedError

    def look_up_features(self, dataset: Dataset) -> Array:
        """Return features of shape (sample_count, feature_count) by sample id. Their leakage cannot be checked."""
        raise NotImplementedError

    def fit(self, training: Training) -> Arrays:
        """Return the fitted state, as arrays by name. The store saves and loads them unchanged."""
        return {}

    def apply(self, state: Arrays, x: Any) -> Features:
        """Return the features of the rows `x`. A row's features may depend only on that row and on `state`."""
        raise NotImplementedError

    def compute_saliency_map(self, image: Image, direction: Array) -> Array:
        """Return how much each region of `image` adds to the score `features @ direction`, with a mean of zero."""
        raise NotImplementedError

    def get_fit_metadata(self, state: Arrays) -> dict[str, Any]:
        """Return metadata about the fit for the report, as JSON.

        The report plots `epochs`, a list of {epoch, loss, accuracy, val_loss, val_accuracy}.
        """
        return {}
