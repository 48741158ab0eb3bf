"""Finds a model's files on the Hugging Face Hub, or in a local copy of a repository.

A hub model is resolved to one commit, so that a step's cache key and its weights cannot diverge. An address is a
repository in timm's notation: "hf-hub:OWNER/NAME@REVISION" or "local-dir:PATH".
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

HUB_PREFIX = "hf-hub:"
LOCAL_DIRECTORY_PREFIX = "local-dir:"

_IDENTIFYING_FILES = ("model.safetensors", "config.json", "pytorch_model.bin")


class HubRevision(NamedTuple):
    repository: str
    commit: str
    """Empty if the repository is neither cached nor reachable."""
    error: str = ""

    @property
    def address(self) -> str:
        return f"{HUB_PREFIX}{self.repository}@{self.commit}"


def resolve_revision(model: str, has_local_weights: bool) -> HubRevision | None:
    """Return the commit that `model` refers to, or None if it reads nothing from the hub.

    The commit in the local cache is preferred, so a study does not change when the model's publisher pushes a new one.
    """
    if model.startswith(HUB_PREFIX) or ("/" in model and ":" not in model):
        repository, _, revision = model.removeprefix(HUB_PREFIX).partition("@")
        return _resolve_commit(repository, revision or None)
    if has_local_weights or not model or ":" in model:
        return None
    cached_revision = _find_cached_commit(f"timm/{model}", None)  # the usual repository; importing timm is slow
    if cached_revision:
        return cached_revision
    import timm

    try:
        repository = timm.get_pretrained_cfg(model).hf_hub_id
    except AttributeError, RuntimeError:  # an unknown name or tag, which `load_network` reports
        return None
    return resolve_revision(HUB_PREFIX + repository, has_local_weights) if repository else None


def find_cached_weights(revision: HubRevision) -> Path | None:
    """Return the commit's weights file, or None unless it is in the local cache and complete."""
    from huggingface_hub import try_to_load_from_cache
    from safetensors import SafetensorError, safe_open

    try:
        file = try_to_load_from_cache(revision.repository, "model.safetensors", revision=revision.commit or None)
        if not isinstance(file, str):
            return None
        with safe_open(file, "numpy"):  # checks the header against the file's length
            return Path(file)
    except ValueError, OSError, SafetensorError:
        return None


def fetch_model_file(address: str, file_name: str) -> Path:
    """Return the local path of a file of the repository at `address`, downloading it if necessary."""
    if address.startswith(LOCAL_DIRECTORY_PREFIX):
        file = Path(address.removeprefix(LOCAL_DIRECTORY_PREFIX)) / file_name
        file.stat()  # raises FileNotFoundError for a missing file
        return file
    from huggingface_hub import hf_hub_download

    repository, _, revision = address.partition(":")[2].partition("@")
    return Path(hf_hub_download(repository, file_name, revision=revision or None))


def fetch_weights_file(address: str) -> Path:
    """Return the local path of the weights of the repository at `address`, preferring the safetensors format."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return fetch_model_file(address, "model.safetensors")
    except FileNotFoundError, EntryNotFoundError:
        return fetch_model_file(address, "pytorch_model.bin")


def read_model_config(address: str, file_name: str = "config.json") -> dict[str, Any]:
    """Return the content of a JSON file of the repository at `address`."""
    return json.loads(fetch_model_file(address, file_name).read_bytes())


def _resolve_commit(repository: str, revision: str | None) -> HubRevision:
    from huggingface_hub import hf_hub_download

    cached_revision = _find_cached_commit(repository, revision)
    if cached_revision:
        return cached_revision
    try:
        return HubRevision(repository, Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name)
    except Exception as error:  # the client has many exception types; `load_network` reports the error
        return HubRevision(repository, "", str(error))


def _find_cached_commit(repository: str, revision: str | None) -> HubRevision | None:
    from huggingface_hub import try_to_load_from_cache

    for file_name in _IDENTIFYING_FILES:
        try:
            file = try_to_load_from_cache(repository, file_name, revision=revision)
        except ValueError:  # not a valid repository name
            return None
        if isinstance(file, str):
            return HubRevision(repository, Path(file).parent.name)
    return None
