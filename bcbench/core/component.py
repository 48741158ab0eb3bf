"""The base class of all components."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from bcbench.core.plugins import get_loaded_plugin, hash_user_files
from bcbench.core.settings import Settings


class Component(Settings):
    """A class whose fields are its spec settings, and whose docstring is its reference entry.

    Validating a spec imports the component's module, which may import nothing heavier than NumPy at the top level.
    """

    libraries: ClassVar[tuple[str, ...]] = ()
    """The modules that the component imports to run. They must be installed; their versions are in the cache key."""

    cache_version: ClassVar[int] = 1
    """Increment this when a built-in component's output changes. A plugin's cache key hashes its files instead."""

    data_files: ClassVar[tuple[str, ...] | None] = None
    """The files and directories that a plugin reads, relative to its file. If None, string literals are searched."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Let a subclass override a property with a plain value, as in `calibrated = False`."""
        cls.__class_vars__ |= {name for name, value in vars(cls).items() if isinstance(value, property)}

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("bcbench.")

    @property
    def implementation(self) -> str:
        """The name of the underlying implementation, for the reports. This is usually the import path of a class."""
        return f"{type(self).__module__}.{type(self).__qualname__}"

    @property
    def device(self) -> str:
        """The device for the component's steps. Steps on any device but "cpu" run one at a time."""
        return "cpu"

    def resolve_device(self, has_gpu: bool) -> Self:
        """Return a copy with every automatic choice of hardware fixed, for remote workers with or without a GPU."""
        return self

    def copy_to_cpu(self) -> Self:
        """Return a copy that runs on the CPU, so that the component can be checked on a machine with no GPU."""
        return self

    def get_cache_key_fields(self) -> dict[str, Any]:
        """Return the settings that determine the output, as JSON. Use a file's digest, never a name or a path."""
        return self.model_dump(mode="json")

    def hash_external_files(self) -> dict[str, str]:
        """Return a digest, by name, for each file outside bcbench and its libraries that determines the output."""
        return {} if self.is_built_in else hash_user_files(type(self), [value for _, value in self])

    def iter_components(self) -> Iterator[Component]:
        """Yield `self`, and each component among its settings, such as a stack's meta-learner."""
        yield self
        for value in vars(self).values():
            if isinstance(value, Component):
                yield from value.iter_components()

    def validate_settings(self) -> None:
        """Raise `SettingError` for a setting that cannot take effect. Called for a spec, but not for a saved model."""

    def check_environment(self) -> None:
        """Raise `BcbenchError` if the component cannot run on this machine. Called first, if it has steps to run."""

    def load_libraries(self) -> None:
        """Import `libraries` now, so that neither a fit's time nor its timeout includes the import."""

    def make_demo_version(self) -> Self:
        """Return a copy for `--demo` that is smaller and needs no download."""
        return self

    def bundle_assets(self, directory: Path) -> Self:
        """Return a copy for an exported model, which reads only files that this method copies into `directory`.

        The directory does not exist yet.
        """
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Include a plugin file's location, since a worker cannot import that file by name."""
        plugin = get_loaded_plugin(type(self).__module__)
        if plugin is None:
            return super().__reduce_ex__(protocol)
        return plugin.create_instance, (type(self).__name__,), self.__getstate__()
