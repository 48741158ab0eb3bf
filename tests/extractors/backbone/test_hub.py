"""Models from the hub, including the pathology models' aliases. Tiny models in the same formats stand in for them."""

import json
import pickle

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from torch import nn

from bcbench.core.errors import BcbenchError
from bcbench.datasets.tissue import generate_tissue
from bcbench.engine.keys import hash_component
from bcbench.extractors.backbone import Backbone, finetuned, frozen
from tests.extractors.backbone.support import IMAGENET_NORMALISATION, extract_features, normalise_images

IMAGE = generate_tissue(np.random.default_rng(1), 224, 224, 0.1)
OPTIMUS_NORMALISATION = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
TINY_VIT_ARCHITECTURE = "vit_tiny_patch16_224"
TINY_VIT_ARGUMENTS = {"depth": 1, "embed_dim": 24}


@pytest.fixture
def publish_repository(tmp_path, monkeypatch):
    """A function that adds a repository to an empty, offline Hugging Face cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(frozen, "_network_cache", {})
    monkeypatch.setattr(finetuned, "_pretrained_cache", {})
    torch.manual_seed(0)

    def write_repository(repository, state_dict, commit="0" * 40, **json_files):
        repository_directory = tmp_path / f"models--{repository.replace('/', '--')}"
        snapshot_directory = repository_directory / "snapshots" / commit
        snapshot_directory.mkdir(parents=True)
        (repository_directory / "refs").mkdir(exist_ok=True)
        (repository_directory / "refs/main").write_text(commit)
        save_file({key: tensor.clone() for key, tensor in state_dict.items()}, snapshot_directory / "model.safetensors")
        for file_stem, content in json_files.items():
            (snapshot_directory / f"{file_stem}.json").write_text(json.dumps(content))

    return write_repository


class ReferenceTransformer(nn.Module):
    """A ViT of one block, with random weights, built from torch's layers and independent of timm."""

    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", 1e-12, batch_first=True, norm_first=True)
        self.patch_embedding = nn.Conv2d(3, 8, 16, 16)
        self.norm = nn.LayerNorm(8, 1e-12)
        self.eval().requires_grad_(False)
        for parameter in (*self.block.parameters(), *self.norm.parameters()):
            parameter.normal_(0, 0.5)
        self.class_token = torch.randn(1, 1, 8)
        self.position_embeddings = torch.randn(1, 197, 8)

    def forward(self, image):
        """Return the output tokens for one image, with the class token first."""
        patch_tokens = (
            self.patch_embedding(normalise_images([image], IMAGENET_NORMALISATION)).flatten(2).transpose(1, 2)
        )
        tokens = torch.cat([self.class_token, patch_tokens], 1) + self.position_embeddings
        return self.norm(self.block(tokens))[0]


def publish_phikon(publish_repository):
    """Publish a `ReferenceTransformer` in the format of the transformers library, and return it."""
    model = ReferenceTransformer()
    state_dict = {
        "embeddings.cls_token": model.class_token,
        "embeddings.position_embeddings": model.position_embeddings,
    }
    layers = {
        "embeddings.patch_embeddings.projection": model.patch_embedding,
        "encoder.layer.0.layernorm_before": model.block.norm1,
        "encoder.layer.0.attention.output.dense": model.block.self_attn.out_proj,
        "encoder.layer.0.layernorm_after": model.block.norm2,
        "encoder.layer.0.intermediate.dense": model.block.linear1,
        "encoder.layer.0.output.dense": model.block.linear2,
        "layernorm": model.norm,
    }
    for parameter_name in ("weight", "bias"):
        for layer_name, layer in layers.items():
            state_dict[f"{layer_name}.{parameter_name}"] = getattr(layer, parameter_name)
        projections = getattr(model.block.self_attn, f"in_proj_{parameter_name}").chunk(3)
        for projection_name, tensor in zip(("query", "key", "value"), projections, strict=True):
            state_dict[f"encoder.layer.0.attention.attention.{projection_name}.{parameter_name}"] = tensor
    config = {"model_type": "vit", "hidden_size": 8, "intermediate_size": 16, "patch_size": 16}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-12}
    preprocessor_config = {"image_mean": IMAGENET_NORMALISATION["mean"], "image_std": IMAGENET_NORMALISATION["std"]}
    publish_repository("owkin/phikon", state_dict, config=config, preprocessor_config=preprocessor_config)
    return model


def publish_tiny_vit(publish_repository, commit="0" * 40, dropped_key=None):
    """Publish a timm model with a classifier, and return it."""
    model = timm.create_model(TINY_VIT_ARCHITECTURE, num_classes=5, **TINY_VIT_ARGUMENTS).eval()
    config = {"architecture": TINY_VIT_ARCHITECTURE, "num_classes": 5, "model_args": TINY_VIT_ARGUMENTS}
    config["pretrained_cfg"] = model.pretrained_cfg | {"num_classes": 5}
    state_dict = {key: tensor for key, tensor in model.state_dict().items() if key != dropped_key}
    publish_repository("lab/tiny", state_dict, commit, config=config)
    return model


