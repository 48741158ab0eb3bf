"""The base class of dataset sources."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from bcbench.core.component import Component
from bcbench.core.dataset import Dataset, Modality
from bcbench.core.settings import Name, OneOrMany, Settings, SpecPath


class GroupPattern(Settings):
    """Extracts a group id from a longer value: the first capture group of `pattern`, or else its entire match."""

    column: Name | None = None
    pattern: str | None = None


class Source(Component):
    """Reads a dataset. A subclass sets `modality`, implements `read`, and declares its settings as fields.

    The fields here are common to all sources. bcbench applies them to the `Dataset` that `read` returns.

    Attributes:
        modality: "table" or "images", which determines the extractors that apply.
        needs_path: False for a source that reads no file of the user's.
        homepage: The URL of a published dataset, for the error that it has not been downloaded.
    """

    modality: ClassVar[Modality]
    needs_path: ClassVar[bool] = True
    homepage: ClassVar[str] = ""

    path: SpecPath | None = Field(None, description="The file or directory.")
    positive: Name | None = Field(None, description="The positive class, if there are two classes.")
    group: GroupPattern | Name | None = Field(None, description="The column or pattern of patient ids, or `none`.")
    group_label: Literal["any", "majority"] | None = Field(
        None, description="The label of a group whose samples have different labels, for `level: group`."
    )
    where: dict[Name, Any] = Field({}, description="Keep the samples whose columns have these values.")
    labels: dict[Name, OneOrMany[Name]] = Field({}, description="Merge classes: `{cancer: [insitu, invasive]}`.")
    fraction: float = Field(1.0, gt=0, le=1, description="The proportion of groups to keep, for a quick run.")
    each: Name | None = Field(None, description="Make one dataset for each value of this column.")

    @abstractmethod
    def read(self, path: Path) -> Dataset:
        """Read and verify the data.

        Args:
            path: The file or directory, from `--data`, the `path` setting or the default location. It exists.

        Returns:
            All samples, in an order that does not depend on the file system. Set `groups` if patients are known. Set
            `classes` only if the source defines their order and the positive class.
        """

    def write_demo(self, directory: Path) -> Path | None:
        """Write a small synthetic dataset for `--demo`, identical on every call.

        Args:
            directory: An existing, empty directory.

        Returns:
            The path to pass to `read`, which is `directory` or inside it, or None if this source has no demo data.
        """
        return None
