"""An RBF SVM tuned with Optuna on a wide table, written directly on scikit-learn.

Usage: python svm.py TABLE_PARQUET FOLDS_CSV
"""

import json
import sys

import numpy as np
import optuna
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

TRIALS, INNER = 20, 3


def build_svm(trial):
    c, gamma = trial.suggest_float("C", 0.1, 300, log=True), trial.suggest_float("gamma", 2e-6, 2e-3, log=True)
    return make_pipeline(StandardScaler(), SVC(C=c, gamma=gamma))


def run_fold(x, y, train, test):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(
        lambda t: cross_val_score(build_svm(t), x[train], y[train], cv=INNER, scoring="roc_auc").mean(), TRIALS
    )
    model = build_svm(optuna.trial.FixedTrial(study.best_params)).fit(x[train], y[train])
    return roc_auc_score(y[test], model.decision_function(x[test]))


def main(table, folds):
    x = pd.read_parquet(table)
    y, splits = x.pop("label").to_numpy(), PredefinedSplit(pd.read_csv(folds)["fold"]).split()
    scores = Parallel(-1)(delayed(run_fold)(x.to_numpy(), y, *split) for split in splits)
    print(json.dumps({"svm": round(np.mean(scores), 4)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
