"""An exported model that is loaded and ready to predict."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcbench.core.errors import format_truncated_list
from bcbench.core.libraries import get_version
from bcbench.core.plugin_errors import convert_plugin_errors
from bcbench.export.directory import CARD_FILE, read_manifest, read_pipeline
from bcbench.export.inputs import read_inputs
from bcbench.export.manifest import Manifest
from bcbench.pipeline.fitted import Pipeline
from bcbench.spec.component_registry import ComponentRegistry


@dataclass(frozen=True, repr=False)
class Model:
    """The result of `bcbench.export_model` and of `bcbench.load_model`.

    Attributes:
        path: The model directory.
        manifest: The content of `model.json`.
        pipeline: The fitted extractors and learners.
    """

    path: Path
    manifest: Manifest
    pipeline: Pipeline

    @classmethod
    def open(cls, path: Path, plugins: Iterable[str | Path] = ()) -> Model:
        """Load the model directory `path`. `plugins` are the .py files and packages to trust and import."""
        manifest = read_manifest(path)
        return cls(
            path, manifest, read_pipeline(path.absolute(), manifest, ComponentRegistry.from_trusted_plugins(plugins))
        )

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def card(self) -> str:
        """The model card, as Markdown."""
        return (self.path / CARD_FILE).read_text(encoding="utf-8")

    def predict(self, data: str | Path | pd.DataFrame, **settings: Any) -> pd.DataFrame:
        """Predict the class of each sample, or of each patient if the model is at the group level.

        Args:
            data: A DataFrame, or the path of a table, an image, a directory of images or a table of image paths.
            settings: Source settings for reading `data`, such as `sheet`.

        Returns:
            The columns `sample`, `predicted` and `p_<class>` for each class. Its `attrs["notices"]` lists the reader's
            assumptions, and any reason to doubt the predictions.
        """
        requires_groups = self.pipeline.has_input_kind("groups")
        samples = read_inputs(self.manifest.inputs, data, settings, requires_groups)
        with warnings.catch_warnings(action="ignore"), convert_plugin_errors():
            p = self.pipeline.predict(samples)
        names = samples.samples if samples.groups is None else pd.unique(samples.groups)
        predicted_classes = np.array(self.classes)[self.pipeline.predict_labels(p)]
        predictions = pd.DataFrame({"sample": names, "predicted": predicted_classes})
        predictions[[f"p_{name}" for name in self.classes]] = p
        predictions.attrs["notices"] = [*samples.notices, *self._iter_notices(samples.has_coordinates)]
        return predictions

    def _iter_notices(self, has_coordinates: bool) -> Iterator[str]:
        if self.manifest.demo:
            yield "this model was fitted on synthetic data, so its predictions are not valid for real data."
        if self.pipeline.has_input_kind("placed") and not has_coordinates:
            yield (
                "these images have no x and y, so each is scored without its neighbours. "
                "The scores on the model card were measured with neighbouring patches."
            )
        digests = self.pipeline.hash_plugin_files() if self.manifest.plugin_files else {}
        changed_files = [name for name, digest in self.manifest.plugin_files.items() if digests.get(name) != digest]
        if changed_files:
            yield (
                f"{format_truncated_list(changed_files)} changed after this model was exported, "
                "so the scores on the model card may no longer apply."
            )
        changed_libraries = [
            f"{name} {version} (now {get_version(name)})"
            for name, version in self.manifest.libraries.items()
            if name != "python" and version != get_version(name)
        ]
        if changed_libraries:
            yield f"this model was fitted with {', '.join(changed_libraries)}."
