"""Anything that a spec names and that cannot run is an error."""

from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import bcbench
from bcbench import BcbenchError
from bcbench.spec.load import load_spec
from tests.support import require_resource


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"datasets": ["idc"], "extractors": ["haralick", "raw"]}, "extractors.raw: this reads a table"),
        ({"datasets": ["idc"], "extractors": ["haralick", "pca"]}, "extractors.pca: this reads a table"),
        ({"datasets": ["wdbc"], "extractors": ["haralick"]}, "extractors.haralick: this reads images"),
        (
            {"datasets": ["wdbc", "idc"], "extractors": ["raw", "lbp"], "combinations": ["each", "raw+lbp"]},
            "combinations: this joins extractors of tables and of images",
        ),
        ({"datasets": ["wdbc"], "aggregations": ["max"]}, "aggregations: there is nothing to aggregate"),
        ({"datasets": {"idc": {"preprocess": {"tiles": {"size": 16, "white": 200}}}}}, "tiles.white"),
    ],
)
def test_an_entry_that_cannot_run_is_rejected(spec, message, tmp_path):
    with pytest.raises(BcbenchError, match=message):
        bcbench.plan(spec, store=tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"finetune": {"momentum": 0.5}}, "momentum: this takes effect only with `optimizer: sgd`"),
        ({"finetune": {"hidden": 8}}, "hidden: this takes effect only with `head: conv`"),
        ({"finetune": {"drop_every": 2}}, "`schedule: step`"),
        ({"finetune": {"validation": 0, "patience": 2}}, "patience"),
        ({"options": {"pretrained_strict": False}}, "options.pretrained_strict"),
    ],
)
def test_an_unused_setting_of_a_backbone_is_rejected(settings, message):
    require_resource(find_spec("timm"), "needs the deep extra")
    with pytest.raises(BcbenchError, match=message):
        load_spec({"datasets": ["idc"], "extractors": {"backbone": {"model": "resnet18"} | settings}})


@pytest.mark.parametrize("label", ["x", "y"])
def test_context_does_not_read_the_label_as_a_coordinate(label, tmp_path):
    lines = ["path,x,y"]
    for index in range(12):
        Image.fromarray(np.full((8, 8, 3), index, np.uint8)).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{index % 2},{index // 6}")
    (tmp_path / "images.csv").write_text("\n".join(lines))
    spec = {
        "datasets": {"d": {"source": "images", "path": str(tmp_path / "images.csv"), "label": label, "group": "none"}},
        "extractors": ["colour"],
        "classifiers": {"lda": {"context": True}},
    }
    with pytest.raises(BcbenchError, match="has no patches with an x and a y"):
        bcbench.plan(spec, store=tmp_path)
