"""The "convoluted features" of Umer et al. 2022 (Cancers 14, 6015): a small 1-D network over a table's columns."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays
from bcbench.core.extractor import Features, LearningScope
from bcbench.core.training import Training
from bcbench.extractors.derived import Derived

if TYPE_CHECKING:
    import torch

_APPLY_BATCH_SIZE = 256
_FEATURE_WEIGHT_NAMES = ("embedding", "kernels", "bias")
"""The weights that `apply` needs. Those of the linear head are discarded after training."""


class Convolved(Derived):
    """Embedding, 1-D convolution with ReLU, max pooling and flattening, trained on the training rows' labels.

    Each column is divided into quantile bins on the training rows, and each bin of each column is one token. The
    network is trained with a linear output layer, which is then discarded. The sizes default to those of Umer et al.
    2022.
    """

    libraries = ("torch",)

    bins: int = Field(
        8, ge=2, description="The number of bins per column, reduced if all columns' bins together exceed `vocabulary`."
    )
    vocabulary: int = Field(20_000, ge=2, description="The maximum number of tokens. Unused tokens take no memory.")
    embedding: int = Field(300, ge=1, description="The length of a token's embedding vector.")
    filters: int = Field(500, ge=1, description="The number of convolution filters.")
    kernel: int = Field(2, ge=1, description="The width of a filter, in columns.")
    pool: int = Field(2, ge=1, description="The width and stride of the pooling.")
    n_epochs: int = Field(
        3, alias="epochs", ge=0, description="The number of passes over the training rows. 0 leaves the weights random."
    )
    batch_size: int = Field(32, ge=1, description="The number of rows per optimiser step.")
    learning_rate: float = Field(1e-3, gt=0, description="Adam's step size.")

    @property
    def learns(self) -> LearningScope:
        return "labels"

    def make_demo_version(self) -> Self:
        return self.model_copy(update={"embedding": 16, "filters": 8, "n_epochs": min(self.n_epochs, 2)})

    def fit(self, training: Training) -> Arrays:
        import torch

        row_count, column_count = training.x.shape
        bin_count = min(self.bins, self.vocabulary // column_count)
        if bin_count < 2:
            raise ValueError(
                f"`vocabulary: {self.vocabulary}` is too small for {column_count:,} columns of at least 2 bins each. "
                f"Set it to at least {2 * column_count}."
            )
        bin_edges = np.quantile(training.x, np.arange(1, bin_count) / bin_count, axis=0).T
        tokens = self._tokenize_rows(bin_edges, training.x)
        y = torch.tensor(training.y, dtype=torch.long)
        rng = np.random.default_rng(training.seed)
        feature_count = self.filters * ((tokens.shape[1] - self.kernel + 1) // self.pool)
        # The paper used Keras, so these are its defaults: small uniform embeddings, and Glorot uniform elsewhere.
        initial_weights = {
            "embedding": rng.uniform(-0.05, 0.05, (column_count * bin_count, self.embedding)),
            "kernels": _draw_glorot_weights(rng, self.filters, self.embedding, self.kernel),
            "bias": np.zeros(self.filters),
            "head": _draw_glorot_weights(rng, training.output_count, feature_count),
            "head_bias": np.zeros(training.output_count),
        }
        weights = {
            name: torch.tensor(values, dtype=torch.float32, requires_grad=True)
            for name, values in initial_weights.items()
        }
        optimiser = torch.optim.Adam(weights.values(), self.learning_rate)
        history = np.zeros((self.n_epochs, 2))  # the mean loss and the accuracy of each epoch
        for epoch in range(self.n_epochs):
            for batch in torch.from_numpy(rng.permutation(row_count)).split(self.batch_size):
                logits = self._compute_features(weights, tokens[batch]) @ weights["head"].T + weights["head_bias"]
                loss = torch.nn.functional.cross_entropy(logits, y[batch])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                history[epoch, 0] += loss.item() * len(batch) / row_count
                history[epoch, 1] += (logits.argmax(1) == y[batch]).sum().item() / row_count
        feature_weights = {name: weights[name].detach().numpy() for name in _FEATURE_WEIGHT_NAMES}
        return feature_weights | {"edges": bin_edges, "history": history}

    def apply(self, state: Arrays, x: Array) -> Features:
        import torch

        weights = {name: torch.tensor(state[name]) for name in _FEATURE_WEIGHT_NAMES}
        batches = self._tokenize_rows(state["edges"], x).split(_APPLY_BATCH_SIZE)
        return Features(np.concatenate([self._compute_features(weights, tokens).numpy() for tokens in batches]))

    def get_fit_metadata(self, state: Arrays) -> dict[str, Any]:
        history = enumerate(state["history"].tolist(), 1)
        return {"epochs": [{"epoch": epoch, "loss": loss, "accuracy": accuracy} for epoch, (loss, accuracy) in history]}

    def estimate_feature_count(self, input_count: int) -> int:
        return self.filters * max(1, input_count // self.pool)

    def _tokenize_rows(self, bin_edges: Array, x: Array) -> torch.Tensor:
        import torch

        bin_count = bin_edges.shape[1] + 1
        tokens = np.column_stack(
            [column * bin_count + np.searchsorted(edges, x[:, column]) for column, edges in enumerate(bin_edges)]
        )
        # If there are too few columns to fill one pooling window, repeat the last column.
        padding = max(self.kernel + self.pool - 1 - len(bin_edges), 0)
        return torch.from_numpy(np.pad(tokens, ((0, 0), (0, padding)), mode="edge"))

    def _compute_features(self, weights: dict[str, torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
        from torch.nn import functional

        embedded = functional.embedding(tokens, weights["embedding"]).transpose(1, 2)
        convolved = functional.conv1d(embedded, weights["kernels"], weights["bias"]).relu()
        return functional.max_pool1d(convolved, self.pool).flatten(1)


def _draw_glorot_weights(rng: np.random.Generator, output_count: int, input_count: int, *kernel_shape: int) -> Array:
    limit = np.sqrt(6 / ((input_count + output_count) * np.prod(kernel_shape)))
    return rng.uniform(-limit, limit, (output_count, input_count, *kernel_shape))
