"""The settings in a backbone's `finetune` block."""

import math
from typing import Annotated, Literal

from pydantic import Field

from bcbench.core.errors import SettingError
from bcbench.core.settings import Settings

EPOCH_COLUMNS = ("loss", "accuracy", "val_loss", "val_accuracy")
"""The scores that are recorded for each epoch. `monitor` selects one of the last two."""

UnitInterval = Annotated[float, Field(ge=0, lt=1)]


class FinetuneAugmentation(Settings):
    """Random transformations of each training image, sampled again in every epoch."""

    flips: bool = Field(False, description="Flip horizontally and vertically, each with probability 0.5.")
    rotation: float = Field(0, ge=0, le=180, description="Rotate by up to this many degrees in either direction.")
    crop: float = Field(1, gt=0, le=1, description="Crop to at least this proportion of the area, and resize.")
    brightness: float = Field(0, ge=0, le=1, description="Scale the brightness by a factor of 1 +/- up to this value.")
    contrast: float = Field(0, ge=0, le=1, description="Scale the contrast by a factor of 1 +/- up to this value.")
    saturation: float = Field(0, ge=0, le=1, description="Scale the saturation by a factor of 1 +/- up to this value.")
    hue: float = Field(0, ge=0, le=0.5, description="Shift the hue by up to this proportion of the colour circle.")


class Finetune(Settings):
    """How a backbone is fine-tuned on a fold's training rows."""

    layers: Annotated[int, Field(ge=0)] | Literal["all"] = Field(
        "all", description="How many of the last convolutional or dense layers are trained. 0 trains only the head."
    )
    head: Literal["linear", "conv"] = Field(
        "linear",
        description="`linear`: average pooling, then one dense layer. `conv`: a 3x3 convolution, max pooling, average "
        "pooling, batch normalisation and a hidden sigmoid layer. The features are the average pooling's output.",
    )
    features: int = Field(512, ge=1, le=8192, description="The `conv` head's number of channels, and so of features.")
    hidden: int = Field(64, ge=1, le=8192, description="The width of the `conv` head's hidden layer.")
    dropout: UnitInterval = Field(0, description="The dropout probability before the last dense layer.")

    optimizer: Literal["adamw", "adam", "sgd"] = Field("adamw", description="The torch optimiser.")
    learning_rate: float | None = Field(
        None, gt=0, description="The initial learning rate. Defaults to 0.0003, and to 0.003 for the head."
    )
    head_learning_rate: float | None = Field(
        None, gt=0, description="The head's initial learning rate, if it differs from `learning_rate`."
    )
    momentum: UnitInterval = Field(0.9, description="The momentum of `sgd`.")
    betas: tuple[UnitInterval, UnitInterval] = Field(
        (0.9, 0.999), description="The decay rates of the moment estimates of `adam` and `adamw`."
    )
    weight_decay: float = Field(1e-4, ge=0, description="An L2 penalty; decoupled from the gradient in `adamw`.")
    schedule: Literal["cosine", "constant", "step", "decay"] = Field(
        "cosine",
        description="`step` multiplies the learning rate by `drop_factor` every `drop_every` epochs. "
        "`decay` divides it by 1 + learning_rate / epochs after each epoch.",
    )
    drop_factor: float = Field(0.1, gt=0, le=1, description="The `step` schedule multiplies the learning rate by this.")
    drop_every: int = Field(10, ge=1, description="The number of epochs between drops of the `step` schedule.")
    epochs: int = Field(20, ge=1, le=10_000, description="The maximum number of passes over the training rows.")
    batch_size: int = Field(32, ge=2, description="Rows per batch. The remainder is distributed among the batches.")
    augment: FinetuneAugmentation = Field(
        FinetuneAugmentation(), description="Random transformations of the training images."
    )

    validation: float = Field(
        0.15, ge=0, le=0.5, description="The proportion of training groups held out for validation."
    )
    patience: Annotated[int, Field(ge=1)] | Literal["none"] | None = Field(
        5,
        description="Stop after this many epochs without improvement on the validation set, and keep the best epoch. "
        "`none` runs every epoch and keeps the last.",
    )
    monitor: Literal["loss", "accuracy"] = Field(
        "loss", description="The validation score that early stopping monitors."
    )
    min_delta: float = Field(0, ge=0, description="The smallest change that counts as an improvement.")

    def reject_unused_settings(self) -> None:
        """Raise `SettingError` for a setting that differs from its default, but has no effect given the others."""
        stops_early = self.validation > 0 and isinstance(self.patience, int)
        requirements = [
            (("features", "hidden"), self.head == "conv", "`head: conv`"),
            (("momentum",), self.optimizer == "sgd", "`optimizer: sgd`"),
            (("betas",), self.optimizer != "sgd", "`optimizer: adam` or `adamw`"),
            (("drop_factor", "drop_every"), self.schedule == "step", "`schedule: step`"),
            (("monitor", "min_delta"), stops_early, "a `patience` and a `validation` above 0"),
            (("patience",), self.validation > 0 or not isinstance(self.patience, int), "a `validation` above 0"),
        ]
        for names, is_used, requirement in requirements:
            for name in names:
                if not is_used and getattr(self, name) != type(self).model_fields[name].default:
                    raise SettingError(f"this takes effect only with {requirement}. Remove it.", "finetune", name)

    def compute_learning_rates(self, epoch: int) -> tuple[float, float]:
        """Return the learning rates of the pretrained layers and of the head. `epoch` counts from 0."""
        initial_rate = self.learning_rate or 3e-4
        initial_head_rate = self.head_learning_rate or self.learning_rate or 10 * initial_rate
        factor_by_schedule = {
            "constant": 1,
            "cosine": (1 + math.cos(math.pi * epoch / self.epochs)) / 2,
            "step": self.drop_factor ** (epoch // self.drop_every),
            "decay": (1 + initial_rate / self.epochs) ** -epoch,
        }
        factor = factor_by_schedule[self.schedule]
        return initial_rate * factor, initial_head_rate * factor
