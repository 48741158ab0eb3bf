"""`bcbench store gc`."""

from pathlib import Path
from typing import Annotated

import typer

from bcbench.core.errors import BcbenchError


def clean_store(
    store: Annotated[Path, typer.Option(metavar="DIR", help="The store.")] = Path(".bcbench"),
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Also remove the steps of studies last run over DAYS ago.")
    ] = None,
    remove_all: Annotated[bool, typer.Option("--all", help="Remove every step.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would be removed.")] = False,
) -> None:
    """Free space: remove the steps that no study's latest run uses. Results directories do not need the store."""
    from bcbench.engine.estimate import format_size
    from bcbench.engine.garbage_collection import collect_garbage
    from bcbench.engine.store import Store

    if older_than is not None and (remove_all or not older_than >= 0):
        raise BcbenchError(f"--older-than {older_than:g}: give 0 or more days, and do not combine it with --all.")
    summary = collect_garbage(Store(store.expanduser()), 0 if remove_all else older_than, dry_run)
    verb = "Would remove" if dry_run else "Removed"
    typer.echo(
        f"{verb} {summary.removed_entry_count:,} entries ({format_size(summary.removed_bytes)}), "
        f"leaving {summary.kept_entry_count:,} ({format_size(summary.kept_bytes)})."
    )
