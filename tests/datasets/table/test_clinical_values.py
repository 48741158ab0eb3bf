"""Values and layouts of clinical exports: each gives the clean table, or one message whose fix works."""

import datetime
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml

from bcbench import BcbenchError
from bcbench.datasets.missing import find_missing_codes
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.source import TableSource
from bcbench.spec.starter import write_starter
from tests.support import parse_fixes

ROW_COUNT = 60
RNG = np.random.default_rng(0)
CLINIC = pd.DataFrame(
    {
        "age": RNG.integers(30, 90, ROW_COUNT),
        "marker": RNG.uniform(1, 9, ROW_COUNT).round(2),
        "dx": np.resize(["benign", "malignant"], ROW_COUNT),
    }
)
MARKER = CLINIC["marker"].tolist()
HEADER, BODY = CLINIC.to_csv(index=False).split("\n", 1)


@pytest.fixture
def read_table(tmp_path):
    def read(table, **settings):
        (tmp_path / "t.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")
        source = TableSource(**{"label": "dx"} | settings)
        return apply_dataset_options(source.read(tmp_path / "t.csv"), source, 0)[""]

    return read


def read_with_fix(read_table, table, message, **settings):
    with pytest.raises(BcbenchError, match=message) as raised:
        read_table(table, **settings)
    return read_table(table, **settings | parse_fixes(raised.value)[0])


def assert_is_clean(dataset):
    assert {name: values.tolist() for name, values in dataset.columns.items()} == CLINIC[["age", "marker"]].to_dict(
        "list"
    )
    assert dataset.labels.tolist() == CLINIC["dx"].tolist()


@pytest.mark.parametrize("word", ["[Not Available]", "[Discrepancy]", "'--", ".a", ".Z", "not reported", "#NULL!"])
def test_an_exports_missing_word_is_missing(read_table, word):
    dataset = read_table(CLINIC.assign(marker=[word, *MARKER[1:]], dx=[*CLINIC["dx"][:-1], word]))
    np.testing.assert_array_equal(dataset.columns["marker"], [np.nan, *MARKER[1:-1]])


@pytest.mark.parametrize("bound", ["<0.5", "< 0,5", "\u22640.50", ">=0.5", "<0.5 ng/mL"])
@pytest.mark.parametrize("count", [1, 45])
def test_a_detection_limit_is_read_as_its_bound(read_table, bound, count):
    dataset = read_table(CLINIC.assign(marker=[bound] * count + MARKER[count:]))
    assert dataset.columns["marker"].tolist() == [0.5] * count + MARKER[count:]
    assert any("read as the bound" in notice for notice in dataset.notices)


@pytest.mark.parametrize("levels", [["<50", ">=50"], ["0", "1", "2", ">2"], ["<=20", "20-50", ">50"]])
def test_bands_stay_categories(read_table, levels):
    dataset = read_table(CLINIC.assign(band=RNG.choice(levels, ROW_COUNT)))
    assert set(dataset.columns["band"]) == set(levels)


@pytest.mark.parametrize("unit", ["%", " %", " mm", "mm", " years"])
def test_a_unit_on_some_rows_changes_no_number(read_table, unit):
    assert_is_clean(read_table(CLINIC.assign(age=[f"{age}{unit if age % 2 else ''}" for age in CLINIC["age"]])))


@pytest.mark.parametrize(
    ("format_age", "message"),
    [
        (lambda age: f"{age} mm" if age % 2 else f"{age / 10} cm", "mixes"),
        (lambda age: f"{age}%" if age % 2 else age / 100, "a proportion or a percentage"),
    ],
)
def test_mixed_units_are_refused(read_table, format_age, message):
    dataset = read_with_fix(read_table, CLINIC.assign(age=CLINIC["age"].map(format_age)), message)
    assert list(dataset.columns) == ["marker"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*MARKER, 999], [999]),
        ([*MARKER, 998, 999, -99, -9], [998, 999, -99, -9]),
        ([1, 2, 3, 9, 9, 2], [9]),
        ([*range(30, 90), -1, -1], [-1]),
        ([*range(0, 800, 7), 999, 999, 999], [999]),
        ([*range(30, 98), 99, 99], []),
        ([*range(1, 10)] * 3, []),
        ([0, 0, 1, 1, 2, 9], []),
        ([-1, 0, 1, -1], []),
        ([-1, *range(20), -1], []),
        ([*range(-99, 100)], []),
        ([0, 999, 0, 999], []),
        ([np.nan, np.nan], []),
    ],
)
def test_missing_codes_are_distinguished_from_values(values, expected):
    assert find_missing_codes(np.array(values, float)) == expected


