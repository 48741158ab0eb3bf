"""`bcbench components`: the reference, generated from the components' docstrings and fields."""

from typing import Annotated

import typer

from bcbench.cli.terminal import make_console
from bcbench.core.errors import BcbenchError, suggest_option


def show_components(
    name: Annotated[str | None, typer.Argument(help="A kind, such as svm, or a family, such as extractors.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the whole reference as Markdown.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of specs.")] = False,
) -> None:
    """List the sources, extractors, classifiers, ensembles and aggregations, or show one's settings."""
    from rich.markdown import Markdown
    from rich.table import Table

    from bcbench.core.registry import REGISTRY, find_entry_points
    from bcbench.spec.reference import format_component_section, format_reference, get_component_summary
    from bcbench.spec.schema import generate_schema_text

    if markdown:
        typer.echo(format_reference())
        return
    if schema:
        typer.echo(generate_schema_text(), nl=False)
        return
    console = make_console()
    query = (name or "").lower()
    kinds_by_family = {family: [*kinds, *find_entry_points(family)] for family, kinds in REGISTRY.items()}
    families_with_kind = [family for family, kinds in kinds_by_family.items() if query in kinds]
    if families_with_kind:
        console.print(
            *(Markdown(format_component_section(family, query, shared=True)) for family in families_with_kind)
        )
        return
    listed_families = [family for family in REGISTRY if query in ("", family, f"{family}s")]
    if not listed_families:
        valid_names = [kind for kinds in kinds_by_family.values() for kind in kinds]
        valid_names += [f"{family}s" for family in REGISTRY]
        raise BcbenchError(f'There is no component "{name}". {suggest_option(name, valid_names)}')
    table = Table.grid(padding=(0, 2))
    for family in listed_families:
        table.add_row(f"{family.capitalize()}s", style="bold")
        for kind in kinds_by_family[family]:
            table.add_row(f"  {kind}", get_component_summary(family, kind).replace("`", ""))
    console.print(table, "\n`bcbench components KIND` shows its settings.")
