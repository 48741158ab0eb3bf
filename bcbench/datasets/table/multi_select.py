"""Recognises the answers to a multi-select question, such as `2,4`, which look like numbers with a decimal comma."""

import pyarrow.compute as pc

from bcbench.datasets.table.parsing.grid import ArrowColumn, match_pattern

_OPTION_LIST = r"^[1-9]\d?(,[1-9]\d?)*$"
_MIN_LATER_OPTION_COUNT = 3


def are_multi_select_answers(texts: ArrowColumn, has_decimal_points: bool = False) -> bool:
    """Return whether a column's `texts` are lists of option numbers.

    Args:
        has_decimal_points: Whether other columns of the file use decimal points, which suffices as evidence.
    """
    has_comma = pc.match_substring(texts, ",")
    if not pc.any(has_comma).as_py() or not match_pattern(texts.filter(has_comma), _OPTION_LIST).all():
        return False
    distinct = pc.unique(texts)
    is_answer = match_pattern(distinct, _OPTION_LIST)
    if match_pattern(distinct.filter(~is_answer), r"\d\.\d|^\d{3,}$").any():  # a measurement, not an option
        return False
    answers = [list(map(int, text.split(","))) for text in distinct.filter(is_answer).to_pylist()]
    if any(len(set(answer)) < len(answer) for answer in answers):
        return False
    if has_decimal_points or sum(len(answer) > 2 for answer in answers) > len(answers) / 20:
        return True
    # Exports list options in ascending order, and an option that follows a comma is also chosen alone or first.
    first_options = {answer[0] for answer in answers}
    later_options = {option for answer in answers for option in answer[1:]}
    is_ascending = all(answer == sorted(answer) for answer in answers)
    shared_count = len(first_options & later_options)
    return is_ascending and len(later_options) >= _MIN_LATER_OPTION_COUNT and 2 * shared_count >= len(later_options)
