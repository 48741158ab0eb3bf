"""What a column's name suggests about its role. A name is evidence only together with the column's values."""

import re
from enum import Enum, auto

from bcbench.datasets.normalization import split_words

_SITES = "site|hospital|cent(er|re)|clinic|institution|lab"
_PATIENT_WORDS = frozenset({"patient", "pat", "pt", "subject", "subj", "participant", "donor", "case"})
_PATIENT = re.compile(
    rf"(study|unique|anon|de?id|({_SITES})(?=.*(id|identifier|no|nr|num|number|#|mrn)$))?"
    r"((patient(en|e)?|paciente|subject|subj|participant|person|individual|donor|proband|volunteer|animal|mouse|case)s?"
    r"(id|uid|identifier|no|nr|num|number|nummer|nbr|code|key|name|barcode|#)*"
    r"|(pat|pt|sub|p)(id|no|nr|num|number|#)|id(patient|paciente|subject|case)|mrn|[er]id|usubjid|medicalrecordnumber"
    r"|bcrpatient(barcode|uuid))"
)
ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "guid", "identifier", "mrn", "accession", "barcode", "ssn"})
_RECORDS = "sample|specimen|record|row|image|img|slide|scan|exam|study|lesion|biopsy|file|serial|chart|entry|obs|visit"
_ID = re.compile(rf"({_RECORDS}|site|hospital|user)u?id|({_RECORDS})(code|name)|filename|(file|image|img)?path")
_AMBIGUOUS_ID = re.compile(
    rf"({_RECORDS})?(code)?(no|nr|num|number|#|index|idx|code|key)?|(last|full|sur)?name|unnamed\d+|indexlevel\d+"
)
_SHARED_ENTITY = re.compile(
    r"batch|scanner|device|type|class|category"
    r"|physician|doctor|surgeon|nurse|provider|operator|reader|rater|pathologist|radiologist|annotator"
)
_PERSONAL_DETAIL = re.compile(
    r"(patient)?((first|given|fore|middle)name|name(first|given|middle)|(home|cell|mobile)?((tele)?phone|tel|fax)(no|number)?)"
    r"|ipaddr(ess)?"
)
_GENE_SYMBOL = re.compile(r"ID\d|IDS")


class NameHint(Enum):
    PATIENT = auto()
    ID = auto()
    SHARED_ID = auto()
    """The id of something that many patients share, such as a site or a physician."""
    AMBIGUOUS_ID = auto()
    """The name of an id or of a measurement: NO is nitric oxide, and a visit number tracks the course of a disease."""
    PERSONAL_DETAIL = auto()
    """A given name, a telephone number or an IP address, which does not identify a patient reliably."""


def is_patient_name(name: str) -> bool:
    """Return whether a column is named like `patient_id`, `Subject` or `case no`."""
    return bool(_PATIENT.fullmatch("".join(split_words(name))))


def classify_name(name: str) -> NameHint | None:
    name_words = split_words(name)
    joined = "".join(name_words)
    if _PATIENT.fullmatch(joined):
        return NameHint.PATIENT
    if _PERSONAL_DETAIL.fullmatch(joined):
        return NameHint.PERSONAL_DETAIL
    if (not ID_WORDS.isdisjoint(name_words) or _ID.fullmatch(joined)) and not _GENE_SYMBOL.fullmatch(name):
        is_site = re.search(_SITES, joined) and _PATIENT_WORDS.isdisjoint(name_words)
        return NameHint.SHARED_ID if is_site or _SHARED_ENTITY.search(joined) else NameHint.ID
    return NameHint.AMBIGUOUS_ID if joined and _AMBIGUOUS_ID.fullmatch(joined) else None
