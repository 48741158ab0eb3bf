"""Infers from a metric's name whether lower or higher scores are better."""

import re
from pathlib import Path

from bcbench.core.errors import BcbenchError
from bcbench.metrics import BUILT_IN_METRICS, resolve_metric_name

# A table of scores may come from another tool, with metrics that bcbench does not compute.
_EXTERNAL_LOSSES = ("error", "error_rate", "loss", "cross_entropy", "mae", "mape", "mse", "rmse")
_EXTERNAL_SCORES = ("acc", "auprc", "c_index", "dice", "iou", "r2", "score")
_IS_LOWER_BETTER = {
    **dict.fromkeys(_EXTERNAL_LOSSES, True),
    **dict.fromkeys(_EXTERNAL_SCORES, False),
    **{name: not metric.higher_is_better for name, metric in BUILT_IN_METRICS.items()},
}


def is_lower_better(raw_name: str | None, source: str) -> bool:
    """Return the direction of the metric `raw_name` in the file `source`. For unnamed scores, higher is better.

    Raises:
        BcbenchError: The direction is unknown, or the scores are unnamed and the file's name suggests a loss.
    """
    raw_name = raw_name or "score"
    name = resolve_metric_name(raw_name)
    if name not in _IS_LOWER_BETTER or (name == "score" and _mentions_loss(Path(source).stem)):
        raise BcbenchError(
            f'{source}: it is not known whether a lower or a higher "{raw_name}" is better. '
            "Add --lower-is-better or --higher-is-better."
        )
    return _IS_LOWER_BETTER[name]


def _mentions_loss(file_stem: str) -> bool:
    # Split at every character that is not a letter, and also at each capital of CamelCase.
    words = [word.lower() for pattern in ("[A-Za-z]+", "[A-Z]?[a-z]+") for word in re.findall(pattern, file_stem)]
    names = (resolve_metric_name(word.removesuffix(suffix)) for word in words for suffix in ("", "s", "es"))
    return any(_IS_LOWER_BETTER.get(name) for name in names)
