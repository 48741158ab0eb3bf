"""Fine-tuning."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone import Backbone
from bcbench.extractors.backbone.finetune_settings import EPOCH_COLUMNS, Finetune
from bcbench.extractors.backbone.finetuned import FineTunedNetwork
from bcbench.extractors.backbone.training import MAX_POOL_BYTES, split_validation
from tests.support import make_training


@dataclass
class InMemoryPixels:
    """An implementation of `Pixels` that records each row that is read. Each sample has two rows."""

    images: np.ndarray
    rows: np.ndarray
    read_rows: list = field(default_factory=list)

    @property
    def sample_indices(self):
        return self.rows // 2

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, rows):
        return replace(self, rows=self.rows[rows])

    def __iter__(self):
        self.read_rows.extend(self.rows.tolist())
        return iter(self.images[self.rows])


def make_corner_square_training(row_count=48, seed=0):
    """Return a `Training` of noise images with a square in a random corner, and the index of each image's corner.

    The square is red for class 0 and blue for class 1. Each group has four rows.
    """
    rng = np.random.default_rng(seed)
    images = rng.integers(100, 156, (row_count, 64, 64, 3), np.uint8)
    corners = rng.integers(0, 4, row_count)
    group_ids = np.arange(row_count) // 4
    y = group_ids % 2
    for image, label, corner in zip(images, y, corners, strict=True):
        top = 32 * (corner // 2) + 2
        left = 32 * (corner % 2) + 2
        image[top : top + 22, left : left + 22] = (0, 0, 255) if label else (255, 0, 0)
    return make_training(InMemoryPixels(images, np.arange(row_count)), y, group_ids), corners


@pytest.fixture
def training():
    return make_corner_square_training()[0]


@pytest.fixture
def make_backbone(random_models):
    def create_backbone(model="test_resnet", precision="float32", **overrides):
        finetune = {"epochs": 3, "batch_size": 8, "learning_rate": 0.003, "validation": 0.25} | overrides
        weights_file = random_models(model).weights_file
        return Backbone(model=model, weights=weights_file, size=64, precision=precision, finetune=finetune)

    return create_backbone


@pytest.mark.parametrize(
    ("settings", "feature_count"),
    [
        ({}, 96),
        ({"precision": "bfloat16", "optimizer": "sgd", "learning_rate": 0.02}, 96),
        ({"model": "test_vit", "layers": 4, "learning_rate": 0.01}, 64),
        ({"layers": 0, "learning_rate": None, "head_learning_rate": 0.1}, 96),
        ({"layers": 4, "head": "conv", "features": 24, "dropout": 0.1, "optimizer": "adam"}, 24),
    ],
)
def test_network_learns_and_returns_features_probabilities_and_maps(make_backbone, training, settings, feature_count):
    backbone = make_backbone(epochs=8, patience="none", **settings)
    backbone.check_environment()
    state = backbone.fit(replace(training, output_count=3))
    epochs = backbone.get_fit_metadata(state)["epochs"]
    assert [epoch["epoch"] for epoch in epochs] == list(range(1, 9))
    assert epochs[-1]["loss"] < 0.7 * epochs[0]["loss"]

    test_set, _ = make_corner_square_training(16, seed=1)
    features = backbone.apply(state, test_set.x)
    assert features.values.shape == (16, feature_count)
    assert features.head.shape == (16, 3)
    assert features.saliency_maps.ndim == 3
    assert (features.head.argmax(1) == test_set.y).mean() > 0.9
    single_row_features = backbone.apply(state, test_set.x[np.array([5])])
    np.testing.assert_allclose(single_row_features.head[0], features.head[5], atol=0.01)


def test_grad_cam_peaks_in_the_corner_with_the_square(training):
    demo = Backbone(model="any").make_demo_version()
    backbone = demo.model_copy(update={"finetune": Finetune(epochs=12, batch_size=8, learning_rate=0.01)})
    test_set, corners = make_corner_square_training(24, seed=1)
    saliency_maps = backbone.apply(backbone.fit(training), test_set.x).saliency_maps
    quadrant_maxima = saliency_maps.reshape(24, 2, 2, 2, 2).max((2, 4)).reshape(24, 4)
    assert (quadrant_maxima.argmax(1) == corners).mean() > 0.9


def test_demo_version_trains_whatever_the_real_networks_depth(training):
    demo = Backbone(model="vgg19.tv_in1k", finetune={"layers": 9, "head": "conv", "epochs": 60}).make_demo_version()
    assert len(demo.fit(training)["epochs"]) == 2


@pytest.mark.parametrize(("model_name", "classifier_name"), [("test_resnet", "fc"), ("test_vit", "head")])
def test_layers_all_trains_every_weight_outside_the_old_classifier(
    make_backbone, training, tmp_path, model_name, classifier_name
):
    backbone = make_backbone(model_name, optimizer="sgd", momentum=0, epochs=1)
    parameters = FineTunedNetwork(backbone, class_count=2).network.body.model.named_parameters()
    assert all(parameter.requires_grad for name, parameter in parameters if not name.startswith(classifier_name))
    assert len(backbone.fit(replace(training, checkpoint_directory=tmp_path))["epochs"]) == 1


def test_only_the_last_layers_change(random_models, make_backbone, training):
    backbone = make_backbone(layers=2, epochs=1)
    model = FineTunedNetwork(backbone, class_count=2)
    model.set_weights(backbone.fit(training)["weights"])
    before = random_models("test_resnet").model.state_dict()
    after = model.network.body.model.state_dict()
    changed_modules = {key.rpartition(".")[0] for key in after if not torch.equal(after[key].cpu(), before[key])}
    assert changed_modules == {f"layer4.0.{name}" for name in ("conv2", "bn2", "downsample.1", "downsample.2")}
    with pytest.raises(BcbenchError, match="layers, not 500"):
        make_backbone(layers=500).check_environment()


def test_caching_the_frozen_prefix_does_not_change_the_weights(make_backbone, training, monkeypatch):
    backbone = make_backbone(layers=2, optimizer="sgd")
    assert FineTunedNetwork(backbone, class_count=2).frozen_prefix is not None
    cached_state = backbone.fit(training)
    assert len(training.x.read_rows) <= len(training.y) + 2  # each of the two loaders reads one row to measure its size
    monkeypatch.setattr("bcbench.extractors.backbone.finetuned.split_frozen_prefix", lambda body: None)
    np.testing.assert_allclose(backbone.fit(training)["weights"], cached_state["weights"], atol=1e-4)


def test_rows_that_exceed_the_memory_budget_are_read_once_per_epoch(make_backbone, training, monkeypatch):
    backbone = make_backbone(validation=0, epochs=4)
    monkeypatch.setitem(MAX_POOL_BYTES, backbone.device, 16 * 64 * 64 * 3)  # 16 rows
    state = backbone.fit(training)
    read_rows = training.x.read_rows
    assert np.bincount(read_rows)[1:].tolist() == [4] * 47  # row 0 is read once more, to measure its size
    assert read_rows[1:17] != read_rows[49:65]  # the first pools of the first two epochs
    losses = state["epochs"][:, EPOCH_COLUMNS.index("loss")]
    assert losses[-1] < 0.5 * losses[0]
    assert backbone.get_fit_metadata(state)["epochs"][0]["val_loss"] is None


@pytest.mark.parametrize("seed", range(20))
def test_validation_set_has_separate_groups_and_no_augmented_copies(seed):
    rng = np.random.default_rng(seed)
    group_ids = rng.integers(0, 12, 100)
    y = np.where(group_ids == 0, 2, group_ids % 2)
    training = replace(make_training(None, y, group_ids, seed=seed), is_original=rng.random(100) < 0.5)
    train_rows, validation_rows = split_validation(training, 0.4)
    assert len(validation_rows)
    assert training.is_original[validation_rows].all()
    assert not set(group_ids[train_rows]) & set(group_ids[validation_rows])
    assert set(y[train_rows]) == set(y)


def test_early_stopping_keeps_the_best_epoch(make_backbone, training):
    _, validation_rows = split_validation(training, 0.25)
    # Swap red and blue in the validation set, so that training increases its loss.
    training.x.images[validation_rows] = training.x.images[validation_rows, :, :, ::-1]
    backbone = make_backbone(epochs=30, patience=2)
    state = backbone.fit(training)
    losses = state["epochs"][:, EPOCH_COLUMNS.index("val_loss")]
    assert len(losses) == losses.argmin() + 3 < 30
    p = backbone.apply(state, training.x[validation_rows]).head
    true_class_probabilities = p[np.arange(len(validation_rows)), training.y[validation_rows]]
    assert -np.log(true_class_probabilities).mean() == pytest.approx(losses.min(), abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"augment": {"flips": True, "rotation": 20, "crop": 0.6, "brightness": 0.5, "hue": 0.05}, "dropout": 0.3},
        {"optimizer": "sgd", "layers": 3, "head": "conv", "features": 8, "min_delta": 9},
    ],
)
def test_interrupted_fit_resumes_to_the_same_result(make_backbone, training, settings, tmp_path, monkeypatch):
    backbone = make_backbone(epochs=4, **settings)
    uninterrupted_state = backbone.fit(training)
    started_epochs = []
    compute_learning_rates = Finetune.compute_learning_rates

    def interrupt_third_epoch_once(self, epoch):
        started_epochs.append(epoch)
        if started_epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return compute_learning_rates(self, epoch)

    monkeypatch.setattr(Finetune, "compute_learning_rates", interrupt_third_epoch_once)
    training = replace(training, checkpoint_directory=tmp_path / "checkpoints")
    with pytest.raises(KeyboardInterrupt):
        backbone.fit(training)
    resumed_state = backbone.fit(training)
    assert started_epochs == [0, 1, 2, 2, 3]
    assert resumed_state.keys() == uninterrupted_state.keys()
    for key in uninterrupted_state:
        np.testing.assert_array_equal(resumed_state[key], uninterrupted_state[key])


@pytest.mark.parametrize(
    ("settings", "scheduler_class", "scheduler_arguments"),
    [
        ({"schedule": "cosine"}, torch.optim.lr_scheduler.CosineAnnealingLR, (30,)),
        ({"schedule": "step", "drop_every": 20}, torch.optim.lr_scheduler.StepLR, (20, 0.1)),
        ({"schedule": "decay"}, torch.optim.lr_scheduler.ExponentialLR, (1 / (1 + 0.008 / 30),)),
    ],
)
def test_learning_rates_match_torch_schedulers(settings, scheduler_class, scheduler_arguments):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.008)
    scheduler = scheduler_class(optimizer, *scheduler_arguments)
    finetune = Finetune(epochs=30, learning_rate=0.008, **settings)
    for epoch in range(30):
        assert finetune.compute_learning_rates(epoch) == pytest.approx(scheduler.get_last_lr() * 2)
        optimizer.step()
        scheduler.step()