def test_a_missing_code_is_declared_only_where_it_is_one(read_table):
    table = CLINIC.assign(age=[99, *CLINIC["age"][1:]], marker=[*MARKER[:-2], 99, 99])
    dataset = read_with_fix(read_table, table, "99 looks like a code for missing")
    assert dataset.columns["age"][0] == 99 and np.isnan(dataset.columns["marker"]).sum() == 2
    assert read_table(table, numbers="marker").columns["marker"][-1] == 99


@pytest.mark.parametrize("mark", ["1", "1.0", "x", "TRUE"])
def test_a_blank_beside_one_mark_means_no(read_table, mark):
    is_ticked = RNG.random(ROW_COUNT) < 0.4
    values = read_table(CLINIC.assign(smoker=np.where(is_ticked, mark, ""))).columns["smoker"]
    assert (values != "(blank)").tolist() == is_ticked.tolist()


@pytest.mark.parametrize("date_format", ["%d%b%Y", "%d-%b-%y", "%d%b%y", "%d/%m/%y", "%d%b%Y:00:00:00", "%d %B %Y"])
@pytest.mark.parametrize(("first_year", "last_year"), [(1922, 2004), (1935, 1990), (2012, 2025), (1985, 2020)])
def test_dates_keep_their_century(read_table, date_format, first_year, last_year):
    years = np.linspace(first_year, last_year, ROW_COUNT).astype(int)
    dates = [datetime.date(year, 1 + index % 12, 1 + index % 28) for index, year in enumerate(RNG.permutation(years))]
    dataset = read_table(CLINIC.assign(born=[date.strftime(date_format) for date in dates]))
    assert dataset.columns["born"].tolist() == [(date - datetime.date(1970, 1, 1)).days for date in dates]


@pytest.mark.parametrize(
    "footer", ["Total (n=60),300,1", "Mean \u00b1 SD,5,", "N = 60,,3", f"{CLINIC['age'].sum()},{sum(MARKER):.2f},30"]
)
def test_a_summary_row_is_left_out(read_table, footer):
    dataset = read_table(f"{HEADER}\n{BODY}{footer}\n")
    assert_is_clean(dataset)
    assert "left out line 62, below the table." in dataset.notices


@pytest.mark.parametrize("rows", ["years,ng/ml,\nCDE_ID:1,CDE_ID:2,CDE_ID:3", "How old?,Level?,What?\na,b,c\nd,e,f"])
def test_further_header_rows_are_left_out(read_table, rows):
    assert_is_clean(read_table(f"{HEADER}\n{rows}\n{BODY}"))


def test_a_transposed_table_is_recognised(read_table):
    table = "Expression\n" + CLINIC.rename(index="S{}".format).T.to_csv(index_label="gene")
    dataset = read_with_fix(read_table, table, "the table is transposed")
    assert_is_clean(dataset)
    assert dataset.samples[:2].tolist() == ["S0", "S1"]


def test_a_record_on_several_rows_loses_no_column(read_table):
    records = CLINIC.rename_axis("record_id").reset_index()
    later_visits = records[["record_id", "marker"]].assign(marker=0.5)
    table = pd.concat([records.drop(columns="marker"), records[["record_id", "marker"]], later_visits])
    assert_is_clean(read_with_fix(read_table, table.sort_values("record_id", kind="stable"), "Merge those rows"))
    with pytest.raises(BcbenchError, match="another label above"):
        read_table(pd.concat([records, records.assign(dx="other")]), merge_rows="record_id")


