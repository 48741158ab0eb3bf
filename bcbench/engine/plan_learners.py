"""Plans the steps that fit a node in one fold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.engine import costs
from bcbench.engine.graph import Cost, Failure, Graph
from bcbench.engine.plan_features import FeaturePlanner
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.folds import AggregationLevel
from bcbench.engine.steps.inputs import FeatureInputs, MemberInputs
from bcbench.engine.steps.models import CrossFit, Fit
from bcbench.engine.steps.tuning import Budget
from bcbench.engine.store import Key
from bcbench.pipeline.node import PipelineNode
from bcbench.spec.study import Spec
from bcbench.splits.outer import Fold

_HOLDOUT_TRAINING_FRACTION = 0.8

type _Fits = tuple[tuple[int, float], ...]


@dataclass(frozen=True, eq=False)
class ModelNode:
    """A pipeline node, and what it is fitted on in every fold.

    Attributes:
        label: The node's name in messages.
        extractor_names: The extractors whose features the node reads, if it has no members.
        members: The nodes whose predictions this node reads, by name.
        is_postprocessor: Whether the node only transforms its one member's predictions, as context,
            aggregations and thresholds do.
    """

    pipeline_node: PipelineNode
    label: str
    extractor_names: tuple[str, ...] = ()
    members: Mapping[str, ModelNode] = field(default_factory=dict)
    level: AggregationLevel | None = None
    coordinates_key: Key | None = None
    timeout: float | None = None
    is_postprocessor: bool = False

    @property
    def learner(self) -> Learner:
        return self.pipeline_node.learner

    @property
    def chain(self) -> list[ModelNode]:
        """The node of the model that the spec names, then each postprocessor up to this node."""
        if not self.is_postprocessor:
            return [self]
        [member] = self.members.values()
        return [*member.chain, self]


class LearnerPlanner:
    """Plans for one split dataset. `failures` are the steps that are known to fail."""

    def __init__(self, spec: Spec, split_dataset: SplitDataset, graph: Graph, failures: Mapping[Key, Failure]) -> None:
        self.spec = spec
        self.split_dataset = split_dataset
        self.graph = graph
        self.failures = failures
        self.features = FeaturePlanner(spec, split_dataset, graph)
        for method in (
            self.plan_fit,
            self.plan_cross_fit,
            self._plan_feature_inputs,
            self._get_budget,
            self._estimate_cost,
        ):
            setattr(self, method.__name__, cache(method))

    def plan_fit(self, node: ModelNode, fold: Fold) -> Key:
        learner = node.learner
        budget = self._get_budget(node)
        uses_inner_folds = learner.learns
        if node.pipeline_node.reads_features:
            uses_inner_folds = budget is not None or not learner.calibrated
        inputs = self._plan_inputs(node, fold, uses_inner_folds)
        fold_reference = self.features.plan_fold(fold)
        selection_metric = self._get_selection_metric(node)
        plugin_metric = self.spec.ranking_plugin_metric
        operation = Fit(
            node.pipeline_node, inputs, fold_reference, selection_metric, budget, plugin_metric, fold.keeps_models
        )
        fits: _Fits = ((1, 1.0),)
        tuning_fraction = min(1.0, budget.max_rows / len(fold.train)) if budget and budget.max_rows else 1.0
        if budget:
            fits += self._list_inner_fits(fold, budget.trial_count, tuning_fraction)
        if not learner.calibrated and (budget is None or tuning_fraction < 1):
            fits += self._list_inner_fits(fold)
        return self._add_step(operation, node, fold, node.label, fits)

    def plan_cross_fit(self, node: ModelNode, fold: Fold) -> Key:
        fold_reference = self.features.plan_fold(fold)
        fit_key = self.plan_fit(node, fold)
        inputs = self._plan_inputs(node, fold, uses_inner_folds=True)
        operation = CrossFit(node.pipeline_node, inputs, fold_reference, self._get_selection_metric(node), fit_key)
        budget = self._get_budget(node)
        is_made_by_fit = not node.learner.calibrated or (budget is not None and budget.max_rows is None)
        fits = () if is_made_by_fit else self._list_inner_fits(fold)
        return self._add_step(operation, node, fold, f"cross-fitting {node.label}", fits)

    def find_failed_step(self, keys: Iterable[Key]) -> Key | None:
        """Return a failed step among `keys` and their dependencies. If no step has failed, `keys` is not consumed."""
        if not self.failures:
            return None
        return min((key for key in self.graph.iter_ancestors(keys) if key in self.failures), default=None)

    def _plan_inputs(self, node: ModelNode, fold: Fold, uses_inner_folds: bool) -> FeatureInputs | MemberInputs:
        if node.pipeline_node.reads_features:
            return self._plan_feature_inputs(node.extractor_names, fold, uses_inner_folds)
        members = node.members.values()
        test_keys = tuple(self.plan_fit(member, fold) for member in members)
        validation_keys = tuple(self.plan_cross_fit(member, fold) for member in members) if uses_inner_folds else ()
        return MemberInputs(test_keys, validation_keys, node.level, node.coordinates_key)

    def _plan_feature_inputs(self, names: tuple[str, ...], fold: Fold, uses_inner_folds: bool) -> FeatureInputs:
        needs_inner_blocks = uses_inner_folds and any(map(self.features.uses_targets, names))
        inner_folds = range(self.features.count_inner_folds(fold) if needs_inner_blocks else 0)
        inner_blocks = tuple(self.features.plan_blocks(names, fold, inner_fold) for inner_fold in inner_folds)
        return FeatureInputs(self.features.plan_blocks(names, fold), inner_blocks)

    def _get_selection_metric(self, node: ModelNode) -> Metric | None:
        """Return the metric by which `node` selects its members, or None if it selects none.

        None keeps the metric out of the step's key, so changing the spec's metric repeats no untuned classifier.
        """
        if node.pipeline_node.reads_features or not node.learner.learns:
            return None
        return self.spec.metrics[self.spec.metric]

    def _get_budget(self, node: ModelNode) -> Budget | None:
        tuning = self.spec.tuning
        if not (self.split_dataset.protocol.tune and tuning.trials and node.learner.get_search_space(1)):
            return None
        metric = self.spec.metrics[tuning.metric or self.spec.metric]
        return Budget(tuning.trials, metric, tuning.max_rows, tuning.timeout)

    def _list_inner_fits(self, fold: Fold, trial_count: int = 1, row_fraction: float = 1.0) -> _Fits:
        fold_count = max(self.features.count_inner_folds(fold), 1)
        training_fraction = 1 - 1 / fold_count if fold_count > 1 else _HOLDOUT_TRAINING_FRACTION
        return ((trial_count * fold_count, row_fraction * training_fraction),)

    def _add_step(self, operation: Fit | CrossFit, node: ModelNode, fold: Fold, label: str, fits: _Fits) -> Key:
        cost = self._estimate_cost(node, fits, len(fold.train))
        options = self.features.get_scheduling_options(fold)
        return self.graph.add_step(
            operation, label=label, subject=node.label, timeout=node.timeout, cost=cost, **options
        )

    def _estimate_cost(self, node: ModelNode, fits: _Fits, training_sample_count: int) -> Cost:
        output_count = self.split_dataset.task.output_count
        feature_count = sum(map(self.features.estimate_feature_count, node.extractor_names))
        workload = costs.Workload(
            fits,
            training_sample_count * self.features.rows_per_sample,
            self.features.row_count,
            feature_count or len(node.members) * output_count,
            output_count,
        )
        return costs.estimate_fit_cost(node.learner, workload)
