"""The IDC stacking study as a capable researcher writes it on library defaults.

Same work as idc.yaml. Usage: python idc.py IDC_DIRECTORY FOLDS_CSV
"""

import csv
import json
import sys
from pathlib import Path

import cv2
import mahotas
import numpy as np
from catboost import CatBoostClassifier
from joblib import Parallel, delayed
from mahotas.features import surf
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import AdaBoostClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

WORDS = 256


def build_models():
    return {
        "xgboost": XGBClassifier(n_jobs=1),
        "catboost": CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False),
        "random_forest": RandomForestClassifier(),
        "extra_trees": ExtraTreesClassifier(),
        "adaboost": AdaBoostClassifier(),
        "mlp": make_pipeline(StandardScaler(), MLPClassifier((100, 50, 20, 10))),
    }


def describe_patch(path):
    gray = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    gray = cv2.copyMakeBorder(gray, 0, 50 - gray.shape[0], 0, 50 - gray.shape[1], cv2.BORDER_REFLECT)
    orb = cv2.ORB_create(edgeThreshold=8, patchSize=15, fastThreshold=10, nlevels=3)
    sift_rows = cv2.SIFT_create().detectAndCompute(gray, None)[1]
    orb_rows = orb.detectAndCompute(gray, None)[1]
    return (
        np.zeros((0, 128)) if sift_rows is None else sift_rows,
        surf.surf(cv2.resize(gray, (150, 150)), descriptor_only=True),
        np.zeros((0, 256), np.uint8) if orb_rows is None else np.unpackbits(orb_rows, axis=1),
        mahotas.features.haralick(gray, compute_14th_feature=True, use_x_minus_y_variance=True).mean(0),
    )


def encode_bag_of_words(descriptors, train):
    rows = np.concatenate([descriptors[i] for i in train])
    sample = rows[np.random.default_rng(0).choice(len(rows), 50_000)].astype(np.float32)
    codebook = MiniBatchKMeans(WORDS, n_init=1, batch_size=2048, random_state=0).fit(sample)
    counts = np.zeros((len(descriptors), WORDS), np.float32)
    for i, rows in enumerate(descriptors):
        if len(rows):
            counts[i] = np.bincount(codebook.predict(rows.astype(np.float32)), minlength=WORDS)
    return counts


def fit_predict(model, x, y, train, test):
    return model.fit(x[train], y[train]).predict_proba(x[test])[:, 1]


def prune_members(inner, y, keep=4):
    """Drop the weaker member of the most correlated pair until `keep` remain."""
    members = list(range(inner.shape[1]))
    while len(members) > keep:
        correlation = np.triu(np.corrcoef(inner[:, members].T), 1)
        pair = [members[i] for i in np.unravel_index(correlation.argmax(), correlation.shape)]
        members.remove(min(pair, key=lambda j: roc_auc_score(y, inner[:, j])))
    return members


def run_fold(x, y, groups, train, test):
    stacked = np.zeros((len(y), len(build_models())))
    scores = {}
    for j, (name, model) in enumerate(build_models().items()):
        for fit, validation in GroupKFold(2).split(train, groups=groups[train]):
            stacked[train[validation], j] = fit_predict(model, x, y, train[fit], train[validation])
        stacked[test, j] = fit_predict(model, x, y, train, test)
        scores[name] = roc_auc_score(y[test], stacked[test, j])
    stacked = stacked[:, prune_members(stacked[train], y[train])]
    for name, model in build_models().items():
        scores[f"stack/{name}"] = roc_auc_score(y[test], fit_predict(model, stacked, y, train, test))
    return scores


def main(directory, folds_file):
    paths = sorted(Path(directory).rglob("*.png"))
    y = np.array([int(path.stem[-1]) for path in paths])
    groups = np.array([path.name.split("_")[0] for path in paths])
    fold_by_group = {
        row["group"]: int(row["fold"]) for row in csv.DictReader(Path(folds_file).read_text().splitlines())
    }
    splits = PredefinedSplit([fold_by_group[group] for group in groups]).split()
    *keypoints, texture = zip(*Parallel(-1)(delayed(describe_patch)(path) for path in paths), strict=False)
    folds = Parallel(-1)(
        delayed(run_fold)(
            np.hstack([*(encode_bag_of_words(kind, train) for kind in keypoints), texture]), y, groups, train, test
        )
        for train, test in splits
    )
    print(json.dumps({name: round(np.mean([fold[name] for fold in folds]), 4) for name in folds[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
