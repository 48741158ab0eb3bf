"""Finds a dataset's file or directory, or generates its demo data."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from bcbench.core.errors import BcbenchError, MissingDataError
from bcbench.core.registry import get_kind
from bcbench.core.source import Source


def locate_data(name: str, source: Source, override_path: str | Path | None = None) -> Path:
    """Return the path to pass to `source.read` for the dataset called `name`.

    In order of precedence, the path is `override_path` (from `--data`), `source.path`, `$BCBENCH_DATA/<kind>` or
    `./data/<kind>`. Raise `MissingDataError` if a published dataset is in neither default location.
    """
    kind = get_kind(source)
    path = source.path if override_path is None else Path(override_path).expanduser()
    if not source.needs_path:
        if path is not None:
            raise BcbenchError(f'dataset "{name}": `{kind}` reads no file. For your own copy, use `source: table`.')
        return Path()
    if path is not None:
        if not path.exists():
            setting = "--data" if override_path else "`path`, which is relative to the spec's file"
            raise BcbenchError(f'dataset "{name}": there is nothing at {path}. Check {setting}.')
        return path
    default_paths = [Path(root, kind) for root in (os.environ.get("BCBENCH_DATA"), "data") if root]
    for default_path in default_paths:
        if default_path.exists():
            return default_path
    if not source.homepage:
        raise BcbenchError(f'dataset "{name}" has no path. Set `path:` in the spec, or add --data {name}=PATH.')
    raise MissingDataError(
        f'dataset "{name}" is not at {" or ".join(map(str, default_paths))}. There are three options:\n'
        f"  download it:           bcbench data fetch {kind}\n"
        f"  use your own copy:     add --data {name}=PATH\n"
        f"  try generated data:    add --demo\n"
        f"It is published at {source.homepage}",
        kind,
    )


def prepare_demo_data(name: str, source: Source, directory: Path) -> Path:
    """Return the path of the source's demo data. The first call generates it in `directory`, atomically."""
    pointer_file = directory / "read.txt"  # holds the path that `write_demo` returned, relative to `directory`
    if not pointer_file.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            staging_directory = Path(temporary_directory, "new")
            data_directory = staging_directory / "data"
            data_directory.mkdir(parents=True)
            demo_path = source.write_demo(data_directory)
            if demo_path is None:
                raise BcbenchError(
                    f'dataset "{name}": `{get_kind(source)}` has no generated data. For a quick run on your own data, '
                    f"use --set datasets.{name}.fraction=0.1 instead of --demo."
                )
            relative_path = demo_path.relative_to(staging_directory).as_posix()
            (staging_directory / pointer_file.name).write_text(relative_path, encoding="utf-8")
            with suppress(OSError):  # a concurrent run created `directory` first
                staging_directory.rename(directory)
    return directory / pointer_file.read_text(encoding="utf-8")
