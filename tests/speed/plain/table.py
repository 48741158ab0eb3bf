"""Nested Optuna tuning, voting and stacking on WDBC, written directly on scikit-learn.

Same work as table.yaml. Usage: python table.py
"""

import json

import numpy as np
import optuna
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

TRIALS, INNER = 20, 3


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def suggest_forest_params(trial):
    return {
        "max_features": trial.suggest_float("max_features", 0.1, 0.8),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 10),
    }


def suggest_boosting_params(trial):
    return {
        "n_estimators": trial.suggest_int("n_estimators", 50, 400),
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 2, 8),
        "n_jobs": 1,
    }


MODEL_BUILDERS = {
    "logistic": lambda t: add_scaler(
        LogisticRegression(alpha=1 / t.suggest_float("C", 1e-3, 1e2, log=True), max_iter=1000),
    ),
    "svm": lambda t: add_scaler(
        SVC(C=t.suggest_float("C", 1e-2, 1e3, log=True), gamma=t.suggest_float("gamma", 1e-4, 1, log=True))
    ),
    "knn": lambda t: add_scaler(KNeighborsClassifier(t.suggest_int("k", 1, 30))),
    "random_forest": lambda t: RandomForestClassifier(**suggest_forest_params(t)),
    "extra_trees": lambda t: ExtraTreesClassifier(**suggest_forest_params(t)),
    "xgboost": lambda t: XGBClassifier(**suggest_boosting_params(t)),
    "lightgbm": lambda t: LGBMClassifier(verbose=-1, **suggest_boosting_params(t)),
}


def tune_model(build, x, y):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(lambda t: cross_val_score(build(t), x, y, cv=INNER, scoring="roc_auc").mean(), n_trials=TRIALS)
    return build(optuna.trial.FixedTrial(study.best_params))


def run_fold(x, y, train, test):
    models = {name: tune_model(build, x[train], y[train]) for name, build in MODEL_BUILDERS.items()}
    models["svm"] = CalibratedClassifierCV(models["svm"], cv=INNER, ensemble=False)
    members = list(models.items())
    models["vote"] = VotingClassifier(members, voting="soft")
    models["stack/logistic"] = StackingClassifier(members, LogisticRegression(), cv=INNER)
    return {
        name: roc_auc_score(y[test], model.fit(x[train], y[train]).predict_proba(x[test])[:, 1])
        for name, model in models.items()
    }


def main():
    x, benign = load_breast_cancer(return_X_y=True)
    splits = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0).split(x, benign)
    folds = Parallel(-1)(delayed(run_fold)(x, 1 - benign, train, test) for train, test in splits)
    print(json.dumps({name: round(np.mean([fold[name] for fold in folds]), 4) for name in folds[0]}))


if __name__ == "__main__":
    main()
