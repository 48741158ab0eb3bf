"""The `bcbench` command."""

import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import NoReturn

import typer

from bcbench.cli import components, data, init, models, results, run, store
from bcbench.cli.terminal import print_to_stderr
from bcbench.core.errors import BackupWarning, BcbenchError
from bcbench.version import __version__

_INVALID_INPUT_STATUS = 2
_INTERRUPTED_STATUS = 130
_SHUTDOWN_TIMEOUT_SECONDS = 3
_interrupted = threading.Event()

app = typer.Typer(
    help="Benchmark classifiers from one YAML spec, with no patient on both sides of any split.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.write_starter_spec)
app.command("run")(run.run_spec)
app.command("check")(run.check_spec)
app.command("plan")(run.plan_spec)
app.command("leaderboard")(results.print_leaderboard)
app.command("latex")(results.print_latex)
app.command("report")(results.rebuild_results)
app.command("compare")(results.compare_results)
app.command("export")(models.export_experiment)
app.command("predict")(models.predict_samples)
app.command("explain")(models.explain_experiment)
app.command("components")(components.show_components)

_data_app = typer.Typer(help="Download or summarise a dataset.", no_args_is_help=True, rich_markup_mode=None)
_data_app.command("fetch")(data.fetch_data)
_data_app.command("check")(data.check_data)
app.add_typer(_data_app, name="data")

_store_app = typer.Typer(help="Manage the store of finished steps.", no_args_is_help=True, rich_markup_mode=None)
_store_app.command("gc")(store.clean_store)
app.add_typer(_store_app, name="store")


@app.callback(invoke_without_command=True)
def _handle_global_options(version: bool = typer.Option(False, "--version", help="Show the version and exit.")) -> None:
    if version:
        typer.echo(f"bcbench {__version__}")
        raise typer.Exit


def main() -> None:
    """Exit with 0 on success, 1 if some experiments failed, 2 for invalid input, or 130 if interrupted."""
    # This process only plans and reports. Idle BLAS threads here would busy-wait on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # imports and planning allocate many objects, and almost no garbage
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _handle_interrupt)
    try:
        run_app()
    except BaseException:
        if not _interrupted.is_set():
            raise
        sys.exit(_INTERRUPTED_STATUS)  # a library may have converted the KeyboardInterrupt to another exception


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, so that clean-up code runs. Exit at once on a second signal, or after a timeout.

    A library may swallow the exception. Exiting without clean-up is safe, because a run can resume after any kill.
    """
    if _interrupted.is_set():
        os._exit(_INTERRUPTED_STATUS)
    _interrupted.set()
    shutdown_timer = threading.Timer(_SHUTDOWN_TIMEOUT_SECONDS, os._exit, [_INTERRUPTED_STATUS])
    shutdown_timer.daemon = True
    shutdown_timer.start()
    raise KeyboardInterrupt


def run_app() -> None:
    """Run the command. Print a `BcbenchError` or an `OSError` as a message with no traceback, and exit."""
    try:
        with warnings.catch_warnings(action="always", category=BackupWarning):
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            app()
    except BcbenchError as error:
        _exit_with_error(str(error))
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        _exit_with_error(
            f"{prefix}{error.strerror or error}. Check the path, its permissions and the free space, and try again."
        )


def _show_warning(show_default: Callable[..., None], message: Warning | str, *details: object) -> None:
    if isinstance(message, BackupWarning):
        print_to_stderr(f"Note: {message}")
    else:
        show_default(message, *details)


def _exit_with_error(message: str) -> NoReturn:
    if not _interrupted.is_set():
        print_to_stderr(message)
    sys.exit(_INVALID_INPUT_STATUS)
