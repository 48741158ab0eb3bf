"""A pretrained network without its classifier, with one interface whichever library built it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bcbench.core.arrays import Image
from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone.settings import BackboneSettings


@dataclass
class Network:
    """A network and the format of its input and outputs.

    Attributes:
        body: Maps a batch of normalised images to the last stage's output.
        stage_names: The modules of `body` whose outputs are the earlier stages.
        input_size: (width, height), in pixels.
        mean: The mean of each colour channel, on a scale of 0 to 1.
        std: The standard deviation of each colour channel, on the same scale.
        pooling: Maps the last stage's output to the model's default features. If it is None, they are the class token
            or the spatial mean.
        prefix_token_count: The number of a transformer's leading tokens, which correspond to no patch of the image.
        is_channels_last: Whether the stages' outputs have the shape (batch_size, height, width, channel_count).
    """

    body: nn.Module
    stage_names: list[str]
    input_size: tuple[int, int]
    mean: Sequence[float]
    std: Sequence[float]
    pooling: nn.Module | None = None
    prefix_token_count: int = 0
    is_channels_last: bool = False

    def resize_image(self, image: Image) -> Tensor:
        """Return the whole image resized to `input_size`, as uint8 of shape (height, width, 3)."""
        width, height = self.input_size
        pixels = torch.from_numpy(image.copy()).permute(2, 0, 1)[None]
        resized = nn.functional.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0)

    def normalise_batch(self, batch: Tensor) -> Tensor:
        """Convert a stack of resized images to the input of `body`, in the channels-last memory format."""
        mean = torch.tensor(self.mean, device=batch.device) * 255
        std = torch.tensor(self.std, device=batch.device) * 255
        return batch.float().sub_(mean).div_(std).permute(0, 3, 1, 2)

    def to_feature_map(self, output: Tensor) -> Tensor:
        """Return a stage's `output` in the shape (batch_size, channel_count, height, width)."""
        if output.ndim == 4:
            return output.permute(0, 3, 1, 2) if self.is_channels_last else output
        # A transformer's patch grid is the factorisation of its patch count that is nearest to the input's shape.
        patches = output[:, self.prefix_token_count :].transpose(1, 2)
        patch_count = patches.shape[2]
        width, height = self.input_size
        expected_row_count = math.sqrt(patch_count * height / width)
        divisors = [number for number in range(1, patch_count + 1) if patch_count % number == 0]
        row_count = min(divisors, key=lambda divisor: abs(divisor - expected_row_count))
        return patches.unflatten(2, (row_count, -1))

    def get_inference_batch_size(self, device: str) -> int:
        """Return the number of images per batch. A CPU is fastest on batches that fit in its cache."""
        batch_size_at_224 = 8 if device == "cpu" else 64
        width, height = self.input_size
        batch_size = batch_size_at_224 * 224**2 // (width * height)
        return min(max(batch_size, 1), 256)


def validate_input_size[T](settings: BackboneSettings, network: Network, run_batch: Callable[[Tensor], T]) -> T:
    """Return the result of `run_batch` on two black images of the input size. Raise `BcbenchError` if it fails."""
    width, height = network.input_size
    try:
        with torch.no_grad():
            return run_batch(torch.zeros(2, height, width, 3, dtype=torch.uint8))
    except Exception as error:
        fix = "Change `size`." if settings.stages == 1 else "Change `size`, or remove `stages`."
        raise BcbenchError(
            f"backbone {settings.display_name}: the network does not run on {width}x{height} images "
            f"({summarise_error(error)}). {fix}"
        ) from error


def summarise_error(error: Exception) -> str:
    """Return a library's error message as one line of at most 200 characters."""
    return " ".join(str(error).split())[:200] or type(error).__name__


class MethodModule(nn.Module):
    """A module whose `forward` calls the method `method_name` of `model`, with fixed keyword arguments."""

    def __init__(self, model: nn.Module, method_name: str, **kwargs: object) -> None:
        super().__init__()
        self.model = model
        self.method_name = method_name
        self.kwargs = kwargs

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self.model, self.method_name)(x, **self.kwargs)


class StageOutputs(nn.Module):
    """Runs `body`, and returns the outputs of its modules `stage_names`, followed by the output of `body` itself.

    The constructor modifies `body`, by wrapping those modules.
    """

    def __init__(self, body: nn.Module, stage_names: Sequence[str]) -> None:
        super().__init__()
        self.body = body
        self.stage_names = stage_names
        self.outputs: dict[str, Tensor] = {}
        # Forward hooks would be simpler, but `torch.fx` skips the hooks of leaf modules. The longest names come first,
        # because wrapping a module changes the names of its descendants.
        for name in sorted(stage_names, key=len, reverse=True):
            body.set_submodule(name, _OutputRecorder(body.get_submodule(name), name, self.outputs))

    def forward(self, x: Tensor) -> list[Tensor]:
        last_output = self.body(x)
        return [*(self.outputs.pop(name) for name in self.stage_names), last_output]


class _OutputRecorder(nn.Module):
    """Runs `module`, and stores its output in `outputs[name]`."""

    def __init__(self, module: nn.Module, name: str, outputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.module = module
        self.name = name
        self.outputs = outputs

    def forward(self, *args: object, **kwargs: object) -> Tensor:
        self.outputs[self.name] = self.module(*args, **kwargs)
        return self.outputs[self.name]
