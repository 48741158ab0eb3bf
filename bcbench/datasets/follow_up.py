"""Recognises an event label, and the columns that are known only after follow-up.

Such a column predicts the event only in part, like a valid predictor, so it is recognised by its name and categories.
"""

import re

import numpy as np

from bcbench.core.arrays import Array, encode_values
from bcbench.core.dataset import Dataset
from bcbench.datasets.normalization import is_not_missing, sample_evenly, split_words

_ENDPOINTS = r"os|dfs|rfs|pfs|dss|efs|dmfs|bcss|pfi|dfi"
_EVENT = re.compile(
    rf"{_ENDPOINTS}|events?|death|dead|died?|deceased|alive|living|mortality|surv(ival|ived)?|cens(or(ed|ing)?)?"
    r"|recur(red|rence)?|relapsed?|progress(ed|ion)"
)
_EVENT_VALUE = re.compile(r"\b(alive|dead|deceased|died|recurred|relapsed|progressed|censored)\b|^with tumou?r$")
_EVENT_FREE_PHRASE = re.compile(r"\b(disease|metastas[ie]s|event|relapse|recurrence|progression) ?free\b")
_COMPOUND = re.compile(
    rf"({_ENDPOINTS}|surv|survival|fu|fup|followup|death|event|vital|tt(?=death|event|relapse|recur))"
    r"(time|(?:day|week|month|year|yr|mo)s?|stat|status|event|cens|death|relapse|recur|recurrence)"
)
"""Two words that are written as one, as in `OSmonths` and `fustat`."""
_DURATION = re.compile(
    rf"(|[dr]|fu|surv|{_ENDPOINTS})time|(day|week|month|year|yr|mo)s|duration|followup|fup?|tt[erp]|lenfol"
)
_BARE_DURATION = re.compile(r"(day|week|month|year|yr|mo)s|duration")
_TIME_POINT = re.compile(r"age|length|len|interval|period|tt|day|week|month|year|yr")
"""Words that mean a follow-up time only in a name that also has an event or follow-up word, as in `age_at_death`."""
_FOLLOW_UP_WORDS = {"follow", "followup", "fu", "fup", "contact", "observation"}
_FILLER_WORDS = {"in", "of", "to", "total"}
_ENDPOINT = re.compile(rf"{_ENDPOINTS}|surv(ival)?")
# A column with many values is a time if its name has only an endpoint and these words, as in `Survival (m)` and `t_os`.
_ENDPOINT_QUALIFIERS = {
    *("overall", "distant", "disease", "cancer", "breast", "specific", "survival"),
    *("t", "d", "w", "m", "mo", "mth", "mths", "y"),
}
_STATUS_WORDS = {"status", "stat", "state", "outcome"}
_GENERIC_LABEL_WORDS = {"patient", "pt", "current", "final", "last", "clinical"}
_METASTASIS_WORDS = {"metastasis", "metastases", "mets"}
_BASELINE_WORDS = {
    *("alone", "birth", "born", "dob", "family", "history"),
    *("predicted", "previous", "prior", "risk", "score"),
    *("mother", "father", "parent", "parents", "sister", "spouse", "marital"),
}
_GENE_SYMBOLS = {"EFS", "TTR", "OS9"}
"""Names that also abbreviate endpoints. With over `_MAX_CLINICAL_COLUMN_COUNT` columns, they are read as genes."""
_MAX_CLINICAL_COLUMN_COUNT = 100
_SAMPLE_ROW_COUNT = 1000
_MAX_EVENT_VALUES = 6


def find_follow_up_columns(dataset: Dataset) -> dict[str, str]:
    """If the label is an event, return each column that is measured during follow-up, with the reason as a phrase."""
    label_words = _split_name(dataset.label_column or "")
    is_event = _is_event_label(label_words, dataset)
    if not is_event and not _may_be_event_label(label_words):
        return {}
    reasons = {}
    for name, values in dataset.columns.items():
        name_words = _split_name(name)
        is_gene = name in _GENE_SYMBOLS and len(dataset.columns) > _MAX_CLINICAL_COLUMN_COUNT
        if is_gene or not _BASELINE_WORDS.isdisjoint(name_words):
            continue
        if name in dataset.dates:
            if is_event or _has_event_word(name_words) or {"last", *_FOLLOW_UP_WORDS} & set(name_words):
                reasons[name] = "is a date, and the label is an event, so it reveals the length of follow-up"
        elif values.dtype.kind == "f" and _is_follow_up_time(name_words, label_words, values):
            if is_event or not all(map(_BARE_DURATION.fullmatch, name_words)):
                reasons[name] = "is a follow-up time, which ends at the event"
        elif _is_event_column(name_words, values):
            reasons[name] = "is another event observed during follow-up"
    return reasons


