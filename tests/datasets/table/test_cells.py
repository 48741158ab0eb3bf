"""Parsing of table files in the dialects, layouts and number formats that spreadsheets export."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bcbench.core.errors import BcbenchError
from bcbench.datasets.problems import DataError
from bcbench.datasets.table import columns
from bcbench.datasets.table.cells import read_cells, read_frame_cells
from bcbench.datasets.table.columns import parse_column, parse_numbers
from bcbench.datasets.table.parsing import delimited
from bcbench.datasets.table.text_column import ParseOptions

NAMES = ["age", "size µm", "site", "class"]
SIZES = [1000 + 7.25 * index for index in range(70)]
ROWS = [
    [str(40 + index), f"{size:.2f}", ["côté", "left, upper"][index % 2], "B" if index % 3 else "M"]
    for index, size in enumerate(SIZES)
]


def format_csv(rows, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def make_rows(format_size):
    return [NAMES, *([row[0], format_size(size), *row[2:]] for row, size in zip(ROWS, SIZES, strict=True))]


def read_content(tmp_path, text, name="t.csv", **settings):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cells(tmp_path / name, **settings)


def parse_values(tmp_path, values, separator=";", other_value="1", **options):
    cells = read_content(
        tmp_path, format_csv([["x", "z", "y"], *([value, other_value, "a"] for value in values)], separator)
    )
    parsed = parse_column(cells, "x", ParseOptions(**options))
    if parsed.problems:
        raise DataError(*parsed.problems)
    return parsed


CLEAN_CSV = format_csv([NAMES, *ROWS])
FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "windows": format_csv([NAMES, *ROWS], ";", "\r\n").encode("cp1252"),
    "unicode text": format_csv([NAMES, *ROWS], "\t", "\r\n").encode("utf-16"),
    "byte order mark": CLEAN_CSV.encode("utf-8-sig"),
    "old mac": format_csv([NAMES, *ROWS], end="\r"),
    "pipes": format_csv([NAMES, *ROWS], "|"),
    "all quoted": format_csv([NAMES, *ROWS], quoting=csv.QUOTE_ALL),
    "stray spaces": "\n".join(" , ".join(f'"{cell}"' for cell in row) + " " for row in [NAMES, *ROWS]),
    "decimal commas": format_csv(make_rows(lambda size: f"{size:.2f}".replace(".", ",")), ";"),
    "thousands commas": format_csv(make_rows(lambda size: f"{size:,.2f}")),
    "thousands points": format_csv(make_rows(lambda size: f"{size:_.2f}".replace(".", ",").replace("_", ".")), ";"),
    "thousands spaces": format_csv(make_rows(lambda size: f"{size:_.2f}".replace("_", "\xa0")), ";"),
    "a unit": format_csv(make_rows(lambda size: f"{size} mm")),
    "title": "Tumours, by size\n\n" + format_csv([NAMES, *ROWS], ";"),
    "padded title": "Tumours,,,\n,,,\n" + CLEAN_CSV,
    "export details": "sep=,\nExported:,2024-01-02\nBy:,Ann,Ward 3\n" + CLEAN_CSV,
    "group names": "Patient,Tumour,,Outcome\n" + CLEAN_CSV,
    "merged header": format_csv([["", "Tumour", "", "class"], [*NAMES[:3], ""], *ROWS]),
    "units": format_csv([NAMES, ["years", "µm", "", ""], *ROWS]),
    "empty rows": format_csv([NAMES, [], *ROWS[:9], [" "], ["", "", "", ""], *ROWS[9:], ["", "", "", ""]]),
    "totals and a note": CLEAN_CSV + "Total,87508.75,,\n\nSource: ward 3\n",
    "header again": format_csv([NAMES, *ROWS[:30], NAMES, *ROWS[30:]]),
    "trailing separator": format_csv([[*row, ""] for row in [NAMES, *ROWS]]),
    "longer header": format_csv([[*NAMES, ""], *ROWS]),
    "offset": format_csv([[], *(["", *row] for row in [NAMES, *ROWS])]),
}


def assert_is_clean(cells):
    assert cells.names == NAMES
    assert parse_numbers(cells, "age").values.tolist() == list(range(40, 110))
    assert parse_column(cells, "size µm", ParseOptions()).values.tolist() == SIZES
    assert cells.get_text("site").tolist() == [row[2] for row in ROWS]
    assert cells.get_text("CLASS ").tolist() == [row[3] for row in ROWS]


@pytest.mark.parametrize("expected_names", [(), ("class",)])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_a_file_variant_gives_the_clean_cells(tmp_path, variant, expected_names):
    assert_is_clean(read_content(tmp_path, FILE_VARIANTS[variant], expected_names=expected_names))


@pytest.mark.parametrize(
    "variant", ["clean", "title", "decimal commas", "empty rows", "longer header", "byte order mark"]
)
def test_a_streamed_file_gives_the_clean_cells(tmp_path, monkeypatch, variant):
    monkeypatch.setattr(delimited, "STREAMING_SIZE", 1000)
    assert_is_clean(read_content(tmp_path, FILE_VARIANTS[variant]))


def test_skipped_lines_are_reported(tmp_path):
    assert read_content(tmp_path, "Tumours\n" + CLEAN_CSV + "Total,1,,\n").notices == (
        "left out line 1, above the table.",
        "left out line 73, below the table.",
    )


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("1,5;2,5;3,5\n2,5;3,5;4,5\n" * 5, ["1", "2", "3"], 10),
        ("1  2.5\tM\n 2 3.5  B\n" * 5, ["1", "2", "3"], 10),
        ("a,b,yes\nc,d,no\n" * 5, ["1", "2", "3"], 10),
        ("<0.1,?,M\n" + "1,2,M\n2,3,B\n" * 5, ["1", "2", "3"], 11),
        ("1,,,,M\n" + "1,2,3,4,M\n2,3,4,5,B\n" * 5, ["1", "2", "3", "4", "5"], 11),
        ("colour,shape,ok\n" + "a,b,yes\nc,d,no\n" * 5, ["colour", "shape", "ok"], 10),
        ("0,1,2,3,4\n" + "0.5,1,7,3,1\n" * 5, ["0", "1", "2", "3", "4"], 5),
        ("400,401,402,class\n" + "1,2,3,M\n2,3,4,B\n" * 5, ["400", "401", "402", "class"], 10),
        ("x,x,class\n1,2,M\n", ["x", "x (2)", "class"], 1),
        ("x,class\nr1,1,M\nr2,2,B\n", ["1", "x", "class"], 2),
        ("x,class,note\n1,M\n2,B,seen\n3,B\n", ["x", "class", "note"], 3),
        ('x,class,note\n1,M,"two\nlines"\n2,B,\n', ["x", "class", "note"], 2),
    ],
)
def test_the_header_is_detected(tmp_path, text, names, row_count):
    cells = read_content(tmp_path, text, expected_names=["class"])
    assert (cells.names, len(cells)) == (names, row_count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data"),
        ("a,b,c\n", "no rows of data"),
        (CLEAN_CSV + "41,12,5,left,M\n", "line 72 has 5 cells"),
        (CLEAN_CSV + "41,M\n" + CLEAN_CSV.split("\n", 1)[1], "line 72 has 2 cells"),
        ('x,y,note\n1,M,"5 cm\n2,B,\n3,B,\n', "line 2 opens a quote"),
        (b"\x00\x01\x02" * 50, "not a text file|is not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(BcbenchError, match=message):
        read_content(tmp_path, text)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.arff", "t.xls"])
def test_a_file_with_the_wrong_extension_is_refused(tmp_path, name):
    with pytest.raises(BcbenchError, match=name):
        read_content(tmp_path, CLEAN_CSV, name)


def test_an_explicit_encoding_is_used_and_validated(tmp_path):
    text = "x,město\n1,Plzeň\n2,Plzeň\n".encode("cp1250")
    assert read_content(tmp_path, text, encoding="cp1250").get_text("město").tolist() == ["Plzeň"] * 2
    with pytest.raises(BcbenchError, match="unknown encoding"):
        read_content(tmp_path, text, encoding="czech")


def test_a_workbooks_sheet_is_selected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet("Data")
    for row in [["Tumours"], [], NAMES, *([float(row[0]), float(row[1]), *row[2:]] for row in ROWS)]:
        sheet.append(row)
    other_sheet = workbook.create_sheet("Other")
    other_sheet.append(["seen", "smokes"])
    other_sheet.append([datetime.datetime(1970, 1, 3), True])
    path = tmp_path / "t.XLSX"
    workbook.save(path)
    assert_is_clean(read_cells(path))
    for sheet in ("other", "3"):
        cells = read_cells(path, sheet=sheet)
        assert parse_column(cells, "seen", ParseOptions()).values.tolist() == [2]
        assert cells.get_text("smokes").tolist() == ["True"]
    with pytest.raises(BcbenchError, match='Did you mean "Data"'):
        read_cells(path, sheet="dat")


def test_parquet_and_frames_keep_every_digit(tmp_path):
    x = np.random.default_rng(0).normal(size=5) * [1, 1e-9, 1e20, 1, np.nan]
    frame = pd.DataFrame(
        {"x": x, "day": pd.date_range("1970-01-01", periods=5), "grade": pd.Categorical([1, 2, 3, 1, 2])}
    )
    frame.index = pd.Index(["007", "7", "a", "b", "c"], name="patient")
    frame.to_parquet(tmp_path / "t.parquet")
    for cells in (read_cells(tmp_path / "t.parquet"), read_frame_cells(frame)):
        np.testing.assert_array_equal(parse_numbers(cells, "x").values, x)
        assert parse_column(cells, "day", ParseOptions()).values.tolist() == [0, 1, 2, 3, 4]
        assert cells.get_text("patient").tolist() == ["007", "7", "a", "b", "c"]
    assert read_frame_cells(frame).categorical == {"grade"}


def test_arff_quotes_comments_and_nominal_types_are_parsed(tmp_path):
    text = """% a comment
        @RELATION r
        @attribute 'tumour size' integer [1,10]
        @ATTRIBUTE name string
        @attribute grade{1,2}
        @DATA
        3, 'O\\'Neil, A', 1
        % another
        ?,"Ng, B",2
    """
    cells = read_content(tmp_path, text, "t.arff")
    assert cells.names == ["tumour size", "name", "grade"]
    assert cells.get_text("name").tolist() == ["O'Neil, A", "Ng, B"]
    np.testing.assert_array_equal(parse_numbers(cells, "1").values, [3, np.nan])
    assert cells.categorical == {"grade"}


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1", "?", "NA", "", "n/a", "#DIV/0!", "-", "inf"], {}, [1] + [np.nan] * 7),
        (["1.5", "-999", "-999.0", "n.d."], {"missing": ["-999", "N.D."]}, [1.5] + [np.nan] * 3),
        (["1,234", "2"], {}, [1.234, 2]),
        (["1,234", "2"], {"other_value": "0.5"}, [1234, 2]),
        (["1.234", "2"], {}, [1.234, 2]),
        (["1.234", "2"], {"other_value": "0,5"}, [1234, 2]),
        (["1.234", "2"], {"other_value": "0,5", "decimal": "."}, [1.234, 2]),
        (["1,234", "2"], {"separator": "\t", "decimal": "."}, [1234, 2]),
        (["1,5", "2.5"], {}, [1.5, 2.5]),
        (["1,5E-3", "\u22122", "\uff11\uff12"], {}, [0.0015, -2, 12]),
        (["(1.5)", "2.5-", "3"], {}, [-1.5, -2.5, 3]),
        (["12%", "7,5 %"], {}, [12, 7.5]),
        (["1970-01-02", "13/01/1970", "02/01/1970", "3 Jan 1970", "Jan 4, 1970", ""], {}, [1, 12, 1, 2, 3, np.nan]),
        (["01/13/1970", "02/01/1970 12:00"], {}, [12, 31.5]),
        (["02.01.1970", "03.01.70"], {}, [1, 2]),
        (["02/01/1970"], {"day_first": False}, [31]),
    ],
)
def test_numbers_and_dates_are_parsed(tmp_path, values, options, expected):
    np.testing.assert_array_equal(parse_values(tmp_path, values, **options).values, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["23.5", "2.069.049.454", "88.071"], 'line 3, column "x": "2.069.049.454" and "23.5"'),
        (["1,234", "2"], "decimals or for thousands"),
        (["1.169", "5.951", "2.096", "7.882", "4.870", "951"], "decimals or for thousands"),
        ([*map(str, range(20)), "low", "high"], 'line 22, column "x": "low" is not a number, nor is "high"'),
        (["02/01/1970", "03/01/1970"], "day or the month first"),
        (["13/01/1970", "01/13/1970"], "has month 13"),
        (["1970-01-02", "1970-02-30"], "not a real date"),
        (["1970-01-02", "1970-01-03", "soon"], '"soon" is not a date'),
    ],
)
def test_ambiguous_or_invalid_values_are_refused(tmp_path, values, message):
    with pytest.raises(BcbenchError, match=message):
        parse_values(tmp_path, values, "\t")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Left", "left ", "Left", "RIGHT", "NA", "None"], ["Left", "Left", "Left", "RIGHT", "", "None"]),
        (["côté", "co\u0302té", "Côté.", "x"], ["côté", "côté", "côté", "x"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["1", "2", "3", "3a"], ["1", "2", "3", "3a"]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["40X", "100X"], ["40X", "100X"]),
    ],
)
def test_category_spellings_are_unified(tmp_path, values, expected):
    assert parse_values(tmp_path, values).values.tolist() == expected


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 2)), min_size=1, max_size=20),
    st.sampled_from(",;\t|"),
    st.sampled_from([".", ","]),
    st.sampled_from(["", "other", " "]),
)
def test_numbers_round_trip_in_any_locale(tmp_path_factory, values, separator, decimal, thousands):
    marks = {ord("."): decimal, ord("_"): {".": ",", ",": "."}[decimal] if thousands == "other" else thousands}
    texts = [f"{value:_.2f}".translate(marks) for value in values]
    assert parse_values(tmp_path_factory.mktemp("t"), texts, separator).values.tolist() == values


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_the_fast_path_for_numbers_agrees_with_the_general_parser(monkeypatch, decimal):
    texts = [
        "",
        "?",
        "NA",
        "7",
        "-12",
        "007",
        "1e3",
        "1.234",
        "1,234",
        "0.5",
        "0,5",
        ",5",
        "5.",
        "1,234.5",
        "1.234,5",
    ]
    rng = np.random.default_rng(0)
    options = ParseOptions(decimal=decimal)
    parse_plain_numbers = columns.parse_plain_numbers
    monkeypatch.setattr(columns, "parse_plain_numbers", lambda *_: None)
    compared_count = 0
    for _ in range(400):
        cells = read_frame_cells(pd.DataFrame(rng.choice(texts, (3, 2)), columns=["a", "b"]))
        numbers = parse_plain_numbers(cells, "a", options)
        if numbers is not None:
            np.testing.assert_array_equal(numbers.values, parse_column(cells, "a", options).values)
            compared_count += 1
    assert compared_count > 40
