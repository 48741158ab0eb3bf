"""The settings of the `images` source. They are separate from `ImageSource` to avoid an import cycle with `table`."""

from typing import ClassVar

from pydantic import Field

from bcbench.core.dataset import Modality
from bcbench.core.settings import Name, SpecPath
from bcbench.core.source import Source

TABLE_ONLY_SETTINGS = ("image", "root", "slide", "x", "y", "header", "sheet", "encoding")


class ImageSettings(Source):
    modality: ClassVar[Modality] = "images"

    label: Name | None = Field(
        None, description="A table's column of classes. For class directories, their depth: 1 is inside `path`."
    )
    image: Name | None = Field(None, description="A table's column of paths. By default, it is detected.")
    root: SpecPath | None = Field(
        None, description="The base directory of a table's paths. By default, the table's directory."
    )
    slide: Name | None = Field(None, description="The column of each patch's slide. By default `slide`, if any.")
    x: Name | None = Field(None, description="The column of each patch's horizontal position. By default `x`.")
    y: Name | None = Field(None, description="The column of each patch's vertical position. By default `y`.")
    header: bool | None = Field(None, description="Whether the table has a header. By default, it is detected.")
    sheet: Name | None = Field(None, description="The sheet of a workbook.")
    encoding: str | None = Field(None, description="The table's encoding, if not UTF-8, UTF-16 or Windows-1252.")
