"""Moves a model to a device and a precision, with as little rounding error as is practical."""

import torch
from torch import Tensor, nn


def move_to_device(model: nn.Module, device: str, dtype: torch.dtype = torch.float32) -> None:
    """Move `model` in place. Its convolutions get the channels-last memory format, which is faster on every device."""
    if device == "cuda":
        # By default cuDNN sums gradients in a nondeterministic order, and TF32 keeps only 10 of float32's 23 mantissa
        # bits. Setting torch's newer `conv.fp32_precision` would make other code fail when it reads `allow_tf32`.
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False

    float32_convs = []
    for conv in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
        # A depthwise convolution stays in float32. Each of its outputs sums too few terms to average out their
        # rounding errors, which EfficientNet then amplifies.
        is_depthwise = conv.groups == conv.in_channels > 1
        if is_depthwise and conv.weight.dtype != dtype:
            float32_convs.append((conv, conv.state_dict()))
            conv.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
            conv.register_forward_hook(lambda _, inputs, output: output.to(dtype))
        conv.weight.data = _round_kernels(conv.weight.data, dtype)
        conv.to(memory_format=torch.channels_last)
    model.to(device, dtype)
    for conv, float32_state in float32_convs:
        conv.float().load_state_dict(float32_state)


def _round_kernels(kernels: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert `kernels` to `dtype` by error diffusion: add each weight's rounding error to the kernel's next weight.

    This preserves each kernel's sum. An edge filter's large weights cancel; rounded independently they no longer do,
    and the filter responds to uniform areas.
    """
    if kernels.dtype == dtype:
        return kernels
    rounding_error = torch.zeros(())
    rounded_weights = []
    for weights in kernels.flatten(2).unbind(2):
        corrected = weights + rounding_error
        rounded = corrected.to(dtype)
        rounding_error = corrected - rounded
        rounded_weights.append(rounded)
    return torch.stack(rounded_weights, dim=2).view(kernels.shape)