@pytest.mark.parametrize(
    ("alias", "repository", "normalisation"),
    [("UNI", "MahmoodLab/UNI", IMAGENET_NORMALISATION), ("h-optimus", "bioptimus/H-optimus-0", OPTIMUS_NORMALISATION)],
)
@torch.no_grad()
def test_alias_enables_layer_scales_and_sets_the_normalisation(publish_repository, alias, repository, normalisation):
    model = timm.create_model(TINY_VIT_ARCHITECTURE, num_classes=0, init_values=0.7, **TINY_VIT_ARGUMENTS).eval()
    config = {"architecture": TINY_VIT_ARCHITECTURE, "num_classes": 0, "model_args": TINY_VIT_ARGUMENTS}
    publish_repository(repository, model.state_dict(), config=config | {"pretrained_cfg": model.pretrained_cfg})
    expected = model(normalise_images([IMAGE], normalisation))
    np.testing.assert_allclose(extract_features([IMAGE], model=alias), expected, atol=1e-4)


def test_phikon_matches_a_torch_transformer_with_the_same_weights(publish_repository):
    model = publish_phikon(publish_repository)
    np.testing.assert_allclose(extract_features([IMAGE], model="phikon")[0], model(IMAGE)[0], atol=1e-4)


def test_bundled_phikon_loads_without_the_hub(publish_repository, tmp_path, monkeypatch):
    model = publish_phikon(publish_repository)
    bundle_directory = tmp_path / "bundle"
    bundled = Backbone(model="phikon", precision="float32").bundle_assets(bundle_directory)
    file_names = {file.name for file in bundle_directory.iterdir()}
    assert file_names == {"config.json", "preprocessor_config.json", "model.safetensors"}
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    np.testing.assert_allclose(extract_features([IMAGE], **bundled.model_dump())[0], model(IMAGE)[0], atol=1e-4)


def test_fine_tuned_weights_of_phikon_keep_the_order_of_exported_models(publish_repository):
    """The fitted state is one vector without names, so another order would load and give wrong predictions."""
    publish_phikon(publish_repository)
    tuned_model = ReferenceTransformer()  # new random weights, which stand for the result of training
    block = tuned_model.block
    head = nn.Linear(8, 2).requires_grad_(False)
    tensors = [
        tuned_model.class_token,
        tuned_model.position_embeddings,
        *tuned_model.patch_embedding.parameters(),
        *block.norm1.parameters(),
        *block.self_attn.parameters(),  # query, key and value as one layer, then the output projection
        *block.norm2.parameters(),
        *block.linear1.parameters(),
        *block.linear2.parameters(),
        *tuned_model.norm.parameters(),
        *head.parameters(),
    ]
    state = {"weights": torch.cat([tensor.flatten() for tensor in tensors]).numpy(), "n_classes": np.array([2])}
    features = Backbone(model="phikon", precision="float32", finetune={}).apply(state, [IMAGE])
    expected = tuned_model(IMAGE)[1:].mean(0)
    np.testing.assert_allclose(features.values[0], expected, atol=1e-4)
    np.testing.assert_allclose(features.head[0], head(expected).softmax(0), atol=1e-4)


def test_error_for_an_unavailable_model_explains_how_to_get_access(publish_repository):
    with pytest.raises(BcbenchError, match=r"MahmoodLab/UNI.*accept its terms and set HF_TOKEN"):
        Backbone(model="uni").check_environment()


def test_num_classes_does_not_disable_the_check_for_missing_weights(publish_repository):
    publish_tiny_vit(publish_repository, dropped_key="blocks.0.mlp.fc1.weight")
    with pytest.raises(BcbenchError, match=r"lacks blocks\.0\.mlp\.fc1\.weight"):
        Backbone(model="hf-hub:lab/tiny", options={"num_classes": 0}).check_environment()


def test_num_classes_does_not_hide_layers_that_other_options_add(publish_repository):
    publish_repository("timm/test_vit.r160_in1k", timm.create_model("test_vit").state_dict())
    Backbone(model="test_vit.r160_in1k", options={"num_classes": 0}).check_environment()
    with pytest.raises(BcbenchError, match="Missing key"):
        Backbone(model="test_vit.r160_in1k", options={"num_classes": 0, "depth": 7}).check_environment()


@torch.no_grad()
def test_hub_weights_are_keyed_and_loaded_by_commit(publish_repository):
    first_model = publish_tiny_vit(publish_repository, commit="1" * 40)
    first_backbone = Backbone(model="hf-hub:lab/tiny", precision="float32")
    first_key = hash_component(first_backbone)
    publish_tiny_vit(publish_repository, commit="2" * 40)
    second_backbone = Backbone(model="hf-hub:lab/tiny", precision="float32")
    assert hash_component(second_backbone) != first_key
    assert second_backbone.implementation == f"hf-hub:lab/tiny@{'2' * 40}"

    worker_copy = pickle.loads(pickle.dumps(first_backbone))
    batch = normalise_images([IMAGE], {"mean": (0.5,) * 3, "std": (0.5,) * 3})
    expected = first_model.forward_features(batch)[0, 0]
    np.testing.assert_allclose(next(worker_copy.describe([IMAGE])), expected, atol=1e-4)
