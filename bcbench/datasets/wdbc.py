"""The Wisconsin Diagnostic Breast Cancer table."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bcbench.core.dataset import Dataset
from bcbench.core.source import Source

_MEASUREMENTS = (
    "radius",
    "texture",
    "perimeter",
    "area",
    "smoothness",
    "compactness",
    "concavity",
    "concave points",
    "symmetry",
    "fractal dimension",
)
_NAME_TEMPLATES = ("mean {}", "{} error", "worst {}")


class Wdbc(Source):
    """569 fine-needle aspirates with 30 measurements each (Wolberg, Street and Mangasarian). It needs no file.

    The rows and column names are those of scikit-learn's copy. The positive class is `malignant`.
    """

    modality = "table"
    needs_path = False
    libraries = ("sklearn",)

    def read(self, path: Path) -> Dataset:
        # Read scikit-learn's file directly: importing scikit-learn takes longer than a fully cached run.
        sklearn_directory = Path(getattr(find_spec("sklearn"), "origin", "")).parent
        file = path if path.is_file() else sklearn_directory / "datasets" / "data" / "breast_cancer.csv"
        rows = np.loadtxt(file, delimiter=",", skiprows=1)
        names = [template.format(measurement) for template in _NAME_TEMPLATES for measurement in _MEASUREMENTS]
        return Dataset(
            samples=np.arange(1, len(rows) + 1).astype("U3"),
            labels=np.where(rows[:, -1] == 0, "malignant", "benign"),
            classes=("benign", "malignant"),
            columns=dict(zip(names, rows[:, :-1].T.copy(), strict=True)),
            full_size=569,
        )

    def write_demo(self, directory: Path) -> Path:
        rng = np.random.default_rng(0)
        is_benign = np.arange(150) % 3 > 0
        features = rng.normal(size=(150, 30)) + rng.normal(size=(150, 1)) / 2 - is_benign[:, None] * rng.random(30)
        file = directory / "wdbc.csv"
        np.savetxt(file, np.column_stack([features, is_benign]), delimiter=",", header="generated")
        return file
