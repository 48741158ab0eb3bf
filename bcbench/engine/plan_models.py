"""Builds the tree of nodes for each experiment: its model, that model's members, and its postprocessors."""

from functools import cache

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ACROSS_AGGREGATIONS, NO_AGGREGATION, ExperimentKey, get_member_name
from bcbench.core.learner import Learner
from bcbench.core.model import SpecModel
from bcbench.core.registry import get_kind
from bcbench.engine.grid import (
    ModelConfiguration,
    get_aggregations,
    get_model,
    is_applicable,
    is_excluded,
    is_selected,
    list_feature_sets,
    locate_entry_errors,
)
from bcbench.engine.keys import compute_digest
from bcbench.engine.plan_learners import LearnerPlanner, ModelNode
from bcbench.engine.steps.folds import AggregationLevel
from bcbench.engine.store import Entry, Key
from bcbench.ensembles.context import Context
from bcbench.ensembles.operating import Calibration, Threshold
from bcbench.pipeline.node import InputKind, PipelineNode


class NoMembersError(Exception):
    """Every member of an ensemble has failed."""


class ModelPlanner:
    """Plans for one split dataset. An ensemble's default members are the models with no step that is known to fail."""

    def __init__(self, learners: LearnerPlanner) -> None:
        self.learners = learners
        self.spec = learners.spec
        self.split_dataset = learners.split_dataset
        for method in (
            self._build_model_node,
            self._build_aggregation_node,
            self._bind_model,
            self._get_sort_key,
            self._add_group_ids,
            self._add_coordinates,
        ):
            setattr(self, method.__name__, cache(method))

    def build_experiment_node(self, key: ExperimentKey, configuration: ModelConfiguration) -> ModelNode:
        """Return the node that gives an experiment's predictions."""
        if key.aggregation == ACROSS_AGGREGATIONS:
            node = self._build_selection_across_aggregations(key, configuration)
        elif key.aggregation == NO_AGGREGATION:
            node = self._build_model_node(configuration)
        else:
            node = self._build_aggregation_node(key, configuration)
        model = get_model(self.spec, configuration.model)
        if model.calibration:
            node = _append_postprocessor(node, Calibration(method=model.calibration), "members", node.level)
        if model.threshold:
            with locate_entry_errors(self.spec, self._get_section(configuration), configuration.model, "threshold"):
                threshold = self._bind_learner(Threshold(target=model.threshold))
            node = _append_postprocessor(node, threshold, "members", node.level)
        return node

    def _build_model_node(self, configuration: ModelConfiguration) -> ModelNode:
        model = self._bind_model(configuration.model)
        label = f"{configuration.model} on {configuration.feature_set_name}"
        if configuration.model in self.spec.ensembles:
            node = self._build_ensemble_node(configuration, label)
        else:
            pipeline_node = PipelineNode(model, model.feature_array)
            node = ModelNode(pipeline_node, label, configuration.features, timeout=model.timeout)
        if not model.context:
            return node
        loaded = self.split_dataset.loaded
        if loaded.preprocess.is_tiled or not self.split_dataset.dataset.has_coordinates:
            with locate_entry_errors(self.spec, self._get_section(configuration), configuration.model, "context"):
                raise BcbenchError(f'"{loaded.name}" has no patches with an x and a y. Remove `context`.')
        return _append_postprocessor(node, Context(), "placed", coordinates_key=self._add_coordinates())

    def _build_ensemble_node(self, configuration: ModelConfiguration, label: str) -> ModelNode:
        members = self._list_members(configuration)
        ensemble = self._bind_learner(self.spec.ensembles[configuration.model])
        ensemble = ensemble.bind_members([member.model for member in members])
        member_nodes = {
            get_member_name(member.get_key(), configuration.get_key()): self._build_model_node(member)
            for member in members
        }
        return ModelNode(PipelineNode(ensemble, "members"), label, members=member_nodes, timeout=ensemble.timeout)

    def _build_aggregation_node(self, key: ExperimentKey, configuration: ModelConfiguration) -> ModelNode:
        with self.spec.document.locate_errors("aggregations", key.aggregation):
            aggregation = self._bind_learner(get_aggregations(self.spec)[key.aggregation])
        node = self._build_model_node(configuration)
        if key.level != "group":
            return _append_postprocessor(node, aggregation, "samples", AggregationLevel(), name=key.aggregation)
        level = AggregationLevel(self._add_group_ids(), self.split_dataset.loaded.source.group_label)
        return _append_postprocessor(node, aggregation, "groups", level, name=key.aggregation)

    def _build_selection_across_aggregations(self, key: ExperimentKey, configuration: ModelConfiguration) -> ModelNode:
        """Return a selection whose members are the aggregated predictions of every model, by every aggregation."""
        members = {}
        for member in self._list_members(configuration):
            for aggregation_name in sorted(get_aggregations(self.spec)):
                member_key = member.get_key(aggregation_name, key.level)
                node = self._build_aggregation_node(member_key, member)
                if not is_excluded(self.spec, member_key) and not self._has_failed_steps(node, with_cross_fit=True):
                    members[get_member_name(member_key, key)] = node
        if not members:
            raise NoMembersError
        model = get_model(self.spec, configuration.model)
        label = f"{configuration.model} on {configuration.feature_set_name} by {key.aggregation}"
        level = next(iter(members.values())).level
        return ModelNode(PipelineNode(model, "members"), label, members=members, level=level, timeout=model.timeout)

    def _list_members(self, configuration: ModelConfiguration) -> list[ModelConfiguration]:
        """Return an ensemble's members, in an order that depends on neither their names nor their spec positions."""
        spec = self.spec
        ensemble = spec.ensembles[configuration.model]
        model_names = ensemble.members or self._list_default_member_names(configuration.model)
        feature_sets = [configuration.features]
        if not configuration.features:
            feature_sets = [*list_feature_sets(spec, self.split_dataset, configuration.model), ()]
        candidates = (
            ModelConfiguration(self.split_dataset, features, name) for features in feature_sets for name in model_names
        )
        members = [candidate for candidate in candidates if is_applicable(spec, candidate)]
        # Omit a model's configuration across feature sets if it is already a member on individual feature sets.
        names_with_features = {member.model for member in members if member.features}
        members = [member for member in members if member.features or member.model not in names_with_features]
        if not ensemble.members:
            allowed = [item for item in members if not all(is_excluded(spec, key) for key in item.list_keys(spec))]
            selected = [item for item in allowed if any(is_selected(spec, key) for key in item.list_keys(spec))]
            members = [member for member in selected or allowed if self._can_run(member, ensemble.learns)]
        if not members:
            raise NoMembersError
        return sorted(members, key=lambda member: self._get_sort_key(self._build_model_node(member)))

    def _list_default_member_names(self, ensemble_name: str) -> list[str]:
        ensemble = self.spec.ensembles[ensemble_name]
        names = [name for name, model in self.spec.classifiers.items() if not model.is_baseline]
        if ensemble.is_selection:
            for name, other in self.spec.ensembles.items():
                is_candidate = not other.estimates_selection if ensemble.estimates_selection else not other.is_selection
                if is_candidate and not self._has_selecting_member(name):
                    names.append(name)
        return names

    def _has_selecting_member(self, ensemble_name: str) -> bool:
        """Return whether a direct or nested member of the ensemble is a selection.

        Such an ensemble cannot be a default member, because that could create a cycle.
        """
        ensembles = self.spec.ensembles
        member_names = [name for name in ensembles[ensemble_name].members or [] if name in ensembles]
        return any(ensembles[name].is_selection or self._has_selecting_member(name) for name in member_names)

    def _can_run(self, configuration: ModelConfiguration, with_cross_fit: bool) -> bool:
        try:
            node = self._build_model_node(configuration)
        except NoMembersError:
            return False
        return not self._has_failed_steps(node, with_cross_fit)

    def _has_failed_steps(self, node: ModelNode, with_cross_fit: bool) -> bool:
        plan_step = self.learners.plan_cross_fit if with_cross_fit else self.learners.plan_fit
        return self.learners.find_failed_step(plan_step(node, fold) for fold in self.split_dataset.folds) is not None

    def _get_sort_key(self, node: ModelNode) -> tuple[str, str]:
        extractor_keys = sorted(map(self.learners.features.get_sort_key, node.extractor_names))
        input_keys = [*extractor_keys, *map(self._get_sort_key, node.members.values())]
        return get_kind(node.chain[0].learner), compute_digest(node.learner.get_cache_key_fields(), input_keys)

    def _bind_model(self, name: str) -> SpecModel:
        return self._bind_learner(get_model(self.spec, name))

    def _bind_learner[L: Learner](self, learner: L) -> L:
        return self.split_dataset.task.bind_learner(learner, self.split_dataset.dataset)

    def _get_section(self, configuration: ModelConfiguration) -> str:
        return "ensembles" if configuration.model in self.spec.ensembles else "classifiers"

    def _add_group_ids(self) -> Key:
        assert self.split_dataset.group_ids is not None
        return self.learners.graph.add_input(Entry({"group_ids": self.split_dataset.group_ids}))

    def _add_coordinates(self) -> Key:
        return self.learners.graph.add_input(Entry({"coordinates": self.split_dataset.dataset.coordinates}))


def _append_postprocessor(
    node: ModelNode,
    learner: Learner,
    input_kind: InputKind,
    level: AggregationLevel | None = None,
    coordinates_key: Key | None = None,
    name: str | None = None,
) -> ModelNode:
    return ModelNode(
        PipelineNode(learner, input_kind),
        f"{name or get_kind(learner)} of {node.label}",
        members={node.label: node},
        level=level,
        coordinates_key=coordinates_key,
        is_postprocessor=True,
    )
