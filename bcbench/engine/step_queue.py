"""The queue of steps whose dependencies have finished."""

import heapq
from collections import defaultdict
from collections.abc import Callable

from bcbench.engine.graph import Step
from bcbench.engine.store import Key

_MAX_SKIPPED_STEPS = 100
"""How many steps that do not fit in memory are skipped in the search for one that does."""

type _HeapItem = tuple[int, int, int]
"""A step's priority, its negated number of dependents, and its index."""


class StepQueue:
    """Orders the ready steps by priority. A dependency that is not among `steps` counts as finished."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.indices = {step.key: index for index, step in enumerate(steps)}
        self.unfinished_dependency_counts = [sum(key in self.indices for key in step.dependencies) for step in steps]
        self.dependent_indices: dict[Key, list[int]] = defaultdict(list)
        self.ready_batches: dict[str, dict[Key, Step]] = defaultdict(dict)
        self.cpu_heap: list[_HeapItem] = []
        self.accelerator_heap: list[_HeapItem] = []
        for index, step in enumerate(steps):
            for key in step.dependencies:
                self.dependent_indices[key].append(index)
            if not self.unfinished_dependency_counts[index]:
                self.push_step(step)

    def push_step(self, step: Step) -> None:
        if step.batch:
            self.ready_batches[step.batch][step.key] = step
        # Within a fold, the step with the most dependents goes first.
        dependent_count = len(self.dependent_indices.get(step.key, ())) if step.priority else 0
        heap = self.accelerator_heap if step.uses_accelerator else self.cpu_heap
        heapq.heappush(heap, (step.priority, -dependent_count, self.indices[step.key]))

    def mark_finished(self, step: Step) -> None:
        for index in self.dependent_indices.get(step.key, ()):
            self.unfinished_dependency_counts[index] -= 1
            if not self.unfinished_dependency_counts[index]:
                self.push_step(self.steps[index])

    def take_batch(
        self, fits_in_memory: Callable[[Step], bool], has_free_accelerator: bool, isolated_keys: set[Key]
    ) -> list[Step]:
        """Remove and return the first step that can start, with the ready steps of its batch, or else nothing.

        A step in `isolated_keys` is never batched with another.
        """
        heaps = [self.accelerator_heap, self.cpu_heap] if has_free_accelerator else [self.cpu_heap]
        for heap in heaps:
            step = self._pop_first_fitting(heap, fits_in_memory)
            if step is None:
                continue
            if not step.batch:
                return [step]
            ready_steps = self.ready_batches[step.batch]
            if step.key in isolated_keys:
                return [ready_steps.pop(step.key)]
            keys = [
                key
                for key, other in ready_steps.items()
                if key not in isolated_keys
                and other.uses_accelerator == step.uses_accelerator
                and fits_in_memory(other)
            ]
            return [ready_steps.pop(key) for key in keys]
        return []

    def _pop_first_fitting(self, heap: list[_HeapItem], fits_in_memory: Callable[[Step], bool]) -> Step | None:
        skipped_items: list[_HeapItem] = []
        fitting_step = None
        while heap and fitting_step is None and len(skipped_items) < _MAX_SKIPPED_STEPS:
            item = heapq.heappop(heap)
            step = self.steps[item[-1]]
            if step.batch and step.key not in self.ready_batches[step.batch]:  # already taken with its batch
                continue
            if fits_in_memory(step):
                fitting_step = step
            else:
                skipped_items.append(item)
        for item in skipped_items:
            heapq.heappush(heap, item)
        return fitting_step
