"""Loads plugin files, hashes the files that they depend on, and locates their exceptions."""

import hashlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from bcbench.core.errors import BcbenchError
from bcbench.core.registry import REGISTRY, find_entry_points
from bcbench.core.space import Choices
from bcbench.core.user_files import (
    find_directory_files,
    find_existing_files,
    find_module_file,
    find_named_files,
    find_source_files,
    hash_file,
    is_library_file,
    list_declared_files,
)


@dataclass(frozen=True)
class PluginFile:
    """A picklable reference to one version of a plugin file, with which a worker loads the same code.

    Attributes:
        digest: The hash of `source_files`.
        source_files: `path`, and the user's files that it imports.
    """

    path: Path
    digest: str
    source_files: tuple[Path, ...] = field(default=(), compare=False)

    def load(self) -> ModuleType:
        """Return the plugin's module. Raise `BcbenchError` if the file no longer matches `digest`."""
        name = get_module_name(self.path)
        if _plugins_by_module.get(name) != self and load_plugin_file(self.path) != self:
            raise BcbenchError(f"{self.path} was edited during the run. Run the same command again.")
        return sys.modules[name]

    def create_instance(self, class_name: str) -> Any:
        """Return an uninitialised instance of the plugin's class `class_name`, for unpickling."""
        return object.__new__(getattr(self.load(), class_name))


_plugins_by_module: dict[str, PluginFile | None] = {}
"""None marks a file that failed to run: its directory is in `sys.path`, but another plugin may reuse its name."""


def get_loaded_plugin(module: str) -> PluginFile | None:
    return _plugins_by_module.get(module)


def load_plugin_file(path: Path) -> PluginFile:
    """Execute a file as a module named after it, unless it is already loaded and unchanged.

    The file may import other files in its directory.
    """
    if path.suffix != ".py" or not path.is_file():
        raise BcbenchError(f"there is no Python file {path}. Check the path.")
    name = get_module_name(path)
    path = path.resolve()
    previous = _plugins_by_module.get(name)
    if previous and previous == PluginFile(path, _hash_sources(previous.source_files)):
        return previous
    if name not in _plugins_by_module and find_module_file(name) not in (None, path):
        raise BcbenchError(f'{path.name} has the name of the module "{name}". Rename the file.')
    # A notebook may have imported these files before they were edited.
    _unload_modules({*(previous.source_files if previous else ()), *_find_neighbor_files(path)})
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    _plugins_by_module[name] = None
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    try:
        # Compile the source, because cached bytecode can miss an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        location = locate_user_error(error) or f"{path}:{getattr(error, 'lineno', 1)}"
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        raise BcbenchError(f"{location}: {cause}. Correct the plugin.") from error
    source_files = tuple(find_source_files(path))
    plugin = PluginFile(path, _hash_sources(source_files), source_files)
    _plugins_by_module[name] = plugin
    return plugin


def hash_plugin_source(module: str) -> str:
    """Return a digest of a plugin file and the user's files that it imports, or of the package that holds `module`."""
    plugin = _plugins_by_module.get(module)
    return plugin.digest if plugin else _hash_sources(_list_source_files(module))


def hash_user_files(cls: type, setting_values: Iterable[Any]) -> dict[str, str]:
    """Return the digest of each source file and data file that a user's class depends on, by a name for messages.

    Data files are those that a setting names, and those in the class's `data_files`. For a single-file module with no
    `data_files`, they are also those that its string literals name. A directory that a setting names counts only
    where there is no `data_files`, since it may be for the class's output.
    """
    source_files = _list_source_files(cls.__module__)
    if not source_files:  # a class in a notebook
        return {}
    module_file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or source_files[0]).resolve()
    directory = module_file.parent
    is_package = source_files[0].name == "__init__.py"
    declared_names = getattr(cls, "data_files", None)
    if isinstance(declared_names, str | Path):
        declared_names = [declared_names]
    if declared_names is not None:
        data_files = list_declared_files(declared_names, directory)
    elif is_package or cls.__module__ == "__main__":
        data_files = []
    else:
        data_files = find_named_files(source_files)
    for text in _iter_texts(list(setting_values)):
        data_files += find_existing_files(text, directory)
        if declared_names is None:
            data_files += find_directory_files(text, directory)
    if not is_package:
        return _hash_files_by_name([*source_files, *data_files], directory)
    package_name = cls.__module__.partition(".")[0]
    return {f"the package {package_name}": _hash_sources(source_files)} | _hash_files_by_name(data_files, directory)


def _hash_files_by_name(files: list[Path], directory: Path) -> dict[str, str]:
    digests: dict[str, str] = {}
    for file in dict.fromkeys(files):
        name = file.relative_to(directory).as_posix() if file.is_relative_to(directory) else file.name
        digest = hash_file(file)
        if name in digests:  # files outside `directory` can have the same name
            digest = hashlib.sha256((digests[name] + digest).encode()).hexdigest()
        digests[name] = digest
    return digests


def _iter_texts(value: Any) -> Iterator[str]:
    """Yield each string or path in a setting's value, at any depth in lists, mappings and `choices`."""
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Choices):
        yield from _iter_texts(value.choices)
    elif isinstance(value, dict):
        yield from _iter_texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_texts(item)


def locate_user_error(error: BaseException) -> str:
    """Return `file:line` of the innermost frame in a user's code, or "" if the traceback has none."""
    addresses = (address for family in REGISTRY for address in find_entry_points(family).values())
    plugin_packages = {address.partition(":")[0].partition(".")[0] for address in addresses}
    location = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        package_name = frame.f_globals.get("__name__", "").partition(".")[0]
        is_user_file = os.path.isfile(file) and not is_library_file(Path(file))  # noqa: PTH113
        if is_user_file or package_name in plugin_packages:
            location = f"{file}:{line_number}"
    return location


def get_module_name(path: Path) -> str:
    return path.stem.replace(".", "_")


def _list_source_files(module: str) -> list[Path]:
    """Return the user's source files that `module` depends on, starting with that of its top-level module."""
    plugin = _plugins_by_module.get(module)
    if plugin:
        return list(plugin.source_files)
    file = find_module_file(module.partition(".")[0])
    if file is None or file.suffix != ".py":
        return []
    if file.name == "__init__.py":
        return [file, *sorted(set(file.parent.rglob("*.py")) - {file})]
    return find_source_files(file)


def _find_neighbor_files(path: Path) -> list[Path]:
    return [file for file in find_source_files(path) if file.is_relative_to(path.parent)]


def _unload_modules(files: set[Path]) -> None:
    paths = set(map(str, files))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and isinstance(module, ModuleType) and vars(module).get("__file__") in paths:
            del sys.modules[name]


def _hash_sources(files: Iterable[Path]) -> str:
    digests = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file())
    return hashlib.sha256("".join(digests).encode()).hexdigest()
