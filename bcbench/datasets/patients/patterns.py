"""Finds the patient inside longer ids and paths, such as S01 in S01_2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.datasets.normalization import sample_evenly
from bcbench.datasets.patients.evidence import has_consistent_labels
from bcbench.datasets.patients.groups import is_nested
from bcbench.datasets.profile import MAX_ROWS_PER_PATIENT, TCGA_PATIENT

_NAMED_PATIENT = r"(?i)(?<![a-z])(?:patient|subject|participant|case|subj)(?:[ _-]?id)?[ _-]?\d+"
_DATE = re.compile(r"(19|20)\d\d([-_./]?[01]\d([-_./]?[0-3]\d)?)?")
_NUMBER_OR_IP_ADDRESS = re.compile(r"[1-9]\d{0,2}([., ]\d{3})+|[12]?\d?\d(\.[12]?\d?\d){3}")
_LETTERS_AND_NUMBER = re.compile(r"[A-Za-z]+\d+")
_SEPARATORS = "_. /-"
_MAX_TOKEN_COUNT = 5
_MIN_GROUP_COUNT = 5
_PREFERRED_GROUP_COUNT = 10
"""A pattern with fewer groups may capture a site or a subtype, while the patient is in a later part of the id."""
_PRESCREEN_COUNT = 100
_MAX_SAMPLE_COUNT = 20_000

type _Position = Literal["prefix", "token"]


@dataclass(frozen=True, eq=False)
class _Candidate:
    pattern: str
    group_codes: Array
    position: _Position
    has_consistent_labels: bool
    is_date: bool
    is_plausible: bool
    """Whether the evidence suffices to suggest `pattern`. If not, it can only replace a finer, plausible candidate."""

    @property
    def group_count(self) -> int:
        return int(self.group_codes.max()) + 1


@dataclass(frozen=True, eq=False)
class KnownPattern:
    """A pattern that is known to give the patient, and a mask of the ids that are not empty and do not match it."""

    expression: str
    is_unmatched: Array

    @property
    def is_barcode(self) -> bool:
        return self.expression == TCGA_PATIENT

    def format_pattern(self, fallback: str = "(.+)") -> str:
        """Return a pattern for every id. `fallback` captures an unmatched id's patient, by default the whole id."""
        if not self.is_unmatched.any():
            return self.expression
        return f"^.*?(?i:({self.expression.removeprefix('(?i)')}))|{fallback}"


def find_known_pattern(ids: Array) -> KnownPattern | None:
    """Return the pattern that gives the patient in many of `ids`: a TCGA barcode, or a part like `patient12`."""
    is_known = ids != ""
    known_ids = ids[is_known]
    sample = sample_evenly(known_ids, _PRESCREEN_COUNT).tolist()
    for expression in (TCGA_PATIENT, _NAMED_PATIENT):
        search = re.compile(expression).search
        if not any(map(search, sample)):
            continue
        matches = list(map(search, known_ids.tolist()))
        is_unmatched = is_known.copy()
        is_unmatched[is_known] = [match is None for match in matches]
        pattern = KnownPattern(expression, is_unmatched)
        if _has_enough_matches(pattern, [match for match in matches if match is not None], len(known_ids)):
            return pattern
    return None


def guess_pattern(ids: Array, y: Array, is_path: bool) -> str | None:
    """Return the pattern that most likely gives the patient, if any. The pattern matches every non-empty id.

    Args:
        y: Each row's class index.
        is_path: Whether the ids are paths of images, whose directories and file names are searched.
    """
    known_rows = np.flatnonzero(ids != "")
    rows = known_rows[np.unique(factorize(ids[known_rows]), return_index=True)[1]]
    sample = np.random.default_rng(0).permutation(rows)[:_MAX_SAMPLE_COUNT]
    texts = ids[sample].tolist()
    if not texts or all(map(_NUMBER_OR_IP_ADDRESS.fullmatch, texts)):
        return None
    patterns = list(_iter_patterns(texts[:_PRESCREEN_COUNT], is_path))
    evaluated = (_evaluate_pattern(*pattern, texts, y[sample], is_path, len(patterns)) for pattern in patterns)
    candidates = [candidate for candidate in evaluated if candidate is not None]
    while any(candidate.is_plausible for candidate in candidates):
        best = _select_candidate(candidates)
        if _match_all(best.pattern, ids[rows].tolist()):
            return best.pattern
        candidates.remove(best)
    return None


def _has_enough_matches(pattern: KnownPattern, matches: list[re.Match[str]], id_count: int) -> bool:
    if len(matches) < min(_PREFERRED_GROUP_COUNT, id_count / 2):
        return False
    if pattern.is_barcode:
        return True
    patient_count = len({match[0] for match in matches})
    # If other ids are like control12, case12 names a class. So a pattern that matches only some ids must merge ids.
    joins_ids = patient_count < len({match.string for match in matches})
    return patient_count >= 3 and (joins_ids or len(matches) == id_count)


