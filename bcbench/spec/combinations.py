"""Expands a spec's `combinations` into feature sets, each of which joins the features of some extractors."""

from collections.abc import Iterable
from itertools import combinations, product
from math import comb, prod
from typing import Any

from pydantic import Field

from bcbench.core.errors import SettingError
from bcbench.core.settings import Name, OneOrMany, Settings, match_case_insensitive
from bcbench.spec.entries import resolve_component_names

MAX_FEATURE_SETS = 10_000


class Subsets(Settings):
    """Every subset of size `subsets` of the extractors in `of`, which defaults to all of them."""

    subsets: int = Field(ge=1)
    of: OneOrMany[Name] | None = None


def expand_combination(item: Any, extractor_names: list[str]) -> list[tuple[str, ...]]:
    """Return the feature sets of one item of `combinations`, each in the order of `extractor_names`.

    `item` is "each", "all", "a+b", a list of names, or the settings of `Subsets`.
    """
    keyword = match_case_insensitive(item, [*extractor_names, "each", "all"])
    if keyword == "each":
        return [(name,) for name in extractor_names]
    if keyword == "all":
        return [tuple(extractor_names)]
    if isinstance(item, dict):
        feature_sets = _expand_subsets(Subsets.model_validate(item), extractor_names)
    elif isinstance(item, list | tuple):
        feature_sets = _expand_variants(item, extractor_names)
    else:
        feature_sets = _expand_variants(str(item).split("+"), extractor_names)
    return [tuple(name for name in extractor_names if name in feature_set) for feature_set in feature_sets]


def check_feature_set_count(count: int) -> None:
    if count > MAX_FEATURE_SETS:
        raise SettingError(
            f"this makes {count:,} feature sets, and the limit is {MAX_FEATURE_SETS:,}. Reduce `combinations`."
        )


def _expand_subsets(settings: Subsets, extractor_names: list[str]) -> Iterable[tuple[str, ...]]:
    candidates = dict.fromkeys(
        name
        for raw_name in settings.of or extractor_names
        for name in resolve_component_names(raw_name, extractor_names, "extractor")
    )
    if settings.subsets > len(candidates):
        raise SettingError(f"there are only {len(candidates)} extractors to take {settings.subsets} from.", "subsets")
    check_feature_set_count(comb(len(candidates), settings.subsets))
    return combinations(candidates, settings.subsets)


def _expand_variants(raw_names: Iterable[object], extractor_names: list[str]) -> Iterable[tuple[str, ...]]:
    """Return every way to choose one variant of each of the named extractors."""
    variants = [resolve_component_names(str(raw_name), extractor_names, "extractor") for raw_name in raw_names]
    if not variants:
        raise SettingError("a combination needs at least one extractor.")
    check_feature_set_count(prod(map(len, variants)))
    return product(*variants)
