"""Search spaces: the values that tuning may give a setting."""

from typing import Any, Self

from pydantic import Field, model_validator

from bcbench.core.settings import Settings

Params = dict[str, Any]


class Range(Settings):
    """An inclusive range: of integers if `low` and `high` are both integers, and otherwise of real numbers."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.low < self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.log and self.low <= 0:
            raise ValueError(f"low ({self.low}) must be above 0 in a log range.")
        return self

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def clip(self, value: Any) -> int | float:
        """Return the nearest value in the range, or the midpoint if `value` is not a number."""
        if not isinstance(value, int | float):
            value = (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2
        value = min(max(value, self.low), self.high)
        return round(value) if self.is_integer else float(value)


class Choices(Settings):
    choices: list[Any] = Field(min_length=1)

    def clip(self, value: Any) -> Any:
        """Return `value` if it is one of the choices, and otherwise the first choice."""
        return value if value in self.choices else self.choices[0]


SearchSpace = dict[str, Range | Choices]


def between(low: float, high: float, log: bool = False) -> Range:
    """Return a numeric range to tune, as a value of a model's `ranges`.

    Args:
        low: The inclusive lower bound, less than `high`.
        high: The inclusive upper bound. If both bounds are `int`, only integers are sampled.
        log: Whether to sample on a logarithmic scale, which needs `low` > 0.
    """
    return Range(low=low, high=high, log=log)


def one_of(*choices: Any) -> Choices:
    """Return a set of unordered values to tune, as a value of a model's `ranges`.

    Args:
        *choices: At least one value. The first replaces a default that is not among them.
    """
    return Choices(choices=list(choices))
