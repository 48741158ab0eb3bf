"""A pretrained network with a new head, split into its frozen and its trainable layers."""

import copy
import json
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn

from bcbench.core.arrays import Array, Image
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Features
from bcbench.extractors.backbone.device import move_to_device
from bcbench.extractors.backbone.finetune_settings import Finetune
from bcbench.extractors.backbone.graph import split_frozen_prefix
from bcbench.extractors.backbone.loading import load_network
from bcbench.extractors.backbone.network import Network, validate_input_size
from bcbench.extractors.backbone.settings import BackboneSettings

_pretrained_cache: dict[str, Network] = {}


class ClassificationHead(nn.Module):
    """Maps the last stage's feature map to pooled features, and those to logits."""

    def __init__(self, finetune: Finetune, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.conv_layers = nn.Sequential()
        self.dense_layers = nn.Sequential()
        last_layer_input_count = channel_count
        if finetune.head == "conv":
            conv = nn.Conv2d(channel_count, finetune.features, kernel_size=3, padding=1)
            hidden_layer = nn.Linear(finetune.features, finetune.hidden)
            for layer in (conv, hidden_layer):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            self.conv_layers.extend([conv, nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)])
            self.dense_layers.extend([nn.BatchNorm1d(finetune.features), hidden_layer, nn.Sigmoid()])
            last_layer_input_count = finetune.hidden
        self.dense_layers.extend([nn.Dropout(finetune.dropout), nn.Linear(last_layer_input_count, class_count)])
        if finetune.head == "linear":
            # With random weights, the first gradients that reach the pretrained layers would be noise.
            for parameter in self.dense_layers.parameters():
                nn.init.zeros_(parameter)

    def forward(self, feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return features of shape (batch_size, feature_count) and logits of shape (batch_size, class_count)."""
        features = self.conv_layers(feature_maps).mean((2, 3), dtype=torch.float32)
        with torch.autocast(feature_maps.device.type, enabled=False):
            return features, self.dense_layers(features)


class FineTunedNetwork:
    """A network whose input passes through `frozen_prefix`, then `trainable_body`, then `head`.

    Attributes:
        frozen_prefix: The leading layers, in which nothing is trained. None if the body cannot be split.
        trainable_body: The remaining pretrained layers, some of which may be frozen too.
        head: The new layers, which are initialised from `seed`.
        trainable_parameters: Those of the body, followed by those of the head.
    """

    def __init__(self, settings: BackboneSettings, class_count: int, seed: int = 0) -> None:
        assert settings.finetune
        self.device = settings.device
        self.uses_bfloat16 = settings.resolved_precision == "bfloat16"
        self.network = _copy_pretrained_network(settings)

        called_modules, channel_count = _record_forward_pass(settings, self.network)
        trainable_modules = _select_trainable_modules(settings, called_modules)
        body_parameters = [parameter for module in trainable_modules for parameter in module.parameters(recurse=False)]
        for parameter in body_parameters:
            parameter.requires_grad_(True)

        split_body = None if settings.finetune.layers == "all" else split_frozen_prefix(self.network.body)
        self.frozen_prefix: nn.Module | None
        self.frozen_prefix, self.trainable_body = split_body or (None, self.network.body)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.head = ClassificationHead(settings.finetune, channel_count, class_count)
        for module in (self.network.body, self.trainable_body, self.head, self.frozen_prefix):
            if module is not None:
                move_to_device(module, self.device)

        # Only these modules enter training mode. Frozen batch normalisations therefore keep their pretrained
        # statistics, and the pretrained layers use no dropout.
        batch_norms = [module for module in trainable_modules if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        self._training_mode_modules = nn.ModuleList([*batch_norms, self.head]).eval()

        # Exported models store these tensors as one vector without names, so their order must not change.
        self.trainable_parameters = list(dict.fromkeys([*body_parameters, *self.head.parameters()]))
        running_statistics = [buffer for buffer in self._training_mode_modules.buffers() if buffer.is_floating_point()]
        self._learned_tensors = [*self.trainable_parameters, *running_statistics]

    def set_training_mode(self, is_training: bool) -> None:
        self._training_mode_modules.train(is_training)

    def get_weights(self) -> Array:
        """Return every parameter and statistic that training changes, as one vector."""
        return torch.cat([tensor.detach().flatten() for tensor in self._learned_tensors]).cpu().numpy()

    @torch.no_grad()
    def set_weights(self, weights: Array) -> None:
        """Load a vector that `get_weights` returned."""
        segments = torch.tensor(weights).split([tensor.numel() for tensor in self._learned_tensors])
        for tensor, segment in zip(self._learned_tensors, segments, strict=True):
            tensor.copy_(segment.view(tensor.shape))

    def iter_resized_batches(self, images: Iterable[Image]) -> Iterator[Tensor]:
        """Yield `images` in order, as uint8 batches of shape (batch_size, height, width, 3)."""
        batch_size = self.network.get_inference_batch_size(self.device)
        for batch in batched(map(self.network.resize_image, images), batch_size, strict=False):
            yield torch.stack(batch)

    def run_frozen_prefix(self, batch: Tensor) -> Tensor:
        """Map a batch of resized images to the input of `compute_logits`. Training does not change the result."""
        x = self.network.normalise_batch(batch.to(self.device))
        if self.frozen_prefix is None:
            return x
        with torch.no_grad(), self._make_autocast_context():
            return self.frozen_prefix(x)

    def compute_logits(self, x: Tensor) -> Tensor:
        """Return logits of shape (batch_size, class_count), from the output of `run_frozen_prefix`."""
        with self._make_autocast_context():
            feature_maps = self.network.to_feature_map(self.trainable_body(x.to(self.device)))
            _, logits = self.head(feature_maps)
        return logits

    def extract_features(self, images: Iterable[Image]) -> Features:
        """Return each image's features, its class probabilities, and the Grad-CAM map of its predicted class."""
        batch_results = map(self._predict_batch, self.iter_resized_batches(images))
        features, probabilities, saliency_maps = zip(*batch_results, strict=True)
        return Features(np.concatenate(features), np.concatenate(probabilities), np.concatenate(saliency_maps))

    def _predict_batch(self, batch: Tensor) -> tuple[Array, ...]:
        with torch.no_grad(), self._make_autocast_context():
            feature_maps = self.network.to_feature_map(self.trainable_body(self.run_frozen_prefix(batch))).float()
        with torch.enable_grad(), self._make_autocast_context():
            features, logits = self.head(feature_maps.requires_grad_())
            # Softmax ignores an offset that is common to all logits, so the map explains the centred logit.
            centred_top_logits = logits.amax(1) - logits.mean(1)
            (gradient,) = torch.autograd.grad(centred_top_logits.sum(), feature_maps)
        # Grad-CAM: Selvaraju et al. 2017.
        saliency_maps = (gradient.mean((2, 3), keepdim=True) * feature_maps).sum(1).relu()
        return tuple(tensor.detach().cpu().numpy() for tensor in (features, logits.softmax(1), saliency_maps))

    def _make_autocast_context(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.uses_bfloat16)


def check_finetuned_network(settings: BackboneSettings) -> None:
    """Raise `BcbenchError` unless the network loads, and runs with `settings`."""
    model = FineTunedNetwork(settings, class_count=2)
    validate_input_size(settings, model.network, lambda batch: model.compute_logits(model.run_frozen_prefix(batch)))


def _copy_pretrained_network(settings: BackboneSettings) -> Network:
    """Return a deep copy. Only the latest network is cached, since consecutive folds usually train the same one."""
    key = json.dumps(settings.get_cache_key_fields() | {"finetune": None}, sort_keys=True)
    if key not in _pretrained_cache:
        _pretrained_cache.clear()
        _pretrained_cache[key] = load_network(settings)
    return copy.deepcopy(_pretrained_cache[key])


def _record_forward_pass(settings: BackboneSettings, network: Network) -> tuple[list[nn.Module], int]:
    """Return the body and its modules in the order of their first calls, and the channel count of its output."""
    called_modules: list[nn.Module] = []
    hooks = [
        module.register_forward_pre_hook(lambda called_module, _: called_modules.append(called_module))
        for module in network.body.modules()
    ]
    output = validate_input_size(settings, network, lambda batch: network.body(network.normalise_batch(batch[:1])))
    for hook in hooks:
        hook.remove()
    return list(dict.fromkeys(called_modules)), network.to_feature_map(output).shape[1]


def _select_trainable_modules(settings: BackboneSettings, called_modules: list[nn.Module]) -> list[nn.Module]:
    """Return the last `finetune.layers` convolutional or dense layers, and all modules after the first of those."""
    assert settings.finetune
    layer_count = settings.finetune.layers
    if layer_count == "all":
        body, *called_descendants = called_modules
        used_modules = {descendant for module in called_descendants for descendant in module.modules()}
        # A container may hold parameters without being called. A leaf that never runs is in the pretrained classifier.
        return [module for module in body.modules() if module in used_modules or list(module.children())]
    if layer_count == 0:
        return []
    layer_indices = [index for index, module in enumerate(called_modules) if isinstance(module, nn.Conv2d | nn.Linear)]
    if layer_count > len(layer_indices):
        raise BcbenchError(
            f"backbone {settings.display_name}: `finetune.layers` is too large: the network has {len(layer_indices)} "
            f"convolutional or dense layers, not {layer_count}. Use `layers: all`."
        )
    return called_modules[layer_indices[-layer_count] :]
