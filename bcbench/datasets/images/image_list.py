"""The result of listing images, from class directories or from a table."""

from dataclasses import dataclass, field
from pathlib import Path

from bcbench.core.arrays import Array, Arrays
from bcbench.datasets.roles import Assignment


@dataclass(frozen=True)
class ImageList:
    """Labelled images that have not been opened. Every array has the shape (image_count,).

    Attributes:
        paths: POSIX paths relative to `root`.
        label_setting: The value of the `label` setting that gives `labels`: a column name or a directory depth.
        identifiers: The role of each column of `meta` that holds ids of patients or records.

    The other attributes are as in `Dataset`.
    """

    root: Path
    paths: Array
    labels: Array
    label_setting: str
    meta: Arrays = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    is_from_table: bool = False
    exclusions: dict[str, int] = field(default_factory=dict)
    label_column: str | None = None
    identifiers: dict[str, Assignment] = field(default_factory=dict)
