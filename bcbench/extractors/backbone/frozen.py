"""Extracts features with a frozen network."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bcbench.core.arrays import Array, Image
from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone.device import move_to_device
from bcbench.extractors.backbone.graph import fold_batch_norms
from bcbench.extractors.backbone.loading import load_network
from bcbench.extractors.backbone.network import StageOutputs, validate_input_size
from bcbench.extractors.backbone.settings import BackboneSettings

_FLIP_AXES: tuple[list[int], ...] = ([], [0], [1], [0, 1])

_network_cache: dict[str, FrozenNetwork] = {}


class FrozenNetwork:
    """A network optimised for inference, which pools the stages that `settings` selects.

    A view is one input of the network: a tile of an image at one of `scales`, resized and perhaps flipped.
    """

    def __init__(self, settings: BackboneSettings) -> None:
        self.settings = settings
        self.network = load_network(settings)
        self.dtype = getattr(torch, settings.resolved_precision)

        last_stage_index = len(self.network.stage_names)
        stage_indices = _resolve_stage_indices(settings, stage_count=last_stage_index + 1)
        self.pools_last_stage = last_stage_index in stage_indices
        stage_names = [self.network.stage_names[index] for index in stage_indices if index != last_stage_index]
        self.stage_model = fold_batch_norms(StageOutputs(self.network.body, stage_names))
        # The two modules share layers, so move them in one call, which converts each layer only once.
        move_to_device(nn.ModuleList([self.stage_model, self.network.pooling]), settings.device, self.dtype)
        self.network.body = self.stage_model  # releases a classifier that the graph does not use

    def extract_features(self, images: Iterable[Image]) -> Iterator[Array]:
        """Yield a vector for each image: the mean features of its views at each scale, concatenated."""
        views = (view for image in images for view in self._iter_views(image))
        views_per_tile = len(_FLIP_AXES) if self.settings.flips else 1
        view_counts = [scale * scale * views_per_tile for scale in self.settings.scales]
        scale_offsets = np.cumsum(view_counts)[:-1]
        for view_features in batched(self._embed_views(views), sum(view_counts), strict=True):
            features_by_scale = np.split(np.stack(view_features), scale_offsets)
            yield np.concatenate([features.mean(0) for features in features_by_scale])

    @torch.inference_mode()
    def embed_batch(self, batch: Tensor) -> Array:
        """Return features of shape (batch_size, feature_count) for a stack of resized images."""
        return self._pool_stages(self._run_stages(batch)).cpu().numpy()

    @torch.enable_grad()
    def compute_saliency_map(self, image: Image, direction: Array) -> Array:
        """Return gradient times activation for the score `features @ direction`, summed over the pooled stages.

        For one stage that is pooled by its mean, this is Grad-CAM. The map has the resolution of the last pooled stage,
        and a mean of zero.
        """
        batch = self.network.resize_image(image)[None]
        outputs = [output.detach().requires_grad_() for output in self._run_stages(batch)]
        score = self._pool_stages(outputs)[0].cpu() @ torch.tensor(direction, dtype=torch.float32)
        stage_maps = []
        for output, output_gradient in zip(outputs, torch.autograd.grad(score, outputs), strict=True):
            activations = self.network.to_feature_map(output.detach()).cpu().float()
            gradient = self.network.to_feature_map(output_gradient.detach()).cpu().float()
            centred_activations = activations - activations.mean((2, 3), keepdim=True)
            position_count = activations[0, 0].numel()
            stage_maps.append((gradient * centred_activations).sum(1) * position_count)
        resolution = stage_maps[-1].shape[1:]
        resized_maps = [nn.functional.adaptive_avg_pool2d(stage_map, resolution) for stage_map in stage_maps]
        saliency_map = torch.cat(resized_maps).sum(0)
        return (saliency_map - saliency_map.mean()).numpy()

    def _iter_views(self, image: Image) -> Iterator[Tensor]:
        for scale in self.settings.scales:
            for top, bottom in _split_range(image.shape[0], scale):
                for left, right in _split_range(image.shape[1], scale):
                    tile = self.network.resize_image(image[top:bottom, left:right])
                    if self.settings.flips:
                        yield from (tile.flip(axes) for axes in _FLIP_AXES)
                    else:
                        yield tile

    def _embed_views(self, views: Iterator[Tensor]) -> Iterator[Array]:
        """Yield each view's features. A second thread runs each batch while this one decodes and resizes the next."""
        batch_size = self.network.get_inference_batch_size(self.settings.device)
        pending_batches: deque[Future[Array]] = deque()
        with ThreadPoolExecutor(1) as executor:
            for batch in batched(views, batch_size, strict=False):
                pending_batches.append(executor.submit(self.embed_batch, torch.stack(batch)))
                if len(pending_batches) > 1:
                    yield from pending_batches.popleft().result()
            while pending_batches:
                yield from pending_batches.popleft().result()

    def _run_stages(self, batch: Tensor) -> list[Tensor]:
        """Return the outputs of the stages to pool."""
        x = self.network.normalise_batch(batch.to(self.settings.device)).to(self.dtype)
        outputs = self.stage_model(x)
        return outputs if self.pools_last_stage else outputs[:-1]

    def _pool_stages(self, outputs: list[Tensor]) -> Tensor:
        features: list[Tensor] = []
        for output in outputs:
            is_last_stage = self.pools_last_stage and output is outputs[-1]
            features.extend(self._pool_stage(output, method, is_last_stage) for method in self.settings.pool)
        return torch.cat(features, dim=1)

    def _pool_stage(self, output: Tensor, method: str, is_last_stage: bool) -> Tensor:
        if method == "own" and is_last_stage and self.network.pooling is not None:
            return self.network.pooling(output).float()
        if method == "own" and output.ndim == 3 and self.network.prefix_token_count:
            return output[:, 0].float()  # the class token
        # Shape (batch_size, position_count, channel_count).
        activations = self.network.to_feature_map(output).flatten(2).transpose(1, 2)
        if method == "max":
            return activations.amax(1).float()
        mean = activations.mean(1, dtype=torch.float32)
        if method == "std":
            variance = (activations - mean[:, None]).square_().mean(1)
            return variance.clamp_min(1e-30).sqrt()  # the gradient of sqrt is infinite at 0
        return mean


