"""Each component's `module:Class` address, by family and kind. A module is imported only if a spec names its kind."""

import re
from functools import cache
from importlib import import_module
from typing import Any

from bcbench.core.errors import BcbenchError

REGISTRY: dict[str, dict[str, str]] = {
    "source": {
        "table": "bcbench.datasets.table.source:TableSource",
        "images": "bcbench.datasets.images.source:ImageSource",
        "idc": "bcbench.datasets.idc:Idc",
        "breakhis": "bcbench.datasets.breakhis:BreakHis",
        "bach": "bcbench.datasets.bach:Bach",
        "wdbc": "bcbench.datasets.wdbc:Wdbc",
    },
    "extractor": {
        "raw": "bcbench.extractors.raw:Raw",
        "pca": "bcbench.extractors.pca:Pca",
        "select": "bcbench.extractors.select:Select",
        "convolved": "bcbench.extractors.convolved:Convolved",
        "sift": "bcbench.extractors.keypoints:Sift",
        "surf": "bcbench.extractors.keypoints:Surf",
        "orb": "bcbench.extractors.keypoints:Orb",
        "haralick": "bcbench.extractors.haralick:Haralick",
        "colour": "bcbench.extractors.colour:Colour",
        "lbp": "bcbench.extractors.lbp:Lbp",
        "glcm": "bcbench.extractors.glcm:Glcm",
        "pftas": "bcbench.extractors.pftas:Pftas",
        "backbone": "bcbench.extractors.backbone:Backbone",
        "precomputed": "bcbench.extractors.precomputed:Precomputed",
    },
    "classifier": {
        "logistic": "bcbench.classifiers.linear:Logistic",
        "sgd": "bcbench.classifiers.linear:Sgd",
        "lda": "bcbench.classifiers.gaussian:Lda",
        "naive_bayes": "bcbench.classifiers.gaussian:NaiveBayes",
        "knn": "bcbench.classifiers.neighbours:Knn",
        "svm": "bcbench.classifiers.svm:Svm",
        "decision_tree": "bcbench.classifiers.trees:DecisionTree",
        "random_forest": "bcbench.classifiers.trees:RandomForest",
        "extra_trees": "bcbench.classifiers.trees:ExtraTrees",
        "adaboost": "bcbench.classifiers.adaboost:AdaBoost",
        "gradient_boosting": "bcbench.classifiers.boosting:GradientBoosting",
        "hist_gradient_boosting": "bcbench.classifiers.boosting:HistGradientBoosting",
        "xgboost": "bcbench.classifiers.xgboost:XGBoost",
        "lightgbm": "bcbench.classifiers.lightgbm:LightGbm",
        "catboost": "bcbench.classifiers.catboost:CatBoost",
        "mlp": "bcbench.classifiers.mlp:Mlp",
        "gam": "bcbench.classifiers.gam:Gam",
        "sklearn": "bcbench.classifiers.sklearn_estimator:Sklearn",
        "head": "bcbench.classifiers.head:Head",
        "majority": "bcbench.classifiers.majority:Majority",
    },
    "ensemble": {
        "vote": "bcbench.ensembles.vote:Vote",
        "stack": "bcbench.ensembles.stack:Stack",
        "best": "bcbench.ensembles.selection:Best",
        "greedy": "bcbench.ensembles.selection:Greedy",
    },
    "aggregation": {
        "mean": "bcbench.ensembles.aggregate:Mean",
        "max": "bcbench.ensembles.aggregate:Max",
        "majority": "bcbench.ensembles.aggregate:MajorityVote",
        "two_stage": "bcbench.ensembles.two_stage:TwoStage",
    },
    "metric": {
        "accuracy": "bcbench.metrics.classification:Accuracy",
        "balanced_accuracy": "bcbench.metrics.classification:BalancedAccuracy",
        "precision": "bcbench.metrics.classification:Precision",
        "recall": "bcbench.metrics.classification:Recall",
        "specificity": "bcbench.metrics.classification:Specificity",
        "npv": "bcbench.metrics.classification:Npv",
        "f1": "bcbench.metrics.classification:F1",
        "auc": "bcbench.metrics.classification:Auc",
        "average_precision": "bcbench.metrics.classification:AveragePrecision",
        "mcc": "bcbench.metrics.classification:Mcc",
        "kappa": "bcbench.metrics.classification:Kappa",
        "log_loss": "bcbench.metrics.classification:LogLoss",
        "brier": "bcbench.metrics.classification:Brier",
    },
}
_BUILT_IN_KINDS = {address: kind for kinds in REGISTRY.values() for kind, address in kinds.items()}


@cache
def find_entry_points(family: str) -> dict[str, str]:
    """Return the address of each kind that other packages register in a group such as `bcbench.classifiers`."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"bcbench.{family}s")}


def get_component_class(family: str, kind: str) -> Any:
    """Import and return the class of a built-in or entry-point component."""
    address = REGISTRY[family].get(kind) or find_entry_points(family)[kind]
    module, _, class_name = address.partition(":")
    try:
        return getattr(import_module(module), class_name)
    except Exception as error:
        if kind in REGISTRY[family]:
            raise
        raise BcbenchError(f'the {family} "{kind}" does not load ({error}). Reinstall {module}.') from error


def get_kind(component: object) -> str:
    """Return the name that a spec gives to a component's class."""
    return _get_class_kind(type(component))


def _get_class_kind(cls: type) -> str:
    built_in_kind = _BUILT_IN_KINDS.get(f"{cls.__module__}:{cls.__name__}")
    if built_in_kind is not None:
        return built_in_kind
    # A package may register the class under the address of any parent module that re-exports it.
    module_parts = cls.__module__.split(".")
    addresses = [f"{'.'.join(module_parts[:depth])}:{cls.__name__}" for depth in range(1, len(module_parts) + 1)]
    registries = list(REGISTRY.values())
    if module_parts[0] != "bcbench":
        registries += map(find_entry_points, REGISTRY)
    for registry in registries:
        for kind, address in registry.items():
            if address in addresses:
                return kind
    return derive_plugin_kind(cls)


def derive_plugin_kind(cls: type) -> str:
    """Return the class name in snake case: `nearest_mean` for `NearestMean`, and `my_knn` for `MyKNN`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()
