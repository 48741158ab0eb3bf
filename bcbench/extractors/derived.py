"""The base class of extractors whose input is the features of other extractors."""

from typing import Any

from pydantic import Field

from bcbench.core.extractor import Extractor
from bcbench.core.settings import Name, OneOrMany


class Derived(Extractor):
    reads = "features"

    of: OneOrMany[Name] = Field(["raw"], min_length=1, description="The extractors whose features are the input.")

    @property
    def input_names(self) -> list[str]:
        return list(self.of)

    def get_cache_key_fields(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"of"})