def get_frozen_network(settings: BackboneSettings) -> FrozenNetwork:
    """Return the network for `settings`, which is loaded once per process."""
    key = json.dumps(settings.get_cache_key_fields(), sort_keys=True)
    if key not in _network_cache:
        _network_cache[key] = FrozenNetwork(settings)
    return _network_cache[key]


def extract_frozen_features(settings: BackboneSettings, images: Iterable[Image]) -> Iterator[Array]:
    """Yield a feature vector for each image. The network is not loaded until the first vector is requested."""
    yield from get_frozen_network(settings).extract_features(images)


def check_frozen_network(settings: BackboneSettings) -> None:
    """Raise `BcbenchError` unless the network loads, and runs with `settings`."""
    model = FrozenNetwork(settings)
    validate_input_size(settings, model.network, model.embed_batch)
    if settings.gradcam and model.network.prefix_token_count and settings.pool == ["own"]:
        raise BcbenchError(
            f"backbone {settings.display_name}: `pool: own` selects the class token, which has no Grad-CAM map. "
            "Use `pool: mean`, or remove `gradcam`."
        )


def _resolve_stage_indices(settings: BackboneSettings, stage_count: int) -> list[int]:
    """Return the stages that `settings.stages` selects, as ascending indices from 0."""
    stages = stage_count if settings.stages == "all" else settings.stages
    required_count = max(stages) if isinstance(stages, list) else stages
    if required_count > stage_count:
        raise BcbenchError(
            f"backbone {settings.display_name}: `stages` is {stages}, but the network has {stage_count} stages, not "
            f"{required_count}. Lower `stages`."
        )
    if isinstance(stages, list):
        return sorted({stage_number - 1 for stage_number in stages})
    return list(range(stage_count - stages, stage_count))


def _split_range(length: int, part_count: int) -> list[tuple[int, int]]:
    """Return the (start, end) of nearly equal parts of `range(length)`. They overlap if any would be empty."""
    boundaries = [length * index // part_count for index in range(part_count + 1)]
    return [(start, max(end, start + 1)) for start, end in pairwise(boundaries)]
