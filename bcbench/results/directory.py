"""Reads a results directory, and writes its records."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.results.records import FORMAT_VERSION, DatasetRecord, ExperimentRecord, Gallery, ProtocolRecord, RunRecord

if TYPE_CHECKING:
    from bcbench.results.predictions import Predictions

RUN_FILE = "run.json"
EXPERIMENTS_FILE = "artifacts/rows.json"
GALLERIES_FILE = "artifacts/galleries.json"


@dataclass(frozen=True)
class ResultsDirectory:
    """The output of one run. Every file but `run.json` is read on first use."""

    path: Path
    run: RunRecord

    @classmethod
    def open(cls, path: Path) -> "ResultsDirectory":
        """Read `run.json` in `path`. Raise `BcbenchError` if it is missing, corrupt, or in a newer format."""
        run_file = path / RUN_FILE
        if not run_file.is_file():
            raise BcbenchError(f"{path}: there is no {RUN_FILE} here. Give a directory that `bcbench run` wrote.")
        version = _read_json(run_file, dict[str, Any]).get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BcbenchError(f"{path}: a newer bcbench wrote this directory (format {version}). Upgrade bcbench.")
        return cls(path, _read_json(run_file, RunRecord))

    @cached_property
    def experiments(self) -> list[ExperimentRecord]:
        """Every experiment, including those that failed, in the spec's order."""
        return _read_json(self.path / EXPERIMENTS_FILE, list[ExperimentRecord])

    @cached_property
    def galleries(self) -> list[Gallery]:
        file = self.path / GALLERIES_FILE
        return _read_json(file, list[Gallery]) if file.exists() else []

    def is_complete(self) -> bool:
        """Return whether every file that `run.json` lists exists."""
        return all((self.path / name).is_file() for name in self.run.files)

    def get_dataset(self, name: str) -> DatasetRecord:
        return next(dataset for dataset in self.run.datasets if dataset.name == name)

    def get_protocol(self, dataset: str, name: str) -> ProtocolRecord:
        return next(record for record in self.run.protocols if record.dataset == dataset and record.name == name)

    def read_predictions(self, key: ExperimentKey) -> "Predictions":
        """Return the test predictions of an experiment whose status is `ok`."""
        from bcbench.results.predictions import get_prediction_file, read_predictions

        try:
            return read_predictions(self.path, key, self.get_dataset(key.dataset).classes)
        except (OSError, ValueError, KeyError) as error:
            raise _make_unreadable_file_error(self.path / get_prediction_file(key)) from error


def write_run(directory: Path, run: RunRecord) -> None:
    _write_json(directory / RUN_FILE, run.model_dump(mode="json"), indent=2)


def write_experiments(directory: Path, experiments: list[ExperimentRecord]) -> None:
    _write_json(directory / EXPERIMENTS_FILE, [experiment.model_dump(mode="json") for experiment in experiments])


def write_galleries(directory: Path, galleries: list[Gallery]) -> None:
    _write_json(directory / GALLERIES_FILE, [gallery.model_dump(mode="json") for gallery in galleries])


def _write_json(file: Path, content: object, indent: int | None = None) -> None:
    """Replace `file` atomically."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = file.with_name(f".{file.name}")
    temporary_file.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")
    temporary_file.replace(file)


def _read_json[T](file: Path, expected_type: type[T]) -> T:
    try:
        return TypeAdapter(expected_type).validate_json(file.read_bytes())
    except (OSError, ValueError) as error:
        raise _make_unreadable_file_error(file) from error


def _make_unreadable_file_error(file: Path) -> BcbenchError:
    return BcbenchError(f"{file}: this file is missing or damaged. Copy the directory again, or run its spec again.")
