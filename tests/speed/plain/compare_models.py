"""Ten untuned classifiers in PyCaret, to be run by the Python of its own environment.

Same work as compare_models.yaml. Usage: python compare_models.py TABLE_CSV FOLDS_CSV
"""

import json
import sys

import numpy as np
import pandas as pd
from pycaret.classification import compare_models, pull, setup
from sklearn.ensemble import AdaBoostClassifier

MODEL_NAMES = {
    "lr": "logistic",
    "knn": "knn",
    "nb": "naive_bayes",
    "lda": "lda",
    "dt": "decision_tree",
    "rf": "random_forest",
    "et": "extra_trees",
    "gbc": "gradient_boosting",
    "lightgbm": "lightgbm",
}


class Folds:
    def __init__(self, file):
        repeats = [repeat["fold"].to_numpy() for _, repeat in pd.read_csv(file).groupby("repeat")]
        self.test_masks = [folds == fold for folds in repeats for fold in np.unique(folds)]

    def get_n_splits(self, *_, **__):
        return len(self.test_masks)

    def split(self, *_, **__):
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in self.test_masks]


def main(table, folds):
    rows = pd.read_csv(table)
    # With test rows of its own, which it never scores here, it cross-validates on the whole table.
    split_options = {"test_data": rows.sample(50, random_state=0), "index": False, "fold_strategy": Folds(folds)}
    setup(rows, target="label", normalize=True, session_id=0, verbose=False, **split_options)
    compare_models([*MODEL_NAMES, AdaBoostClassifier(algorithm="SAMME")], sort="AUC", errors="raise", verbose=False)
    print(
        json.dumps({[*MODEL_NAMES.values(), "adaboost"][int(position)]: auc for position, auc in pull()["AUC"].items()})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
