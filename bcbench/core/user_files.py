"""Finds and hashes the files that a user's component depends on, so that a change to one reruns its steps."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from bcbench.core.errors import BcbenchError

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]

_MAX_PATH_LENGTH = 1024
_APPEND_MODES = ("a", "ab", "at")
_IMPORT_FUNCTIONS = ("import_module", "__import__")


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content. The digest is cached until the size or the modification time changes."""
    status = path.stat()
    return _hash_content(path.absolute(), status.st_mtime_ns, status.st_size)


@cache
def _hash_content(path: Path, _modified_ns: int, _size: int) -> str:
    return compute_file_digest(path)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, with no caching."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_library_file(path: Path) -> bool:
    """Return whether a file belongs to bcbench, to the standard library or to an installed package."""
    return any(path.resolve().is_relative_to(directory) for directory in _get_library_directories())


@cache
def _get_library_directories() -> list[Path]:
    paths = sysconfig.get_paths()
    directories = [paths["stdlib"], paths["purelib"], paths["platlib"], site.getusersitepackages()]
    return [PACKAGE_DIRECTORY, *(Path(directory).resolve() for directory in directories)]


def find_module_file(name: str) -> Path | None:
    """Return the file that a top-level module was, or would be, imported from."""
    if name in sys.modules:
        return Path(getattr(sys.modules[name], "__file__", None) or "built-in").resolve()
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None


def find_source_files(path: Path) -> list[Path]:
    """Return `path`, and every file outside the libraries that it imports, directly or indirectly.

    Call this function after executing `path`, which may extend `sys.path`.
    """
    files = [path]
    for file in files:  # a breadth-first search: `files` grows during the loop
        for name in _find_imported_names(file):
            candidates = [path.with_name(f"{name}.py"), *(path.parent / name).rglob("*.py")]
            module_file = find_module_file(name)
            if module_file and module_file.suffix == ".py" and not is_library_file(module_file):
                if module_file.name == "__init__.py":
                    candidates += module_file.parent.rglob("*.py")
                else:
                    candidates.append(module_file)
            files += [other for other in dict.fromkeys(candidates) if other.is_file() and other not in files]
    return files


def find_named_files(source_files: Iterable[Path]) -> list[Path]:
    """Return the existing files that string literals name, relative to their source file or the working directory.

    Logs are excluded: files that end in `.log`, or that the source opens for appending.
    """
    files = []
    for source_file in source_files:
        nodes = list(_walk_module(source_file))
        log_names = {Path(text).name for text in _iter_appended_paths(nodes)}
        for node in nodes:
            # A path may be built from several literals, as in `directory / "data" / "weights.txt"`.
            if isinstance(node, ast.Constant | ast.BinOp | ast.Call):
                named_files = find_existing_files("/".join(_iter_strings(node)), source_file.parent)
                files += [file for file in named_files if file.suffix != ".log" and file.name not in log_names]
    return files


def _iter_appended_paths(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the string literals in each call such as `open(path, "a")`, and in the variables that it reads."""
    values_by_variable = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("open"):
            strings = set(_iter_strings(node))
            if not strings.isdisjoint(_APPEND_MODES):
                yield from strings
                for child in ast.walk(node):
                    if isinstance(child, ast.Name) and child.id in values_by_variable:
                        yield from _iter_strings(values_by_variable[child.id])


def find_existing_files(text: str, directory: Path) -> list[Path]:
    """Return the files that `text` names, relative to `directory` or to the working directory."""
    if not 0 < len(text) <= _MAX_PATH_LENGTH:
        return []
    return [path.resolve() for path in (directory / text, Path(text)) if path.is_file()]


def find_directory_files(text: str, directory: Path) -> list[Path]:
    """Return the files in a directory that `text` names, unless it contains `directory` or the working directory."""
    if not 0 < len(text) <= _MAX_PATH_LENGTH:
        return []
    paths = [path.resolve() for path in (directory / text, Path(text)) if path.is_dir()]
    paths = [path for path in paths if not (directory.is_relative_to(path) or Path.cwd().is_relative_to(path))]
    return [file for path in paths for file in _list_files(path)]


def list_declared_files(names: Iterable[str | Path], directory: Path) -> list[Path]:
    """Return the files that a class lists in `data_files`. A directory is expanded to all files in it."""
    files = []
    for name in names:
        path = (directory / name).resolve()
        if not path.exists():
            raise BcbenchError(f'`data_files` lists "{name}", but there is nothing at {path}. Correct the path.')
        files += _list_files(path) if path.is_dir() else [path]
    return files


def _list_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts)


def _find_imported_names(file: Path) -> set[str]:
    names = []
    for node in _walk_module(file):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.append(node.module or "")
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORT_FUNCTIONS):
            names += _iter_strings(node)
    top_names = {name.partition(".")[0] for name in names}
    return {name for name in top_names if name.isidentifier()} - {"bcbench", "__main__"}


def _walk_module(file: Path) -> Iterator[ast.AST]:
    """Yield the nodes that can run on import, or from a function: all but those under `if __name__ == "__main__"`."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except SyntaxError:  # importing the file reports the error
        return
    for statement in statements:
        if not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"):
            yield from ast.walk(statement)


def _iter_strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _iter_strings(child)
