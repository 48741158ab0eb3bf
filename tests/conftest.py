import os
from pathlib import Path

import pytest

# Test processes run in parallel, so each is limited to one thread.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# BCBENCH_DATA is unset, so that no test finds real data by accident. pytest-xdist's workers inherit the new name.
DATA_DIRECTORY = os.environ.setdefault("BCBENCH_TEST_DATA", os.environ.pop("BCBENCH_DATA", ""))


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets."""
    from tests.support import require_resource  # NumPy must be imported after the thread limits are set

    require_resource(DATA_DIRECTORY and Path(DATA_DIRECTORY).is_dir(), "needs real data: set BCBENCH_DATA")
    return Path(DATA_DIRECTORY).resolve()
