"""Loads a weights file into a model, and checks that the two match."""

import sys
from pathlib import Path

import timm
from torch import nn

from bcbench.core.errors import BcbenchError

CLASSIFIER_MODULE_NAMES = ("avgpool", "classifier", "dropout", "fc", "flatten", "head", "heads")
"""The top-level modules of timm's and torchvision's models that belong to the classifier."""


def load_weights(model: nn.Module, weights_file: Path) -> None:
    """Load `weights_file` into `model`, which has no classifier.

    Raises:
        BcbenchError: If the file lacks a weight, or has an extra one in a module other than the classifier.
    """
    checkpoint = timm.models.load_state_dict(str(weights_file))
    model_state = model.state_dict()
    # timm's filter converts a checkpoint from the format of the model's authors.
    convert_checkpoint = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    if convert_checkpoint and model_state.keys() - checkpoint.keys():
        checkpoint = convert_checkpoint(checkpoint, model)

    missing_keys = [key for key in model_state if key not in checkpoint and not key.endswith("num_batches_tracked")]
    module_names = {key.split(".")[0] for key in model_state} - set(CLASSIFIER_MODULE_NAMES)
    unexpected_keys = [key for key in checkpoint if key not in model_state and key.split(".")[0] in module_names]
    if missing_keys or unexpected_keys:
        mismatch = f"lacks {missing_keys[0]}" if missing_keys else f"also has {unexpected_keys[0]}"
        raise BcbenchError(f"{weights_file} holds another model's weights: it {mismatch}. Check `model` and `options`.")

    # Update `model_state` in place, because its metadata has the layers' version numbers.
    model_state.update({key: checkpoint[key] for key in model_state if key in checkpoint})
    model.load_state_dict(model_state)
