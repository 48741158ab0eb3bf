"""A backbone's settings, and the values derived from them. This module does not import torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from bcbench.core.errors import SettingError
from bcbench.core.extractor import Extractor
from bcbench.core.settings import Name, OneOrMany, SpecPath
from bcbench.extractors.backbone.catalogue import MODEL_ALIASES, hash_weights
from bcbench.extractors.backbone.finetune_settings import Finetune
from bcbench.extractors.backbone.hardware import detect_device, detect_precision
from bcbench.extractors.backbone.hub import LOCAL_DIRECTORY_PREFIX, HubRevision, resolve_revision

SideLength = Annotated[int, Field(ge=16, le=4096)]
PositiveInt = Annotated[int, Field(ge=1)]
PositiveFloat = Annotated[float, Field(gt=0)]

# These arguments of `timm.create_model` would skip, or only partly load, the pretrained weights.
_WEIGHT_LOADING_OPTIONS = ("checkpoint_path", "features_only", "in_chans", "weights")
_FROZEN_ONLY_SETTINGS = ("stages", "pool", "scales", "flips")


class BackboneSettings(Extractor):
    """The base class of `Backbone`. It holds the settings that the modules which build and run a network need."""

    model_config = ConfigDict(serialize_by_alias=True)

    model: Name = Field(
        "",
        description="A timm name (`resnet50.a1_in1k`), `hf-hub:OWNER/NAME`, `torchvision:NAME`, or one of "
        f"{', '.join(MODEL_ALIASES)}.",
    )
    weights: SpecPath | None = Field(
        None, description="A weights file for `model`; or, without `model`, a directory copied from a model hub."
    )
    options: dict[str, Any] = Field({}, description="Further arguments for the model's constructor.")
    size: SideLength | tuple[SideLength, SideLength] | None = Field(
        None, description="The input size in pixels: a side length, or [width, height]. Defaults to the model's."
    )
    mean: tuple[float, float, float] | None = Field(
        None, description="The channel means that normalise the input. Defaults to the model's."
    )
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(
        None, description="The channel standard deviations that normalise the input. Defaults to the model's."
    )

    stages: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1)] | Literal["all"] = Field(
        1, description="The stages (a transformer's blocks) to pool: the last N, a list numbered from 1, or `all`."
    )
    pool: OneOrMany[Literal["own", "mean", "std", "max"]] = Field(
        ["own"],
        min_length=1,
        description="Statistics of each channel over the image. `own` is the class token if the model has one, and "
        "otherwise the mean.",
    )
    scales: OneOrMany[Annotated[int, Field(ge=1, le=16)]] = Field(
        [1],
        min_length=1,
        description="For each N, split the image into N x N tiles and average their features. Scales are concatenated.",
    )
    flips: bool = Field(False, description="Average the features of the image and its three flips.")
    gradcam: bool = Field(
        False,
        description="Draw Grad-CAM maps of a linear probe on these features. Fine-tuned networks always have maps.",
    )

    finetune: Finetune | None = Field(None, description="Train the network inside each fold. `{}` uses the defaults.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="`auto` is bfloat16 if the hardware supports it, and otherwise float32."
    )
    wanted_device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto", alias="device", description="`auto` is CUDA or MPS if available, and otherwise the CPU."
    )

    # Private, so that no spec can request random weights.
    _is_demo: bool = PrivateAttr(False)
    _revision_cache: list[HubRevision | None] = PrivateAttr(default_factory=list)
    """Empty until `revision` is first read. It is pickled with the component, so workers use the same commit."""

    @model_validator(mode="before")
    @classmethod
    def _expand_model_alias(cls, raw_settings: Any) -> Any:
        """Replace an alias by its model name, and add those of its settings that the user did not set."""
        if not isinstance(raw_settings, dict):
            return raw_settings
        raw_keys = {str(key).strip().lower(): key for key in raw_settings}
        model_key = raw_keys.get("model")
        alias_settings = MODEL_ALIASES.get(str(raw_settings.get(model_key)).strip().lower())
        if alias_settings is None:
            return raw_settings
        defaults = {key: value for key, value in alias_settings.items() if key not in raw_keys}
        return defaults | raw_settings | {model_key: alias_settings["model"]}

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, raw_value: object) -> object:
        """Accept "WIDTHxHEIGHT"."""
        if isinstance(raw_value, str) and "x" in raw_value.lower():
            return raw_value.lower().split("x")
        return raw_value

    @field_validator("finetune", mode="before")
    @classmethod
    def _parse_finetune_flag(cls, raw_value: object) -> object:
        """Accept `true` for the default settings, and `false` for a frozen network."""
        if raw_value is True:
            return {}
        if raw_value is False:
            return None
        return raw_value

    @model_validator(mode="after")
    def _reject_conflicting_settings(self) -> Self:
        if self.model.lower().startswith(LOCAL_DIRECTORY_PREFIX):
            raise SettingError(
                f'"{self.model}" names a directory. Set `weights` to the directory, and remove `model`.', "model"
            )
        if not self.model and (self.weights is None or self.weights.is_file()):
            raise SettingError("a backbone needs a `model`, such as resnet50.a1_in1k.")
        if self.model and self.weights and self.weights.is_dir():
            raise SettingError(
                f"{self.weights} is a directory, whose config.json determines the model. Remove `model`, or set "
                "`weights` to a file.",
                "weights",
            )
        for name in _FROZEN_ONLY_SETTINGS:
            if self.finetune and getattr(self, name) != type(self).model_fields[name].default:
                raise SettingError("this setting is for a frozen backbone. Remove it, or remove `finetune`.", name)
        if self.gradcam and (self.flips or self.scales != [1]):
            raise SettingError(
                "Grad-CAM needs the features of one view of the image. Remove `flips` and `scales`.", "gradcam"
            )
        return self

    def validate_settings(self) -> None:
        for name, value in self.options.items():
            if name == "in_chans" and value == 3:  # the default, which loads every weight
                continue
            if name in _WEIGHT_LOADING_OPTIONS or name.startswith("pretrained"):
                raise SettingError("bcbench loads every pretrained weight itself. Remove this option.", "options", name)
        if self.finetune:
            self.finetune.reject_unused_settings()

    @property
    def is_demo(self) -> bool:
        """Whether a tiny network with random weights replaces `model`."""
        return self._is_demo

    @property
    def display_name(self) -> str:
        """The backbone's name in error messages."""
        return self.model or str(self.weights)

    @property
    def revision(self) -> HubRevision | None:
        """The hub commit of the model's files, or None if no file comes from the hub."""
        if not self._revision_cache:
            revision = None if self.is_demo else resolve_revision(self.model, self.weights is not None)
            self._revision_cache = [revision]
        return self._revision_cache[0]

    @property
    def input_size(self) -> tuple[int, int] | None:
        """`size` as (width, height), or None for the model's default."""
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def constructor_options(self) -> dict[str, Any]:
        """`options` without `num_classes`.

        The classifier is never used, and timm accepts any missing weight once `num_classes` differs from the model's.
        """
        return {name: value for name, value in self.options.items() if name != "num_classes"}

    @property
    def device(self) -> str:
        return detect_device() if self.wanted_device == "auto" else self.wanted_device

    @property
    def resolved_precision(self) -> str:
        """`precision`, with "auto" resolved for `device`."""
        return detect_precision(self.device) if self.precision == "auto" else self.precision

    def get_cache_key_fields(self) -> dict[str, Any]:
        return super().get_cache_key_fields() | {
            "weights": hash_weights(self.weights) if self.weights else None,
            "revision": self.revision.commit if self.revision else None,
            "size": list(self.input_size) if self.input_size else None,
            "precision": self.resolved_precision,
            "device": self.device,
            "demo": self.is_demo,
            "gradcam": None,  # it changes no feature
        }
