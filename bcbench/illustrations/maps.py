"""Galleries that map test predictions: tiles on their image, and patches on their slide."""

from collections.abc import Iterator

import numpy as np

from bcbench.core.arrays import Array, Image, factorize
from bcbench.core.experiments import ExperimentKey
from bcbench.illustrations.context import FigureContext
from bcbench.results.records import Gallery

# From Okabe and Ito's palette, which is distinguishable under every common form of colour blindness.
CLASS_COLOURS = {
    "blue": (0, 114, 178),
    "orange": (230, 159, 0),
    "green": (0, 158, 115),
    "pink": (204, 121, 167),
    "yellow": (240, 228, 66),
    "red": (213, 94, 0),
}
_PALETTE = np.array(list(CLASS_COLOURS.values()))
_MAP_SIZE = 280
_MIN_PATCH_PIXELS = 3
_MAX_SLIDE_COUNT = 6
_BACKGROUND_GREY = 190


def iter_map_galleries(context: FigureContext) -> Iterator[Gallery]:
    if "tile" in context.best_keys:
        yield _make_tile_gallery(context, context.best_keys["tile"])
    if context.dataset.has_coordinates and "sample" in context.best_keys:
        gallery = _make_slide_gallery(context, context.best_keys["sample"])
        if gallery.pictures:
            yield gallery


def paint_predictions(boxes: Array, p: Array, background: Image) -> Image:
    """Return a copy of `background` in which each box is tinted by its most probable class.

    The opacity increases with that probability. Where boxes overlap, their probabilities are averaged.

    Args:
        boxes: The left, top, width and height of each box in pixels, of shape (box_count, 4).
        p: Probabilities of shape (box_count, class_count), with no more classes than `CLASS_COLOURS`.
    """
    p_sums = np.zeros((*background.shape[:2], p.shape[1]))
    for (left, top, width, height), box_p in zip(boxes, p, strict=True):
        p_sums[top : top + height, left : left + width] += box_p
    is_covered = p_sums.any(2)
    mean_p = p_sums[is_covered] / p_sums[is_covered].sum(1, keepdims=True)
    chance_p = 1 / p.shape[1]
    opacity = 0.15 + 0.85 * (mean_p.max(1, keepdims=True) - chance_p) / (1 - chance_p)
    painted = background.copy()
    painted[is_covered] = np.rint(background[is_covered] * (1 - opacity * (1 - _PALETTE[mean_p.argmax(1)] / 255)))
    return painted