def _split_name(name: str) -> list[str]:
    """Return a name's words, with compounds split, and with "dfs" for any phrase such as "disease free"."""
    name_words: list[str] = []
    for word in _EVENT_FREE_PHRASE.sub("dfs", " ".join(split_words(name))).split():
        compound = _COMPOUND.fullmatch(word)
        name_words += compound.groups() if compound else [word]
    return name_words


def _is_event_label(label_words: list[str], dataset: Dataset) -> bool:
    classes = dataset.classes or encode_values(dataset.labels)[0].tolist()
    class_words = [word for label in classes for word in _split_name(label)]
    is_paired = label_words[:1] == ["e"] and ["t", *label_words[1:]] in map(_split_name, dataset.columns)
    subject_words = set(label_words) - {"distant", *_STATUS_WORDS}
    is_metastasis = bool(subject_words) and subject_words <= _METASTASIS_WORDS
    return is_paired or is_metastasis or _is_event_name(label_words) or _has_event_word(class_words)


def _may_be_event_label(label_words: list[str]) -> bool:
    """Return whether the label has a generic name such as `status`, which may be an event or a diagnosis."""
    subject_words = set(label_words) - _GENERIC_LABEL_WORDS
    return bool(subject_words) and subject_words <= _STATUS_WORDS


def _is_follow_up_time(name_words: list[str], label_words: list[str], values: Array) -> bool:
    """Return whether a column is named as a bare duration, such as `time`, or a time to event, such as `os_months`."""
    if label_words[:1] == ["e"] and name_words == ["t", *label_words[1:]]:  # as in e.dmfs and t.dmfs
        return True
    if name_words in (["follow", "up"], ["survival"], ["overall", "survival"]):
        return True
    other_words = [word for word in name_words if not _DURATION.fullmatch(word) and word not in _FILLER_WORDS]
    refers_to_follow_up = _has_event_word(other_words) or not _FOLLOW_UP_WORDS.isdisjoint(name_words)
    has_duration = any(map(_DURATION.fullmatch, name_words))
    if has_duration and _STATUS_WORDS.isdisjoint(name_words):
        return refers_to_follow_up or set(other_words) <= set(label_words)
    if not refers_to_follow_up or _has_few_values(values):
        return False
    is_endpoint = all(_ENDPOINT.fullmatch(word) or word in _ENDPOINT_QUALIFIERS for word in other_words)
    return has_duration or is_endpoint or any(map(_TIME_POINT.fullmatch, name_words))


def _is_event_column(name_words: list[str], values: Array) -> bool:
    """Return whether a column has few values, and its name or one of its values names an event."""
    if _is_event_name(name_words):
        return _has_few_values(values)
    if values.dtype.kind == "f":
        return False
    texts = set(sample_evenly(values, _SAMPLE_ROW_COUNT).tolist())
    return len(texts) <= _MAX_EVENT_VALUES and any(_EVENT_VALUE.search(" ".join(split_words(text))) for text in texts)


def _has_few_values(values: Array) -> bool:
    return len(np.unique(values[is_not_missing(values)])) <= _MAX_EVENT_VALUES


def _is_event_name(name_words: list[str]) -> bool:
    """Return whether a name has an event word, or is a status at follow-up, as `fustat` and `vital_status` are."""
    is_status = not _STATUS_WORDS.isdisjoint(name_words)
    return _has_event_word(name_words) or (is_status and not {"vital", *_FOLLOW_UP_WORDS}.isdisjoint(name_words))


def _has_event_word(name_words: list[str]) -> bool:
    return any(map(_EVENT.fullmatch, name_words))
