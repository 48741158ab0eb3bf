"""The microscopy images of the ICIAR 2018 BACH challenge."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset, Modality
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.core.settings import SpecPath
from bcbench.core.source import GroupPattern, Source
from bcbench.datasets.column_names import is_patient_name
from bcbench.datasets.files import IMAGE_EXTENSIONS, find_images, image_dataset
from bcbench.datasets.normalization import format_count, normalize_value
from bcbench.datasets.patients.groups import extract_groups, is_grouping_disabled

if TYPE_CHECKING:
    from bcbench.datasets.table.cells import Cells

CLASSES = ("normal", "benign", "insitu", "invasive")
FULL_SIZE = 400

_TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx")
_MISSING_PATIENT_IDS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}


class Bach(Source):
    """BACH: 400 H&E images of 2048x1536 pixels, labelled normal, benign, insitu and invasive (Aresta et al. 2019).

    `path` holds class directories, at any depth, or the images and the challenge's label file. The file names
    contain no patient id, so splits are by image unless a table gives patients.
    """

    modality: ClassVar[Modality] = "images"
    homepage: ClassVar[str] = "https://zenodo.org/records/3632035"

    label_file: SpecPath | None = Field(
        None,
        description="A table of image names and classes. By default, `*ground_truth*` or `*label*` next to the images.",
    )
    patient_file: SpecPath | None = Field(
        None,
        description="A table of image names and patients. By default, `*patient*` next to the images, or else the "
        "label file. Set `group` to the column of patient ids, unless its name is like `patient`.",
    )

    def read(self, path: Path) -> Dataset:
        image_paths = find_images(path)
        image_directories = {PurePosixPath(image_path).parent for image_path in image_paths}
        search_directories = sorted(
            {path / ancestor for directory in image_directories for ancestor in (directory, *directory.parents)}
        )
        label_file = self.label_file or _find_table_file(search_directories, "ground.?truth|label", "label_file")
        label_table = _AnnotationTable(label_file, image_paths) if label_file else None
        labels_by_path = _read_labels(path, image_paths, label_table)
        sample_paths = list(labels_by_path)
        dataset = image_dataset(path, sample_paths, list(labels_by_path.values()), classes=CLASSES, full_size=FULL_SIZE)
        unlabelled_paths = [image_path for image_path in image_paths if image_path not in labels_by_path]
        if unlabelled_paths:
            dataset = dataset.with_notice(
                f"left out {format_count(len(unlabelled_paths), 'image')} with no class: "
                f"{format_truncated_list(unlabelled_paths, 3)}."
            )
        if is_grouping_disabled(self.group):
            return dataset
        patient_file = self.patient_file or _find_table_file(search_directories, "patient", "patient_file")
        patient_table = _AnnotationTable(patient_file, sample_paths) if patient_file else label_table
        patient_ids = self._read_patient_ids(sample_paths, patient_table, is_required=patient_file is not None)
        if patient_ids is None:
            return dataset.with_notice(
                "no patient ids were given, so splits are by image, and one patient's images can be on both sides of "
                "a split. Set `patient_file` to supply the ids."
            )
        return _assign_groups(dataset, patient_ids)

    def _read_patient_ids(self, paths: list[str], table: _AnnotationTable | None, is_required: bool) -> Array | None:
        """Return each image's patient id, with "" where `table` has none, or None if there is no source of ids."""
        grouping = self.group if isinstance(self.group, GroupPattern) else GroupPattern(column=self.group)
        if grouping.pattern and grouping.column is None:
            return extract_groups(np.array(paths), grouping.pattern)
        if table is None:
            if grouping.column:
                raise BcbenchError(f'group: there is no table to take "{grouping.column}" from. Give `patient_file`.')
            return None
        if grouping.column:
            column: str | None = table.cells.resolve_name(grouping.column)
        else:
            column = table.find_patient_column(is_required)
        if column is None:
            return None
        ids_by_stem = table.read_values_by_stem(column)
        patient_ids = np.array([ids_by_stem.get(_get_stem(path), "") for path in paths])
        return extract_groups(patient_ids, grouping.pattern) if grouping.pattern else patient_ids

    def write_demo(self, directory: Path) -> Path:
        from PIL import Image

        from bcbench.datasets.tissue import generate_tissue

        rng = np.random.default_rng(0)
        lines = ["image,patient"]
        for class_index, label in enumerate(CLASSES):
            (directory / label).mkdir()
            for index in range(16):
                nucleus_coverage = rng.normal(0.12 + 0.08 * class_index, 0.025)
                image = generate_tissue(rng, 128, 96, nucleus_coverage, stain_intensity=rng.lognormal(0, 0.1))
                Image.fromarray(image).save(directory / label / f"{label}{index}.tif")
                lines.append(f"{label}{index}.tif,{label} patient {index % 12}")
        (directory / "patients.csv").write_text("\n".join(lines), encoding="utf-8")
        return directory


