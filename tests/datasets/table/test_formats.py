"""Every format gives the same numbers, and a typed format keeps its types."""

import bz2
import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from bcbench import BcbenchError
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.cells import read_cells
from bcbench.datasets.table.parsing import delimited
from bcbench.datasets.table.source import TableSource

ROW_COUNT = 24
RNG = np.random.default_rng(0)
CLINIC = pd.DataFrame(
    {
        "age": RNG.integers(30, 90, ROW_COUNT).astype(float),
        "marker": np.r_[np.nan, RNG.uniform(1, 9, ROW_COUNT - 1).round(3)],
        "dx": np.resize(["benign", "malignant"], ROW_COUNT),
    }
)
WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CLINIC.to_csv(index=False).encode())),
    "t.TSV.GZ": lambda path: path.write_bytes(gzip.compress(CLINIC.to_csv(index=False, sep="\t").encode("utf-16"))),
    "t.txt.bz2": lambda path: path.write_bytes(bz2.compress(CLINIC.to_csv(index=False, sep=";", decimal=",").encode())),
    "t.sav": lambda path: pyreadstat.write_sav(CLINIC, path),
    "t.zsav": lambda path: pyreadstat.write_sav(CLINIC, path, compress=True),
    "t.dta": lambda path: CLINIC.to_stata(path, write_index=False),
    "t.xpt": lambda path: pyreadstat.write_xport(CLINIC, path),
    "t.parquet": CLINIC.to_parquet,
    "t.xlsx": lambda path: CLINIC.to_excel(path, index=False),
}


