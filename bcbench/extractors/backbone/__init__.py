"""Features from a pretrained network, frozen or fine-tuned.

Planning a study must not import torch, so `Backbone` imports the modules that need it inside its methods. Those modules
depend on `BackboneSettings`, and never import this module.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from bcbench.core.arrays import Array, Arrays, Image, Pixels
from bcbench.core.errors import BcbenchError, SettingError
from bcbench.core.extractor import Features, LearningScope
from bcbench.core.training import Training
from bcbench.extractors.backbone.catalogue import DEMO_STAGE_COUNT, estimate_forward_seconds, hash_weights
from bcbench.extractors.backbone.finetune_settings import EPOCH_COLUMNS
from bcbench.extractors.backbone.hardware import detect_device, detect_precision
from bcbench.extractors.backbone.hub import find_cached_weights
from bcbench.extractors.backbone.settings import BackboneSettings

_DEMO_FINETUNE_LIMITS = {"epochs": 2, "features": 16, "layers": DEMO_STAGE_COUNT - 1}


class Backbone(BackboneSettings):
    """Features from a pretrained network. The whole image is resized and normalised as the model expects.

    The network is frozen unless `finetune` is set. In that case it is trained inside each fold, and the classifier
    `head` reports the network's predictions. Weights that cannot be loaded are an error.
    """

    reads: ClassVar = "images"
    libraries: ClassVar = ("torch", "torchvision", "timm")

    @property
    def implementation(self) -> str:
        if self.is_demo:
            return "a small network with random weights"
        if self.weights and not self.model:
            return f"the model {self.weights.name}"
        source = self.model if ":" in self.model or "/" in self.model else f"timm:{self.model}"
        if self.weights:
            return f"{source} with the weights {self.weights.name}"
        if self.revision:
            return f"{source.partition('@')[0]}@{self.revision.commit}"
        return source

    @property
    def learns(self) -> LearningScope:
        return "labels" if self.finetune else "nothing"

    @property
    def describes_images(self) -> bool:
        return self.finetune is None

    @property
    def has_head(self) -> bool:
        return self.finetune is not None

    @property
    def is_network(self) -> bool:
        return True

    @property
    def reports_saliency(self) -> bool:
        return self.has_head or self.gradcam

    @property
    def max_epochs(self) -> int:
        return self.finetune.epochs if self.finetune else 0

    def hash_external_files(self) -> dict[str, str]:
        digests = {}
        if self.weights:
            digests[self.weights.name] = " ".join(hash_weights(self.weights))
        if self.revision:
            digests[f"the hub model {self.revision.repository}"] = self.revision.commit
        return digests

    def estimate_seconds_per_image(self) -> float:
        precision = detect_precision("cpu") if self.precision == "auto" else self.precision
        model_name = "shufflenet" if self.is_demo else self.model
        forward_seconds = estimate_forward_seconds(model_name, self.input_size, precision)
        if self.finetune:
            # The planner multiplies this estimate by 2 per epoch. Training every layer doubles the cost again.
            return forward_seconds * (2 if self.finetune.layers == "all" else 1)
        tile_count = sum(scale * scale for scale in self.scales)
        return forward_seconds * tile_count * (4 if self.flips else 1)

    def estimate_feature_count(self, input_count: int) -> int:
        return 2048 * len(self.pool) * len(self.scales)

    def estimate_model_bytes(self) -> float:
        return 4e9 if self.has_head else 1.2e9

    def check_environment(self) -> None:
        if self.device != "cpu" and self.device != detect_device():
            raise BcbenchError(
                f"backbone {self.display_name}: `device` is {self.device}, but torch finds no {self.device} device on "
                "this machine. Remove `device`."
            )
        # Loading the network imports torch, which takes seconds, so skip the check where loading cannot fail.
        if self.is_demo or self._is_unmodified_cached_timm_model():
            return
        from bcbench.extractors.backbone.finetuned import check_finetuned_network
        from bcbench.extractors.backbone.frozen import check_frozen_network

        if self.finetune:
            check_finetuned_network(self)
        else:
            check_frozen_network(self)

    def _is_unmodified_cached_timm_model(self) -> bool:
        if self.revision is None or self.revision.repository != f"timm/{self.model}":
            return False
        if self.weights or self.options or self.size or self.finetune or self.gradcam or self.stages != 1:
            return False
        return find_cached_weights(self.revision) is not None

    def check_saliency(self) -> None:
        if not self.has_head:
            type(self).model_validate(self.model_dump() | {"gradcam": True})
            self.model_copy(update={"gradcam": True}).check_environment()

    def resolve_device(self, has_gpu: bool) -> Self:
        device: str = self.wanted_device
        if device == "auto":
            device = "cuda" if has_gpu else "cpu"
        if device != "cpu" and not has_gpu:
            raise SettingError(
                f"{device} was requested, but the cluster has no GPU workers. Add `gpu` to the cluster file, or remove "
                "`device`.",
                "device",
            )
        resolved = self._copy_to_device(device)
        return resolved.model_copy(update={"precision": resolved.resolved_precision})

    def copy_to_cpu(self) -> Self:
        return self._copy_to_device("cpu")

    def _copy_to_device(self, device: str) -> Self:
        return self.model_copy(update={"wanted_device": device})

    def make_demo_version(self) -> Self:
        """Return a tiny network with random weights, which are seeded by `model`."""
        settings = self.model_dump()
        settings |= {"model": self.model or "demo", "weights": None, "size": 32}
        settings |= {"device": "cpu", "precision": "float32"}
        if self.stages != "all":
            stage_count = len(self.stages) if isinstance(self.stages, list) else self.stages
            settings["stages"] = min(stage_count, DEMO_STAGE_COUNT)
        if self.finetune:
            finetune = settings["finetune"]
            for name, limit in _DEMO_FINETUNE_LIMITS.items():
                if finetune[name] != "all":
                    finetune[name] = min(finetune[name], limit)
        demo = self.model_validate(settings)
        demo._is_demo = True
        return demo

    def bundle_assets(self, directory: Path) -> Self:
        from bcbench.extractors.backbone.bundle import bundle_weights

        if self.is_demo:
            return self
        return self.model_copy(update=bundle_weights(self, directory))._copy_to_device("auto")

    def describe(self, images: Iterable[Image]) -> Iterator[Array]:
        from bcbench.extractors.backbone.frozen import extract_frozen_features

        return extract_frozen_features(self, images)

    def compute_saliency_map(self, image: Image, direction: Array) -> Array:
        from bcbench.extractors.backbone.frozen import get_frozen_network

        return get_frozen_network(self).compute_saliency_map(image, direction)

    def fit(self, training: Training) -> Arrays:
        from bcbench.extractors.backbone.training import train_network

        return train_network(self, training)

    def apply(self, state: Arrays, x: Pixels) -> Features:
        from bcbench.extractors.backbone.finetuned import FineTunedNetwork

        model = FineTunedNetwork(self, int(state["n_classes"].item()))
        model.set_weights(state["weights"])
        return model.extract_features(x)

    def get_fit_metadata(self, state: Arrays) -> dict[str, Any]:
        epochs = []
        for epoch_number, scores in enumerate(state["epochs"].tolist(), start=1):
            # Without a validation set, the validation scores are NaN, which JSON cannot represent.
            json_scores = [None if math.isnan(score) else score for score in scores]
            epochs.append({"epoch": epoch_number} | dict(zip(EPOCH_COLUMNS, json_scores, strict=True)))
        return {"epochs": epochs, "kept_epoch": int(state["kept"].item()) + 1}
