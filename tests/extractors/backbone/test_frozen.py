"""Frozen features, and the loading of weights."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from pydantic import ValidationError

from bcbench.core.errors import BcbenchError
from bcbench.datasets.files import find_images
from bcbench.datasets.pixels import read_image
from bcbench.datasets.tissue import generate_tissue
from bcbench.extractors.backbone import Backbone
from tests.extractors.backbone.support import IMAGENET_NORMALISATION, extract_features, normalise_images
from tests.support import require_resource

IMAGES = [generate_tissue(np.random.default_rng(seed), 64, 64, 0.05 * seed) for seed in range(1, 6)]
EXIF_ORIENTATION_TAG = 0x0112


def compute_cosine_similarities(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def require_pretrained_weights(model_name):
    try:
        Backbone(model=model_name).check_environment()
    except BcbenchError as error:
        require_resource(False, f"needs a download: {error}")


@pytest.fixture
def resnet_settings(random_models):
    return {"model": "test_resnet", "weights": random_models("test_resnet").weights_file, "size": 64}


@pytest.mark.parametrize("model_name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
@torch.no_grad()
def test_features_match_timm(random_models, model_name):
    model, weights_file = random_models(model_name)
    images = [cv2.resize(image, (160, 160)) for image in IMAGES]
    last_stage_output = model.forward_features(normalise_images(images, model.pretrained_cfg))
    expected = model.forward_head(last_stage_output, pre_logits=True)
    np.testing.assert_allclose(extract_features(images, model=model_name, weights=weights_file), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "last_stage_name"),
    [("squeezenet1_1", "features"), ("shufflenet_v2_x0_5", "conv5"), ("mnasnet0_5", "layers")],
)
@torch.no_grad()
def test_features_match_torchvision(random_models, architecture, last_stage_name):
    model_name = f"torchvision:{architecture}"
    model, weights_file = random_models(model_name)
    pooled_outputs = []
    last_stage = getattr(model, last_stage_name)
    last_stage.register_forward_hook(lambda _, __, output: pooled_outputs.append(output.mean((2, 3))))
    model(normalise_images(IMAGES, IMAGENET_NORMALISATION))
    expected = pooled_outputs[0]

    features = extract_features(IMAGES, model=model_name, weights=weights_file, size=64, stages=3)
    np.testing.assert_allclose(features[:, -expected.shape[1] :], expected, rtol=1e-3, atol=1e-4)
    assert features.shape[1] > expected.shape[1]


@torch.no_grad()
def test_stage_statistics_match_timm_intermediates(random_models, resnet_settings):
    model = random_models("test_resnet").model
    outputs = model.forward_intermediates(normalise_images(IMAGES, model.pretrained_cfg), intermediates_only=True)
    pooled = [
        torch.cat([output.mean((2, 3)), output.std((2, 3), correction=0), output.amax((2, 3))], 1) for output in outputs
    ]
    for stages, expected in [("all", pooled), (2, pooled[-2:]), ([3, 1], [pooled[0], pooled[2]])]:
        features = extract_features(IMAGES, **resnet_settings, stages=stages, pool=["mean", "std", "max"])
        np.testing.assert_allclose(features, torch.cat(expected, 1), rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_transformer_accepts_another_size_and_pools_patches_without_the_class_token(random_models):
    model, weights_file = random_models("test_vit")
    resized_model = timm.create_model("test_vit", num_classes=7).eval()
    resized_model.load_state_dict(model.state_dict())
    resized_model.set_input_size((32, 64))
    images = [image[:32] for image in IMAGES]
    batch = normalise_images(images, model.pretrained_cfg)
    (expected,) = resized_model.forward_intermediates(batch, [1], intermediates_only=True)
    features = extract_features(images, model="test_vit", weights=weights_file, size="64x32", stages=[2], pool="mean")
    np.testing.assert_allclose(features, expected.mean((2, 3)), atol=1e-4)


def test_scales_average_the_features_of_tiles(resnet_settings):
    image = IMAGES[4]
    tiles = [image[top : top + 32, left : left + 32] for top in (0, 32) for left in (0, 32)]
    image_features = extract_features([image], **resnet_settings)[0]
    tile_features = extract_features(tiles, **resnet_settings)
    expected = np.concatenate([image_features, tile_features.mean(0)])
    features = extract_features(IMAGES, **resnet_settings, scales=[1, 2])
    np.testing.assert_allclose(features[4], expected, rtol=1e-4, atol=1e-5)


def test_flips_average_the_features_of_four_orientations(resnet_settings):
    image = IMAGES[4]
    flipped_images = [image, image[::-1], image[:, ::-1], image[::-1, ::-1]]
    expected = extract_features(flipped_images, **resnet_settings).mean(0)
    features = extract_features(flipped_images[:2], **resnet_settings, flips=True)
    np.testing.assert_allclose(features, [expected] * 2, rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_saliency_map_of_a_linear_score_is_its_class_activation_map(random_models, resnet_settings):
    model = random_models("test_resnet").model
    image = np.tile(IMAGES[4], (2, 2, 1))
    direction = np.random.default_rng(0).normal(size=model.num_features)
    activations = model.forward_features(normalise_images([image], model.pretrained_cfg))[0]
    expected = np.tensordot(direction, activations, 1)
    backbone = Backbone(**resnet_settings | {"size": 128}, precision="float32")
    np.testing.assert_allclose(backbone.compute_saliency_map(image, direction), expected - expected.mean(), atol=1e-4)


def test_images_of_any_shape_are_resized_without_cropping(resnet_settings):
    wide_image = np.tile(IMAGES[0], (1, 4, 1))
    with_black_edge = wide_image.copy()
    with_black_edge[:, :6] = 0
    features = extract_features([wide_image, with_black_edge, wide_image[:1, :50]], **resnet_settings, scales=[1, 2])
    assert np.isfinite(features).all()
    assert np.abs(features[0] - features[1]).max() > 1e-3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_features_do_not_depend_on_the_other_images_in_the_batch(resnet_settings, precision):
    batched_features = extract_features(IMAGES * 50, **resnet_settings, precision=precision)
    single_features = extract_features(IMAGES[3:4], **resnet_settings, precision=precision)
    assert len(batched_features) == 250
    assert compute_cosine_similarities(batched_features[3::5], single_features).min() > 0.9999


def test_features_do_not_depend_on_the_file_format(resnet_settings, tmp_path):
    image = IMAGES[3][:40]
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6  # rotate clockwise by 90 degrees
    Image.fromarray(image).save(tmp_path / "rgb.png")
    Image.fromarray(image).convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(np.rot90(image)).save(tmp_path / "rotated.png", exif=exif)
    cv2.imwrite(str(tmp_path / "16-bit.tif"), image[..., ::-1].astype(np.uint16) * 257)
    features = extract_features([read_image(file) for file in tmp_path.iterdir()], **resnet_settings, precision="auto")
    np.testing.assert_allclose(features, [features[0]] * 4, atol=1e-6)


def test_local_copy_of_a_hub_repository_loads(random_models, resnet_settings, tmp_path):
    model, weights_file = random_models("test_resnet")
    shutil.copy(weights_file, tmp_path / "pytorch_model.bin")
    config = {"architecture": "test_resnet", "num_classes": 7, "pretrained_cfg": model.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    features = extract_features(IMAGES, weights=tmp_path, size=64)
    np.testing.assert_array_equal(features, extract_features(IMAGES, **resnet_settings))


@pytest.mark.parametrize(
    ("corrupt_state", "message"),
    [
        (lambda state: {key: value for key, value in state.items() if "layer3" not in key}, "lacks layer3"),
        (lambda state: state | {"layer3.9.conv1.weight": torch.zeros(1)}, r"also has layer3\.9"),
        (lambda state: state | {"bn1.bias": torch.zeros(1)}, "size mismatch"),
        (lambda state: torch.nn.Linear(1, 1), "does not load"),
    ],
)
def test_mismatched_weights_are_rejected(random_models, tmp_path, corrupt_state, message):
    torch.save(corrupt_state(random_models("test_resnet").model.state_dict()), tmp_path / "corrupt.pth")
    with pytest.raises(BcbenchError, match=message):
        Backbone(model="test_resnet", weights=tmp_path / "corrupt.pth").check_environment()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet50.a1_in1"}, 'Did you mean "resnet50.a1_in1k"'),
        ({"model": "resnett18.a1_in1k"}, 'Did you mean "resnet18.a1_in1k"'),
        ({"model": "torchvision:squeeznet1_1"}, 'Did you mean "squeezenet1_1"'),
        ({"model": "resnet200"}, "no pretrained weights"),
        ({"model": "test_resnet", "weights": "missing.pth"}, r"missing\.pth"),
    ],
)
def test_unknown_model_is_rejected(settings, message):
    with pytest.raises(BcbenchError, match=message):
        Backbone(**settings).check_environment()


def test_settings_that_the_network_does_not_support_are_rejected(random_models, resnet_settings):
    with pytest.raises(BcbenchError, match="5 stages, not 6"):
        Backbone(**resnet_settings, stages=6).check_environment()
    squeezenet_file = random_models("torchvision:squeezenet1_1").weights_file
    with pytest.raises(BcbenchError, match="does not run on 16x16"):
        Backbone(model="torchvision:squeezenet1_1", weights=squeezenet_file, size=16).check_environment()
    with pytest.raises(ValidationError, match="for a frozen backbone"):
        Backbone(**resnet_settings, flips=True, finetune={})
    with pytest.raises(ValidationError, match="unknown key"):
        Backbone.model_validate(resnet_settings | {"_is_demo": True})


def test_cache_key_depends_on_precision_and_weights_content_but_not_on_path(resnet_settings, tmp_path):
    def get_key_fields(**overrides):
        return Backbone(**resnet_settings | overrides).get_cache_key_fields()

    copied_file = shutil.copy(resnet_settings["weights"], tmp_path / "copy.pth")
    assert get_key_fields(weights=copied_file) == get_key_fields()
    copied_file.write_bytes(b"other")
    assert get_key_fields(weights=copied_file) != get_key_fields()
    assert get_key_fields(precision="float32") != get_key_fields(precision="bfloat16")


def test_planning_does_not_import_torch():
    script = """