def test_a_numeric_label_with_dozens_of_values_is_refused(read_table):
    table = CLINIC.assign(dx=np.arange(ROW_COUNT) % 25)
    assert len(read_with_fix(read_table, table, "25 different numbers, from 0 to 24").classes) == 25


def test_cells_with_several_numbers_are_never_patients(read_table):
    dataset = read_table(CLINIC.assign(bp=[f"{110 + index % 20}/{60 + index // 2}" for index in range(ROW_COUNT)]))
    assert dataset.groups is None and any("several numbers in each cell" in notice for notice in dataset.notices)


MANY_PROBLEMS = CLINIC.assign(
    age=["old", "young", *CLINIC["age"][2:]],
    marker=[999, *MARKER[1:]],
    size=["n.d.", "refused", *MARKER[2:]],
    seen=[f"0{1 + index % 9}/0{1 + index % 7}/2020" for index in range(ROW_COUNT)],
    fate=CLINIC["dx"].str[0],
    sample=[f"S{index % 20}_{index // 20}" for index in range(ROW_COUNT)],
)


def test_one_message_has_every_problem_and_its_fix_keeps_the_specs_settings(read_table):
    table = MANY_PROBLEMS.assign(note=MARKER)
    dataset = read_with_fix(read_table, table, '"old" is not a number, nor is "young"', missing="refused", drop="note")
    assert list(dataset.columns) == ["age", "marker", "size", "seen"] and len(set(dataset.groups)) == 20
    assert [np.isnan(values).sum() for values in dataset.columns.values()] == [2, 1, 2, 0]


def test_init_fixes_what_is_safe_and_gives_options_for_the_rest(read_table, tmp_path):
    MANY_PROBLEMS.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(BcbenchError, match="Add this to the command") as raised:
        write_starter(tmp_path / "t.csv", "dx", tmp_path / "s.yaml")
    options = next(line for line in str(raised.value).splitlines() if line.startswith("  --set"))
    text = write_starter(tmp_path / "t.csv", "dx", tmp_path / "s.yaml", assignments=shlex.split(options)[1::2])
    entry = yaml.safe_load(text)["datasets"]["t"]
    dataset = read_table(MANY_PROBLEMS, **{key: value for key, value in entry.items() if key != "source"})
    assert list(dataset.columns) == ["age", "marker", "size", "seen"] and np.isnan(dataset.columns["marker"][0])


@pytest.mark.parametrize("title", ["", "Expression\n"])
def test_a_transposed_r_matrix_keeps_each_samples_id(read_table, title):
    matrix = CLINIC.rename(index="S{}".format).T.to_csv(index_label=False)
    dataset = read_table(title + matrix, transpose=True)
    assert_is_clean(dataset)
    assert dataset.samples.tolist() == [f"S{index}" for index in range(ROW_COUNT)]


def test_a_transposed_table_with_shifted_cells_is_refused(read_table):
    matrix = CLINIC.rename(index="S{}".format).T
    with pytest.raises(BcbenchError, match="line 3 has 62 cells"):
        read_table(matrix.to_csv(index_label="gene").replace("marker,", "marker,1,"), transpose=True)
    with pytest.raises(BcbenchError, match="line 1 has no id above the last column"):
        read_table(matrix.to_csv(index_label=False).replace("S59", "S59,"), transpose=True)


@pytest.mark.parametrize("code", [99, -99, 9])
def test_a_missing_code_in_the_label_is_refused_with_two_fixes(read_table, code):
    table = CLINIC.assign(dx=np.resize([0, 1, 0, 1, 1, code], ROW_COUNT))
    with pytest.raises(BcbenchError, match=f"the label {code} looks like a code for missing") as raised:
        read_table(table)
    fix, alternative = parse_fixes(raised.value)
    assert read_table(table, **fix).classes == read_table(table, where={"dx": [0, 1]}).classes == ("0", "1")
    assert len(read_table(table, **alternative).classes) == 3


