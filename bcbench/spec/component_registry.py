"""The kinds of component that one spec may name: built-in, from its plugin files, or from installed packages."""

import inspect
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bcbench.classifiers.base import Classifier
from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError
from bcbench.core.extractor import Extractor
from bcbench.core.metric import Metric
from bcbench.core.plugins import load_plugin_file
from bcbench.core.registry import REGISTRY, derive_plugin_kind, find_entry_points, get_component_class
from bcbench.core.settings import match_case_insensitive
from bcbench.core.source import Source
from bcbench.ensembles.aggregate import Aggregation
from bcbench.ensembles.base import Ensemble

FAMILIES: dict[str, type[Component]] = {
    "source": Source,
    "extractor": Extractor,
    "classifier": Classifier,
    "ensemble": Ensemble,
    "aggregation": Aggregation,
    "metric": Metric,
}


class ComponentRegistry:
    """Finds a component's class by its family and kind.

    Attributes:
        plugin_classes: The classes from the plugin files that were added, by family and kind.
        trusted_modules: The modules whose classes a spec may name. None allows any, for the user's own spec.
    """

    def __init__(self) -> None:
        self.plugin_classes: dict[str, dict[str, type]] = {family: {} for family in FAMILIES}
        self.trusted_modules: frozenset[str] | None = None

    @classmethod
    def from_trusted_plugins(cls, plugins: Iterable[str | Path]) -> ComponentRegistry:
        """Return a registry for results or a model that may come from someone else.

        Only code that the user names in `plugins`, as .py files or installed packages, can run.
        """
        registry = cls()
        module_names = {"sklearn"}
        for plugin in map(str, plugins):
            if plugin.endswith(".py"):
                module_names.add(registry.add_plugin_file(Path(plugin).expanduser()))
            elif plugin.isidentifier() and find_spec(plugin):
                module_names.add(plugin)
            else:
                raise BcbenchError(f'--plugin: "{plugin}" is not an installed package. For a file, give its .py path.')
        registry.trusted_modules = frozenset(module_names)
        return registry

    def add_plugin_file(self, file: Path) -> str:
        """Register a file's public components, `MyMethod` as the kind `my_method`, and return its module's name."""
        module = load_plugin_file(file).load()
        for name, cls in inspect.getmembers(module, inspect.isclass):
            family = next((family for family, base in FAMILIES.items() if issubclass(cls, base)), None)
            if family is None or cls.__module__ != module.__name__ or name.startswith("_"):
                continue
            missing_methods = ", ".join(sorted(getattr(cls, "__abstractmethods__", ())))
            if missing_methods:
                raise BcbenchError(f"{file}: {name} lacks {missing_methods}. Add that, or name a base class _{name}.")
            kind = derive_plugin_kind(cls)
            if kind in REGISTRY[family] or self.plugin_classes[family].get(kind, cls) is not cls:
                raise BcbenchError(f'{file}: there is a {family} "{kind}" already. Rename the class {name}.')
            self.plugin_classes[family][kind] = cls
        return module.__name__

    def find_class(self, family: str, raw_kind: str) -> Any:
        """Return the class of `raw_kind`, which may be in any letter case, or None if `family` has no such kind."""
        kind = match_case_insensitive(raw_kind, [*self.plugin_classes[family], *REGISTRY[family]])
        if kind in self.plugin_classes[family]:
            return self.plugin_classes[family][kind]
        if kind in REGISTRY[family]:
            return get_component_class(family, kind)
        # Entry points come last, because listing them scans every installed package.
        kind = match_case_insensitive(raw_kind, find_entry_points(family))
        if kind in find_entry_points(family):
            return get_component_class(family, kind)
        return None

    def list_kinds(self, family: str) -> list[str]:
        return [*self.plugin_classes[family], *REGISTRY[family], *find_entry_points(family)]

    def get_trusted_modules(self, component: Component) -> set[str]:
        """Return the modules whose types a component's saved state may hold: `trusted_modules` and its own."""
        classes = [type(component), *(component.list_user_classes() if isinstance(component, Classifier) else [])]
        return {*(self.trusted_modules or ()), *(cls.__module__.partition(".")[0] for cls in classes)} - {"bcbench"}

    def make_validation_context(self, base_directory: Path) -> dict[str, Any]:
        """Return pydantic's validation context for settings whose paths are relative to `base_directory`."""
        return {"base": base_directory, "trusted": self.trusted_modules}
