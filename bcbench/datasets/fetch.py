"""Downloads, extracts and verifies a published dataset, and only then moves it to its directory."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.registry import get_component_class
from bcbench.core.settings import match_case_insensitive
from bcbench.datasets.archives import InvalidArchiveError, extract_archive
from bcbench.datasets.download import ProgressCallback, discard_download, download_file


@dataclass(frozen=True)
class PublishedDataset:
    """A dataset that `data fetch` can download. No checksum is stored, since none could be verified.

    Attributes:
        source: The kind of the source that reads the dataset.
        unused_suffixes: The extensions of large files in the archive that no source reads.
    """

    source: str
    url: str
    image_count: int
    licence: str
    citation: str
    unused_suffixes: tuple[str, ...] = ()


PUBLISHED_DATASETS = {
    "idc": PublishedDataset(
        "idc",
        "http://andrewjanowczyk.com/wp-static/IDC_regular_ps50_idx5.zip",
        277_524,
        "CC0",
        "Cruz-Roa et al. 2014; Janowczyk and Madabhushi 2016",
    ),
    "breakhis": PublishedDataset(
        "breakhis", "http://www.inf.ufpr.br/vri/databases/BreaKHis_v1.tar.gz", 7909, "CC BY 4.0", "Spanhol et al. 2016"
    ),
    "bach": PublishedDataset(
        "bach",
        "https://zenodo.org/records/3632035/files/ICIAR2018_BACH_Challenge.zip",
        400,
        "CC BY-NC-ND (no commercial use, no derivatives)",
        "Aresta et al. 2019",
        unused_suffixes=(".svs",),
    ),
}


def get_published_dataset(name: str) -> PublishedDataset:
    """Return the published dataset called `name`, in any letter case."""
    if name.strip().lower() == "wdbc":
        raise BcbenchError("wdbc comes with scikit-learn, so there is nothing to fetch. Write `source: wdbc`.")
    key = match_case_insensitive(name, PUBLISHED_DATASETS)
    if key not in PUBLISHED_DATASETS:
        raise BcbenchError(f'there is no dataset "{name}" to fetch. {suggest_option(name, PUBLISHED_DATASETS)}')
    return PUBLISHED_DATASETS[key]


def get_default_directory(dataset: PublishedDataset) -> Path:
    """Return the first directory in which a run looks for `dataset`."""
    return Path(os.environ.get("BCBENCH_DATA") or "data", dataset.source)


def fetch_dataset(
    dataset: PublishedDataset,
    directory: Path,
    archive: Path | None = None,
    on_progress: ProgressCallback = lambda downloaded_bytes, total_bytes: None,
    on_stage: Callable[[str], None] = lambda name: None,
) -> None:
    """Create `directory` atomically, with the files of `dataset`.

    Args:
        directory: The destination. Must be absent or empty, so that no data is ever replaced.
        archive: A local zip or tar file to use instead of downloading `dataset.url`.
        on_stage: Called with the name of each stage as it starts.
    """
    if archive is not None and not archive.is_file():
        raise BcbenchError(f"{archive}: there is no such file. --archive takes the zip or tar file itself.")
    directory = directory.resolve()
    download_path = directory.parent / f".{directory.name}.download"
    staging_directory = directory.parent / f".{directory.name}.unpacking"
    try:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise BcbenchError(
                f"{directory} exists already, and was not changed. Inspect it with `bcbench data check "
                f"{dataset.source} --data {directory}`, or name another directory with --to."
            )
        directory.parent.mkdir(parents=True, exist_ok=True)
        if archive is None:
            on_stage("Downloading")
            download_file(dataset.url, download_path, on_progress)
        on_stage("Unpacking")
        shutil.rmtree(staging_directory, ignore_errors=True)  # a killed run may have left it
        staging_directory.mkdir()
        extract_archive(archive or download_path, staging_directory, dataset.unused_suffixes)
        on_stage("Verifying")
        _verify_contents(dataset, staging_directory, archive or download_path)
        if directory.exists():
            directory.rmdir()
        staging_directory.rename(directory)
        discard_download(download_path)
    except InvalidArchiveError as error:
        if archive is not None:
            raise
        discard_download(download_path)
        raise BcbenchError(str(error).replace(str(download_path), dataset.url)) from error
    except OSError as error:
        raise BcbenchError(
            f"{error.filename or directory}: {error.strerror or error}. "
            "Free some space or use --to, and run the command again."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _verify_contents(dataset: PublishedDataset, staging_directory: Path, archive: Path) -> None:
    source_class = get_component_class("source", dataset.source)
    try:
        image_count = len(source_class().read(staging_directory))
    except BcbenchError as error:
        cause = str(error).replace(str(staging_directory), "its root directory")
        raise BcbenchError(f"{archive}: this is not the {dataset.source} dataset: {cause}") from error
    if image_count != dataset.image_count:
        raise BcbenchError(
            f"{archive}: it holds {image_count:,} images, and {dataset.source} has {dataset.image_count:,}. "
            "Remove the archive and fetch again, or unpack it yourself and give the directory with --data."
        )