def _make_tile_gallery(context: FigureContext, key: ExperimentKey) -> Gallery:
    import cv2

    dataset = context.dataset
    sample_indices, tile_indices, y, p = _read_first_repeat(context, key)
    test_samples, image_ids = np.unique(sample_indices, return_inverse=True)
    true_class_p = np.bincount(image_ids, p[np.arange(len(y)), y]) / np.bincount(image_ids)
    images = []
    for label in np.unique(y)[: len(CLASS_COLOURS)]:
        ranked_ids = np.flatnonzero(dataset.y[test_samples] == label)
        ranked_ids = ranked_ids[np.argsort(true_class_p[ranked_ids], kind="stable")]
        examples = {"Median": ranked_ids[len(ranked_ids) // 2], "Worst": ranked_ids[0]}
        for rank_name, image_id in examples.items():
            sample_index = test_samples[image_id]
            tiled_image = context.read_tiled_image(sample_index)
            scale = _MAP_SIZE / max(tiled_image.size)
            size = [max(round(length * scale), 1) for length in tiled_image.size]
            thumbnail = cv2.resize(tiled_image.image, size, interpolation=cv2.INTER_AREA)
            # In pale grey, the tissue stays visible and cannot be mistaken for a class colour.
            background = cv2.cvtColor(128 + cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
            rows = image_ids == image_id
            boxes = _scale_boxes(tiled_image.boxes[tile_indices[rows]], scale)
            prediction_map = paint_predictions(boxes, _reduce_to_palette(p[rows], y[rows]), background)
            file_name = dataset.samples[sample_index].rpartition("/")[2]
            map_caption = f"{_format_class_colour(dataset.classes, label)}: {true_class_p[image_id]:.2f}"
            images.append(context.save_image(thumbnail, f"{rank_name} {dataset.classes[label]}: {file_name}"))
            images.append(context.save_image(prediction_map, map_caption))
    caption = (
        f"Test predictions of {key.model} on {key.features}, tile by tile. For each class, the images with the "
        "median and the lowest mean probability of the true class are shown, with that probability below the map. "
        f"{_format_legend(dataset.classes)} Overlapping tiles are averaged, and no tile covers the grey regions."
    )
    return context.make_gallery("tile_maps", "Tile predictions", caption, 4, images)


def _make_slide_gallery(context: FigureContext, key: ExperimentKey) -> Gallery:
    dataset = context.dataset
    sample_indices, _, y, p = _read_first_repeat(context, key)
    class_count = p.shape[1]
    default_slide_names = np.full(len(dataset), "") if dataset.groups is None else dataset.groups
    slide_names = dataset.meta.get("slide", default_slide_names)[sample_indices]
    slide_ids = factorize(slide_names)
    coordinates = dataset.coordinates[sample_indices, 1:]
    has_coordinates = np.isfinite(coordinates).all(1)
    patch_counts = np.bincount(slide_ids, has_coordinates)
    slide_count = min(_MAX_SLIDE_COUNT, np.count_nonzero(patch_counts > 1))
    prediction_caption = f"Predicted: {_format_class_colour(dataset.classes, class_count - 1)}"
    images = []
    for slide_id in np.argsort(-patch_counts, kind="stable")[:slide_count]:
        rows = np.flatnonzero((slide_ids == slide_id) & has_coordinates)
        boxes = _compute_patch_boxes(coordinates[rows])
        background = np.full((_MAP_SIZE, _MAP_SIZE, 3), _BACKGROUND_GREY, np.uint8)
        for left, top, width, height in boxes:
            background[top : top + height, left : left + width] = 255
        one_hot_labels = np.eye(class_count)[y[rows]]
        label_map = paint_predictions(boxes, _reduce_to_palette(one_hot_labels, y[rows]), background)
        prediction_map = paint_predictions(boxes, _reduce_to_palette(p[rows], y[rows]), background)
        title = f"Slide {slide_names[rows[0]]}".strip()
        images.append(context.save_image(label_map, f"{title}: labels"))
        images.append(context.save_image(prediction_map, prediction_caption))
    caption = (
        f"Labels, and test predictions of {key.model} on {key.features}, on the slides with most test patches. "
        f"{_format_legend(dataset.classes)} Grey parts have no test patch."
    )
    return context.make_gallery("slide_maps", "Patch predictions", caption, 4, images)


def _read_first_repeat(context: FigureContext, key: ExperimentKey) -> tuple[Array, Array, Array, Array]:
    """Return the sample index, tile index, class and probabilities of each test row."""
    predictions, sample_indices = context.read_predictions(key)
    rows = predictions.repeat == predictions.repeat[0]
    return sample_indices[rows], predictions.tile[rows], predictions.y[rows], predictions.p[rows]


def _compute_patch_boxes(coordinates: Array) -> Array:
    """Return a box for each patch, centred on the map. The patch size is the smallest step in either coordinate."""
    corners = coordinates - coordinates.min(0)
    steps = np.concatenate([np.diff(np.unique(axis_values)) for axis_values in corners.T])
    patch_size = steps.min() if len(steps) else 1
    scale = _MAP_SIZE / (corners.max() + patch_size)
    sizes = np.full_like(corners, max(patch_size, _MIN_PATCH_PIXELS / scale))
    boxes = _scale_boxes(np.column_stack([corners, sizes]), scale)
    bottom_right = (boxes[:, :2] + boxes[:, 2:]).max(0)
    boxes[:, :2] += (_MAP_SIZE - bottom_right).clip(0) // 2
    return boxes


def _scale_boxes(boxes: Array, scale: float) -> Array:
    """Round the corners rather than the sizes, so that no gap opens between adjacent boxes."""
    top_left = np.round(boxes[:, :2] * scale)
    bottom_right = np.round((boxes[:, :2] + boxes[:, 2:]) * scale)
    return np.hstack([top_left, np.maximum(bottom_right - top_left, 1)]).astype(int)


def _reduce_to_palette(p: Array, y: Array) -> Array:
    """If there are more classes than colours, keep two columns: the true class and the most probable other one."""
    if p.shape[1] <= len(CLASS_COLOURS):
        return p
    is_true_class = np.arange(p.shape[1]) == y[:, None]
    return np.column_stack([p[is_true_class], np.where(is_true_class, 0, p).max(1)])


def _format_class_colour(classes: tuple[str, ...], label: int) -> str:
    """Return a class name with its colour, so that a map can be read without the gallery's caption."""
    if len(classes) > len(CLASS_COLOURS):
        return "true class (blue)"
    return f"{classes[label]} ({list(CLASS_COLOURS)[label]})"


def _format_legend(classes: tuple[str, ...]) -> str:
    meanings = (
        [f'"{name}"' for name in classes] if len(classes) <= len(CLASS_COLOURS) else ["the true class", "another class"]
    )
    legend = ", ".join(f"{colour} is {meaning}" for colour, meaning in zip(CLASS_COLOURS, meanings, strict=False))
    return f"{legend[0].upper()}{legend[1:]}; a paler colour means a lower probability."
