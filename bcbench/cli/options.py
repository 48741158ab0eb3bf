"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

DEFAULT_SPEC = Path("bcbench.yaml")

type Command = Callable[..., None]


def make_option(*names: str, metavar: str, help: str) -> OptionInfo:
    """Return an option that takes a value. Typer's display of the default is off, so `help` must describe it."""
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


ResultsArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A results directory.")]
DataOption = Annotated[list[str] | None, make_option(metavar="NAME=PATH", help="The path of a dataset.")]
StoreOption = Annotated[Path | None, make_option(metavar="DIR", help="Where steps are cached. Default: .bcbench.")]
JobsOption = Annotated[int | None, make_option("--jobs", "-j", metavar="N", help="Workers. Default: every core.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace existing files, and keep no backup.")]


def parse_data_paths(texts: list[str] | None) -> dict[str, str]:
    """Return the path of each `--data NAME=PATH`, by name."""
    from bcbench.spec.overrides import split_assignment

    return dict(split_assignment(text, "--data") for text in texts or [])


def share_options(parse_options: Callable[..., dict[str, Any]]) -> Callable[[Command], Command]:
    """Return a decorator that adds the parameters of `parse_options` to a command.

    Typer has no option groups, and reads a command's options from its signature. The command's first parameter
    receives the result of `parse_options`.
    """
    shared_parameters = inspect.signature(parse_options).parameters

    def decorate_command(command: Command) -> Command:
        def run_command(**arguments: Any) -> None:
            shared_arguments = {name: arguments.pop(name) for name in shared_parameters}
            command(parse_options(**shared_arguments), **arguments)

        _, *command_parameters = inspect.signature(command).parameters.values()
        signature = inspect.Signature([*command_parameters, *shared_parameters.values()])
        run_command.__signature__ = signature  # type: ignore[attr-defined]
        run_command.__doc__ = command.__doc__
        return run_command

    return decorate_command
