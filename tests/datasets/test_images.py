import numpy as np
import pytest

from bcbench.core.errors import BcbenchError
from bcbench.datasets.images.guess import guess_settings
from bcbench.datasets.images.source import ImageSource
from tests.datasets.file_trees import write_placeholder_images

PATIENTS = [(f"{number:02}", "benign" if number % 2 else "malignant") for number in range(12)]


def write_images(root, template):
    """Write three images per patient, and return the (patient, label) of each path.

    In `template`, `p` is the patient, `c` the class, `i` the image's index and `subset` is "train" or "test".
    """
    expected = {
        template.format(p=patient, c=label, i=index, subset=("train", "test")[index % 2]): (patient, label)
        for patient, label in PATIENTS
        for index in range(3)
    }
    write_placeholder_images(root, expected)
    return dict(sorted(expected.items()))


def assert_dataset_matches(dataset, expected):
    assert dataset.samples.tolist() == list(expected)
    assert dataset.labels.tolist() == [label for _, label in expected.values()]
    pairs = set(zip(dataset.groups, (patient for patient, _ in expected.values()), strict=True))
    assert len(pairs) == len(set(dataset.groups)) == len(PATIENTS)


def read_with_guessed_settings(path, label=None):
    settings = guess_settings(path, label)
    assert settings.pop("source") == "images"
    return ImageSource(**settings).read(settings.get("path", path))


EXPLICIT_PATIENT_TEMPLATES = [
    "{c}/patient{p}_{i}.png",
    "{c}/Case {p}/{i}.TIF",
    "subject-{p}/{c}/{i}.png",
    "x/{subset}/{c}/{i}_Patient_{p}.jpg",
]
AMBIGUOUS_PATIENT_TEMPLATES = [
    "{c}/{p}/{i}.png",
    "{c}/P{p}_{i}.png",
    "{p}/{c}/{i}.png",
    "{c}/he-{p}-{i}.png",
    "{c}/{i}0X/{p} ({i}).png",
]


@pytest.mark.parametrize("template", EXPLICIT_PATIENT_TEMPLATES)
def test_a_patient_named_in_the_path_groups_the_images(tmp_path, template):
    expected = write_images(tmp_path, template)
    assert_dataset_matches(ImageSource().read(tmp_path), expected)


@pytest.mark.parametrize("template", AMBIGUOUS_PATIENT_TEMPLATES)
def test_an_ambiguous_patient_id_is_never_silently_split(tmp_path, template):
    write_images(tmp_path, template)
    with pytest.raises(BcbenchError, match="may be one patient"):
        ImageSource().read(tmp_path)
    assert ImageSource(group="none").read(tmp_path).groups is None


@pytest.mark.parametrize("template", EXPLICIT_PATIENT_TEMPLATES + AMBIGUOUS_PATIENT_TEMPLATES)
def test_the_guessed_entry_reads_classes_and_patients(tmp_path, template):
    expected = write_images(tmp_path, template)
    assert_dataset_matches(read_with_guessed_settings(tmp_path), expected)


@pytest.mark.parametrize("template", ["{c}/img_{p}{i}.png", "{c}/{c}_{p}{i}.png", "{c}/{p}{i}.png"])
def test_numbered_images_have_no_patients(tmp_path, template):
    write_images(tmp_path, template)
    (tmp_path / "figure.png").write_text("stray")
    dataset = ImageSource().read(tmp_path)
    assert (len(dataset), dataset.groups) == (36, None)
    assert "figure.png" in " ".join(dataset.notices)
    assert "splits are by image" in " ".join(dataset.notices)


def test_a_pattern_must_match_every_path(tmp_path):
    expected = write_images(tmp_path, "{c}/{i}x{p}.png")
    source = ImageSource(group={"pattern": r"x(\d+)"})
    assert source.read(tmp_path).groups.tolist() == [patient for patient, _ in expected.values()]
    (tmp_path / "benign/odd.png").write_text("odd")
    with pytest.raises(BcbenchError, match=r"benign/odd\.png"):
        source.read(tmp_path)


