"""One rule finds the patient in a table's ids and in the names of image files."""

import numpy as np
import pandas as pd
import pytest

from bcbench import BcbenchError
from bcbench.core.arrays import factorize
from bcbench.datasets.patients.groups import extract_groups
from bcbench.datasets.patients.patterns import guess_pattern
from bcbench.datasets.patients.selection import IdColumn, select_grouping
from bcbench.datasets.roles import Assignment, Role
from bcbench.datasets.table.source import TableSource
from tests.support import parse_fixes

PATIENTS = np.repeat(np.arange(30), 4)
VISITS = np.tile(np.arange(4), 30)
RNG = np.random.default_rng(0)
TEMPLATES = [
    "P{patient:02}_{visit}",
    "P{patient:02}.{visit}",
    "img{row:04}_P{patient:02}",
    "2021{month:02}01_P{patient:02}_{visit}",
    "2021-{month:02}-01 P{patient}",
    "{visit}-P{patient}-{row}",
    "scan_{patient}_{row}_x",
    "K{patient}{letter}",
]


def format_ids(template):
    return np.array(
        [
            template.format(
                patient=patient, visit=visit, row=row, month=1 + (patient + visit) % 12, letter="abcd"[visit]
            )
            for row, (patient, visit) in enumerate(zip(PATIENTS, VISITS, strict=True))
        ]
    )


def read_table(**columns):
    frame = pd.DataFrame(columns).assign(x=RNG.normal(size=len(PATIENTS)), dx=PATIENTS % 2)
    return TableSource(label="dx", frame=frame).read(None)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("is_path", [False, True])
@pytest.mark.parametrize("y", [PATIENTS % 2, RNG.integers(2, size=len(PATIENTS))], ids=["by patient", "by row"])
def test_the_patient_is_found_at_any_position(template, is_path, y):
    ids = format_ids(f"images/{template}.png" if is_path else template)
    assert factorize(extract_groups(ids, guess_pattern(ids, y, is_path))).tolist() == PATIENTS.tolist()


@pytest.mark.parametrize("template", ["img_{row:04}", "2021{month:02}01_{row}", "S19-{row}", "{row}"])
@pytest.mark.parametrize("is_path", [False, True])
def test_counters_and_dates_are_not_patients(template, is_path):
    ids = format_ids(f"{template}.png" if is_path else template)
    assert guess_pattern(ids, RNG.integers(2, size=len(ids)), is_path) is None


def test_an_offered_pattern_matches_every_id():
    ids = np.array(["control", *format_ids("P{patient:02}_{visit}")[1:]])
    assert len(set(extract_groups(ids, guess_pattern(ids, PATIENTS % 2, False)))) == 31


def test_leading_zeros_and_letter_case_do_not_separate_a_patients_rows():
    for template in ("{:06}", "p{:03}"):
        ids = [
            template.format(patient) if visit else template.format(patient).upper().replace("00", "", 1)
            for patient, visit in zip(PATIENTS, VISITS, strict=True)
        ]
        assert read_table(patient_id=ids).split_group_ids.tolist() == PATIENTS.tolist()


def test_nested_ids_group_by_the_coarser():
    assert read_table(slide_id=np.arange(120) // 2, record_id=PATIENTS).group_column == "record_id"


def test_crossing_ids_are_refused_and_the_likelier_is_offered_first():
    with pytest.raises(BcbenchError, match="could each be the patient") as raised:
        read_table(exam_id=np.arange(120) % 41, record_id=PATIENTS)
    assert parse_fixes(raised.value) == [{"group": "record_id"}, {"group": "exam_id"}]


def test_a_patient_inside_repeating_slide_ids_is_offered():
    with pytest.raises(BcbenchError, match="may be one patient") as raised:
        read_table(slide_id=[f"K{patient}-{'AABB'[visit]}" for patient, visit in zip(PATIENTS, VISITS, strict=True)])
    assert parse_fixes(raised.value)[1] == {"group": "slide_id"}


def test_a_named_patient_outranks_a_pattern():
    assert read_table(patient_id=np.arange(120), sample=format_ids(TEMPLATES[0])).group_column == "patient_id"


BARCODE = "TCGA-A1-Z{patient:03}-0{visit}A"


@pytest.mark.parametrize("template", [BARCODE, "patient{patient}_{visit}"])
@pytest.mark.parametrize("other_count", [1, 40, 80])
@pytest.mark.parametrize("is_path", [False, True])
def test_ids_outside_a_known_pattern_are_their_own_patients(template, other_count, is_path):
    ids = [*(f"Pool{index}" for index in range(other_count)), *format_ids(template)[other_count:]]
    ids = np.array([f"images/{text}.png" for text in ids] if is_path else ids)
    grouping = select_grouping([IdColumn(None if is_path else "id", ids, Assignment(Role.RECORD_ID))], PATIENTS % 2)
    expected = factorize(np.r_[-1 - np.arange(other_count), PATIENTS[other_count:]])
    assert factorize(extract_groups(ids, grouping.pattern)).tolist() == expected.tolist()


def test_a_patient_in_the_ids_beside_barcodes_is_offered():
    ids = np.where(PATIENTS < 15, format_ids(BARCODE), format_ids("GTEX-{patient}F-{visit}26"))
    with pytest.raises(BcbenchError, match="may be one patient, GTEX-15F") as raised:
        read_table(sample=ids)
    fix, alternative = (settings["group"]["pattern"] for settings in parse_fixes(raised.value))
    assert factorize(extract_groups(ids, fix)).tolist() == PATIENTS.tolist()
    assert len(set(extract_groups(ids, alternative))) == 15 + 60


def test_case_beside_control_is_not_a_known_pattern():
    assert read_table(sample=[f"{['case', 'control'][row % 2]}{row // 2}" for row in range(120)]).groups is None


@pytest.mark.parametrize("name", ["barcode", "tumour", "batch_barcode"])
@pytest.mark.parametrize("template", [BARCODE, "TCGA-A1-Z{patient:03}"])
def test_barcodes_group_the_splits_beside_a_named_patient_that_never_repeats(name, template):
    dataset = read_table(case_id=np.arange(120), **{name: format_ids(template)})
    assert dataset.split_group_ids.tolist() == PATIENTS.tolist()


@pytest.mark.parametrize("is_path", [False, True])
def test_a_token_that_contains_the_best_prefixs_groups_is_preferred(is_path):
    is_calcification = (PATIENTS % 3 == 0) & (VISITS >= 2)
    ids = np.strings.add(np.where(is_calcification, "Calc", "Mass"), format_ids("-Training_P_{patient:05}_{letter}"))
    ids = np.strings.add(ids, ".png" if is_path else "")
    y = (PATIENTS + is_calcification) % 2
    assert factorize(extract_groups(ids, guess_pattern(ids, y, is_path))).tolist() == PATIENTS.tolist()


def test_a_shared_id_with_small_groups_does_not_hide_a_patient_inside_other_ids():
    assert read_table(sample=format_ids(TEMPLATES[0]), hospital_id=PATIENTS).group_column == "hospital_id"
    with pytest.raises(BcbenchError, match="may be one patient, P00"):
        read_table(sample=format_ids(TEMPLATES[0]), physician_id=np.arange(120) % 31)
