"""Three frozen backbones and a tuned SVM on BreakHis, written directly on timm and scikit-learn.

Same work as deep.yaml. Usage: python deep.py BREAKHIS_DIRECTORY FOLDS_CSV
"""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import optuna
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torchvision import transforms

BACKBONES = ["resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "inception_v3.tv_in1k"]
TRIALS, INNER, BATCH = 20, 3, 32


@torch.inference_mode()
def embed_images(name, paths):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    config = model.pretrained_cfg
    prepare = transforms.Compose(
        [
            transforms.Resize(config["input_size"][1:]),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    batches = (paths[i : i + BATCH] for i in range(0, len(paths), BATCH))
    return np.concatenate(
        [model(torch.stack([prepare(Image.open(path).convert("RGB")) for path in batch])) for batch in batches]
    )


def build_svm(trial):
    c, gamma = trial.suggest_float("C", 1e-2, 1e3, log=True), trial.suggest_float("gamma", 1e-6, 1e-2, log=True)
    return make_pipeline(StandardScaler(), SVC(C=c, gamma=gamma))


def run_fold(x, y, groups, train, test):
    def objective(trial):
        inner = StratifiedGroupKFold(INNER)
        return cross_val_score(
            build_svm(trial), x[train], y[train], groups=groups[train], cv=inner, scoring="roc_auc", n_jobs=-1
        ).mean()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=TRIALS)
    model = build_svm(optuna.trial.FixedTrial(study.best_params)).fit(x[train], y[train])
    return roc_auc_score(y[test], model.decision_function(x[test]))


def main(directory, folds_file):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    paths = sorted(Path(directory).rglob("SOB_*-*-*-*.*"))
    y = np.array([path.name.startswith("SOB_M") for path in paths])
    groups = np.array([re.search(r"-(\d+-\d+)", path.name).group(1) for path in paths])
    fold_by_group = {
        row["group"]: int(row["fold"]) for row in csv.DictReader(Path(folds_file).read_text().splitlines())
    }
    splits = PredefinedSplit([fold_by_group[group] for group in groups]).split()
    x = np.hstack([embed_images(name, paths) for name in BACKBONES])
    scores = [run_fold(x, y, groups, *fold) for fold in splits]
    print(json.dumps({"svm": round(np.mean(scores), 4)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
