"""The gallery of a network's Grad-CAM maps, for correctly classified and misclassified test images."""

from collections.abc import Iterator

import numpy as np

from bcbench.core.extractor import Extractor
from bcbench.engine.steps.blocks import FeatureBlock
from bcbench.explain.gradcam import MAX_OVERLAY_WIDTH, LinearProbe, draw_saliency_overlay, select_examples
from bcbench.illustrations.context import FigureContext
from bcbench.results.records import Gallery

_EXAMPLES_PER_OUTCOME = 4
_MAX_PROBE_ROW_COUNT = 5000


def iter_gradcam_galleries(context: FigureContext) -> Iterator[Gallery]:
    """Yield the gallery of at most one network. Prefer a fine-tuned one, and then one that a best model uses."""
    extractors = context.plan.study.spec.extractors
    first_fold_blocks: dict[str, FeatureBlock] = {}
    for experiment in context.experiments:
        for name, block in experiment.blocks[0].items():
            if extractors[name].reports_saliency:
                first_fold_blocks.setdefault(name, block)
    if not first_fold_blocks:
        return
    best_model_extractors = {name for key in context.best_keys.values() for name in key.features.split("+")}
    network_name = max(first_fold_blocks, key=lambda name: (extractors[name].has_head, name in best_model_extractors))
    yield make_gradcam_gallery(context, network_name, extractors[network_name], first_fold_blocks[network_name])


def make_gradcam_gallery(context: FigureContext, name: str, network: Extractor, block: FeatureBlock) -> Gallery:
    """Return the gallery of `network`, whose name in the spec is `name` and whose first-fold features are `block`."""
    fold = context.split_dataset.folds[0]
    classes = context.dataset.classes
    sample_indices, tile_indices, copy_indices = context.row_layout.T
    is_unaugmented = copy_indices == 0
    test_rows = np.flatnonzero(np.isin(sample_indices, fold.test) & is_unaugmented)
    y = context.dataset.y[sample_indices]
    if network.has_head:
        p = context.read_features(block, test_rows, "head")
        subject = f"the classification head of the fine-tuned {name}"
    else:
        train_rows = np.flatnonzero(np.isin(sample_indices, fold.train) & is_unaugmented)
        train_rows = np.random.default_rng(0).permutation(train_rows)[:_MAX_PROBE_ROW_COUNT]
        probe = LinearProbe.fit(context.read_features(block, train_rows), y[train_rows])
        p = probe.predict_proba(context.read_features(block, test_rows), len(classes))
        subject = f"a logistic regression on the frozen {name}, fitted for this figure on the fold's training rows"

    group_ids = context.dataset.split_group_ids[sample_indices[test_rows]]
    images = []
    for index in select_examples(y[test_rows], p, group_ids, _EXAMPLES_PER_OUTCOME):
        row = test_rows[index]
        tile = context.read_tiled_image(sample_indices[row]).get_tile(tile_indices[row], 0)
        if network.has_head:
            [saliency_map] = context.read_features(block, np.array([row]), "saliency_maps")
        else:
            [features] = context.read_features(block, np.array([row]))
            scores = probe.compute_scores(features)
            centred_map = network.compute_saliency_map(tile, probe.weights[scores.argmax()])
            saliency_map = np.maximum(centred_map + scores.max(), 0)
        outcome = _describe_outcome(classes[y[row]], classes[p[index].argmax()])
        overlay = draw_saliency_overlay(tile, saliency_map)
        images.append(context.save_image(overlay, f"{outcome} ({p[index].max():.2f})", MAX_OVERLAY_WIDTH))
    caption = (
        f"Grad-CAM for {subject}, on the most confident correct and incorrect predictions for the first fold's test "
        "images. Red marks the strongest evidence for the predicted class within each image, and grey marks no "
        "evidence. The predicted class's probability is in brackets."
    )
    return context.make_gallery("gradcam", "Grad-CAM saliency maps", caption, 2, images)


def _describe_outcome(true_class: str, predicted_class: str) -> str:
    if predicted_class == true_class:
        return f"Correct: {true_class}"
    return f"Incorrect: {true_class}, predicted {predicted_class}"
