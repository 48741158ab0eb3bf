"""Fits one experiment on the given folds with the engine, and builds a `Pipeline` from the fitted steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.core.extractor import Extractor
from bcbench.engine.execute import Execution
from bcbench.engine.grid import ModelConfiguration, list_source_extractors
from bcbench.engine.plan import Plan
from bcbench.engine.plan_learners import ModelNode
from bcbench.engine.scheduler import Scheduler
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.features import read_extractor_state
from bcbench.engine.store import CorruptEntryError, Entry
from bcbench.engine.study import Study
from bcbench.export.selection import SelectedExperiment
from bcbench.pipeline.fitted import FittedExtractor, FittedNode, Pipeline
from bcbench.pipeline.node import FittedLearner
from bcbench.report.results import Results
from bcbench.spec.component_registry import ComponentRegistry
from bcbench.splits.outer import Fold

# How many samples are compared to verify a saved model.
_VERIFIED_TABLE_ROW_COUNT = 2000
_VERIFIED_IMAGE_COUNT = 32
_VERIFIED_TILED_IMAGE_COUNT = 4


@dataclass(frozen=True)
class RefitContext:
    """One experiment of a results directory, with its restored study and a scheduler to fit it."""

    results: Results
    selection: SelectedExperiment
    study: Study
    registry: ComponentRegistry
    scheduler: Scheduler

    @property
    def key(self) -> ExperimentKey:
        return self.selection.entry.key

    @property
    def configuration(self) -> ModelConfiguration:
        return self.study.grid[self.key]

    @property
    def split_dataset(self) -> SplitDataset:
        return self.configuration.split_dataset

    @property
    def source_extractors(self) -> dict[str, Extractor]:
        return list_source_extractors(self.study.spec, self.configuration)


def refit_experiment(context: RefitContext, folds: Sequence[Fold]) -> Plan:
    """Fit the experiment on `folds`, and return a plan of that one experiment, whose steps are all in the store.

    Raises:
        BcbenchError: If the fit fails, or if an ensemble's members differ from those that it was scored with.
    """
    scheduler = context.scheduler
    split_dataset = replace(context.split_dataset, folds=list(folds))
    grid = {context.key: replace(context.configuration, split_dataset=split_dataset)}
    execution = Execution(replace(context.study, split_datasets=[split_dataset], grid=grid), scheduler)
    plan = execution.complete()
    try:  # the store detects a corrupt entry only when it is read
        for step_key in plan.graph.iter_ancestors(plan.list_result_keys()):
            if step_key in scheduler.store:
                scheduler.store.read(step_key)
    except CorruptEntryError:
        execution.repair(plan)
        plan = execution.complete()
    [experiment] = plan.experiments
    scored_members = set(context.results.records[context.key].members)
    if experiment.failure or experiment.node is None or set(experiment.node.chain[0].members) != scored_members:
        failure = experiment.failure or next(iter(scheduler.failures.values()), None)
        reason = failure.reason if failure else "a member that failed in the study now succeeds"
        raise BcbenchError(f"{context.key.model} cannot be refitted as in the study: {reason}. Choose another --model.")
    return plan


def make_full_training_fold(split_dataset: SplitDataset) -> Fold:
    """Return a fold that trains on all samples but an external test set's. Its test rows only verify the model."""
    sample_count = len(split_dataset.loaded.dataset)
    if split_dataset.dataset.modality == "table":
        verified_count = _VERIFIED_TABLE_ROW_COUNT
    elif split_dataset.loaded.preprocess.is_tiled:
        verified_count = _VERIFIED_TILED_IMAGE_COUNT
    else:
        verified_count = _VERIFIED_IMAGE_COUNT
    return Fold(0, 0, np.arange(sample_count), np.arange(min(sample_count, verified_count)), keeps_models=True)


def build_pipeline(context: RefitContext, plan: Plan, fold: Fold) -> Pipeline:
    """Return the extractors and learners that a refit's `plan` fitted in `fold`, which must have `keeps_models`."""
    [experiment] = plan.experiments
    split_dataset = experiment.configuration.split_dataset
    planner = plan.planners[split_dataset]
    store = context.scheduler.store
    fitted_extractors: dict[str, FittedExtractor] = {}
    fitted_nodes: list[FittedNode] = []
    node_indices: dict[ModelNode, int] = {}

    def add_extractor(name: str) -> None:
        if name in fitted_extractors:
            return
        extractor = plan.study.spec.extractors[name]
        input_names = list(planner.features.sort_extractors(extractor.input_names))
        for input_name in input_names:
            add_extractor(input_name)
        state = read_extractor_state(store, planner.features.plan_block(name, fold, None))
        fitted_extractors[name] = FittedExtractor(extractor, input_names, state)

    def add_node(node: ModelNode) -> int:
        """Add `node` after everything that it reads, and return its index."""
        if node in node_indices:
            return node_indices[node]
        entry = store.read(planner.plan_fit(node, fold))
        state = node.learner.load_state(
            entry.arrays["state"].tobytes(), context.registry.get_trusted_modules(node.learner)
        )
        coefficients = entry.info["link_coefficients"]
        link_coefficients = None if coefficients is None else np.array(coefficients)
        fitted = FittedLearner(node.learner, split_dataset.task, state, link_coefficients)
        member_indices = [None if member is None else add_node(member) for member in mask_unused_members(node, entry)]
        extractor_names = list(planner.features.sort_extractors(node.extractor_names))
        for name in extractor_names:
            add_extractor(name)
        node_indices[node] = len(fitted_nodes)
        fitted_nodes.append(FittedNode(node.pipeline_node, fitted, extractor_names, member_indices))
        return node_indices[node]

    assert experiment.node is not None
    add_node(experiment.node)
    return Pipeline(split_dataset.loaded.preprocess, fitted_extractors, fitted_nodes)


def mask_unused_members(node: ModelNode, fit_entry: Entry) -> list[ModelNode | None]:
    """Return the members of `node`, with None for each that its fit dropped or gave no weight."""
    if not node.members:
        return []
    used_indices = fit_entry.info["used_members"]
    return [member if index in used_indices else None for index, member in enumerate(node.members.values())]


def reject_precomputed_features(context: RefitContext) -> None:
    """Raise `BcbenchError` if the experiment uses precomputed features, which do not exist for new samples."""
    key = context.key
    for name, extractor in context.source_extractors.items():
        if extractor.reads == "samples":
            raise BcbenchError(
                f'{key.model} on {key.features} uses "{name}", whose features are precomputed, so bcbench cannot '
                "compute them for other samples. Choose other --features, or compute them in a plugin."
            )
