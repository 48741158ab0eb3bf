"""`bcbench data fetch` and `bcbench data check`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bcbench.cli.terminal import make_console, sanitize_text
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option

if TYPE_CHECKING:
    from bcbench.core.dataset import Dataset
    from bcbench.core.source import Source

_MAX_LISTED_ERRORS = 20


def fetch_data(
    name: Annotated[str, typer.Argument(help="idc, breakhis or bach.")],
    destination: Annotated[
        Path | None, typer.Option("--to", help="The directory. Default: $BCBENCH_DATA/NAME, else ./data/NAME.")
    ] = None,
    archive: Annotated[Path | None, typer.Option(help="Unpack this zip or tar file, and download nothing.")] = None,
    url: Annotated[str | None, typer.Option(help="Download from this address, such as a mirror.")] = None,
) -> None:
    """Download a published dataset, unpack it, and verify its layout and counts. If interrupted, run it again."""
    from bcbench.datasets import fetch as fetching

    if archive and url:
        raise BcbenchError("--archive and --url are alternative sources of the dataset. Give only one.")
    dataset = fetching.get_published_dataset(name)
    dataset = replace(dataset, url=url or dataset.url)
    directory = destination or fetching.get_default_directory(dataset)
    typer.echo(f"{dataset.source}: {dataset.image_count:,} images, from {archive or dataset.url}")
    typer.echo(f"Licence: {dataset.licence}. Cite: {dataset.citation}.")
    display = _DownloadDisplay()
    try:
        fetching.fetch_dataset(dataset, directory, archive, display.update_bar, display.show_stage)
    finally:
        display.stop_bar()
    hint = "" if destination is None else f" Use it with: --data {dataset.source}={directory}"
    typer.echo(f"{dataset.source} is in {directory}, with all {dataset.image_count:,} images.{hint}")


class _DownloadDisplay:
    """A progress bar that appears once a download starts, followed by a line for each later stage."""

    def __init__(self) -> None:
        from rich import progress

        self.bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=make_console(stderr=True),
        )
        self.task_id = self.bar.add_task("Downloading", total=None)

    def update_bar(self, received_bytes: int, total_bytes: int | None) -> None:
        if not self.bar.live.is_started:
            if total_bytes is None:
                message = "Size: not given by the server."
            else:
                message = f"Size: {total_bytes / 1e6:,.1f} MB, plus about the same for the unpacked files."
            if received_bytes:
                message += f" Resuming from {received_bytes / 1e6:,.1f} MB."
            typer.echo(message)
            self.bar.start()
        self.bar.update(self.task_id, completed=received_bytes, total=total_bytes)

    def show_stage(self, description: str) -> None:
        self.stop_bar()
        typer.echo(f"{description}...")

    def stop_bar(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


def check_data(
    name: Annotated[str, typer.Argument(help="idc, breakhis, bach or wdbc; a table or image directory; or a spec.")],
    data: Annotated[Path | None, typer.Option(help="The path of a published dataset.")] = None,
    label: Annotated[str | None, typer.Option(help="A table's label column. Default: inferred.")] = None,
) -> None:
    """Summarise a dataset: classes, groups, sizes, duplicates and unreadable files."""
    from bcbench.datasets.options import apply_dataset_options

    errors = []
    for title, source, path, seed in _iter_sources(name, data, label):
        for part, dataset in apply_dataset_options(source.read(path), source, seed).items():
            errors += _print_summary(f"{title}/{part}" if part else title, dataset)
    if errors:
        lines = format_truncated_list((f"\n  {error}" for error in errors), _MAX_LISTED_ERRORS).replace(", \n", "\n")
        raise BcbenchError(f"these images cannot be decoded, so `bcbench run` would fail:{lines}")


def _print_summary(title: str, dataset: Dataset) -> list[str]:
    """Print a dataset's summary, and return the error of each image that cannot be decoded."""
    from rich.progress import Progress

    from bcbench.datasets.summary import summarize_dataset

    console = make_console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task("Decoding")
        summary = summarize_dataset(dataset, lambda count, total: bar.update(task_id, completed=count, total=total))
    typer.echo(sanitize_text(title))
    for heading, line in [*summary.lines, *(("note", notice) for notice in dataset.notices)]:
        typer.echo(sanitize_text(f"  {heading:<12}{line}"))
    return summary.decode_errors


def _iter_sources(name: str, data_path: Path | None, label: str | None) -> Iterator[tuple[str, Source, Path, int]]:
    """Yield the title, source, path and seed of each dataset that the argument `name` refers to."""
    from bcbench.core.registry import REGISTRY, get_component_class
    from bcbench.datasets.locate import locate_data

    published_kinds = [kind for kind in REGISTRY["source"] if kind not in ("table", "images")]
    kind = name.lower()
    path = Path(name)
    if kind in published_kinds and label is None:
        source = get_component_class("source", kind)()
        local_directory = path if source.needs_path and path.is_dir() else None
        yield kind, source, locate_data(kind, source, data_path or local_directory), 0
    elif not path.exists():
        raise BcbenchError(
            f'"{name}" is not a file, a directory, or a published dataset (which takes no --label). '
            f"{suggest_option(name, published_kinds)}"
        )
    elif data_path is not None:
        raise BcbenchError(
            f"--data gives the path of a published dataset, but {name} is already a path. Remove --data."
        )
    elif path.suffix.lower() in (".yaml", ".yml"):
        from bcbench.spec.load import load_spec

        if label is not None:
            raise BcbenchError(
                f"--label {label} applies only to a table, but {name} is a spec. "
                "Remove --label, and set the dataset's `label` in the spec."
            )
        spec = load_spec(path)
        for title, dataset_spec in spec.datasets.items():
            yield title, dataset_spec.source, locate_data(title, dataset_spec.source), spec.seed
    else:
        from bcbench.spec.starter import guess_source

        source = guess_source(path, label)
        label_column = dict(source).get("label")
        title = f"{name}, with the label {label_column}" if label_column else name
        yield title, source, source.path or path, 0
