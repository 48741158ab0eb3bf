"""The engine reaches the kind of target only through `Task`."""

import re
from pathlib import Path

import bcbench

PACKAGE_DIRECTORY = Path(bcbench.__file__).parent
CLASSIFICATION_TERMS = re.compile(r"\.classes\b|n_classes|class_count")
EXEMPT_PATH = PACKAGE_DIRECTORY / "engine" / "output.py"
"""It writes the prediction files, whose columns are named after the classes."""


def test_the_engine_does_not_mention_classes():
    paths = [path for name in ("engine", "pipeline", "splits") for path in (PACKAGE_DIRECTORY / name).rglob("*.py")]
    assert paths
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}:{line_number}: {line.strip()}"
        for path in paths
        if path != EXEMPT_PATH
        for line_number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if CLASSIFICATION_TERMS.search(line)
    ]
    assert not violations, "Move this logic to a method of `Task`."
