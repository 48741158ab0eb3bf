"""Restores the study of one experiment from a results directory, and checks that its inputs have not changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.engine.plan import make_plan
from bcbench.engine.store import Store
from bcbench.engine.study import Study
from bcbench.report.results import Results
from bcbench.spec.component_registry import ComponentRegistry
from bcbench.spec.document import Document
from bcbench.spec.load import reload_spec


def restore_study(
    results: Results, key: ExperimentKey, data_paths: Mapping[str, Any], registry: ComponentRegistry, store: Store
) -> Study:
    """Return a study of only the experiment `key`.

    Args:
        data_paths: A path or a DataFrame for each dataset, by name. If empty, the run's recorded paths are used.
        registry: The plugins that the user trusts.

    Raises:
        BcbenchError: If the data, a plugin or a network's weights differ from those that gave the scores.
    """
    run = results.directory.run
    directory = results.directory.path
    if run.origin is None:
        raise BcbenchError(f"{directory} does not record its spec. Give a directory that `bcbench run` wrote.")
    document = Document(str(directory), (directory / run.origin.base).resolve(), dict(run.origin.spec))
    only_classifier = key.model if results.records[key].family == "classifier" else None
    spec = reload_spec(document, run.demo, registry, only_classifier)
    exclusions = map(_make_selector, _list_excluded_members(results, key))
    spec = replace(spec, exclude=[*spec.exclude, *exclusions], report=type(spec.report)())
    recorded_paths = {name: directory / path for name, path in run.origin.data.items() if (directory / path).exists()}
    try:
        study = Study.prepare(spec, dict(data_paths or recorded_paths), _make_selector(key), store, check_leakage=False)
    except BcbenchError as error:
        raise BcbenchError(f"{error}\nFitting needs the study's data. If it has moved, add --data NAME=PATH.") from None
    configuration = study.grid.get(key)
    expected_fingerprint = results.directory.get_dataset(key.dataset).fingerprint
    if configuration is None or configuration.split_dataset.loaded.fingerprint != expected_fingerprint:
        raise BcbenchError(
            f'dataset "{key.dataset}" has changed since {directory} was written, so the saved scores no longer apply. '
            "Run the study again, or give the original data with --data."
        )
    study = replace(study, split_datasets=[configuration.split_dataset], grid={key: configuration})
    _reject_changed_files(results, key, study)
    return study


def _list_excluded_members(results: Results, key: ExperimentKey) -> list[ExperimentKey]:
    """Return the experiments that the run omitted from ensembles' default members, so the refit omits them too."""
    records = results.directory.experiments
    excluded = [
        record.key
        for record in records
        if record.status != "ok" and (record.key.dataset, record.key.protocol) == (key.dataset, key.protocol)
    ]
    if results.directory.run.format_version == 1:  # `best` did not yet select among `greedy` ensembles
        excluded += [record.key for record in records if record.kind == "greedy" and record.key.model != key.model]
    return excluded


def _reject_changed_files(results: Results, key: ExperimentKey, study: Study) -> None:
    recorded_digests = results.records[key].external_files
    if not recorded_digests:
        return
    plan = make_plan(study, {})
    digests = plan.hash_external_files(plan.experiments[0])
    changed_files = [name for name, digest in recorded_digests.items() if digests.get(name, digest) != digest]
    if changed_files:
        raise BcbenchError(
            f"{format_truncated_list(changed_files)} has changed since {results.path} was written, so the scores of "
            f"{key.model} no longer apply. Run the study again, or undo the change. If the changed file is a "
            "plugin's output, list only the plugin's input files in its `data_files`."
        )
    missing_files = [name for name in recorded_digests if name not in digests]
    if missing_files:
        raise BcbenchError(
            f"{key.model} was scored with {format_truncated_list(missing_files)}, which was not found. "
            "Run this command in the directory where the study ran, or run the study again."
        )


def _make_selector(key: ExperimentKey) -> Selector:
    return Selector.model_validate(key._asdict())
