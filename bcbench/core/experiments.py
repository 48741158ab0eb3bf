"""The key that identifies an experiment, and selectors that match keys."""

import re
from typing import NamedTuple

from bcbench.core.settings import Name, OneOrMany, Settings

NO_AGGREGATION = "none"
ACROSS_FEATURES = "*"
ACROSS_AGGREGATIONS = "*"


class ExperimentKey(NamedTuple):
    dataset: str
    protocol: str
    features: str
    model: str
    aggregation: str = NO_AGGREGATION
    level: str = "sample"


class Selector(Settings):
    """Selects experiments by any fields of their key. A field may list several values.

    `stack` selects `stack/logistic`, `breakhis` selects `breakhis/40X`, and `surf+sift` selects `sift+surf`.
    """

    dataset: OneOrMany[Name] | None = None
    protocol: OneOrMany[Name] | None = None
    features: OneOrMany[Name] | None = None
    model: OneOrMany[Name] | None = None
    aggregation: OneOrMany[Name] | None = None
    level: OneOrMany[Name] | None = None

    def matches(self, key: ExperimentKey) -> bool:
        return all(
            names is None or any(matches_name(name, getattr(key, field_name)) for name in names)
            for field_name, names in vars(self).items()
        )


def get_member_name(member: ExperimentKey, ensemble: ExperimentKey) -> str:
    """Return the name under which the record of `ensemble` lists `member`."""
    name = f"{member.model} on {member.features}" if ensemble.features == ACROSS_FEATURES else member.model
    return f"{name} by {member.aggregation}" if ensemble.aggregation == ACROSS_AGGREGATIONS else name


def matches_name(name: str, value: str) -> bool:
    """Return whether `name`, from a spec or the command line, selects `value`, a field of an `ExperimentKey`."""
    if name == value or value.startswith(f"{name}/"):
        return True
    return "+" in value and set(re.split(r"\s*\+\s*", name)) == set(value.split("+"))
