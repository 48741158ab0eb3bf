import h5py
import numpy as np
import pandas as pd
import pytest

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError
from bcbench.extractors.precomputed import Precomputed
from bcbench.report.build import analyse_results
from tests.support import run_engine, write_patient_table

IDS = np.array([f"a/s{i:02}.png" for i in range(20)])
X = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
DATASET = Dataset(IDS, np.repeat(["no", "yes"], 10), ("no", "yes"), files=IDS)
PERMUTATION = np.random.default_rng(1).permutation(20)


def write_npz(directory, ids, x):
    np.savez(directory / "f.npz", names=ids, embeddings=x)
    return {"path": directory / "f.npz"}


def write_npy(directory, ids, x):
    np.save(directory / "f.npy", x)
    (directory / "ids.txt").write_bytes("\r\n".join([*ids, "", ""]).encode("utf-16"))
    return {"path": directory / "f.npy", "ids": directory / "ids.txt"}


def write_parquet_columns(directory, ids, x):
    pd.DataFrame(x, PERMUTATION[: len(x)], list("pqr")).assign(Sample=ids, site="A").to_parquet(directory / "f.parquet")
    return {"path": directory / "f.parquet"}


def write_parquet_vectors(directory, ids, x):
    pd.DataFrame({"vector": list(x), "label": 1}, ids).to_parquet(directory / "f.parquet")
    return {"path": directory / "f.parquet"}


def write_hdf5(directory, ids, x):
    with h5py.File(directory / "f.h5", "w") as file:
        file["run/features"] = x
        file["files"] = ids.tolist()
    return {"path": directory / "f.h5"}


@pytest.mark.parametrize(
    "write_features", [write_npz, write_npy, write_parquet_columns, write_parquet_vectors, write_hdf5]
)
@pytest.mark.parametrize(
    "format_id", [str, lambda path: path[2:-4], lambda path: "C:\\data\\" + path.replace("/", "\\")]
)
def test_rows_are_joined_by_id_in_any_order(tmp_path, write_features, format_id):
    ids = np.array([format_id(path) for path in IDS[PERMUTATION]])
    assert np.array_equal(Precomputed(**write_features(tmp_path, ids, X[PERMUTATION])).look_up_features(DATASET), X)


@pytest.mark.parametrize(
    ("ids", "x", "message"),
    [
        (IDS[1:], X[1:], "no row for a/s00.png"),
        (np.r_[IDS, IDS[:1]], np.r_[X, X[:1]], "several rows for a/s00.png"),
        (IDS, X[1:], "19 rows and 20 ids"),
        (IDS, np.where(X[3, 1] == X, np.nan, X), "missing or infinite for a/s03.png"),
        (IDS, np.column_stack([X, DATASET.y]), "feature 4 almost determines the label"),
        (IDS.astype(object), X, "does not load"),
    ],
)
def test_an_invalid_file_is_rejected(tmp_path, ids, x, message):
    with pytest.raises(BcbenchError, match=message):
        Precomputed(**write_npz(tmp_path, ids, x)).look_up_features(DATASET)


def test_precomputed_features_combine_with_a_table_and_a_changed_file_invalidates_the_cache(tmp_path):
    labels = np.repeat(np.arange(40) % 2, 5)
    noise = np.random.default_rng(0).normal(size=(200, 2))
    spec = {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", signal=0)},
        "protocols": {"p": {"split": {"folds": 2}, "tune": False}},
        "extractors": {"raw": {}, "external": {"kind": "precomputed", "path": str(tmp_path / "f.npz")}},
        "combinations": "all",
        "classifiers": ["lda"],
    }
    scores = []
    for signal in (0, 3):
        np.savez(tmp_path / "f.npz", ids=np.arange(200, 0, -1), x=(noise + signal * labels[:, None])[::-1])
        run = run_engine(spec, tmp_path)
        scores.append(run.compute_score("lda"))
    assert scores[0] < 0.7
    assert scores[1] > 0.95
    assert run.get_experiment("lda").n_features == 6
    assert any("not audited" in notice for notice in run.directory.run.notices)
    assert "Not audited: external" in analyse_results(run.directory).results.latex("audit")