def read_table(path, **settings):
    return TableSource(label="dx", **settings).read(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_the_frames_values(tmp_path, name):
    WRITERS[name](tmp_path / name)
    dataset = read_table(tmp_path / name)
    pd.testing.assert_frame_equal(pd.DataFrame(dataset.columns), CLINIC[["age", "marker"]])
    assert dataset.labels.tolist() == CLINIC["dx"].tolist()


@pytest.mark.parametrize("name", ["t.sav", "t.dta", "t.sas7bdat", "t.xpt", "t.csv.gz", "t.xlsx.gz", "t.h5"])
def test_a_damaged_or_unsupported_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("a,b\n" * 500)
    with pytest.raises(BcbenchError, match=name):
        read_table(tmp_path / name)


def test_spss_value_labels_and_declared_missing_values(tmp_path):
    frame = CLINIC.assign(dx=np.resize([1.0, 2.0], ROW_COUNT), age=np.r_[999, CLINIC["age"][1:]])
    value_labels = {"dx": {1: "benign", 2: "malignant"}, "age": {999: "refused"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=value_labels, missing_ranges={"age": [999]})
    dataset = read_table(tmp_path / "t.sav")
    assert dataset.labels.tolist() == CLINIC["dx"].tolist()
    np.testing.assert_array_equal(dataset.columns["age"], np.r_[np.nan, CLINIC["age"][1:]])


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("container", ["frame", "mixed frame", "t.parquet", "t.xlsx"])
def test_typed_numbers_ignore_the_decimal_commas_of_text(tmp_path, container, decimal):
    frame = CLINIC.assign(
        age=[f"{age:.0f},5" for age in CLINIC["age"]], marker=np.resize([9.643, 1.251, 12], ROW_COUNT)
    )
    expected = frame["marker"].to_numpy(copy=True)
    if container == "mixed frame":
        frame["marker"] = pd.Series(["missing", *expected[1:]], dtype=object)
        expected[0] = np.nan
    elif container == "t.parquet":
        frame.to_parquet(tmp_path / container)
    elif container == "t.xlsx":
        frame.to_excel(tmp_path / container, index=False)
    dataset = read_table(tmp_path / container, decimal=decimal, frame=frame if "frame" in container else None)
    np.testing.assert_array_equal(dataset.columns["marker"], expected)
    np.testing.assert_array_equal(dataset.columns["age"], CLINIC["age"] + 0.5)


def test_typed_dates_durations_and_large_ids(tmp_path):
    days = pd.to_timedelta(np.arange(ROW_COUNT) * 7 % 10, "D")
    frame = CLINIC.assign(
        seen=pd.Timestamp("1970-01-01", tz="UTC") + days,
        born=(pd.Timestamp("1970-01-01") + days).date,
        delay=days / 2,
        sample_id=2**60 + 3 * np.arange(ROW_COUNT),
    )
    dataset = read_table(tmp_path, frame=frame)
    assert dataset.columns["seen"].tolist() == dataset.columns["born"].tolist() == days.days.tolist()
    assert (2 * dataset.columns["delay"]).tolist() == days.days.tolist() and dataset.dates == {"seen", "born"}
    assert dataset.samples[1] == str(2**60 + 3)


def test_a_workbooks_percentages_equal_those_of_its_csv(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["ki67", "dose", "dx"])
    for age, label in zip(CLINIC["age"], CLINIC["dx"], strict=True):
        workbook.active.append([age / 100, age, label])
        percentage, number, _ = workbook.active[workbook.active.max_row]
        percentage.number_format = "0%"
        number.number_format = '0"%"'
    workbook.save(tmp_path / "t.xlsx")
    columns = read_table(tmp_path / "t.xlsx").columns
    assert columns["ki67"].tolist() == columns["dose"].tolist() == CLINIC["age"].tolist()


ARFF_HEADER = """@relation r % a comment
@attribute size\treal % in mm
@attribute seen date "dd.MM.yy 'at' HH"
@attribute logged date
@attribute dx {'50% off', b} % {c}
@data % a comment
"""


@pytest.mark.parametrize(
    "row",
    [
        "9.643,'02.01.70 at 12',1970-01-03T00:00:00,'50% off'",
        "9.643 ,\t'02.01.70 at 12', 1970-01-03T00:00:00 , \"50% off\" % it's a comment, too",
        "9.643\t'02.01.70 at 12'\t1970-01-03T00:00:00\t'50% off'",
        "9.643 '02.01.70 at 12' 1970-01-03T00:00:00 '50% off'",
        "{0 9.643, 1 '02.01.70 at 12', 2 1970-01-03T00:00:00}",
    ],
)
def test_arff_follows_its_specification(tmp_path, row):
    (tmp_path / "t.arff").write_text(f"{ARFF_HEADER}{row}\n12,?,?,b%comment\n")
    dataset = read_table(tmp_path / "t.arff")
    np.testing.assert_array_equal(list(dataset.columns.values()), [[9.643, 12], [1.5, np.nan], [2, np.nan]])
    assert dataset.labels.tolist() == ["50% off", "b"]


def test_an_arff_date_in_another_format_is_named(tmp_path):
    (tmp_path / "t.arff").write_text(f"{ARFF_HEADER}1,{datetime.date(2020, 1, 2)},?,b\n")
    with pytest.raises(BcbenchError, match='attribute "seen" has a value that does not match'):
        read_table(tmp_path / "t.arff")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8", "UTF8"])
def test_a_named_encoding_accepts_a_byte_order_mark(tmp_path, encoding):
    CLINIC.to_csv(tmp_path / "t.csv", index=False, encoding="utf-8-sig")
    assert read_cells(tmp_path / "t.csv", encoding=encoding).names == list(CLINIC)


def test_a_wrong_encoding_is_refused(tmp_path):
    CLINIC.assign(site="côté").to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    with pytest.raises(BcbenchError, match="this is not utf-8 text"):
        read_cells(tmp_path / "t.csv", encoding="utf-8")


@pytest.mark.parametrize("seed", range(40))
def test_arrow_and_the_csv_module_give_the_same_cells(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    irregular_lines = ["", "  ", ",,", '1, "a,b",2', '1,"a\nb",2', "1,\u00a0a ,2", "1,2", '1,5" disk,2', '1,"a""b",2']
    lines = ["Title", "", "x,y,z", *(f'{index},"v{index % 3}",{index % 7}' for index in range(80))]
    lines.insert(rng.integers(4, 84), rng.choice(irregular_lines))
    (tmp_path / "t.csv").write_text(
        "\n".join(lines) + "\n" * rng.integers(3), "utf-8", newline=["\n", "\r\n"][seed % 2]
    )

    def read_outcome(min_arrow_line_count):
        monkeypatch.setattr(delimited, "MIN_ARROW_LINE_COUNT", min_arrow_line_count)
        try:
            cells = read_cells(tmp_path / "t.csv")
        except BcbenchError as error:
            return str(error)
        return [cells.get_text(name).tolist() for name in cells.names], cells.line_numbers.tolist()

    assert read_outcome(60) == read_outcome(10**6)


@pytest.mark.parametrize("write_file", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_keep_their_codes(tmp_path, write_file):
    path = tmp_path / ("t.sav" if write_file is pyreadstat.write_sav else "t.dta")
    frame = CLINIC.assign(dx=np.resize([0, 1, 1, 1, 0, 9], ROW_COUNT))
    write_file(frame, path, variable_value_labels={"dx": {0: "stable", 1: "growing", 9: "not assessed"}})

    def read_classes(**settings):
        source = TableSource(label="dx", **settings)
        return apply_dataset_options(source.read(path), source, 0)[""].classes

    with pytest.raises(BcbenchError, match="the label 9 looks like a code for missing"):
        read_classes()
    assert read_classes(missing=9) == read_classes(where={"dx": [0, 1]}) == ("stable", "growing")
    assert read_classes(missing=9, positive=0) == ("growing", "stable")
    assert read_classes(labels={"other": [0, 9]}, positive=1) == ("other", "growing")
