"""The commands for one experiment's model: `export`, `predict` and `explain`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import bcbench
from bcbench.cli.options import (
    DataOption,
    ForceOption,
    JobsOption,
    ResultsArgument,
    StoreOption,
    make_option,
    parse_data_paths,
    share_options,
)
from bcbench.cli.terminal import print_to_stderr, sanitize_text, show_progress
from bcbench.core.errors import BcbenchError

# `predict --out` rejects these suffixes, since the file would hold CSV under the name of another format.
_UNSUPPORTED_OUTPUT_SUFFIXES = (
    *(".fods", ".numbers", ".ods", ".xls", ".xlsb", ".xlsm", ".xlt", ".xltm", ".xltx"),  # spreadsheets
    *(".arrow", ".avro", ".feather", ".ipc", ".orc", ".parq", ".parquet", ".pq"),  # Apache formats
    *(".dta", ".por", ".rda", ".rdata", ".rds", ".sas7bdat", ".sav", ".xpt", ".zsav"),  # statistics packages
    *(".h5", ".hdf", ".hdf5", ".joblib", ".mat", ".nc", ".npy", ".npz", ".pickle", ".pkl"),  # arrays and objects
    *(".accdb", ".db", ".dbf", ".duckdb", ".mdb", ".sqlite", ".sqlite3"),  # databases
    *(".7z", ".bz2", ".gz", ".tar", ".tgz", ".xz", ".zip", ".zst"),  # archives
    *(".json", ".tsv"),  # other text formats
)

PluginsOption = Annotated[
    list[str] | None, make_option("--plugin", metavar="FILE.py", help="A plugin file or package to trust and import.")
]


def _parse_refit_options(
    model: Annotated[str | None, make_option(metavar="NAME", help="The model. Default: the best.")] = None,
    features: Annotated[str | None, make_option(metavar="NAME", help="The feature set, as in sift+surf.")] = None,
    dataset: Annotated[str | None, make_option(metavar="NAME", help="The dataset, if there are several.")] = None,
    protocol: Annotated[
        str | None, make_option(metavar="NAME", help="The protocol. Default: the first that splits by patient.")
    ] = None,
    data: DataOption = None,
    plugins: PluginsOption = None,
    store: StoreOption = None,
    jobs: JobsOption = None,
    force: ForceOption = False,
) -> dict[str, Any]:
    return {
        "model": model,
        "features": features,
        "dataset": dataset,
        "protocol": protocol,
        "data": parse_data_paths(data),
        "plugins": plugins,
        "store": store,
        "jobs": jobs,
        "force": force,
    }


@share_options(_parse_refit_options)
def export_experiment(
    options: dict[str, Any],
    directory: ResultsArgument,
    out: Annotated[Path, make_option(metavar="MODEL", help="The model directory to write.")],
    aggregation: Annotated[str | None, make_option(metavar="NAME", help="The model's aggregation.")] = None,
    level: Annotated[
        str | None, make_option(metavar="NAME", help="sample, or group for one prediction per patient.")
    ] = None,
) -> None:
    """Fit one experiment's model on all the data, and write it as a model directory."""
    with show_progress() as observer:
        model = bcbench.export_model(directory, out, aggregation=aggregation, level=level, observer=observer, **options)
    for warning in model.manifest.warnings:
        print_to_stderr(f"Warning: {warning}")
    key = model.manifest.experiment
    typer.echo(sanitize_text(f"Fitted {key['model']} on {key['features']}, on all of {key['dataset']}."))
    typer.echo(sanitize_text(f"Wrote {out}; {out / 'card.md'} has its cross-validated scores."))
    typer.echo(sanitize_text(f"Use it with: bcbench predict {out} DATA --out predictions.csv"))


def predict_samples(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model directory.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table, an image, a directory, or a table of paths.")],
    out: Annotated[Path | None, make_option(metavar="FILE", help="A .csv or .xlsx file. Default: stdout.")] = None,
    overrides: Annotated[
        list[str] | None, make_option("--set", metavar="KEY=VALUE", help="A source setting, as in sheet=New.")
    ] = None,
    plugins: PluginsOption = None,
    force: ForceOption = False,
) -> None:
    """Predict each sample's class and probabilities, as CSV or as a workbook."""
    from bcbench.report.csv_io import encode_csv, encode_workbook
    from bcbench.results.staging import check_output_file, write_output_file
    from bcbench.spec.overrides import parse_assignments

    if out:
        if out.suffix.lower() in _UNSUPPORTED_OUTPUT_SUFFIXES:
            raise BcbenchError(f"{out}: predictions cannot be written in this format. Give --out a .csv or .xlsx file.")
        check_output_file(out, "predict", force)
    reader_settings = parse_assignments(overrides or ())
    predictions = bcbench.load_model(model, plugins or ()).predict(data, **reader_settings)
    for notice in predictions.attrs["notices"]:
        print_to_stderr(f"Note: {notice}")
    if out is None:
        typer.echo("\n".join(map(sanitize_text, encode_csv(predictions).decode().splitlines())))
        return
    content = encode_workbook(predictions) if out.suffix.lower() == ".xlsx" else encode_csv(predictions)
    write_output_file(out, content, "predict", force)
    class_counts = predictions["predicted"].value_counts()
    counts_text = ", ".join(f"{name} ({count:,})" for name, count in class_counts.items())
    typer.echo(sanitize_text(f"Wrote {out}. Predictions by class: {counts_text}."))


@share_options(_parse_refit_options)
def explain_experiment(
    options: dict[str, Any],
    directory: ResultsArgument,
    out: Annotated[
        Path | None,
        make_option(metavar="OUTPUT_DIR", help="The output directory. Default: explain/ in the results directory."),
    ] = None,
) -> None:
    """Show what a model relies on: permutation importance on held-out folds for a table, Grad-CAM for a network."""
    with show_progress() as observer:
        explanation = bcbench.explain_model(directory, out, observer=observer, **options)
    typer.echo(sanitize_text(explanation.finding))
    typer.echo(sanitize_text(f"Wrote {explanation.path / 'report.html'}, with its tables and figures beside it."))
