"""Finds the patient of each image, in a column of its table or in its path."""

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.source import GroupPattern
from bcbench.datasets.images.image_list import ImageList
from bcbench.datasets.normalization import split_words
from bcbench.datasets.patients.groups import build_groups, is_grouping_disabled
from bcbench.datasets.patients.selection import IdColumn, select_grouping
from bcbench.datasets.roles import Assignment, Role


def group_images(images: ImageList, setting: GroupPattern | str | None) -> tuple[Array | None, str | None, list[str]]:
    """Return the groups that the `group` setting specifies, the column that they come from, and notices."""
    if is_grouping_disabled(setting):
        return None, None, []
    setting = setting or select_image_grouping(images)
    if setting is None:
        return None, None, ["no patient is named, so splits are by image. Set `group` if patients have several images."]
    grouping = setting if isinstance(setting, GroupPattern) else GroupPattern(column=setting)
    ids = images.paths if grouping.column is None else _get_group_column(images, grouping.column)
    groups, notices = build_groups(ids, grouping, np.arange(1, len(ids) + 1), "image")
    return groups, grouping.column, notices


def select_image_grouping(images: ImageList) -> GroupPattern | None:
    """Return the grouping that the id columns or the paths imply, or None. Raise `DataError` if it is ambiguous."""
    columns = [IdColumn(name, images.meta[name], assignment) for name, assignment in images.identifiers.items()]
    columns.append(IdColumn(None, images.paths, Assignment(Role.RECORD_ID)))
    return select_grouping(columns, factorize(images.labels))


def _get_group_column(images: ImageList, reference: str) -> Array:
    if reference in images.meta:
        matches = [reference]
    else:
        matches = [name for name in images.meta if split_words(name) == split_words(reference)]
    if not matches:
        hint = "" if images.is_from_table else r" To use the path, give a pattern, such as {pattern: 'patient(\d+)'}."
        raise BcbenchError(f'group: there is no column "{reference}". {suggest_option(reference, images.meta)}{hint}')
    if matches[0] == images.label_setting:
        raise BcbenchError(f'group: column "{matches[0]}" is the label. Give the column of patients, or `group: none`.')
    return images.meta[matches[0]].astype(str)