class _AnnotationTable:
    """A table with a row per image. Columns are identified by their values, since BACH's label file has no header."""

    def __init__(self, file: Path, image_paths: list[str]) -> None:
        from bcbench.datasets.table.cells import read_cells

        self.image_stems = {_get_stem(path) for path in image_paths}
        cells = read_cells(file)
        if cells.has_header and any(_get_stem(name) in self.image_stems for name in cells.names):
            cells = read_cells(file, header=False)
        self.cells: Cells = cells
        image_column = self._find_best_column(lambda text: _get_stem(text) in self.image_stems)
        if image_column is None:
            raise BcbenchError(
                f"{file}: no column names these images ({format_truncated_list(image_paths, 2)}). "
                "Give a table with a column of their file names."
            )
        self.image_column = image_column
        self.row_stems = [_get_stem(text) for text in cells.get_text(image_column)]

    def _find_best_column(self, is_match: Callable[[str], bool]) -> str | None:
        """Return the column with the most matching values, or None if no value matches."""
        match_counts = {name: sum(map(is_match, self.cells.get_text(name))) for name in self.cells.names}
        return max(match_counts, key=match_counts.__getitem__) if any(match_counts.values()) else None

    def find_class_column(self) -> str | None:
        return self._find_best_column(lambda text: _parse_class(text) is not None)

    def find_patient_column(self, is_required: bool) -> str | None:
        reserved_names = (self.image_column, self.find_class_column())
        candidates = [name for name in self.cells.names if name not in reserved_names]
        patient_names = [name for name in candidates if is_patient_name(name)]
        if len(patient_names) == 1:
            return patient_names[0]
        if is_required and len(candidates) == 1:
            return candidates[0]
        # Assuming that an unnamed column is not a patient id could put a patient on both sides of a split.
        if is_required or patient_names or (candidates and not self.cells.has_header):
            raise BcbenchError(
                f"{self.cells.source_name}: it is unclear which column names the patient. Set `group` to that "
                f"column, or write `group: none`. Candidates: {format_truncated_list(candidates, 10) or 'none'}."
            )
        return None

    def read_values_by_stem(self, column: str, is_class: bool = False) -> dict[str, str]:
        """Return the non-empty values of `column` for the images that exist. `is_class` parses them as classes."""
        values_by_stem: dict[str, str] = {}
        for row, (stem, text) in enumerate(zip(self.row_stems, self.cells.get_text(column).tolist(), strict=True)):
            if stem not in self.image_stems or not text:
                continue
            value = _parse_class(text) if is_class else text
            if value is None:
                location = self.cells.format_location(row, column)
                raise BcbenchError(f'{location}: "{text}" is not a BACH class. {suggest_option(text, CLASSES)}')
            first_value = values_by_stem.setdefault(stem, value)
            if first_value != value:
                location = self.cells.format_location(row, column)
                raise BcbenchError(f'{location}: {stem} is "{value}" here and "{first_value}" above. Keep one.')
        return values_by_stem


def _assign_groups(dataset: Dataset, patient_ids: Array) -> Dataset:
    """Return a copy of `dataset` with a group per patient, and a separate group for each image with no patient id."""
    first_spellings: dict[str, str] = {}  # "P1" and "p1" are the same patient
    patient_ids = np.array([first_spellings.setdefault(normalize_value(text), text) for text in patient_ids])
    is_missing = np.array([text.lower() in _MISSING_PATIENT_IDS for text in patient_ids])
    dataset = replace(dataset, groups=np.where(is_missing, np.char.add("unknown, ", dataset.samples), patient_ids))
    if is_missing.any():
        dataset = dataset.with_notice(
            f"{format_count(is_missing.sum(), 'image')} with no patient id: each is its own group."
        )
    return dataset