def test_two_levels_that_could_be_the_classes_are_rejected(tmp_path):
    write_images(tmp_path, "site{i}/grade{c}/{p}.png")
    with pytest.raises(BcbenchError, match=r"(?s)label: 1 .*site0.*label: 2 .*gradebenign"):
        ImageSource().read(tmp_path)
    dataset = ImageSource(label=2, group="none").read(tmp_path)
    assert set(dataset.labels) == {"gradebenign", "grademalignant"}
    assert set(dataset.meta["folder1"]) == {"site0", "site1", "site2"}


def write_table(root, expected, header="file,diagnosis,Patient ID", format_path=str, separator=","):
    rows = [f"{format_path(name)},{label},{patient}" for name, (patient, label) in reversed(expected.items())]
    (root / "list.csv").write_text("\n".join([header, *rows]).strip().replace(",", separator))
    return root / "list.csv"


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    "format_path",
    [
        str,
        lambda name: "./" + name.upper(),
        lambda name: "C:\\study\\" + name.replace("/", "\\"),
        lambda name: name.split("/")[-1],
        lambda name: name.split("/")[-1].removesuffix(".png"),
    ],
)
def test_a_table_finds_its_images_however_their_paths_are_written(tmp_path, format_path, separator):
    expected = write_images(tmp_path, "scans/im{i}{p}.png")
    assert_dataset_matches(
        ImageSource().read(write_table(tmp_path, expected, format_path=format_path, separator=separator)), expected
    )


def test_a_table_may_lack_a_header_and_use_another_root(tmp_path):
    expected = write_images(tmp_path / "far", "im{i}{p}.png")
    table = write_table(tmp_path, expected, header="", format_path=lambda name: tmp_path / "far" / name)
    assert_dataset_matches(ImageSource(label=2, group=3, root=tmp_path / "far").read(table), expected)


def test_init_finds_the_table_among_the_images(tmp_path):
    expected = write_images(tmp_path, "im{i}{p}.png")
    table = write_table(tmp_path, expected)
    assert_dataset_matches(read_with_guessed_settings(tmp_path), expected)
    assert_dataset_matches(read_with_guessed_settings(table), expected)


def test_patches_have_coordinates_and_slides_are_the_default_groups(tmp_path):
    expected = write_images(tmp_path, "{p}{i}.png")
    rows = [f"{name},{label},s{patient},{name[2]}50,7.5" for name, (patient, label) in expected.items()]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,Slide,left,Y", *rows]))
    dataset = ImageSource(x="left").read(tmp_path / "list.csv")
    assert_dataset_matches(dataset, expected)
    assert dataset.meta["x"][:3].tolist() == [50, 150, 250]
    assert np.all(dataset.meta["y"] == 7.5)
    assert dataset.meta["slide"][0] == "s00"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("missing.png,benign,01", r'line 38, column "file": the image "missing\.png" is not under'),
        ("0.png,benign,01", "could be 00/0.png, 01/0.png"),
        ("00/0.png,benign,00", "line 38.*another label above"),
    ],
)
def test_an_invalid_row_is_named_in_the_error(tmp_path, row, message):
    table = write_table(tmp_path, write_images(tmp_path, "{p}/{i}.png"))
    table.write_text(f"{table.read_text()}\n{row}")
    with pytest.raises(BcbenchError, match=message):
        ImageSource().read(table)


def test_patient_ids_in_merged_cells_are_rejected(tmp_path):
    expected = write_images(tmp_path, "{p}{i}.png")
    merged = {name: (patient if name[2] == "0" else "", label) for name, (patient, label) in expected.items()}
    with pytest.raises(BcbenchError, match="24 images with no patient"):
        ImageSource().read(write_table(tmp_path, merged))


def test_a_table_of_measurements_is_not_an_image_dataset(tmp_path):
    (tmp_path / "sizes.csv").write_text("image,size,label\na.png,1,x\nb.png,2,y\n")
    assert guess_settings(tmp_path / "sizes.csv") is None
    assert guess_settings(tmp_path) is None


@pytest.mark.parametrize("name", ["idc", "breakhis", "bach"])
def test_published_datasets_are_recognised(real_data, name):
    assert guess_settings(real_data / name) == {"source": name}
