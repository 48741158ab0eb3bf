"""Fits an experiment on all the data, and writes it as a model directory."""

import warnings
from pathlib import Path

import numpy as np

from bcbench.core.extractor import Features
from bcbench.core.model import SpecModel
from bcbench.engine.diagnostics import collect_warnings
from bcbench.engine.plan import Plan
from bcbench.engine.plan_learners import ModelNode
from bcbench.engine.progress import Progress
from bcbench.engine.provenance import list_library_versions
from bcbench.engine.store import Entry, Store
from bcbench.export.card import format_model_card, get_performance_estimate, list_card_metrics
from bcbench.export.directory import (
    CARD_FILE,
    commit_model,
    read_manifest,
    read_pipeline,
    read_previous_manifest,
    write_model,
)
from bcbench.export.input_schema import build_input_schema
from bcbench.export.manifest import ModelMetadata
from bcbench.export.model import Model
from bcbench.export.refit import (
    RefitContext,
    build_pipeline,
    make_full_training_fold,
    mask_unused_members,
    refit_experiment,
    reject_precomputed_features,
)
from bcbench.export.verification import verify_pipeline
from bcbench.pipeline.fitted import Pipeline
from bcbench.report.analysis.warnings import summarize_warnings
from bcbench.results.staging import open_staging_directory


def export_experiment(context: RefitContext, output_directory: Path, force: bool = False) -> Model:
    """Fit the experiment on all samples, save and verify it, and return it as loaded from `output_directory`.

    With `force`, `output_directory` may hold files that are not a model's.
    """
    previous_manifest = read_previous_manifest(output_directory, force)
    reject_precomputed_features(context)
    store = context.scheduler.store
    fold = make_full_training_fold(context.split_dataset)
    plan = refit_experiment(context, [fold])
    context.scheduler.observer(Progress("writing the model"))
    pipeline = build_pipeline(context, plan, fold)
    fit_entries = _read_fit_entries(plan, store)
    metadata = _build_metadata(context, plan, pipeline, fit_entries)
    params_by_model = {
        node.label: entry.info["fitted_params"] for node, entry in fit_entries.items() if entry.info["params"]
    }
    card = format_model_card(context.results, context.selection, metadata, params_by_model)
    with open_staging_directory(output_directory.absolute()) as staging_directory:
        write_model(staging_directory, pipeline, metadata)
        (staging_directory / CARD_FILE).write_text(card, encoding="utf-8")
        with warnings.catch_warnings(action="ignore"):
            reloaded = read_pipeline(staging_directory, read_manifest(staging_directory), context.registry)
            samples = context.split_dataset.dataset.take_rows(fold.test)
            features = _read_test_features(plan, store, list(pipeline.extractors))
            verify_pipeline(reloaded, samples, features, _get_output_entry(fit_entries).arrays["p"])
        commit_model(staging_directory, output_directory, previous_manifest, force)
    manifest = read_manifest(output_directory)
    return Model(output_directory, manifest, read_pipeline(output_directory.absolute(), manifest, context.registry))


def _build_metadata(
    context: RefitContext, plan: Plan, pipeline: Pipeline, fit_entries: dict[ModelNode, Entry]
) -> ModelMetadata:
    scores = get_performance_estimate(context.results, context.selection).values
    metric_names = list_card_metrics(context.results)
    return ModelMetadata(
        experiment=context.key._asdict(),
        classes=list(context.split_dataset.dataset.classes),
        threshold=_get_output_entry(fit_entries).info["metadata"].get("threshold"),
        scores={metric: None if np.isnan(scores[metric]) else scores[metric] for metric in metric_names},
        demo=context.results.directory.run.demo,
        libraries=list_library_versions(plan.list_steps()),
        inputs=build_input_schema(pipeline, context.split_dataset),
        implementations={
            node.label: node.learner.implementation for node in fit_entries if isinstance(node.learner, SpecModel)
        },
        plugin_files=pipeline.hash_plugin_files(),
        warnings=summarize_warnings(collect_warnings(plan, context.scheduler.store)),
    )


def _read_fit_entries(plan: Plan, store: Store) -> dict[ModelNode, Entry]:
    """Return the store entry of each node that the model uses, breadth first from the node that gives its output."""
    [experiment] = plan.experiments
    assert experiment.node is not None
    split_dataset = experiment.configuration.split_dataset
    planner = plan.planners[split_dataset]
    entries: dict[ModelNode, Entry] = {}
    queue = [experiment.node]
    while queue:
        node = queue.pop(0)
        entries[node] = store.read(planner.plan_fit(node, split_dataset.folds[0]))
        queue += [member for member in mask_unused_members(node, entries[node]) if member is not None]
    return entries


def _get_output_entry(fit_entries: dict[ModelNode, Entry]) -> Entry:
    return next(iter(fit_entries.values()))


def _read_test_features(plan: Plan, store: Store, extractor_names: list[str]) -> dict[str, Features]:
    """Return the features that the engine computed for the test rows of the only fold of `plan`."""
    split_dataset = plan.experiments[0].configuration.split_dataset
    planner = plan.planners[split_dataset].features
    [fold] = split_dataset.folds
    rows = planner.plan_fold(fold).load(store).test_row_indices
    features = {}
    for name in extractor_names:
        block = planner.plan_block(name, fold, None)
        head = block.read_rows(store, rows, "head") if plan.study.spec.extractors[name].has_head else None
        features[name] = Features(block.read_rows(store, rows), head)
    return features
