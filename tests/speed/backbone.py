"""The backbone's fast path against plain timm, on one thread: python tests/speed/backbone.py BREAKHIS_DIRECTORY

For each network it prints the ratio of CPU times and the lowest cosine between the two paths' features. Then it scores
both sets of features with one logistic regression on the same folds, split by case.
"""

import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import transforms

from bcbench.core.dataset import Dataset
from bcbench.datasets.breakhis import BreakHis
from bcbench.datasets.pixels import read_image
from bcbench.extractors.backbone import Backbone

MODELS = ["resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "inception_v3.tv_in1k"]
MIN_COSINE = 0.99
AUC_TOLERANCE = 0.01


@torch.inference_mode()
def extract_with_timm(model_name, files):
    model = timm.create_model(model_name, pretrained=True, num_classes=0).eval()
    config = model.pretrained_cfg
    transform = transforms.Compose(
        [
            transforms.Resize(config["input_size"][1:]),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    batches = np.array_split(files, len(files) // 8 + 1)
    return np.concatenate(
        [model(torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])) for batch in batches]
    )


def extract_with_bcbench(model_name, files):
    return np.stack(list(Backbone(model=model_name, device="cpu").describe(map(read_image, files))))


def time_call(function, *arguments):
    """Return the function's result and its CPU seconds."""
    start_time = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start_time


def compute_cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def compute_auc(feature_blocks, dataset: Dataset):
    x = np.hstack(feature_blocks)
    model = make_pipeline(StandardScaler(), LogisticRegression(alpha=x.shape[1] / 30, max_iter=1000))
    scores = cross_val_score(model, x, dataset.y, groups=dataset.groups, cv=StratifiedGroupKFold(5), scoring="roc_auc")
    return scores.mean()


def main(directory):
    torch.set_num_threads(1)
    dataset = BreakHis().read(Path(directory))
    print(
        f"{len(dataset)} images; the fast path computes in {Backbone(model=MODELS[0], device='cpu').resolved_precision}"
    )
    baseline_blocks = []
    feature_blocks = []
    min_cosines = []
    for name in MODELS:
        baseline_features, baseline_seconds = time_call(extract_with_timm, name, dataset.files)
        features, seconds = time_call(extract_with_bcbench, name, dataset.files)
        baseline_blocks.append(baseline_features)
        feature_blocks.append(features)
        min_cosines.append(compute_cosines(baseline_features, features).min())
        scores = f"AUC {compute_auc([features], dataset):.4f} against {compute_auc([baseline_features], dataset):.4f}"
        print(f"{name}: {baseline_seconds / seconds:.1f}x, lowest cosine {min_cosines[-1]:.4f}, {scores}", flush=True)
    baseline_auc = compute_auc(baseline_blocks, dataset)
    auc = compute_auc(feature_blocks, dataset)
    print(f"all three: AUC {auc:.4f} against {baseline_auc:.4f}")
    has_failed = min(min_cosines) < MIN_COSINE or abs(auc - baseline_auc) > AUC_TOLERANCE
    return 1 if has_failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