def _read_labels(root: Path, image_paths: list[str], table: _AnnotationTable | None) -> dict[str, str]:
    """Return the class, by path, of each image that has one in `table` or in the name of a parent directory."""
    labels_by_stem: dict[str, str] = {}
    if table is not None:
        column = table.find_class_column()
        if column is None:
            raise BcbenchError(
                f"{table.cells.source_name}: no column holds the classes {format_truncated_list(CLASSES)}. Add one."
            )
        labels_by_stem = table.read_values_by_stem(column, is_class=True)
    labels_by_path = {}
    for path in image_paths:
        directory_label = _parse_directory_class(path)
        label = labels_by_stem.get(_get_stem(path), directory_label)
        if label is None:
            continue
        if directory_label not in (None, label):
            raise BcbenchError(
                f'{root / path}: its directory gives the class "{directory_label}", but the label file gives '
                f'"{label}". Correct one.'
            )
        labels_by_path[path] = label
    if not labels_by_path:
        raise BcbenchError(
            f"{root}: there are no BACH images here. Give a directory that contains Normal, Benign, InSitu and "
            "Invasive, or the images and microscopy_ground_truth.csv."
        )
    _reject_unlabelled_siblings(root, image_paths, labels_by_path)
    _reject_repeated_images(root, list(labels_by_path), has_label_file=table is not None)
    return labels_by_path


def _reject_unlabelled_siblings(root: Path, image_paths: list[str], labels_by_path: dict[str, str]) -> None:
    labelled_directories = {path.rpartition("/")[0] for path in labels_by_path}
    unlabelled_paths = [
        path for path in image_paths if path not in labels_by_path and path.rpartition("/")[0] in labelled_directories
    ]
    if unlabelled_paths:
        raise BcbenchError(
            f"{root}: the label file has no class for {format_truncated_list(unlabelled_paths)}. "
            "Add their rows, or remove them."
        )


def _reject_repeated_images(root: Path, paths: list[str], has_label_file: bool) -> None:
    """The challenge's file names are unique, so a repeated stem is a copy of an image, perhaps in another format."""
    for stem, count in Counter(map(_get_stem, paths)).items():
        if count > 1 and (has_label_file or re.fullmatch(r"(n|b|is|iv)\d{3}", stem)):
            copies = format_truncated_list(path for path in paths if _get_stem(path) == stem)
            raise BcbenchError(
                f"{root}: one image appears {count} times: {copies}. Give a directory that has each image once."
            )


def _find_table_file(directories: list[Path], name_pattern: str, setting: str) -> Path | None:
    """Return the table in `directories` whose name matches `name_pattern`. Several must have identical content."""
    files = [
        file
        for directory in directories
        for file in sorted(directory.iterdir())
        if file.suffix.lower() in _TABLE_EXTENSIONS
        and re.search(name_pattern, file.name, re.IGNORECASE)
        and not file.name.startswith((".", "~"))
    ]
    if len({file.read_bytes() for file in files}) > 1:
        raise BcbenchError(
            f"several tables could be the `{setting}`: {format_truncated_list(files)}. Name one in the spec."
        )
    return files[0] if files else None


def _parse_directory_class(path: str) -> str | None:
    """Return the class of the innermost directory in `path` that is named after one."""
    for directory_name in reversed(path.split("/")[:-1]):
        label = _parse_class(directory_name)
        if label is not None:
            return label
    return None


def _parse_class(text: str) -> str | None:
    """Return the class that `text` names, or None. `In Situ`, `in_situ` and `2-InSitu carcinoma` are all `insitu`."""
    name = re.sub(r"[\W\d_]|carcinoma", "", text.lower())
    return name if name in CLASSES else None


def _get_stem(path: str) -> str:
    """Return the lower-case file name without an image extension, which identifies an image in any format."""
    file_name = re.split(r"[/\\]", path)[-1].lower()
    return file_name.rpartition(".")[0] if file_name.endswith(IMAGE_EXTENSIONS) else file_name
