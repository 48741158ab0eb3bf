"""Writes a starter spec for the user's data, with every guessed setting made explicit."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.registry import get_component_class
from bcbench.core.source import Source
from bcbench.datasets.images.guess import guess_settings
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.images.user_split import find_user_split
from bcbench.datasets.problems import format_yaml
from bcbench.datasets.table.cells import read_cells
from bcbench.datasets.table.labels import guess_label
from bcbench.datasets.table.source import TableSource
from bcbench.spec.overrides import parse_assignments
from bcbench.spec.shipped import SCHEMA_FILE, SPECS_DIRECTORY, find_shipped_spec, list_shipped_specs
from bcbench.spec.starter.images import format_image_entry, format_image_extractors
from bcbench.spec.starter.lines import format_path, format_setting
from bcbench.spec.starter.table import format_table_entry

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# A first study. Check the guesses below, then start it with `bcbench run`.
name: {name}
metric: auc                    # for ranking, significance tests and tuning

datasets:
{datasets}

protocols:
  strict: {protocol}

{extractors}classifiers:                   # `bcbench components` lists them all
  logistic: {{}}
  svm: {{}}
  random_forest: {{}}
  lightgbm: {{}}
  majority: {{}}                 # the majority-class baseline

ensembles:
  best: {{}}                     # nested model selection: report this score, which is unbiased

tuning: {{trials: 5}}            # for each model and fold; more is slower, and 0 is none
"""
_DEFAULT_PROTOCOL = "{split: 5x2, inner: 3}   # five repeats of two folds; tuning sees only the training half"
_WDBC_ENTRY = [
    format_setting("source", "wdbc", "569 breast tumours, which come with scikit-learn"),
    "# For a table of your own, run `bcbench init FILE --label COLUMN`, or write:",
    "# source: table",
    "# path: clinic.csv",
    "# label: diagnosis",
    "# group: patient_id",
]


def write_starter(
    data: Path | None, label: str | None, output_path: Path, force: bool = False, assignments: Sequence[str] = ()
) -> str:
    """Write a starter spec, with the JSON Schema beside it, and return the spec's text.

    Args:
        data: A table, a set of images, the name of a shipped spec to copy, or None for WDBC.
        label: The label column. None guesses it.
        output_path: The spec's file.
        force: Whether to replace existing files.
        assignments: Settings for a table, each as KEY=VALUE.
    """
    if output_path.exists() and not force:
        raise BcbenchError(
            f"{output_path} exists already, and is left as it is. Name another file with --out, or add --force."
        )
    if output_path.suffix.lower() == ".xlsx":
        raise BcbenchError(f"{output_path}: a spec is YAML, not a workbook. Give --out a .yaml file.")
    shipped_spec = find_shipped_spec(data)
    table_settings = parse_assignments(assignments)
    if table_settings and (data is None or shipped_spec or (data.exists() and guess_settings(data, label))):
        raise BcbenchError("--set gives the settings of a table of features. Remove it, and edit the spec instead.")
    if shipped_spec:
        text = shipped_spec.read_text("utf-8")
    else:
        text = _generate_spec(data, label, output_path.parent, table_settings)
    schema_path = output_path.parent / SCHEMA_FILE
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with output_path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
        if force or not schema_path.exists():
            schema_path.write_bytes((SPECS_DIRECTORY / SCHEMA_FILE).read_bytes())
    except OSError as error:
        raise BcbenchError(f"{output_path}: {error.strerror}. Name another file with --out.") from error
    return text


def guess_source(data: Path, label: str | None) -> Source:
    """Return a source that reads the file or directory `data`, with only its required settings."""
    image_settings = guess_settings(data, label)
    if image_settings is not None:
        return get_component_class("source", image_settings.pop("source")).model_validate(image_settings)
    if data.is_dir():
        raise BcbenchError(f"{data}: there are no images in this directory. For a table, give its file.")
    return TableSource(label=label or guess_label(read_cells(data)))


def _generate_spec(data: Path | None, label: str | None, spec_directory: Path, table_settings: dict[str, Any]) -> str:
    if data is None:
        if label is not None:
            raise BcbenchError("--label names a column of your data. Give the file too: bcbench init FILE --label NAME")
        return _fill_template("wdbc", {"wdbc": _WDBC_ENTRY})
    if not data.exists():
        shipped_names = format_truncated_list(list_shipped_specs(), 20)
        raise BcbenchError(
            f"{data}: no such file or directory. Check the path, or name a shipped spec: {shipped_names}."
        )
    image_settings = guess_settings(data, label)
    if image_settings is not None:
        return _generate_image_spec(data, label, spec_directory, image_settings)
    name = _derive_dataset_name(data)
    entry = [
        format_setting("source", "table"),
        format_setting("path", format_path(data, spec_directory)),
        *format_table_entry(data, label, table_settings),
    ]
    return _fill_template(name, {name: entry})


def _generate_image_spec(data: Path, label: str | None, spec_directory: Path, image_settings: dict[str, Any]) -> str:
    """If the images are already divided into a training set and a test set, each becomes a dataset."""
    name = _derive_dataset_name(data)
    entry = format_image_entry(data, image_settings, spec_directory)
    user_split = None
    if image_settings["source"] == "images":
        samples = ImageSource(label=label).list_samples(Path(image_settings.get("path", data)))
        user_split = find_user_split(samples.meta)
    if not user_split:
        return _fill_template(name, {name: entry}, extractors=format_image_extractors())
    test_name = f"{name}_test"
    entries = {
        name: [*entry, format_setting("where", {user_split.column: user_split.training_values})],
        test_name: [*entry, format_setting("where", {user_split.column: user_split.test_values})],
    }
    protocol = f"{{split: {{test: {format_yaml(test_name)}}}, inner: 3}}   # your own training and test sets"
    return _fill_template(name, entries, protocol, format_image_extractors())


def _derive_dataset_name(data: Path) -> str:
    stem = data.resolve().name if data.is_dir() else Path(data.name.removesuffix(".gz")).stem
    return re.sub(r"[\W_]+", "_", stem).strip("_") or "data"


def _fill_template(
    name: str, dataset_entries: dict[str, list[str]], protocol: str = _DEFAULT_PROTOCOL, extractors: str = ""
) -> str:
    dataset_lines = []
    for dataset_name, entry in dataset_entries.items():
        dataset_lines.append(f"  {format_yaml(dataset_name)}:")
        dataset_lines += [f"    {line}" for line in entry]
    return _TEMPLATE.format(
        schema=SCHEMA_FILE,
        name=format_yaml(name),
        datasets="\n".join(dataset_lines),
        protocol=protocol,
        extractors=extractors,
    )