def _iter_patterns(examples: list[str], is_path: bool) -> Iterator[tuple[str, _Position]]:
    """Yield patterns for each directory, each prefix and each token. Of equivalent ones, the simplest is first."""
    if is_path:
        for level in range(min(path.count("/") for path in examples)):
            yield "^" + "[^/]+/" * level + "([^/]+)/", "prefix"
        examples = [path.rpartition("/")[2].rpartition(".")[0] for path in examples]
    start = "(?:^|/)" if is_path else "^"
    character = "[^/]" if is_path else "."
    end = r"\.\w+$" if is_path else "$"
    separators = "".join(symbol for symbol in _SEPARATORS if any(symbol in text for text in examples))
    if separators:
        separator = separators if separators in ("_", "-", " ", "/") else f"[{separators}]"
        token = f"[^/{separators}]+" if is_path else f"[^{separators}]+"
        remainder = f"(?:{separator}{character}*)?{end}"
        for count in range(1, _MAX_TOKEN_COUNT):
            yield f"{start}({character}+){(separator + token) * count}{end}", "prefix"
        for count in range(_MAX_TOKEN_COUNT):
            yield f"{start}({(token + separator) * count}{token}){remainder}", "prefix"
        for count in range(1, _MAX_TOKEN_COUNT):
            yield f"{start}{(token + separator) * count}({token}){remainder}", "token"
        yield f"{separator}({token}){end}", "token"
    elif is_path:
        yield f"{start}({character}+){end}", "prefix"
    if any(re.search(r"\d[A-Za-z]+\d*$", text) for text in examples):
        yield rf"{start}({character}*\d)[A-Za-z]+\d*{end}", "prefix"
        yield rf"{start}({character}*?\d)(?:[A-Za-z]+\d*)?{end}", "prefix"


def _evaluate_pattern(
    pattern: str, position: _Position, texts: list[str], y: Array, is_path: bool, test_count: int
) -> _Candidate | None:
    matches = _match_all(pattern, texts)
    if matches is None:
        return None
    names = [match[1] for match in matches]
    group_codes = factorize(np.array(names))
    group_count = int(group_codes.max()) + 1
    # Some group must have several ids, and the groups must not simply be the classes.
    group_class_pair_count = len(np.unique(group_codes * (y.max() + 1) + y))
    has_repeats = (group_class_pair_count if is_path else group_count) < len(texts)
    if group_count < 3 or not has_repeats or group_class_pair_count <= len(np.unique(y)):
        return None
    has_enough_groups = group_count >= _MIN_GROUP_COUNT
    is_label_evidence = has_enough_groups and has_consistent_labels(group_codes, y, test_count)
    is_date = all(map(_DATE.fullmatch, names))
    if is_date or position == "token":
        is_named_number = group_count >= _PREFERRED_GROUP_COUNT and all(map(_LETTERS_AND_NUMBER.fullmatch, names))
        is_plausible = is_named_number or (is_label_evidence and group_count >= _PREFERRED_GROUP_COUNT)
    elif is_path:  # images have no features for `screen_patients` to compare, so any repeated prefix is plausible
        is_plausible = has_enough_groups
    else:
        suffix_count = len({match.string[match.end(1) :] for match in matches})
        has_visit_suffixes = suffix_count <= len(texts) / 2 and (has_enough_groups or suffix_count <= 12)
        has_small_groups = has_enough_groups and 4 / 3 <= len(texts) / group_count <= MAX_ROWS_PER_PATIENT
        is_plausible = has_visit_suffixes or has_small_groups or is_label_evidence
    return _Candidate(pattern, group_codes, position, is_label_evidence, is_date, is_plausible)


def _select_candidate(candidates: list[_Candidate]) -> _Candidate:
    """Return the candidate with the best evidence, or a coarser one that contains its groups, which is safer."""

    def get_priority(candidate: _Candidate) -> tuple[bool, bool, bool, bool, int]:
        has_few_groups = candidate.group_count < _PREFERRED_GROUP_COUNT
        is_token = candidate.position == "token"
        return candidate.is_date, has_few_groups, not candidate.has_consistent_labels, is_token, candidate.group_count

    def can_replace_best(candidate: _Candidate) -> bool:
        if candidate.is_date or not _PREFERRED_GROUP_COUNT <= candidate.group_count < best.group_count:
            return False
        # 00035 joins Mass_P_00035 and Calc_P_00035. A much coarser token is a counter that restarts in each site.
        is_similar = candidate.position == "token" and 4 * candidate.group_count >= best.group_count
        return (candidate.is_plausible or is_similar) and is_nested(best.group_codes, candidate.group_codes)

    best = min((candidate for candidate in candidates if candidate.is_plausible), key=get_priority)
    containers = filter(can_replace_best, candidates)
    return min(containers, key=lambda candidate: candidate.group_count, default=best)


def _match_all(pattern: str, texts: list[str]) -> list[re.Match[str]] | None:
    """Return the match in each text, or None as soon as one text has none."""
    search = re.compile(pattern).search
    matches = []
    for text in texts:
        match = search(text)
        if match is None:
            return None
        matches.append(match)
    return matches
