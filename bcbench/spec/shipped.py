"""Finds a spec's file, which may be one of those that ship with bcbench."""

from pathlib import Path

from bcbench.core.errors import BcbenchError, suggest_option

_PACKAGE_ROOT = Path(__file__).parents[1]
# `specs/` is inside the package in a wheel, and beside it in a checkout.
SPECS_DIRECTORY = _PACKAGE_ROOT / "specs" if (_PACKAGE_ROOT / "specs").is_dir() else _PACKAGE_ROOT.parent / "specs"
SCHEMA_FILE = "bcbench.schema.json"


def list_shipped_specs() -> dict[str, Path]:
    """Return each shipped spec's file, by name."""
    return {file.stem: file for file in sorted(SPECS_DIRECTORY.glob("*.yaml"))}


def find_shipped_spec(path: Path | None) -> Path | None:
    """Return the shipped spec's file if `path` is its name and does not exist, and otherwise None."""
    if path is None or path.exists():
        return None
    return list_shipped_specs().get(str(path))


def find_spec_file(path: Path) -> Path:
    """Return the first that exists of `path`, `path` with ".yaml" added, and the shipped spec of that name."""
    if path.is_file():
        return path
    if not path.suffix and path.name and path.with_suffix(".yaml").is_file():
        return path.with_suffix(".yaml")
    shipped_specs = list_shipped_specs()
    if str(path) in shipped_specs:
        return shipped_specs[str(path)]
    if path.stem in shipped_specs:
        raise BcbenchError(f"{path}: there is no such file. For the spec that comes with bcbench, write {path.stem}")
    if path.suffix or path.parent != Path():
        raise BcbenchError(f"{path}: there is no such file. Check the path.")
    hint = suggest_option(path.name, shipped_specs)
    raise BcbenchError(f"{path}: there is no such file, and no shipped spec. {hint}")
