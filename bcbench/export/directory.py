"""Writes a model directory, and reads one without running code from it."""

import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from bcbench.core.errors import BcbenchError
from bcbench.core.user_files import compute_file_digest
from bcbench.ensembles.vote import Vote
from bcbench.export.components import dump_component, dump_settings, load_component
from bcbench.export.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest, ModelMetadata, SavedExtractor, SavedNode
from bcbench.export.migration import load_format_1_state
from bcbench.pipeline.fitted import FittedExtractor, FittedNode, Pipeline
from bcbench.pipeline.node import FittedLearner, PipelineNode
from bcbench.preprocess.pipeline import Preprocess
from bcbench.results.ownership import CommandOutput, check_output_directory
from bcbench.results.staging import commit_files, recover_pending_commit
from bcbench.spec.component_registry import ComponentRegistry
from bcbench.tasks.classification import Classification

CARD_FILE = "card.md"
_MAX_CAUSE_LENGTH = 200


def write_model(directory: Path, pipeline: Pipeline, metadata: ModelMetadata) -> None:
    """Save `pipeline` in an empty `directory`. Files are numbered, so that no name from a spec becomes a path."""
    (directory / "steps").mkdir()
    extractors = {
        name: _write_extractor(directory, f"steps/extractor-{index}", fitted)
        for index, (name, fitted) in enumerate(pipeline.extractors.items())
    }
    nodes = [_write_node(directory, f"steps/learner-{index}.npz", node) for index, node in enumerate(pipeline.nodes)]
    preprocess = dump_settings(pipeline.preprocess.bundle_assets(directory / "steps/preprocess"), directory)
    file_digests = {
        path.relative_to(directory).as_posix(): compute_file_digest(path)
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }
    manifest = Manifest(
        **vars(metadata), preprocess=preprocess, extractors=extractors, nodes=nodes, file_digests=file_digests
    )
    content = {"format_version": FORMAT_VERSION} | manifest.model_dump(mode="json")
    (directory / MANIFEST_FILE).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _write_extractor(directory: Path, stem: str, fitted: FittedExtractor) -> SavedExtractor:
    state_file = f"{stem}.npz"
    np.savez(directory / state_file, allow_pickle=False, **fitted.state)
    extractor = fitted.extractor.bundle_assets(directory / stem)
    return SavedExtractor(**dump_component(extractor, directory), input_names=fitted.input_names, state_file=state_file)


def _write_node(directory: Path, state_file: str, fitted_node: FittedNode) -> SavedNode:
    fitted = fitted_node.fitted
    learner = fitted.learner
    (directory / state_file).write_bytes(learner.save_state(fitted.state))
    if isinstance(learner, Vote):  # a list of `weights` validates only with the same number of `members`
        learner = learner.model_copy(update={"members": list(map(str, fitted_node.member_indices))})
    return SavedNode(
        **dump_component(learner, directory),
        input_kind=fitted_node.node.input_kind,
        extractor_names=fitted_node.extractor_names,
        member_indices=fitted_node.member_indices,
        state_file=state_file,
        link_coefficients=None if fitted.link_coefficients is None else list(fitted.link_coefficients),
    )


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`. Raise `BcbenchError` if it is missing, corrupt or of a newer format."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise BcbenchError(
            f"{directory}: there is no {MANIFEST_FILE} here. Give a directory that `bcbench export` wrote."
        )
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise BcbenchError(f"{directory}: a newer bcbench wrote this model (format {version}). Upgrade bcbench.")
        return Manifest.model_validate(content)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _make_corrupt_file_error(path) from error


def read_pipeline(directory: Path, manifest: Manifest, registry: ComponentRegistry) -> Pipeline:
    """Verify the files in `directory` and load them, using only built-in classes and those that `registry` trusts."""
    for name, expected_digest in manifest.file_digests.items():
        path = directory / name
        if not path.is_file() or compute_file_digest(path) != expected_digest:
            raise _make_corrupt_file_error(path)
    try:
        extractors = {
            name: _read_extractor(directory, saved, manifest, registry) for name, saved in manifest.extractors.items()
        }
        nodes = [_read_node(directory, saved, manifest, registry) for saved in manifest.nodes]
        preprocess = Preprocess.model_validate(manifest.preprocess, context=registry.make_validation_context(directory))
        return Pipeline(preprocess, extractors, nodes)
    except BcbenchError as error:
        raise BcbenchError(f"{directory}: {error}") from error
    except Exception as error:  # each library raises its own exception types
        cause = str(error)[:_MAX_CAUSE_LENGTH]
        versions = ", ".join(f"{name} {version}" for name, version in manifest.libraries.items())
        fix = f"Export the model again, or install the library versions that fitted it: {versions}."
        raise BcbenchError(f"{directory}: this model does not load ({cause}). {fix}") from error


def _read_extractor(
    directory: Path, saved: SavedExtractor, manifest: Manifest, registry: ComponentRegistry
) -> FittedExtractor:
    extractor = load_component(saved, directory, registry)
    if manifest.demo:
        extractor = extractor.make_demo_version()
    with np.load(directory / saved.state_file, allow_pickle=False) as arrays:
        return FittedExtractor(extractor, saved.input_names, dict(arrays))


def _read_node(directory: Path, saved: SavedNode, manifest: Manifest, registry: ComponentRegistry) -> FittedNode:
    learner = load_component(saved, directory, registry).bind_classes(tuple(manifest.classes))
    content = (directory / saved.state_file).read_bytes()
    # Libraries warn about a state from another version. `Model.predict` reports that once instead.
    with warnings.catch_warnings(action="ignore"):
        trusted_modules = registry.get_trusted_modules(learner)
        if manifest.format_version == 1:
            state = load_format_1_state(learner, content, trusted_modules)
        else:
            state = learner.load_state(content, trusted_modules)
    link_coefficients = None if saved.link_coefficients is None else np.array(saved.link_coefficients)
    fitted = FittedLearner(learner, Classification(len(manifest.classes)), state, link_coefficients)
    return FittedNode(PipelineNode(learner, saved.input_kind), fitted, saved.extractor_names, saved.member_indices)


def read_previous_manifest(output_directory: Path, force: bool) -> Manifest | None:
    """Return the manifest of the model in `output_directory`. Unless `force` is set, refuse any other content."""
    check_output_directory(output_directory)
    recover_pending_commit(output_directory)
    with suppress(BcbenchError):
        return read_manifest(output_directory)
    if not force and any(not path.name.startswith(".bcbench") for path in output_directory.glob("*")):
        raise BcbenchError(
            f"{output_directory} is not empty, and holds no model that this version of bcbench can read. "
            "Give --out a new directory, or add --force."
        )
    return None


def commit_model(staging_directory: Path, output_directory: Path, previous: Manifest | None, force: bool) -> None:
    """Replace the `previous` model. Back it up unless the new model has the same experiment and scores."""
    manifest = read_manifest(staging_directory)
    previous_files = [*previous.file_digests, CARD_FILE, MANIFEST_FILE] if previous else []
    replaces_other = previous is not None and (previous.experiment, previous.scores) != (
        manifest.experiment,
        manifest.scores,
    )
    output = CommandOutput(output_directory, "export", force, previous_files)
    commit_files(staging_directory, output, replaces_other=replaces_other)


def _make_corrupt_file_error(path: Path) -> BcbenchError:
    return BcbenchError(
        f"{path}: this file is missing or damaged. Copy the model directory again, or export the model again."
    )
