import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bcbench.cli.data import check_data
from bcbench.core.errors import BcbenchError


def test_image_summary_counts_sizes_duplicates_and_unreadable_files(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for index, stem in enumerate("abcdefgh"):
        directory = tmp_path / ["benign", "malignant"][index % 2]
        directory.mkdir(exist_ok=True)
        height = 21 if index == 0 else 20
        Image.fromarray(rng.integers(256, size=(height, 30, 3), dtype=np.uint8)).save(directory / f"{stem}.png")
    shutil.copy(tmp_path / "benign/c.png", tmp_path / "malignant/copy.png")
    for name in ("benign/e.png", "malignant/f.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:500])
    with pytest.raises(BcbenchError, match=r"(?s)e\.png: .*truncated.*f\.png: "):
        check_data(str(tmp_path))
    output = capsys.readouterr().out
    for text in ("malignant: 5 (55.6%), positive", "30x20 (6), 30x21 (1)", "2 files", "2 samples in 1 identical set"):
        assert text in output


def test_a_table_is_summarised_from_its_path_or_from_a_spec(tmp_path, capsys):
    rows = []
    for index in range(30):
        value = index * 0.37 if index else ""
        diagnosis = "B" if index < 8 else "M"
        rows.append(f"p{index // 3},{value},{'ab'[index % 2]},{diagnosis}")
    table = tmp_path / "t.csv"
    table.write_text("\n".join(["patient,x,site,diagnosis", *rows]))
    spec = tmp_path / "s.yaml"
    spec.write_text("datasets: {t: {source: table, path: t.csv, label: diagnosis}}")
    for name in (table, spec):
        check_data(str(name))
        output = capsys.readouterr().out
        for text in ("B: 8 (26.7%) in 3 groups", "10, of 3 to 3 samples (median 3); 1 with more than one", "x (1)"):
            assert text in output


def test_label_option_is_rejected_for_a_spec(tmp_path):
    spec = tmp_path / "s.yaml"
    spec.write_text("datasets: [wdbc]")
    with pytest.raises(BcbenchError, match="--label diagnosis applies only to a table"):
        check_data(str(spec), label="diagnosis")


def test_a_published_dataset_is_found_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_data("wdbc")
    assert "malignant: 212 (37.3%), positive" in capsys.readouterr().out
    with pytest.raises(BcbenchError, match="data fetch breakhis"):
        check_data("breakhis")
    with pytest.raises(BcbenchError, match="nothing at nowhere"):
        check_data("breakhis", data=Path("nowhere"))
    with pytest.raises(BcbenchError, match='Did you mean "breakhis"'):
        check_data("breakhiss")
