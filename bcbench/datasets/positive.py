"""The order of a dataset's classes. With two classes, the second is the positive class."""

import re
from collections.abc import Mapping

from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.datasets.normalization import find_matching_values, normalize_value, parse_number, sort_naturally

_CODED_LABEL = re.compile(r"(\d{1,9}) ?[:=] ?(?=\D)")
_POSITIVE = re.compile(
    r"malignant|malign|m|yes|y|true|positive|pos|\+|cancer|abnormal|diseased?|sick|cases?|present"
    r"|dead|deceased|died|death|recurred|relapsed?|progressed"
)
_NEGATIVE = re.compile(
    r"(normal|controls?|healthy|benign|negative|no|not)([ _-].*)?|.*[ _-](control|negative|normal|benign|healthy)s?"
    r"|non.*|n|false|neg|-|absent|ctrl|alive|living|censored"
    r"|.*free([ _-]survival)?|free[ _-](of|from)[ _-].*|without[ _-].*|ned|un(checked|selected|affected|involved)"
)


def format_code_column_name(label_column: str | None) -> str:
    """Return the key of `Dataset.meta` that holds each label's code, if the file has SPSS or Stata value labels."""
    return f"{label_column} (code)"


def order_classes(
    class_sizes: dict[str, int], positive: str | None = None, class_codes: Mapping[str, str] | None = None
) -> tuple[tuple[str, ...], str]:
    """Return the classes in order, and a notice that says which is positive and why ("" with more than two).

    Args:
        class_sizes: The number of samples in each class.
        positive: The `positive` setting: a class, or its code.
        class_codes: The code of each class that has one. By default, the number in a label such as `1:Recurrence`.
    """
    classes = sort_naturally(class_sizes)
    if len(classes) != 2:
        if positive is not None:
            raise BcbenchError(
                f"`positive` needs two classes, and there are {len(classes)}: {format_truncated_list(classes, 8)}. "
                "Remove it, or merge classes with `labels`."
            )
        return tuple(classes), ""
    class_codes = class_codes or _parse_class_codes(classes)
    if positive is None:
        positive_class, reason = _infer_positive_class(classes, class_sizes, class_codes)
        reason += " (`positive` changes that)"
    else:
        matches = find_matching_classes(positive, classes, class_codes)
        if not matches:
            raise BcbenchError(f'positive: there is no class "{positive}". {suggest_option(positive, classes)}')
        positive_class = matches[0]
        reason = "as the spec says"
    [negative_class] = set(classes) - {positive_class}
    return (negative_class, positive_class), f'the positive class is "{positive_class}", {reason}.'


def find_matching_classes(reference: object, classes: list[str], class_codes: Mapping[str, str]) -> list[str]:
    """Return the `classes` that a spec means by `reference`, which is a name or else a code."""
    code = normalize_value(reference)
    return find_matching_values(reference, classes) or [name for name in classes if class_codes.get(name) == code]


def is_recognized_class_name(label: str) -> bool:
    """Return whether `label` is a recognised name of a positive or a negative class."""
    text = normalize_value(label)
    return bool(_POSITIVE.fullmatch(text) or _NEGATIVE.fullmatch(text))


def _parse_class_codes(classes: list[str]) -> dict[str, str]:
    matches = {name: _CODED_LABEL.match(name) for name in classes}
    return {name: match[1] for name, match in matches.items() if match is not None}


def _strip_code(label: str) -> str:
    match = _CODED_LABEL.match(label)
    return label if match is None else label[match.end() :]


def _infer_positive_class(
    classes: list[str], class_sizes: dict[str, int], class_codes: Mapping[str, str]
) -> tuple[str, str]:
    """Return the positive class, and the reason as a phrase. `classes` holds two names, sorted naturally."""
    texts = {name: normalize_value(_strip_code(name)) for name in classes}
    positive_names = [name for name in classes if _POSITIVE.fullmatch(texts[name])]
    if len(positive_names) == 1:
        return positive_names[0], "by its name"
    non_negative_names = [name for name in classes if not _NEGATIVE.fullmatch(texts[name])]
    if len(non_negative_names) == 1:
        return non_negative_names[0], "as the other class has a negative name"
    if all(class_codes.get(name, "").removeprefix("-").isdecimal() for name in classes):
        return max(reversed(classes), key=lambda name: int(class_codes[name])), "the larger code"
    if all(parse_number(name) is not None for name in classes):
        return classes[1], "the larger number"
    if class_sizes[classes[0]] == class_sizes[classes[1]]:
        return classes[1], "the last in sorted order, as both classes have the same size"
    return min(classes, key=class_sizes.__getitem__), "the minority class"
