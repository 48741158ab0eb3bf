"""Lists the images of a table that has a row for each image."""

import posixpath
from collections import defaultdict
from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array, Arrays, factorize
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.files import IMAGE_EXTENSIONS, find_images
from bcbench.datasets.images.image_list import ImageList
from bcbench.datasets.images.settings import ImageSettings
from bcbench.datasets.normalization import format_count, split_words
from bcbench.datasets.roles import Assignment, Role, assign_role
from bcbench.datasets.table.assembly import profile_column
from bcbench.datasets.table.cells import MAX_TEXT_LENGTH, Cells, read_cells
from bcbench.datasets.table.columns import parse_column, parse_numbers
from bcbench.datasets.table.labels import read_labels
from bcbench.datasets.table.parsing.grid import convert_to_text
from bcbench.datasets.table.text_column import ParseOptions

_COORDINATE_ROLES = ("slide", "x", "y")
_DEFAULT_NAMES_BY_ROLE = {
    "image": ["path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imageid", "id"],
    "label": ["label", "class", "diagnosis", "target", "category", "outcome"],
    "slide": ["slide", "slideid", "wsi"],
    "x": ["x", "xcoord"],
    "y": ["y", "ycoord"],
}


def read_image_table(file: Path, settings: ImageSettings) -> ImageList:
    """Return the labelled images that the table in `file` lists, each once, sorted by path."""
    cells = read_table_cells(file, settings)
    image_column = find_image_column(cells, settings)
    label_column = _find_label_column(cells, settings.label, image_column)
    labels, notices, exclusions = read_labels(cells, label_column, None, settings)
    labelled_rows = np.flatnonzero(labels != "")
    cells = cells.take_rows(labelled_rows)
    labels = labels[labelled_rows]
    root = settings.root or file.parent
    paths = _resolve_paths(cells, image_column, root)
    meta = _read_meta(cells, settings, image_column, label_column)

    # Sort by path, as for class directories, so that reordering the table does not change the splits.
    _, first_rows, inverse = np.unique(paths, return_index=True, return_inverse=True)
    conflicting_rows = np.flatnonzero(labels != labels[first_rows][inverse])
    if len(conflicting_rows):
        row = int(conflicting_rows[0])
        raise BcbenchError(
            f"{cells.format_location(row, label_column)}: {paths[row]} has another label above. Keep one of its rows."
        )
    if len(first_rows) < len(paths):
        notices.append(f"left out {format_count(len(paths) - len(first_rows), 'row')} whose image is listed above.")
    labels = labels[first_rows]
    meta = {name: values[first_rows] for name, values in meta.items()}
    # If the label column is called `slide`, `x` or `y`, another column with that role may have replaced it in `meta`.
    is_label_replaced = label_column in _COORDINATE_ROLES and not np.array_equal(
        meta.get(label_column, []), cells.get_text(label_column)[first_rows]
    )
    return ImageList(
        root=root,
        paths=paths[first_rows],
        labels=labels,
        label_setting=label_column,
        meta=meta,
        notices=(*cells.notices, *notices),
        is_from_table=True,
        exclusions=exclusions,
        label_column=None if is_label_replaced else label_column,
        identifiers=_find_identifiers(
            cells.take_rows(first_rows), meta, factorize(labels), {image_column, label_column}
        ),
    )


def _find_identifiers(cells: Cells, meta: Arrays, y: Array, reserved_names: set[str]) -> dict[str, Assignment]:
    """Return the columns of patient or record ids. In a table of images, `group` and `slide` are such columns too."""
    identifiers = {}
    for name in cells.names:
        if name in meta and name not in reserved_names and meta[name].dtype.kind == "U":
            profile = profile_column(cells, name, parse_column(cells, name, ParseOptions()))
            is_group = split_words(name) in (["group"], ["group", "id"]) and profile.distinct_count > 2
            identifiers[name] = Assignment(Role.RECORD_ID, is_named=True) if is_group else assign_role(profile, y)
    if "slide" in meta and "slide" not in reserved_names:
        identifiers["slide"] = Assignment(Role.RECORD_ID, is_named=True)
    id_roles = (Role.PATIENT_ID, Role.RECORD_ID)
    return {name: assignment for name, assignment in identifiers.items() if assignment.role in id_roles}


def list_images(file: Path, settings: ImageSettings) -> tuple[Array, Arrays]:
    """Return the image paths and the `meta` columns of an unlabelled table, in its row order."""
    cells = read_table_cells(file, settings)
    image_column = find_image_column(cells, settings)
    paths = _resolve_paths(cells, image_column, settings.root or file.parent)
    return paths, _read_meta(cells, settings, image_column, label_column="")


def read_table_cells(file: Path, settings: ImageSettings) -> Cells:
    """Read the table. A first row that contains an image's file name is data, unless `settings.header` is true."""
    expected_names = [name for name in (settings.image, settings.label) if name]
    cells = read_cells(
        file, header=settings.header, sheet=settings.sheet, encoding=settings.encoding, expected_names=expected_names
    )
    if settings.header is None and cells.has_header and any(map(_has_image_extension, cells.names)):
        return read_cells(file, header=False, sheet=settings.sheet, encoding=settings.encoding)
    return cells