import sys
from bcbench.extractors.backbone import Backbone

backbone = Backbone(model="uni", device="cpu")
backbone.get_cache_key_fields()
backbone.estimate_seconds_per_image()
backbone.make_demo_version().check_environment()
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_demo_networks_need_no_weights_and_differ_by_model():
    demos = [Backbone(model=name, stages=[3, 6, 9, 12]).make_demo_version() for name in ("uni", "no_such_model")]
    first_features, second_features = (np.stack(list(demo.describe(IMAGES))) for demo in demos)
    assert first_features.shape == second_features.shape
    assert not np.allclose(first_features, second_features)
    pretrained = Backbone(**demos[0].model_dump())
    assert demos[0].get_cache_key_fields() != pretrained.get_cache_key_fields()


@torch.no_grad()
def test_bfloat16_features_match_float32_timm_on_real_images(real_data):
    """EfficientNet has the largest rounding error of the networks that were compared."""
    model_name = "efficientnet_b0.ra_in1k"
    require_pretrained_weights(model_name)
    directory = real_data / "breakhis"
    images = [read_image(directory / name) for name in find_images(directory)[::20]]
    model = timm.create_model(model_name, pretrained=True, num_classes=0).eval()
    resized_images = [Image.fromarray(image).resize((224, 224), Image.Resampling.BILINEAR) for image in images]
    expected = model(normalise_images(resized_images, model.pretrained_cfg)).numpy()
    features = extract_features(images, model=model_name, precision="bfloat16")
    # The minimum is 0.9968 with torch 2.16 on a CPU that emulates bfloat16 (AMD EPYC with AVX2), so 0.997 is too
    # strict. The margin allows for the rounding of other CPUs' kernels.
    assert compute_cosine_similarities(features, expected).min() > 0.995


def test_model_in_transformers_format_matches_its_timm_release():
    require_pretrained_weights("facebook/dinov2-small")
    features = extract_features(IMAGES[:2], model="hf-hub:facebook/dinov2-small", size=112)
    expected = extract_features(IMAGES[:2], model="dinov2", size=112)
    np.testing.assert_allclose(features, expected, atol=1e-3)
