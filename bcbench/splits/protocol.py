"""A protocol's settings: the outer split for testing, and the inner split for tuning and ensembles."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bcbench.core.dataset import Dataset
from bcbench.core.errors import suggest_option
from bcbench.core.settings import Name, Settings, SpecPath, match_case_insensitive

MAX_FOLD_COUNT = 10_000

_NAMED_SPLITS: dict[str, dict[str, Any]] = {
    "5x2": {"folds": 2, "repeats": 5},
    "leave_one_group_out": {"leave_one_group_out": True},
}


class Split(Settings):
    """The outer split. Exactly one scheme is set."""

    folds: int | None = Field(None, ge=2, le=MAX_FOLD_COUNT)
    holdout: float | None = Field(None, gt=0, lt=1)
    leave_one_group_out: Literal[True] | None = None
    leave_out: Name | None = None
    test: Name | None = None
    file: SpecPath | None = None
    repeats: int = Field(1, ge=1, le=MAX_FOLD_COUNT)

    @model_validator(mode="after")
    def _check_one_scheme(self) -> Self:
        if len(self._scheme_names) != 1:
            raise ValueError("give exactly one of folds, holdout, leave_out, test and file, or write 5x2.")
        if self.repeats > 1 and not (self.folds or self.holdout):
            raise ValueError(f"{self.scheme} gives the same folds each time. Remove `repeats`.")
        if self.repeats * (self.folds or 1) > MAX_FOLD_COUNT:
            raise ValueError(f"a protocol may have at most {MAX_FOLD_COUNT:,} folds in all. Ask for fewer.")
        return self

    @property
    def _scheme_names(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None and name != "repeats"]

    @property
    def scheme(self) -> Any:
        return "5x2" if (self.folds, self.repeats) == (2, 5) else self._scheme_names[0]


def _parse_split(raw_value: Any) -> Any:
    if isinstance(raw_value, dict | Split):
        return raw_value
    name = match_case_insensitive(str(raw_value).replace(" ", "").replace("\u00d7", "x"), _NAMED_SPLITS)
    if name in _NAMED_SPLITS:
        return _NAMED_SPLITS[name]
    forms = "{folds: K, repeats: R}, {holdout: F}, {leave_out: COLUMN}, {test: DATASET} or {file: folds.csv}"
    raise ValueError(
        f'unknown split "{raw_value}". {suggest_option(raw_value, _NAMED_SPLITS)} Other splits are written {forms}.'
    )


class InnerProtocol(Settings):
    """The split of each outer fold's training samples that tuning and ensembles use."""

    folds: int | None = Field(None, ge=2, le=100)
    holdout: float | None = Field(None, gt=0, lt=1)

    @model_validator(mode="after")
    def _check_one_scheme(self) -> Self:
        if (self.folds is None) == (self.holdout is None):
            raise ValueError("give a number of folds, such as 3, or one held-out fraction, such as {holdout: 0.2}.")
        return self


def _parse_inner(raw_value: Any) -> Any:
    return raw_value if isinstance(raw_value, dict | InnerProtocol) else {"folds": raw_value}


class Protocol(Settings):
    split: Annotated[Split, BeforeValidator(_parse_split)] = Field(
        default_factory=lambda: Split(**_NAMED_SPLITS["5x2"])
    )
    inner: Annotated[InnerProtocol, BeforeValidator(_parse_inner)] = Field(
        default_factory=lambda: InnerProtocol(folds=3)
    )
    group: Literal["none"] | None = None
    tune: bool = True

    def keeps_groups(self, dataset: Dataset) -> bool:
        """Return whether the dataset has patients, and this protocol never divides a patient's samples."""
        return dataset.groups is not None and self.group != "none"
