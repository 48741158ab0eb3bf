"""Copies a backbone's pretrained weights into an exported model, so that the model needs no download."""

import shutil
from pathlib import Path

import timm
from safetensors.torch import save_file

from bcbench.extractors.backbone.hub import fetch_model_file, fetch_weights_file, read_model_config
from bcbench.extractors.backbone.settings import BackboneSettings
from bcbench.extractors.backbone.timm_models import create_registered_model, resolve_model_address
from bcbench.extractors.backbone.torchvision_models import TORCHVISION_PREFIX, get_published_weights
from bcbench.extractors.backbone.transformers_format import is_transformers_config


def bundle_weights(settings: BackboneSettings, directory: Path) -> dict[str, str | Path]:
    """Create `directory` and write the weights into it. Return the settings to change so that they load from there."""
    address, source_file = resolve_model_address(settings)
    is_torchvision_model = address.startswith(TORCHVISION_PREFIX)
    directory.mkdir(parents=True)
    output_file = directory / "model.safetensors"
    updates: dict[str, str | Path] = {"weights": output_file}

    if ":" in address and not is_torchvision_model:  # a hub repository, or a local copy of one
        _copy_config_files(address, directory)
        source_file = source_file or fetch_weights_file(address)
        updates = {"model": "", "weights": directory}

    if source_file:
        state_dict = timm.models.load_state_dict(str(source_file))
    elif is_torchvision_model:
        state_dict = get_published_weights(address).get_state_dict()
    else:
        state_dict = create_registered_model(settings).state_dict()
    save_file({key: tensor.contiguous().clone() for key, tensor in state_dict.items()}, output_file)
    return updates


def _copy_config_files(address: str, directory: Path) -> None:
    file_names = ["config.json"]
    if is_transformers_config(read_model_config(address)):
        file_names.append("preprocessor_config.json")
    for file_name in file_names:
        shutil.copyfile(fetch_model_file(address, file_name), directory / file_name)
