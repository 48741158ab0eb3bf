"""Plans and runs a study in rounds, until each experiment is either stored or known to fail."""

from collections.abc import Callable
from dataclasses import dataclass

from bcbench.core.errors import BcbenchError
from bcbench.engine.estimate import estimate_work
from bcbench.engine.garbage_collection import remove_corrupt_entries
from bcbench.engine.graph import Step
from bcbench.engine.plan import Plan, make_plan
from bcbench.engine.progress import Progress
from bcbench.engine.scheduler import Scheduler
from bcbench.engine.store import Store
from bcbench.engine.study import Study

_MAX_STALLED_ROUNDS = 3
"""Consecutive rounds in which no new step finishes or fails."""


@dataclass
class Execution:
    """Runs one study. With `is_remote`, steps run on other machines, so the local machine needs no accelerator."""

    study: Study
    scheduler: Scheduler
    is_remote: bool = False

    def complete(self, on_new_plan: Callable[[Plan], None] = lambda plan: None) -> Plan:
        """Return the final plan, whose steps are all stored.

        Each round runs every step whose dependencies succeed. A failure or a corrupt entry changes the steps of
        the next round. `on_new_plan` is called with each plan before any of its steps runs.
        """
        store = self.scheduler.store
        failures = self.scheduler.failures
        plan = make_plan(self.study, failures)
        steps = plan.list_steps(store)
        if steps:
            self.study.validate_models()
        check_components(steps, self.is_remote)
        on_new_plan(plan)
        for warning in estimate_work(steps, self.scheduler.executor.get_capacity()).warnings:
            self.scheduler.observer(Progress(warning, is_warning=True))
        stalled_round_count = 0
        while True:
            failure_count = len(failures)
            executed_count = len(self.scheduler.executed_keys)
            self.read_images(plan)
            steps = plan.list_steps(store)
            if not steps:
                return plan
            self._run_steps(plan, steps)
            has_new_failures = len(failures) > failure_count
            if has_new_failures or len(self.scheduler.executed_keys) > executed_count:
                stalled_round_count = 0
            else:
                stalled_round_count += 1
            if stalled_round_count > _MAX_STALLED_ROUNDS:
                raise make_unreliable_store_error(store)
            if has_new_failures:
                plan = make_plan(self.study, failures)
                on_new_plan(plan)

    def read_images(self, plan: Plan) -> None:
        """Decode every image before anything is fitted, so that an unreadable one stops the run at its start."""
        steps = plan.list_steps(self.scheduler.store, list(plan.tile_indexes.values()))
        self._run_steps(plan, steps)
        for step in steps:
            if step.key in self.scheduler.failures:
                raise BcbenchError(self.scheduler.failures[step.key].reason)

    def repair(self, plan: Plan) -> None:
        """Remove the plan's corrupt store entries, so that `complete` computes them again."""
        remove_corrupt_entries(self.scheduler.store, plan.graph.iter_ancestors(plan.list_result_keys()))

    def _run_steps(self, plan: Plan, steps: list[Step]) -> None:
        store = self.scheduler.store
        dependencies = {key for step in steps for key in step.dependencies}
        try:
            for key in dependencies & plan.graph.inputs.keys():
                if key not in store:
                    store.write(key, plan.graph.inputs[key])
        except OSError as error:
            raise BcbenchError(store.describe_write_error(error)) from error
        is_store_valid = self.scheduler.run(steps)
        # Planning looked these keys up before they existed, and a network file system may cache the misses.
        for step in steps:
            if step.key in self.scheduler.executed_keys:
                store.wait_until_visible(step.key)
        if not is_store_valid:
            self.repair(plan)


def make_unreliable_store_error(store: Store) -> BcbenchError:
    return BcbenchError(f"{store.root}: entries written to this store cannot be read back. Use another --store.")


def check_components(steps: list[Step], is_remote: bool = False) -> None:
    """Raise `BcbenchError` if a component of `steps` cannot run here. With `is_remote`, devices are not checked."""
    components = {id(component): component for step in steps for component in step.components}
    for component in components.values():
        local_component = component.copy_to_cpu() if is_remote else component
        local_component.check_environment()
