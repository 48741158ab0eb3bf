"""A plan: the steps that each experiment of the grid needs."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from bcbench.core.experiments import ExperimentKey
from bcbench.engine.graph import Failure, Graph, Step
from bcbench.engine.grid import ModelConfiguration
from bcbench.engine.plan_learners import LearnerPlanner, ModelNode
from bcbench.engine.plan_models import ModelPlanner, NoMembersError
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.blocks import FeatureBlock
from bcbench.engine.store import Key, Store
from bcbench.engine.study import Study
from bcbench.spec.study import Spec
from bcbench.splits.inner import subsample
from bcbench.splits.outer import Fold


@dataclass(frozen=True)
class ExperimentPlan:
    """The steps of one experiment.

    Attributes:
        chains: For each fold, the `Fit` step of each node in `node.chain`. The last gives the predictions.
        blocks: For each fold, each extractor's features.
        curve_keys: The `Fit` step for each point of the learning curve.
    """

    key: ExperimentKey
    configuration: ModelConfiguration
    node: ModelNode | None = None
    chains: list[list[Key]] = field(default_factory=list)
    blocks: list[dict[str, FeatureBlock]] = field(default_factory=list)
    curve_keys: dict[Fold, Key] = field(default_factory=dict)
    failure: Failure | None = None

    def iter_result_keys(self) -> Iterator[Key]:
        """Yield the store entries that the experiment's record is built from."""
        for chain in self.chains:
            yield from chain
        for block in dict.fromkeys(block for blocks in self.blocks for block in blocks.values()):
            yield from block.chunk_keys
        yield from self.curve_keys.values()


@dataclass(frozen=True)
class Plan:
    study: Study
    graph: Graph
    experiments: list[ExperimentPlan]
    tile_indexes: dict[SplitDataset, Key]
    planners: dict[SplitDataset, LearnerPlanner]
    _external_files: dict[int, dict[str, str]] = field(default_factory=dict)
    """Maps `id(component)` to its file digests. The graph holds each component, so no id is reused."""

    def hash_external_files(self, experiment: ExperimentPlan) -> dict[str, str]:
        """Return the digest, by name, of each plugin file, data file and set of weights that `experiment` uses."""
        digests: dict[str, str] = {}
        for key in self.graph.iter_ancestors(chain[-1] for chain in experiment.chains[:1]):
            for component in self.graph.steps[key].components if key in self.graph.steps else ():
                if id(component) not in self._external_files:
                    files = (part.hash_external_files() for part in component.iter_components())
                    self._external_files[id(component)] = dict(ChainMap(*files))
                digests |= self._external_files[id(component)]
        return dict(sorted(digests.items()))

    def list_result_keys(self) -> list[Key]:
        keys = list(self.tile_indexes.values())
        for experiment in self.experiments:
            if not experiment.failure:
                keys += experiment.iter_result_keys()
        return keys

    def list_steps(self, store: Store | None = None, targets: list[Key] | None = None) -> list[Step]:
        """Return the steps needed for `targets`, or for all results, in dependency order.

        With a `store`, only the steps that are left to run are returned.
        """
        keys = set(self.graph.iter_ancestors(self.list_result_keys() if targets is None else targets, store or ()))
        return [step for key, step in self.graph.steps.items() if key in keys]


def make_plan(study: Study, failures: Mapping[Key, Failure]) -> Plan:
    """Plan the steps of every experiment in the study.

    An experiment that depends on one of `failures` gets no steps, and is not a default member of any ensemble.
    """
    graph = Graph()
    planners = {item: LearnerPlanner(study.spec, item, graph, failures) for item in study.split_datasets}
    model_planners = {item: ModelPlanner(planner) for item, planner in planners.items()}
    tile_indexes = {
        item: planner.features.plan_tile_index() for item, planner in planners.items() if item.dataset.files is not None
    }
    learning_curve = study.spec.report.learning_curve
    curve_selectors = learning_curve.rows if learning_curve else []
    get_curve_folds = cache(lambda split_dataset: _make_curve_folds(study.spec, split_dataset))
    experiments = []
    for key, configuration in study.grid.items():
        has_curve = any(selector.matches(key) for selector in curve_selectors)
        curve_folds = get_curve_folds(configuration.split_dataset) if has_curve else []
        experiments.append(
            _plan_experiment(model_planners[configuration.split_dataset], key, configuration, curve_folds)
        )
    return Plan(study, graph, experiments, tile_indexes, planners)


def _plan_experiment(
    model_planner: ModelPlanner, key: ExperimentKey, configuration: ModelConfiguration, curve_folds: list[Fold]
) -> ExperimentPlan:
    try:
        node = model_planner.build_experiment_node(key, configuration)
    except NoMembersError:
        return ExperimentPlan(key, configuration, failure=Failure("failed", "none of its members ran"))
    planner = model_planner.learners
    folds = configuration.split_dataset.folds
    chain_nodes = node.chain
    chains = [[planner.plan_fit(chain_node, fold) for chain_node in chain_nodes] for fold in folds]
    blocks = [
        {name: planner.features.plan_block(name, fold, None) for name in configuration.features} for fold in folds
    ]
    # Omit learning-curve points whose fit failed; the experiment still succeeds.
    curve_keys = {fold: planner.plan_fit(node, fold) for fold in curve_folds}
    curve_keys = {fold: fit_key for fold, fit_key in curve_keys.items() if not planner.find_failed_step([fit_key])}
    failed_key = planner.find_failed_step(chain[-1] for chain in chains)
    if failed_key is None:
        return ExperimentPlan(key, configuration, node, chains, blocks, curve_keys)
    failure = planner.failures[failed_key]
    if all(failed_key != chain[0] for chain in chains):
        failure = replace(failure, reason=f"{planner.graph.steps[failed_key].label}: {failure.reason}")
    return ExperimentPlan(key, configuration, node, failure=failure)


def _make_curve_folds(spec: Spec, split_dataset: SplitDataset) -> list[Fold]:
    """Return the folds of the first repeat, each with several fractions of its training groups."""
    assert spec.report.learning_curve is not None
    strata = split_dataset.task.get_strata(split_dataset.y)
    curve_folds = []
    for fold in split_dataset.folds:
        if fold.repeat != split_dataset.folds[0].repeat:
            continue
        split_group_ids = split_dataset.split_group_ids[fold.train]
        for fraction in spec.report.learning_curve.fractions:
            positions = subsample(strata[fold.train], split_group_ids, fraction, fold.derive_seed(spec.seed))
            if len(positions):
                curve_folds.append(replace(fold, train=fold.train[positions], training_fraction=fraction))
    return curve_folds
