"""The `images` source."""

from dataclasses import replace
from pathlib import Path

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.datasets.files import image_dataset
from bcbench.datasets.images.directories import read_class_directories
from bcbench.datasets.images.grouping import group_images
from bcbench.datasets.images.image_list import ImageList
from bcbench.datasets.images.settings import TABLE_ONLY_SETTINGS, ImageSettings


class ImageSource(ImageSettings):
    """Your own images. `path` is a directory with a subdirectory for each class, or a table with a row for each image.

    `group: {pattern: REGEX}` takes the patient id from an image's path, and `group: COLUMN` from the table. Without
    `group`, a column or a path component that is named like a patient id is used. If the paths only suggest patient
    ids, `group` is required.
    """

    def list_samples(self, path: Path) -> ImageList:
        """Return the paths and labels of the images, without opening any image."""
        if path.is_dir():
            for name in TABLE_ONLY_SETTINGS:
                if getattr(self, name) is not None:
                    raise BcbenchError(
                        f"{path}: `{name}` is for a table, but `path` is a directory. Give the table's file."
                    )
            return read_class_directories(path, self.label)
        from bcbench.datasets.images.table import read_image_table

        return read_image_table(path, self)

    def read(self, path: Path) -> Dataset:
        images = self.list_samples(path)
        groups, group_column, group_notices = group_images(images, self.group)
        dataset = image_dataset(images.root, images.paths, images.labels, groups=groups, meta=images.meta)
        return replace(
            dataset,
            notices=(*images.notices, *group_notices, *dataset.notices),
            exclusions=images.exclusions,
            group_column=group_column,
            label_column=images.label_column,
        )
