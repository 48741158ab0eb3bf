"""Input that exceeds the documented limits, and the warnings of `plan` about work that cannot finish."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest

import bcbench
from tests.support import write_patient_table

# The limit is on CPU seconds, so other work on the machine does not count.
LIMITED_CLI_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
from bcbench.cli.main import main
main()
"""


def make_alias_bomb_spec(directory):
    levels = (f"a{depth + 1}: &a{depth + 1} [{', '.join([f'*a{depth}'] * 10)}]" for depth in range(9))
    return "\n".join(["a0: &a0 [x]", *levels, "datasets: [wdbc]"])


def make_billion_variant_spec(directory):
    values = {"each": list(range(1, 1001))}
    forest = dict.fromkeys(["max_depth", "n_estimators", "min_samples_leaf"], values)
    return f"datasets: [wdbc]\nclassifiers: {{random_forest: {forest}}}"


def make_billion_fit_spec(directory):
    """Each part is within its own limit: 9,880 feature sets x 1,000 classifiers x 102 folds."""
    extractors = {f"e{k}": {"kind": "select", "of": "raw", "k": k} for k in range(1, 41)}
    return f"""
datasets: {{t: {write_patient_table(directory / "t.csv")}}}
protocols: {{p: {{split: {{folds: 2, repeats: 51}}}}}}
extractors: {extractors | {"raw": {}}}
combinations: [{{subsets: 3, of: {list(extractors)}}}]
classifiers: {{knn: {{n_neighbors: {{each: {list(range(1, 1001))}}}}}}}
"""


def make_gigapixel_image_spec(directory):
    from PIL import Image

    def encode_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    for index in range(12):
        file = directory / f"images/{'ab'[index % 2]}/{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (20 * index, 0, 0)).save(file)
    side = 32_000
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    pixels = zlib.compress(bytes(side * (side // 8 + 1)), 1)
    file.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", pixels)
        + encode_chunk(b"IEND", b"")
    )
    return "datasets: {d: {source: images, path: images, group: none, positive: b}}\nextractors: [colour]"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize(
    ("make_spec", "message"),
    [
        (make_alias_bomb_spec, "with its aliases expanded"),
        (make_billion_variant_spec, "1,000,000,000 variants"),
        (make_billion_fit_spec, "1,007,760,000 experiments x folds"),
        (make_gigapixel_image_spec, "11.png: this image has over 80,000,000 pixels"),
    ],
)
def test_input_over_a_limit_is_refused_with_little_time_and_memory(tmp_path, make_spec, message):
    (tmp_path / "s.yaml").write_text(make_spec(tmp_path))
    command = [sys.executable, "-c", LIMITED_CLI_SCRIPT, "run", "s.yaml", "--jobs", "1"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2 and message in process.stderr and "Traceback" not in process.stderr


def test_the_plan_warns_only_about_steps_that_cannot_finish(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=277_524), "b": rng.normal(size=277_524)})
    table["label"] = np.where(table.a + table.b > 0, "yes", "no")
    spec = {
        "datasets": {"t": {"source": "table", "path": "t.csv", "label": "label", "group": "none"}},
        "protocols": {"p": {"split": {"holdout": 0.3}}},
        "classifiers": {"svm": {}, "lightgbm": {}, "bounded": {"kind": "svm", "timeout": 60}},
    }
    estimate = bcbench.plan(spec, data={"t": table}, store=tmp_path / "store", memory=8).estimate
    [warning] = estimate.warnings
    assert warning.startswith("svm on raw may not finish") and estimate.seconds > 3600
    small_options = {"data": {"t": table[:500]}, "store": tmp_path / "store"}
    assert not bcbench.plan(spec, memory=8, **small_options).estimate.warnings
    assert "100 MB of memory" in bcbench.plan(spec, memory=0.1, **small_options).estimate.warnings[0]
