"""The fine-tuning loop, with early stopping on held-out groups and a checkpoint after every epoch."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer

from bcbench.core.arrays import Array, Arrays
from bcbench.core.errors import BcbenchError
from bcbench.core.training import Training
from bcbench.extractors.backbone.batches import BatchLoader, build_augmentation_transform
from bcbench.extractors.backbone.finetune_settings import EPOCH_COLUMNS, Finetune
from bcbench.extractors.backbone.finetuned import FineTunedNetwork
from bcbench.extractors.backbone.settings import BackboneSettings
from bcbench.splits.partition import select_holdout

MAX_POOL_BYTES = {"cpu": 1 << 30, "mps": 1 << 30, "cuda": 4 << 30}
"""The memory budget for prepared training rows, by device. CUDA steps run one at a time, so they can use more."""


def train_network(settings: BackboneSettings, training: Training) -> Arrays:
    """Fine-tune the network on `training`, resuming from its checkpoint if there is one.

    Returns:
        The fitted state. "epochs" has a row of `EPOCH_COLUMNS` for each epoch. "kept" holds the index of the selected
        epoch, and "weights" is the result of `FineTunedNetwork.get_weights` after that epoch. "n_classes" holds the
        number of outputs.
    """
    assert settings.finetune
    finetune = settings.finetune
    train_rows, validation_rows = split_validation(training, finetune.validation)
    if len(train_rows) < 2:
        raise BcbenchError(
            f"backbone {settings.display_name}: fine-tuning needs at least two training images in each fold, but one "
            f"fold has {len(train_rows)}. Use more data, or lower `finetune.validation`."
        )
    model = FineTunedNetwork(settings, training.output_count, training.seed)
    optimizer = _create_optimizer(finetune, model)

    max_pool_bytes = MAX_POOL_BYTES[model.device]
    transform = build_augmentation_transform(finetune.augment, model.network.input_size)
    train_loader = BatchLoader(model, training.take_rows(train_rows), max_pool_bytes, transform)
    validation_loader = None
    if len(validation_rows):
        validation_loader = BatchLoader(model, training.take_rows(validation_rows), max_pool_bytes // 4)
    patience = finetune.patience if validation_loader and isinstance(finetune.patience, int) else None

    checkpoint_file = training.checkpoint_directory / "checkpoint.npz" if training.checkpoint_directory else None
    state = {"epochs": np.empty((0, len(EPOCH_COLUMNS))), "kept": np.array([-1])}
    if checkpoint_file and checkpoint_file.exists():
        state = _load_checkpoint(checkpoint_file, model, optimizer)

    for epoch in range(len(state["epochs"]), finetune.epochs):
        best_epoch = state["kept"][0]
        epochs_without_improvement = epoch - 1 - best_epoch
        if patience and epochs_without_improvement >= patience:
            break
        for group, learning_rate in zip(optimizer.param_groups, finetune.compute_learning_rates(epoch), strict=True):
            group["lr"] = learning_rate

        # Each epoch has its own seed, so a resumed run draws the same random numbers as an uninterrupted one.
        rng = np.random.default_rng([training.seed, epoch])
        with torch.random.fork_rng([]):
            torch.manual_seed(int(rng.integers(1 << 62)))
            loss, accuracy = _run_epoch(model, train_loader.iter_batches(finetune.batch_size, rng), optimizer)
        validation_scores = (math.nan, math.nan)
        if validation_loader:
            validation_scores = _run_epoch(model, validation_loader.iter_batches(finetune.batch_size, rng))
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"training diverged in epoch {epoch + 1}: the loss is {loss}. Lower `learning_rate`."
            )

        state["epochs"] = np.vstack([state["epochs"], [loss, accuracy, *validation_scores]])
        if not patience or epoch == 0 or _has_improved(finetune, state["epochs"][epoch], state["epochs"][best_epoch]):
            state |= {"kept": np.array([epoch]), "weights": model.get_weights()}
        if checkpoint_file:
            _save_checkpoint(checkpoint_file, state, model, optimizer)
    return state | {"n_classes": np.array([training.output_count])}


def split_validation(training: Training, validation_fraction: float) -> tuple[Array, Array]:
    """Return the indices of the training rows and of the validation rows, which have no group in common.

    Every class keeps some training rows. Augmented copies in the validation groups are in neither set.
    """
    is_held_out = np.zeros(len(training.y), bool)
    if validation_fraction:
        group_ids = training.split_group_ids
        is_held_out = select_holdout(training.y, group_ids, validation_fraction, np.random.default_rng(training.seed))
        has_untrained_class = ~np.isin(training.y, training.y[~is_held_out])
        is_held_out &= ~np.isin(group_ids, group_ids[has_untrained_class])
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out & training.is_original)


def _run_epoch(
    model: FineTunedNetwork, batches: Iterator[tuple[Tensor, Tensor]], optimizer: Optimizer | None = None
) -> tuple[float, float]:
    """Return the mean loss and the accuracy over `batches`. Update the weights if there is an `optimizer`."""
    is_training = optimizer is not None
    model.set_training_mode(is_training)
    # CUDA's fused attention sums gradients in a nondeterministic order, so training would not be reproducible.
    needs_math_attention = is_training and model.device == "cuda"
    totals = torch.zeros(2, device=model.device)
    row_count = 0
    for x, labels in batches:
        y = labels.to(model.device)
        attention_backend = sdpa_kernel(SDPBackend.MATH) if needs_math_attention else nullcontext()
        with torch.set_grad_enabled(is_training), attention_backend:
            logits = model.compute_logits(x)
            loss = nn.functional.cross_entropy(logits, y)
        if optimizer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        totals += torch.stack([loss.detach() * len(y), (logits.argmax(1) == y).sum()])
        row_count += len(y)
    total_loss, correct_count = totals.tolist()
    return total_loss / row_count, correct_count / row_count


def _has_improved(finetune: Finetune, scores: Array, best_scores: Array) -> bool:
    column = EPOCH_COLUMNS.index(f"val_{finetune.monitor}")
    increase = scores[column] - best_scores[column]
    improvement = increase if finetune.monitor == "accuracy" else -increase
    return improvement > finetune.min_delta


def _create_optimizer(finetune: Finetune, model: FineTunedNetwork) -> Optimizer:
    """Return an optimiser with two parameter groups: the pretrained layers, then the head."""
    head_parameters = list(model.head.parameters())
    body_parameters = model.trainable_parameters[: -len(head_parameters)]
    groups = [{"params": body_parameters}, {"params": head_parameters}]
    if finetune.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=finetune.momentum, weight_decay=finetune.weight_decay)
    optimizer_class = torch.optim.AdamW if finetune.optimizer == "adamw" else torch.optim.Adam
    return optimizer_class(groups, betas=finetune.betas, weight_decay=finetune.weight_decay)


def _save_checkpoint(file: Path, state: Arrays, model: FineTunedNetwork, optimizer: Optimizer) -> None:
    """Atomically write `state`, the latest weights, and the optimiser's state as "PARAMETER_INDEX.NAME"."""
    arrays: dict[str, Any] = dict(state)
    latest_epoch = len(state["epochs"]) - 1
    if state["kept"][0] != latest_epoch:  # otherwise "weights" are the latest
        arrays["latest"] = model.get_weights()
    for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
        for name, value in parameter_state.items():
            arrays[f"{parameter_index}.{name}"] = value.cpu().numpy()
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = file.with_name("partial.npz")
    np.savez(temporary_file, **arrays)
    temporary_file.replace(file)


def _load_checkpoint(file: Path, model: FineTunedNetwork, optimizer: Optimizer) -> Arrays:
    """Restore `model` and `optimizer` in place, and return the `state` that `_save_checkpoint` received."""
    with np.load(file) as archive:
        state = dict(archive)
    model.set_weights(state.pop("latest", state["weights"]))
    optimizer_state: dict[int, dict[str, Tensor]] = {}
    for key in [key for key in state if "." in key]:
        index_text, name = key.split(".")
        parameter_index = int(index_text)
        value = torch.tensor(state.pop(key))
        if value.ndim:
            # Use the parameter's memory format, so that each update rounds as it would in an uninterrupted run.
            value = torch.empty_like(model.trainable_parameters[parameter_index]).copy_(value)
        optimizer_state.setdefault(parameter_index, {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    return state
