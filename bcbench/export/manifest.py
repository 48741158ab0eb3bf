"""The schema of `model.json`, which describes a model directory. Each alias is a key in the file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from bcbench.core.dataset import ColumnFormat, Modality
from bcbench.pipeline.node import InputKind

FORMAT_VERSION = 2
MANIFEST_FILE = "model.json"


class _AliasedModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class SavedComponent(_AliasedModel):
    """A component's family, kind and settings, as a spec would give them."""

    family: str
    kind: str
    settings: dict[str, Any]


class SavedExtractor(SavedComponent):
    """A `FittedExtractor`. `state_file` is a .npz file, relative to the model directory."""

    input_names: Annotated[list[str], Field(alias="inputs")]
    state_file: Annotated[str, Field(alias="state")]


class SavedNode(SavedComponent):
    """A `FittedNode`. `state_file` is an archive of `bcbench.portable`, or in format 1 a skops file."""

    input_kind: Annotated[InputKind, Field(alias="feed")]
    extractor_names: Annotated[list[str], Field(alias="features")]
    member_indices: Annotated[list[int | None], Field(alias="members")]
    state_file: Annotated[str, Field(alias="state")]
    link_coefficients: Annotated[list[float] | None, Field(alias="line")]


class TrainingColumn(BaseModel):
    kind: Literal["numbers", "dates", "categories"]
    categories: list[str] = []
    format: ColumnFormat = ColumnFormat()


class InputSchema(_AliasedModel):
    """What a model requires of new data.

    Attributes:
        columns: The table columns that the model reads, by name.
        id_column: The column that identified the training samples.
        suffix: The file extension of the training data.
        settings: The source settings with which the training data was read.
    """

    modality: Modality
    columns: dict[str, TrainingColumn] = {}
    id_column: Annotated[str | None, Field(alias="id")] = None
    suffix: str = ""
    settings: dict[str, Any] = {}


class ModelMetadata(_AliasedModel):
    """The part of the manifest that does not depend on how the pipeline is saved.

    Attributes:
        experiment: The fields of the model's `ExperimentKey`.
        threshold: With two classes, the lowest probability at which the model predicts the second class. If None, the
            model predicts the most probable class.
        scores: The cross-validated scores that the model card gives, by metric.
        libraries: The version of each library that fitted the model.
        implementations: The class that was fitted for each classifier and ensemble in the model.
        plugin_files: The digest of each source file and data file of the plugins, at the time of the fit.
    """

    experiment: Annotated[dict[str, str], Field(alias="row")]
    classes: list[str]
    threshold: float | None
    scores: dict[str, float | None]
    demo: bool
    libraries: dict[str, str]
    inputs: InputSchema
    implementations: dict[str, str] = {}
    plugin_files: dict[str, str] = {}
    warnings: list[str] = []


class Manifest(ModelMetadata):
    """The content of `model.json`.

    Attributes:
        file_digests: The SHA-256 of each file that loading reads, since a corrupt booster could crash the process.
    """

    format_version: int = FORMAT_VERSION
    preprocess: dict[str, Any]
    extractors: Annotated[dict[str, SavedExtractor], Field(alias="stages")]
    nodes: Annotated[list[SavedNode], Field(alias="links")]
    file_digests: Annotated[dict[str, str], Field(alias="files")]