def find_image_column(cells: Cells, settings: ImageSettings) -> str:
    """Return the column of image paths: `settings.image`, or else the one that its values or its name identify."""
    if settings.image:
        return cells.resolve_name(settings.image)
    column = _detect_path_column(cells) or _find_default_column(cells, "image")
    if column is None:
        raise BcbenchError(
            f"{cells.source_name}: no column holds image paths. "
            f"Name one with `image`: {format_truncated_list(cells.names, 10)}."
        )
    return column


def _detect_path_column(cells: Cells) -> str | None:
    """Return the column in which most of the first 50 values have an image extension."""
    candidates = []
    for name, column in cells.columns.items():
        first_values = convert_to_text(column[:50]).to_pylist()
        if 2 * sum(map(_has_image_extension, first_values)) > len(first_values):
            candidates.append(name)
    if len(candidates) <= 1:
        return candidates[0] if candidates else None
    default_column = _find_default_column(cells, "image")
    if default_column not in candidates:
        raise BcbenchError(
            f"{cells.source_name}: several columns name images: {format_truncated_list(candidates)}. "
            "Choose one with `image`."
        )
    return default_column


def _find_default_column(cells: Cells, role: str) -> str | None:
    """Return the column with the earliest of the default names for `role`, ignoring letter case and separators."""
    names_by_key = {"".join(split_words(name)): name for name in reversed(cells.names)}
    return next((names_by_key[key] for key in _DEFAULT_NAMES_BY_ROLE[role] if key in names_by_key), None)


def _find_label_column(cells: Cells, reference: str | None, image_column: str) -> str:
    if reference:
        return cells.resolve_name(reference)
    default_column = _find_default_column(cells, "label")
    if default_column is not None:
        return default_column
    candidates = [name for name in cells.names if name != image_column]
    if len(candidates) == 1:
        return candidates[0]
    raise BcbenchError(
        f"{cells.source_name}: name the column of classes with `label` (for `init`, --label): "
        f"{format_truncated_list(candidates, 10)}."
    )


def _resolve_paths(cells: Cells, column: str, root: Path) -> Array:
    """Return each row's image path, relative to `root`.

    A value that is not an existing file resolves to the only image under `root` with that name and any extension.
    """
    paths_by_stem: dict[str, list[str]] | None = None  # built on first use, since it scans all of `root`
    root_prefix = root.absolute().as_posix() + "/"
    paths = []
    for row, raw_path in enumerate(cells.get_text(column).tolist()):
        path = posixpath.normpath(raw_path.replace("\\", "/")).removeprefix(root_prefix)
        if not _is_file(root / path):
            if paths_by_stem is None:
                paths_by_stem = _index_images_by_stem(root)
            matches = [other for other in paths_by_stem.get(_get_stem(path), []) if _is_path_suffix_match(other, path)]
            if len(matches) != 1:
                subject = f'{cells.format_location(row, column)}: the image "{raw_path}"'
                if matches:
                    raise BcbenchError(f"{subject} could be {format_truncated_list(matches)}. Add its directory.")
                raise BcbenchError(
                    f"{subject} is not under {root}. Correct it, or give the images' directory as `root`."
                )
            path = matches[0]
        paths.append(path)
    return np.array(paths)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # the name is too long for the file system
        return False


def _index_images_by_stem(root: Path) -> dict[str, list[str]]:
    paths_by_stem = defaultdict(list)
    for path in find_images(root):
        paths_by_stem[_get_stem(path)].append(path)
    return paths_by_stem


def _has_image_extension(path: str) -> bool:
    return path.lower().endswith(IMAGE_EXTENSIONS)


def _normalize_path(path: str) -> str:
    """Return `path` case-folded and without an image extension."""
    return (path.rpartition(".")[0] if _has_image_extension(path) else path).casefold()


def _get_stem(path: str) -> str:
    return _normalize_path(path).rpartition("/")[2]


def _is_path_suffix_match(first_path: str, second_path: str) -> bool:
    """Return whether one path ends with the other, as when the table was written on another machine."""
    shorter, longer = sorted((f"/{_normalize_path(first_path)}", f"/{_normalize_path(second_path)}"), key=len)
    return longer.endswith(shorter)


def _read_meta(cells: Cells, settings: ImageSettings, image_column: str, label_column: str) -> Arrays:
    """Return every column except free text, and the coordinate columns under the names `slide`, `x` and `y`."""
    meta = {}
    for name in cells.names:
        distinct_values = cells.encode_column(name)[0].to_pylist()
        if max(map(len, distinct_values)) <= MAX_TEXT_LENGTH:
            meta[name] = cells.get_text(name)
    columns_by_role = {}
    for role in _COORDINATE_ROLES:
        reference = getattr(settings, role)
        column = cells.resolve_name(reference) if reference else _find_default_column(cells, role)
        if column is not None and column not in (image_column, label_column):
            columns_by_role[role] = column
    if "slide" in columns_by_role:
        meta["slide"] = cells.get_text(columns_by_role["slide"])
    if "x" in columns_by_role and "y" in columns_by_role:
        meta |= {axis: parse_numbers(cells, columns_by_role[axis]).values for axis in "xy"}
    elif settings.x or settings.y:
        raise BcbenchError(f"{cells.source_name}: a patch's position needs both `x` and `y`. Name both columns.")
    return meta
