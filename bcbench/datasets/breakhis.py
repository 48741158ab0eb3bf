"""The Breast Cancer Histopathological Image Classification dataset."""

import re
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays
from bcbench.core.dataset import Dataset, Modality
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.core.settings import match_case_insensitive
from bcbench.core.source import GroupPattern, Source
from bcbench.datasets.files import find_images, image_dataset
from bcbench.datasets.normalization import format_count
from bcbench.datasets.patients.groups import extract_groups, is_grouping_disabled

FULL_SIZE = 7909
CLASSES = {"B": "benign", "M": "malignant"}
SUBTYPES = {
    "B_A": "adenosis",
    "B_F": "fibroadenoma",
    "B_PT": "phyllodes_tumor",
    "B_TA": "tubular_adenoma",
    "M_DC": "ductal_carcinoma",
    "M_LC": "lobular_carcinoma",
    "M_MC": "mucinous_carcinoma",
    "M_PC": "papillary_carcinoma",
}

FILE_NAME_PATTERN = re.compile(
    rf"(?:^|/)SOB_(?P<subtype>{'|'.join(SUBTYPES)})-(?P<slide>(?P<case>\d+-\d+)[A-Z]*)"
    r"-(?P<magnification>40|[124]00)-\d+\.\w+$",
    re.IGNORECASE,
)


class BreakHis(Source):
    """BreakHis: 7,909 H&E images of breast tumours at four magnifications (Spanhol et al. 2016).

    Everything is parsed from file names such as `SOB_B_A-14-22549AB-100-001.png`, in any directory layout. The patient
    id is the case number, `14-22549`: the 82 directories contain only 70 distinct cases. `where` and `each` can use
    `class`, `subtype`, `magnification` (`40X` to `400X`), `case` and `slide`.
    """

    modality: ClassVar[Modality] = "images"
    homepage: ClassVar[str] = "http://www.inf.ufpr.br/vri/databases/BreaKHis_v1.tar.gz"

    label: Literal["class", "subtype"] = Field("class", description="Benign or malignant, or the eight subtypes.")

    def read(self, path: Path) -> Dataset:
        image_paths = find_images(path)
        matches = [match for match in map(FILE_NAME_PATTERN.search, image_paths) if match]
        if not matches:
            raise BcbenchError(
                f"{path}: there is no image named like SOB_B_A-14-22549AB-100-001.png here. "
                "Give the directory of the unpacked BreakHis archive."
            )
        subtype_codes = [match["subtype"].upper() for match in matches]
        meta = {
            "class": np.array([CLASSES[code[0]] for code in subtype_codes]),
            "subtype": np.array([SUBTYPES[code] for code in subtype_codes]),
            "magnification": np.array([f"{match['magnification']}X" for match in matches]),
            "case": np.array([match["case"] for match in matches]),
            "slide": np.array([match["slide"].upper() for match in matches]),
        }
        sample_paths = np.array([match.string for match in matches])
        _reject_repeated_images(path, sample_paths)
        dataset = image_dataset(
            path,
            sample_paths,
            meta[self.label],
            groups=self._build_groups(sample_paths, meta),
            meta=meta,
            classes=list((CLASSES if self.label == "class" else SUBTYPES).values()),
            full_size=FULL_SIZE,
        )
        other_paths = [image_path for image_path in image_paths if not FILE_NAME_PATTERN.search(image_path)]
        if other_paths:
            dataset = dataset.with_notice(
                f"left out {format_count(len(other_paths), 'image')} with no BreakHis name: "
                f"{format_truncated_list(other_paths, 3)}."
            )
        return dataset

    def _build_groups(self, sample_paths: Array, meta: Arrays) -> Array:
        if self.group is None or is_grouping_disabled(self.group):
            return meta["case"]
        grouping = self.group if isinstance(self.group, GroupPattern) else GroupPattern(column=self.group)
        column = match_case_insensitive(grouping.column, meta)
        if column is not None and column not in meta:
            raise BcbenchError(f'group: BreakHis has no column "{column}". {suggest_option(column, meta)}')
        values = sample_paths if column is None else meta[column]
        return extract_groups(values, grouping.pattern) if grouping.pattern else values

    def write_demo(self, directory: Path) -> Path:
        from PIL import Image

        from bcbench.datasets.tissue import generate_tissue

        rng = np.random.default_rng(0)
        for case, code in enumerate(list(SUBTYPES) * 5, 1):
            nucleus_coverage = rng.normal(0.3 if code[0] == "M" else 0.17, 0.04)
            stain_intensity = rng.lognormal(0, 0.1)
            subtype_directory = directory / CLASSES[code[0]] / SUBTYPES[code]
            subtype_directory.mkdir(parents=True, exist_ok=True)
            for magnification in (40, 100, 200, 400):
                image = generate_tissue(rng, 105, 69, nucleus_coverage, stain_intensity)
                Image.fromarray(image).save(subtype_directory / f"SOB_{code}-00-{case}-{magnification}-001.png")
        return directory


def _reject_repeated_images(root: Path, sample_paths: Array) -> None:
    """Some archives contain several copies of the dataset, one for each task or fold."""
    paths_by_stem: dict[str, str] = {}
    for path in sample_paths.tolist():
        stem = path.rpartition("/")[2].rpartition(".")[0].upper()
        first_path = paths_by_stem.setdefault(stem, path)
        if first_path != path:
            raise BcbenchError(
                f"{root}: {first_path} appears again as {path}. Give a directory that has each image once."
            )