@pytest.mark.parametrize("classes", [[-1, 0, 1], [0, 1, 2], [1, 5, 9]])
def test_ordinary_numeric_classes_are_not_missing_codes(read_table, classes):
    assert len(read_table(CLINIC.assign(dx=np.resize(classes, ROW_COUNT))).classes) == 3


@pytest.mark.parametrize(
    ("answers", "csv_options"),
    [
        (["2,4", "1", "3"], {}),
        (["1,2,3", "2,4", "1"], {}),
        (["1,2", "2,3", "3,4", "1,4", "4"], {"sep": ";", "decimal": ","}),
    ],
)
def test_multi_select_answers_are_not_decimal_numbers(read_table, answers, csv_options):
    table = CLINIC.assign(q5=np.resize(answers, ROW_COUNT)).to_csv(index=False, **csv_options)
    dataset = read_with_fix(read_table, table, "may be a list of answers")
    assert set(dataset.columns["q5"]) == set(answers) and dataset.columns["marker"].tolist() == MARKER


def test_multi_select_answers_do_not_set_the_files_decimal_mark(read_table):
    table = CLINIC.assign(marker=np.resize([1.234, 5.678, 9.012], ROW_COUNT))
    table["q5"] = np.resize(["1,2,3", "2,4", "1", "3", "4"], ROW_COUNT)
    assert read_table(table, categories="q5").columns["marker"].max() == 9.012


@pytest.mark.parametrize("values", [[1.5, 2, 2.5, 3, 3.5], [1.2, 1.3, 1.4, 1.5, 2]])
def test_coarse_numbers_with_decimal_commas_are_not_multi_select_answers(read_table, values):
    table = CLINIC.assign(score=np.resize(values, ROW_COUNT)).to_csv(index=False, sep=";", decimal=",")
    assert set(read_table(table.replace(",0\n", "\n")).columns["score"]) == set(values)


@pytest.mark.parametrize(("unit_count", "message"), [(4, "only 4 of 60 rows have"), (25, "rows with a median of")])
def test_a_unit_on_few_rows_or_on_another_scale_is_refused(read_table, unit_count, message):
    ages = CLINIC["age"].tolist()
    table = CLINIC.assign(size=[f"{age / 10} cm" for age in ages[:unit_count]] + ages[unit_count:])
    with pytest.raises(BcbenchError, match=message) as raised:
        read_table(table)
    fix, alternative = parse_fixes(raised.value)
    assert_is_clean(read_table(table, **fix))
    dataset = read_table(table, **alternative)
    assert dataset.columns["size"][0] == ages[0] / 10
    assert any(f"{ROW_COUNT - unit_count} values with no unit, read as cm" in notice for notice in dataset.notices)


def test_a_bare_zero_beside_a_unit_passes(read_table):
    table = CLINIC.assign(size=[f"{age} mm" for age in CLINIC["age"][:20]] + [0] * 40)
    assert read_table(table).columns["size"][-1] == 0


def test_one_count_that_equals_a_code_passes_in_a_wide_table(read_table):
    counts = pd.DataFrame(np.random.default_rng(0).integers(700, size=(ROW_COUNT, 50))).add_prefix("G")
    counts["G0"] = [888, *counts["G0"][1:] // 2]
    assert read_table(CLINIC.join(counts)).columns["G0"][0] == 888
    read_with_fix(read_table, CLINIC.join(counts["G0"]), "888 looks like a code for missing")
    counts.loc[:3, "G0"] = 888
    read_with_fix(read_table, CLINIC.join(counts), "888 looks like a code for missing")


@pytest.mark.parametrize("name", ["IPAddress", "origin"])
@pytest.mark.parametrize("template", ["{}.8.{}.7", "192.168.{}.{}"])
def test_ip_addresses_are_neither_numbers_nor_patients(read_table, name, template):
    addresses = [template.format(*numbers) for numbers in np.random.default_rng(0).integers(80, 255, (ROW_COUNT, 2))]
    dataset = read_table(CLINIC.assign(**{name: addresses}))
    assert_is_clean(dataset)
    assert dataset.groups is None
