"""`bcbench init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bcbench.cli.options import DEFAULT_SPEC, ForceOption, make_option


def write_starter_spec(
    data: Annotated[Path | None, typer.Argument(help="A table, an image directory, or a shipped spec's name.")] = None,
    label: Annotated[str | None, typer.Option(help="The label column: its name, or its 1-based index.")] = None,
    out: Annotated[Path | None, typer.Option(help=f"The spec to write. Default: {DEFAULT_SPEC}, or NAME.yaml.")] = None,
    overrides: Annotated[
        list[str] | None, make_option("--set", metavar="KEY=VALUE", help="A table's setting, such as day_first=true.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Inspect your data, and write a short commented spec that is ready to run. The default dataset is WDBC."""
    from bcbench.spec.shipped import find_shipped_spec
    from bcbench.spec.starter import write_starter

    if out is None:
        out = Path(f"{data}.yaml") if find_shipped_spec(data) else DEFAULT_SPEC
    typer.echo(write_starter(data, label, out, force, overrides or ()))
    command = "bcbench run" if out == DEFAULT_SPEC else f"bcbench run {shlex.quote(out.as_posix())}"
    typer.echo(f"Wrote {out}. Review it, then: {command}")
