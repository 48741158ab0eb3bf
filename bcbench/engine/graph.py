"""The graph of steps. A step's key is derived from its operation's fields, so the key covers every input."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from bcbench.core.component import Component
from bcbench.core.libraries import get_version
from bcbench.core.settings import Settings
from bcbench.engine.keys import compute_digest, hash_component, hash_text, identify_code
from bcbench.engine.store import Entry, Key, Store


class Operation(ABC):
    """What a step computes. A subclass is a frozen dataclass whose fields are all that its result depends on.

    A field with `compare=False`, such as a file's path, is not in the key.
    """

    activity: ClassVar[str]
    """The heading that `bcbench plan` counts its steps under."""
    cache_version: ClassVar[int] = 1
    """Increment this when a change to the engine changes the operation's result."""

    @property
    def libraries(self) -> tuple[str, ...]:
        """The libraries that this operation uses besides NumPy and those of its components."""
        return ()

    @abstractmethod
    def run(self, store: Store, scratch_directory: Path) -> Entry: ...


@dataclass(frozen=True)
class Failure:
    status: Literal["failed", "timeout"]
    reason: str


@dataclass(frozen=True, slots=True)
class Cost:
    """A rough estimate for one step. No result depends on it.

    Attributes:
        seconds: The step's time on one core.
        memory_bytes: The memory that the step needs beyond that of an idle worker.
        disk_bytes: The size of its store entry.
        feasibility_warning: Why the step is unlikely to finish on any machine.
    """

    seconds: float = 0.01
    memory_bytes: float = 0.0
    disk_bytes: float = 0.0
    feasibility_warning: str = ""


@dataclass(eq=False, slots=True)  # a frozen dataclass takes three times as long to construct
class Step:
    """An operation in a graph.

    Attributes:
        label: What the step does, for messages. Steps that differ only in their fold or images have the same label.
        subject: The model or extractor to name in the step's warnings. If empty, `label` is used.
        series: The dataset name, protocol name and training fraction, as far as they apply. Steps with the same
            `label` and `series` take about equally long, and once one has failed the scheduler skips the others.
        priority: A lower value runs first. It is 0 for a step that all folds share, which fits nothing.
        batch: Steps of one batch read the same images, so they go to one worker together.
    """

    key: Key
    operation: Operation
    dependencies: tuple[Key, ...]
    label: str
    subject: str = ""
    series: tuple[str, ...] = ()
    priority: int = 0
    cost: Cost = Cost()
    batch: str | None = None
    timeout: float | None = None
    components: tuple[Component, ...] = ()

    @property
    def uses_accelerator(self) -> bool:
        return any(component.device != "cpu" for component in self.components)


@dataclass
class Graph:
    """Steps in dependency order, and the `inputs` that the planner supplies itself, such as folds and tables."""

    steps: dict[Key, Step] = field(default_factory=dict)
    inputs: dict[Key, Entry] = field(default_factory=dict)
    _hashes: dict[int, tuple[Any, str, list[Key | Component]]] = field(default_factory=dict)
    """Maps `id(value)` to (value, hash, the keys and components inside the value), for values that steps share.

    Holding the value prevents Python from reusing its id.
    """

    def add_input(self, entry: Entry) -> Key:
        key = Key(compute_digest(entry.arrays, entry.info))
        self.inputs[key] = entry
        return key

    def add_step(self, operation: Operation, **attributes: Any) -> Key:
        """Add a step unless an equal one exists, and return its key. `attributes` are those of `Step`."""
        references: list[Key | Component] = []
        encoded_fields = self._encode_fields(operation, references)
        # These are plain values, whose `repr` is stable and much faster than JSON.
        key = Key(hash_text(f"{_hash_library_versions(operation.libraries)}{encoded_fields}"))
        if key not in self.steps:
            dependencies = tuple(dict.fromkeys([item for item in references if type(item) is Key]))
            components: Any = tuple([item for item in references if type(item) is not Key])
            self.steps[key] = Step(key, operation, dependencies, components=components, **attributes)
        return key

    def iter_ancestors(self, keys: Iterable[Key], excluded: Container[Key] | Store = ()) -> Iterator[Key]:
        """Yield `keys` and all their dependencies. The search neither yields nor passes through an `excluded` key."""
        pending = list(keys)
        visited = set()
        while pending:
            key = pending.pop()
            if key in visited:
                continue
            visited.add(key)
            if key not in excluded:
                yield key
                if key in self.steps:
                    pending += self.steps[key].dependencies

    def _encode_fields(self, value: Any, references: list[Key | Component]) -> list[Any]:
        cls: type = type(value)
        code, field_names = _describe_dataclass(cls)
        return [code, *[self._encode_value(getattr(value, name), references) for name in field_names]]

    def _encode_value(self, value: Any, references: list[Key | Component]) -> Any:
        """Return a value as JSON, and append the keys and components inside it to `references`."""
        if value is None or type(value) in (str, int, float, bool):
            return value
        if type(value) is Key:
            references.append(value)
            return value
        if type(value) is tuple:
            return [self._encode_value(item, references) for item in value]
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, *self._hash_value(value)
        _, digest, inner_references = self._hashes[id(value)]
        references += inner_references
        return digest

    def _hash_value(self, value: Any) -> tuple[str, list[Key | Component]]:
        if isinstance(value, Component):
            return hash_component(value), [value]
        references: list[Key | Component] = []
        if is_dataclass(value):
            return compute_digest(self._encode_fields(value, references)), references
        return compute_digest(value.model_dump(mode="json") if isinstance(value, Settings) else value), references


@cache
def _describe_dataclass(cls: Any) -> tuple[str, list[str]]:
    """Return a hash that stands for the class's code, and the names of the fields that are in a key."""
    return compute_digest(identify_code(cls)), [item.name for item in fields(cls) if item.compare]


@cache
def _hash_library_versions(libraries: tuple[str, ...]) -> str:
    return compute_digest([get_version(library) for library in ("numpy", *libraries)])
