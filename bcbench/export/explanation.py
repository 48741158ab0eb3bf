"""Explains an experiment: permutation importance for a table, and Grad-CAM maps for a network."""

import tempfile
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.engine.progress import Progress
from bcbench.explain.permutation import HeldOutFold, compute_importances
from bcbench.export.input_schema import list_used_columns
from bcbench.export.refit import RefitContext, build_pipeline, refit_experiment, reject_precomputed_features
from bcbench.illustrations.context import FigureContext
from bcbench.illustrations.gradcam import make_gradcam_gallery
from bcbench.pipeline.fitted import Pipeline
from bcbench.report.csv_io import write_csv
from bcbench.report.document import Section
from bcbench.report.figures.gallery import build_gallery_plot
from bcbench.report.renderers.files import write_document
from bcbench.report.sections.importance import build_importance_section
from bcbench.results.directory import RUN_FILE
from bcbench.results.ownership import CommandOutput, check_output_directory
from bcbench.results.staging import commit_files, open_staging_directory

_PERMUTATION_COUNT = 5


@dataclass(frozen=True)
class Explanation:
    """The result of `bcbench.explain_model`.

    Attributes:
        path: The directory that holds `report.html`.
        finding: The summary that opens the report.
        importance: For a table, the columns `column`, `importance` and `sd`, in descending order of `importance`.
    """

    path: Path
    finding: str
    importance: pd.DataFrame | None


def explain_experiment(context: RefitContext, output_directory: Path | None, force: bool = False) -> Explanation:
    """Write the explanation to `output_directory`, which by default is `explain/` in the results directory."""
    spec = context.study.spec
    output_directory = output_directory or context.results.path / "explain"
    check_output_directory(output_directory)
    if (output_directory / RUN_FILE).exists():
        raise BcbenchError(
            f"{output_directory} is a results directory, whose report would be overwritten. Give another --out."
        )
    output = CommandOutput(output_directory, "explain", force)
    output.reject_foreign_files(["report.html", "importance.csv", "tables/all.tex"])
    with tempfile.TemporaryDirectory() as scratch_directory:
        if context.split_dataset.dataset.modality == "table":
            importance = _compute_importance_table(context)
            leaderboard = context.selection.leaderboard
            section = build_importance_section(importance, leaderboard, context.key, spec.metric, _PERMUTATION_COUNT)
        else:
            importance = None
            section = _build_gradcam_section(context, Path(scratch_directory))
        with open_staging_directory(output_directory) as staging_directory:
            write_document(staging_directory, context.results.heading, [section])
            if importance is not None:
                table = importance.assign(synthetic=True) if spec.demo else importance
                write_csv(table, staging_directory / "importance.csv")
            commit_files(staging_directory, output)
    return Explanation(output_directory, section.findings[0], importance)


def _compute_importance_table(context: RefitContext) -> pd.DataFrame:
    if context.key.level != "sample":
        raise BcbenchError(
            f"permutation importance needs sample-level predictions, but {context.key.model} has "
            f"level={context.key.level}. Choose a sample-level model with --model; in Python, also omit `level` and "
            "`aggregation`."
        )
    reject_precomputed_features(context)
    spec = context.study.spec
    folds = [replace(fold, keeps_models=True) for fold in context.split_dataset.folds]
    plan = refit_experiment(context, folds)
    context.scheduler.observer(Progress("permuting columns"))
    pipelines = [build_pipeline(context, plan, fold) for fold in folds]
    dataset = context.split_dataset.dataset
    used_names = {name for pipeline in pipelines for name in list_used_columns(pipeline, dataset)}
    dataset = replace(dataset, columns={name: values for name, values in dataset.columns.items() if name in used_names})
    held_out_folds = [
        HeldOutFold(fold.repeat, fold.test, partial(_predict_probabilities_and_labels, pipeline))
        for fold, pipeline in zip(folds, pipelines, strict=True)
    ]
    thread_count = context.scheduler.executor.get_capacity().worker_count
    with warnings.catch_warnings(action="ignore"):
        importances = compute_importances(
            dataset, held_out_folds, spec.metrics[spec.metric], _PERMUTATION_COUNT, spec.seed, thread_count
        )
        table = pd.DataFrame(
            {"column": list(dataset.columns), "importance": importances.mean(0), "sd": importances.std(0, ddof=1)}
        )
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _predict_probabilities_and_labels(pipeline: Pipeline, samples: Dataset) -> tuple[Array, Array]:
    p = pipeline.predict(samples)
    return p, np.asarray(pipeline.predict_labels(p))


def _build_gradcam_section(context: RefitContext, scratch_directory: Path) -> Section:
    key = context.key
    store = context.scheduler.store
    leaderboard = context.selection.leaderboard
    networks = {name: extractor for name, extractor in context.source_extractors.items() if extractor.is_network}
    if not networks:
        raise BcbenchError(
            f"{key.model} on {key.features} has no network to draw Grad-CAM maps of. Choose --features with a "
            "backbone, or see the gallery of errors in report.html."
        )
    for name, network in networks.items():
        with context.study.spec.document.locate_errors("extractors", name):
            network.check_saliency()
    fold = context.split_dataset.folds[0]
    plan = refit_experiment(context, [fold])
    context.scheduler.observer(Progress("drawing maps"))
    split_dataset = plan.experiments[0].configuration.split_dataset
    scratch_results = replace(context.results.directory, path=scratch_directory)
    figure_context = FigureContext(plan, split_dataset, store, scratch_results, best_keys={})
    plots = []
    for number, (name, network) in enumerate(networks.items(), 1):
        block = plan.planners[split_dataset].features.plan_block(name, fold, None)
        if all(chunk_key in store for chunk_key in block.chunk_keys):
            gallery = make_gradcam_gallery(figure_context, name, network, block)
            plots.append(build_gallery_plot(scratch_directory, gallery, f"gradcam-{number}", leaderboard))
    if not plots:
        raise BcbenchError(
            f"cannot draw Grad-CAM maps: refitting {key.model} on the first fold computed no features of "
            f"{format_truncated_list(networks)}. Choose a --model and --features that use a network."
        )
    noun = "network" if len(plots) == 1 else "networks"
    finding = f"Grad-CAM maps of the {noun} that {leaderboard.get_label(key)} uses."
    return Section("gradcam", "Grad-CAM saliency maps", [finding], plots=plots)
